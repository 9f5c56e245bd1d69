//! Tells the client and the log which of a request's fields had no effect.

use std::collections::HashSet;
use std::sync::Mutex;

use formats::tell;

/// These bound the header, and what is remembered.
const MAX_NAMES: usize = 32;
const MAX_NAME_CHARS: usize = 64;
const MAX_LOGGED: usize = 256;

#[derive(Default)]
pub struct IgnoredFields {
    logged: Mutex<HashSet<String>>,
}

impl IgnoredFields {
    /// Logs each name the first time that it is seen, and returns the header that lists them.
    pub fn report(&self, names: &[String]) -> Option<[(&'static str, String); 1]> {
        if names.is_empty() {
            return None;
        }
        let printable = |name: &String| name.escape_default().take(MAX_NAME_CHARS).collect();
        let mut shown: Vec<String> = names.iter().take(MAX_NAMES).map(printable).collect();
        let mut logged = self.logged.lock().expect("nothing panics under this lock");
        for name in &shown {
            if logged.len() < MAX_LOGGED && logged.insert(name.clone()) {
                tell!("warning: a request has the field {name}, which has no effect here");
            }
        }
        shown.extend((names.len() > MAX_NAMES).then(|| format!("and {} more", names.len() - MAX_NAMES)));
        Some([("x-ignored-fields", shown.join(", "))])
    }
}
