//! What the start-up logs of vLLM and SGLang, and vLLM's `collect_env`, say of the server.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use formats::pattern;
use runs::Server;

use super::MAX_NAME_BYTES;
use crate::server_config::python_repr;
use crate::text::distinct;

/// Our key for each line of `collect_env` that can explain a change of speed.
const ENVIRONMENT: [(&str, &str); 9] = [
    ("GPU models and configuration", "gpu"),
    ("Nvidia driver version", "driver"),
    ("CUDA runtime version", "cuda"),
    ("HIP runtime version", "hip"),
    ("PyTorch version", "torch"),
    ("Python version", "python"),
    ("Model name", "cpu"),
    ("CPU(s)", "cpu_count"),
    ("OS", "os"),
];

/// Room for vLLM's few hundred settings in each of several thousand runs.
const MAX_COPIED_BYTES: usize = 256 << 20;
/// About what a map spends on an entry, beside its text.
const ENTRY_BYTES: usize = 100;

/// Each run has its own copy of the server, so memory goes as the product of two parts of a file.
#[derive(Default)]
pub struct Copies {
    bytes: usize,
}

impl Copies {
    /// Counts `copies` more of `server`, and refuses them if that is too much.
    pub fn count(&mut self, server: &Server, copies: usize) -> Result<()> {
        let entries = server.settings.iter().chain(&server.environment);
        let bytes: usize = entries.map(|(name, value)| ENTRY_BYTES + name.len() + value.len()).sum();
        let bytes = bytes + server.version.as_ref().map_or(0, String::len);
        self.bytes = self.bytes.saturating_add(bytes.saturating_mul(copies));
        ensure!(
            self.bytes <= MAX_COPIED_BYTES,
            "a copy of the server's settings for each result would take over {} MiB; import fewer results at once",
            MAX_COPIED_BYTES >> 20
        );
        Ok(())
    }
}

#[derive(Default)]
pub struct ServerLog {
    pub server: Server,
    /// The settings that this start was given as flags, which it logs ahead of its engine's.
    flags: BTreeMap<String, String>,
    gpus: BTreeMap<String, String>,
}

impl ServerLog {
    /// Whether `line` was about the server.
    pub fn read(&mut self, line: &str) -> bool {
        self.start_up(line) || self.sglang_start_up(line) || self.environment(line)
    }

    fn sglang_start_up(&mut self, line: &str) -> bool {
        if let Some(found) = pattern!(r"\bserver_args=(?:ServerArgs\(|\{)(.*)").captures(line) {
            self.server.name = Some("sglang".into());
            self.server.settings = python_repr::settings(&found[1]);
            self.server.settings.retain(|name, _| Server::is_setting(name));
        } else if let Some(sizes) =
            pattern!(r"\bmax_total_num_tokens=\d+(?:, \w+=-?\d+\b)*?, context_len=\d+").find(line)
        {
            self.server.settings.extend(python_repr::settings(sizes.as_str()));
        } else {
            return false;
        }
        true
    }

    fn start_up(&mut self, line: &str) -> bool {
        let engine = pattern!(r"Initializing an? (?:V\d )?LLM engine (?:\(v?([^)]+)\) )?with config:(.*)");
        let kv_cache = pattern!(r"# (?:GPU|cuda|cpu) blocks: (\d+)|KV cache size: ([\d,]+) tokens");
        if let Some(found) = engine.captures(line) {
            self.name_version(found.get(1).map(|version| version.as_str()));
            self.server.settings = std::mem::take(&mut self.flags);
            self.server.settings.extend(python_repr::settings(&found[2]));
        } else if let Some(found) =
            pattern!(r"(?:\bargs: Namespace\(|non-default args: \{)(.*)").captures(line)
        {
            self.flags = python_repr::settings(&found[1]);
            self.server.settings = self.flags.clone();
        } else if let Some(found) = kv_cache.captures(line) {
            let key = if found.get(1).is_some() { "num_gpu_blocks" } else { "kv_cache_tokens" };
            let size = found.get(1).or(found.get(2)).map_or("", |size| size.as_str());
            self.server.settings.insert(key.into(), size.replace(',', ""));
        } else if let Some(found) =
            pattern!(r"vLLM (?:API server version|Version\s*:) v?(\d\S*)").captures(line)
        {
            self.name_version(Some(&found[1]));
        } else {
            return false;
        }
        true
    }

