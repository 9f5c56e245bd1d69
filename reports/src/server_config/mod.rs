//! How a server was configured, without what differs between two starts of the same command.

pub mod python_repr;

use std::collections::BTreeMap;

use formats::pattern;
use runs::{Run, Server, short_hash};

/// Settings that change from one start or repeat to the next, and explain nothing.
const INCIDENTAL: [&str; 6] = ["port", "pid", "instance_id", "run_number", "start_time", "uptime"];

/// The settings that one stored entry holds, with `{dir}` for our own temporary folder. A live vLLM gives all of them
/// as one string.
pub fn unpack(key: &str, value: String) -> Vec<(String, String)> {
    let mut settings = match key {
        "vllm_config" => python_repr::settings(&value).into_iter().collect(),
        _ => vec![(
            key.to_owned(),
            pattern!(r"(?:/[\w.+@-]+)*/servemark-(?:suite|bisect)-\w+(?:/\d+)?")
                .replace_all(&value, "{dir}")
                .into(),
        )],
    };
    settings.retain(|(key, _)| !key.rsplit('.').next().is_some_and(|last| INCIDENTAL.contains(&last)));
    settings
}

/// A server's settings, each by itself.
pub fn settings(server: &Server) -> BTreeMap<String, String> {
    server.settings.iter().flat_map(|(key, value)| unpack(key, value.clone())).collect()
}

/// A hash that is equal for two starts with the same command and settings.
pub fn fingerprint(server: &Server) -> String {
    let entries = server.settings.iter().chain(server.environment.get_key_value("command"));
    let varying = pattern!(r"--port[ =]\d+");
    let settings: BTreeMap<_, _> = entries
        .flat_map(|(key, value)| unpack(key, varying.replace_all(value, "").into_owned()))
        .filter(|(key, _)| !key.ends_with("_port"))
        .collect();
    short_hash(serde_json::json!(settings).to_string())
}

/// The fingerprint of a run that was given no `--label`. Such runs are repeats only if theirs are equal.
pub fn of_unlabelled(run: &Run) -> Option<String> {
    let is_default = run.server.version.as_deref().unwrap_or("unlabelled") == run.label;
    let is_plain = matches!(run.purpose, runs::Purpose::Benchmark | runs::Purpose::CapacityTrial);
    (is_default && is_plain).then(|| fingerprint(&run.server))
}
