//! Decides what may be stored or shown of a server's flags, variables and log.
//!
//! A variable of any name can hold a key, and a shell can put it into a flag or a log. So a value counts as a secret
//! unless it is known to be none.

use std::collections::BTreeMap;

use formats::pattern;
use runs::redact::{self, REDACTED};

use super::launch::Launch;

/// Stands for the value of a variable that could be a secret.
const HIDDEN: &str = "<hidden>";
/// Replacing a shorter text would garble the log, and it is no key anyway.
const MIN_SECRET_LEN: usize = 6;

/// The texts that must not be stored or shown, the longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// `known` are the keys that we send to the server, and `command` is what the user wrote to start it.
    pub fn of(launch: Option<&Launch>, command: &str, known: Vec<String>) -> Self {
        let mut all = known;
        for flag in
            launch.iter().flat_map(|launch| &launch.flags).filter(|flag| redact::is_secret(flag.name()))
        {
            all.extend(flag.value().split(' ').map(String::from));
        }
        for (name, value) in launch.iter().flat_map(|launch| &launch.variables) {
            let is_harmless = value.starts_with('/') || is_of_shell(name) || is_public(name, value, command);
            all.extend((redact::is_secret(name) || !is_harmless).then(|| value.clone()));
        }
        all.retain(|secret| secret.len() >= MIN_SECRET_LEN);
        all.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(all)
    }

    pub fn text(&self, text: &str) -> String {
        self.0.iter().fold(redact::text(text), |text, secret| text.replace(secret, REDACTED))
    }

    /// The value of the flag or variable `name`.
    pub fn setting(&self, name: &str, value: &str) -> String {
        self.text(&redact::setting(name, value))
    }

    /// The server's variables, without those that it only inherited and that no server is known to read.
    pub(super) fn variables(&self, launch: &Launch, command: &str) -> BTreeMap<String, String> {
        let is_inherited = |name: &str, value: &str| std::env::var(name).is_ok_and(|ours| ours == value);
        let tells = |(name, value): &(&String, &String)| {
            tunes_servers(name) || !(is_of_shell(name) || is_inherited(name, value))
        };
        let shown = |(name, value): (&String, &String)| {
            (
                name.clone(),
                if is_public(name, value, command) { self.setting(name, value) } else { HIDDEN.into() },
            )
        };
        launch.variables.iter().filter(tells).map(shown).collect()
    }
}

/// Whether a value tunes the server, is a small number or a switch, or stands in the `command`, which is stored anyway.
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