    fn name_version(&mut self, version: Option<&str>) {
        self.server.name = Some("vllm".into());
        self.server.version = version.map(Into::into).or(self.server.version.take());
    }

    fn environment(&mut self, line: &str) -> bool {
        let package = pattern!(
            r"\[pip3?\] (transformers|triton|xformers|flash\S*|vllm.flash.attn|nvidia-nccl\S*)==(\S+)"
        );
        // The list is written anew for each of its lines, so it must stay short.
        let gpu = pattern!(r"\bGPU ([0-9]{1,2}): ([A-Z][^:=]*?)\s*(?:\(UUID.*)?$").captures(line);
        let (key, value) = if let Some(found) = gpu.filter(|found| found[2].len() <= MAX_NAME_BYTES) {
            self.gpus.insert(found[1].into(), found[2].into());
            (
                "gpu".into(),
                format!("{} x {}", self.gpus.len(), distinct(self.gpus.values().cloned()).join(" + ")),
            )
        } else if let Some(found) = package.captures(line) {
            (found[1].into(), found[2].into())
        } else if let Some(found) = pattern!(r"^[\s>#]*(VLLM_\w+)=(.*)").captures(line) {
            (found[1].into(), found[2].trim().into())
        } else if let Some(found) =
            ENVIRONMENT.iter().find_map(|(title, key)| Some((*key, stated(line, title)?)))
        {
            (found.0.into(), found.1.into())
        } else {
            return false;
        };
        self.server.environment.insert(key, value);
        true
    }
}

/// The value in "title : value", where the title opens the line or follows a log's prefix.
fn stated<'a>(line: &'a str, title: &str) -> Option<&'a str> {
    let (before, after) = line.split_once(title)?;
    let value = after.trim_start().strip_prefix(':')?.trim();
    let opens = !before.trim_end().ends_with(|letter: char| letter.is_alphabetic() && letter != 'Z')
        && !before.contains("NUMA");
    // Python's version is followed by the date of its build.
    let value = if title.starts_with("Python") { value.split(' ').next()? } else { value };
    (opens && !["", "N/A", "Could not collect", "No CUDA"].contains(&value)).then_some(value)
}

/// Gives `server` what it does not say itself.
pub fn fill(server: &mut Server, other: &Server) {
    server.name = server.name.take().or(other.name.clone());
    server.version = server.version.take().or(other.version.clone());
    for (own, others) in
        [(&mut server.settings, &other.settings), (&mut server.environment, &other.environment)]
    {
        if own.is_empty() {
            own.clone_from(others);
        }
    }
}

/// One description from several files. Where they disagree, it holds each value, not a guess.
pub fn merged(servers: &[Server]) -> Server {
    let all = |field: &dyn Fn(&Server) -> Option<&String>| {
        let values = distinct(servers.iter().filter_map(field).cloned());
        (!values.is_empty()).then(|| values.join(" or "))
    };
    let map = |field: fn(&Server) -> &BTreeMap<String, String>| {
        let keys = servers.iter().flat_map(|server| field(server).keys());
        keys.filter_map(|key| Some((key.clone(), all(&|server| field(server).get(key))?))).collect()
    };
    Server {
        name: all(&|server| server.name.as_ref()),
        version: all(&|server| server.version.as_ref()),
        settings: map(|server| &server.settings),
        environment: map(|server| &server.environment),
        ..Server::default()
    }
}
