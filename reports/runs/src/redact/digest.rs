//! What stands in place of text that is not known to be harmless.

use formats::pattern;
use sha2::{Digest, Sha256};

/// A mark such as `<hidden:0412977>`, which is equal for equal texts.
///
/// Seven digits show a difference, and are far too few to single out a key. They are digits because a comparison pairs
/// the lines of two logs that differ only in their numbers.
pub fn digest(text: &str) -> String {
    let hash = Sha256::digest(text);
    let number = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]);
    format!("<hidden:{:07}>", number % 10_000_000)
}

/// Whether some part of a stored text was replaced.
pub fn hides(text: &str) -> bool {
    pattern!(r"<redacted>|<hidden(:\d{7})?>").is_match(text)
}

/// The text before the digest that `text` ends with, if it ends with one.
pub(super) fn before_digest(text: &str) -> Option<&str> {
    let found = pattern!(r" ?<hidden:\d{7}>$").find(text)?;
    Some(&text[..found.start()])
}
