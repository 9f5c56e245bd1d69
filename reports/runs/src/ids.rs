//! Ids and hashes of 64 bits, written as 16 hexadecimal digits.

use rand::TryRngCore;
use rand::rngs::OsRng;
use sha2::{Digest, Sha256};

/// The first 16 digits of the SHA-256 of `bytes`.
pub fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A new id from the system's random source.
pub fn random_id() -> String {
    format!("{:016x}", OsRng.try_next_u64().expect("the system has a random source"))
}
