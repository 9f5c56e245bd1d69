//! Shows a server's own error messages on the terminal, since the store keeps only a digest of them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use formats::tell;
use runs::{Cause, Record, redact};

/// The whole message of the first failure of each cause.
#[derive(Default)]
pub struct FirstErrors(Mutex<BTreeMap<Cause, String>>);

impl FirstErrors {
    /// `record` has not been redacted yet.
    pub fn note(&self, record: &Record) {
        if let Some((cause, message)) = record.failure() {
            self.0.lock().expect("no thread panics").entry(cause).or_insert_with(|| message.to_owned());
        }
    }

    /// Prints those that the run's summary will not show whole.
    pub fn print(self) {
        for (cause, message) in self.0.into_inner().expect("no thread panics") {
            if redact::failure(cause, &message) != message {
                tell!("The first error of its kind, which is not stored whole: {message}");
            }
        }
    }
}
