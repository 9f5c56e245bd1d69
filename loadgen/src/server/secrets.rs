//! Decides what may be stored of a server's flags, variables and log, beyond the allow-list of `runs::redact`.
//!
//! A password can be a word that the allow-list knows. A variable of any name can hold one, and a shell can put it into
//! a flag or a log. So a variable's value is hidden wherever it appears, unless it is known to be no secret.

use std::collections::BTreeMap;

use formats::pattern;
use runs::redact::{self, REDACTED};

use super::launch::Launch;

/// Replacing a shorter text would garble the log, and it is no key anyway.
const MIN_SECRET_LEN: usize = 6;

/// Each text that must not be stored, the longest first, with what stands in its place.
#[derive(Clone, Default)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// `keys` are those that we send to the server, and `command` is what the user wrote to start it.
    pub fn new(launch: Option<&Launch>, command: &str, mut keys: Vec<String>) -> Self {
        let mut unknown = Vec::new();
        for flag in launch.iter().flat_map(|launch| &launch.flags) {
            if redact::is_secret(flag.name()) {
                keys.extend(flag.value().split(' ').map(String::from));
            }
        }
        for (name, value) in launch.iter().flat_map(|launch| &launch.variables) {
            if redact::is_secret(name) {
                keys.push(value.clone());
            } else if !value.starts_with('/') && !is_of_shell(name) && !is_public(name, value, command) {
                unknown.push((value.clone(), redact::digest(value)));
            }
        }
        let mut all: Vec<_> = keys.into_iter().map(|key| (key, REDACTED.to_owned())).chain(unknown).collect();
        all.retain(|(secret, _)| secret.len() >= MIN_SECRET_LEN);
        all.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        Self(all)
    }

    /// `text` without these secrets. It has yet to go through the allow-list.
    pub fn remove_from(&self, text: &str) -> String {
        self.0.iter().fold(redact::for_terminal(text), |text, (secret, mark)| text.replace(secret, mark))
    }

    /// `text` without those secrets that are known to be keys.
    pub(super) fn remove_keys_from(&self, text: &str) -> String {
        let keys = self.0.iter().filter(|(_, mark)| mark == REDACTED);
        keys.fold(text.to_owned(), |text, (key, _)| text.replace(key, REDACTED))
    }

    /// The value of the flag or variable `name`, fit to be stored.
    pub fn setting(&self, name: &str, value: &str) -> String {
        redact::setting(name, &self.remove_from(value))
    }

    /// The server's variables, without those that it only inherited and that no server is known to read.
    pub(super) fn variables(&self, launch: &Launch, command: &str) -> BTreeMap<String, String> {
        let is_inherited = |name: &str, value: &str| std::env::var(name).is_ok_and(|ours| ours == value);
        let tells = |(name, value): &(&String, &String)| {
            tunes_servers(name) || !(is_of_shell(name) || is_inherited(name, value))
        };
        let shown = |(name, value): (&String, &String)| {
            let is_shown = redact::is_secret(name) || is_public(name, value, command);
            (name.clone(), if is_shown { self.setting(name, value) } else { redact::digest(value) })
        };
        launch.variables.iter().filter(tells).map(shown).collect()
    }
}

/// Whether a value tunes the server, is a small number or a switch, or stands in the `command`. The allow-list then decides.
fn is_public(name: &str, value: &str, command: &str) -> bool {
    tunes_servers(name)
        || pattern!(r"(?i)^(-?\d{1,5}(\.\d{1,3})?|true|false|on|off|yes|no|auto|none|)$").is_match(value)
        || command.contains(value)
}

fn tunes_servers(name: &str) -> bool {
    pattern!(concat!(
        "^(VLLM|SGLANG|SGL|LLAMA|GGML|TLLM|TRTLLM|OLLAMA|CUDA|CUBLAS|CUDNN|NCCL|HIP|ROCM|HSA|TORCH\\w*|PYTORCH|TRITON",
        "|FLASHINFER|TOKENIZERS|OMP|GOMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|RAYON|MALLOC|GLIBC|LD)_|^PYTHON|^SERVEMARK_KERNEL$"
    ))
    .is_match(name)
}

/// Whether a variable only says where programs are, or is the shell's own.
pub fn is_of_shell(name: &str) -> bool {
    pattern!("^(_|PWD|OLDPWD|SHLVL|PATH|PS1|PYTHON(PATH|HOME)|VIRTUAL_ENV.*|CONDA_.*|UV(_.*)?)$")
        .is_match(name)
}
