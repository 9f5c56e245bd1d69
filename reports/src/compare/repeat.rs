//! The commands that would measure a scenario again.

use runs::{Run, SettingValues, Spec};

use super::SideId;

/// The settings that say where a server was, or that belong to one run alone.
const OF_ONE_SERVER: [&str; 9] = [
    "base_url",
    "host",
    "port",
    "engine_args",
    "metrics_url",
    "server_pid",
    "server_log",
    "shard",
    "start_at",
];

/// How to measure the scenario of `run` on another server, such as "with `loadgen serve-bench …`".
pub fn measure_again(run: &Run) -> String {
    let spec = load_of(run).after(SettingValues::from_iter([("base_url".into(), "URL".into())]));
    let line = spec.command_line(spec.benchmark_command());
    match run.tool.name.as_str() {
        "servemark" => format!("with `{line}`"),
        tool => format!("with {tool}, or both sides with `{line}`"),
    }
}

/// The spec of an interleaved comparison of the servers of these two runs, with the candidate's load.
pub fn comparison(runs: [&Run; 2]) -> Spec {
    let mut servers = SettingValues::new();
    for side in SideId::BOTH {
        let (key, server) = match command_of(runs[side]) {
            Some(command) => (format!("{side}_cmd"), command),
            None => (format!("{side}_url"), format!("{side}_URL").to_uppercase()),
        };
        servers.insert(key, server.into());
    }
    let mut spec = load_of(runs[SideId::Candidate]).after(servers);
    if runs[SideId::Candidate].duet.is_some() {
        spec.set("duet", true);
    }
    spec
}

/// Whether [`comparison`] knows a shell command for each server.
pub fn has_commands(runs: [&Run; 2]) -> bool {
    runs.iter().all(|run| command_of(run).is_some())
}

/// The shell command that started the run's server, if that command is all it takes. An image's is only a description,
/// and the `--up-cmd` of hooks would leave its deployment up.
fn command_of(run: &Run) -> Option<String> {
    if run.server.image.is_some() || run.server.environment.contains_key("deployment") {
        return None;
    }
    if let Some(command) = run.server.environment.get("command") {
        return Some(command.clone());
    }
    let engine_args = run.spec.as_ref()?.settings.get("engine_args")?.as_str()?;
    Some(format!("engine serve --port {{port}} {engine_args}"))
}

fn load_of(run: &Run) -> Spec {
    let mut spec = run.nearest_spec();
    spec.remove(&OF_ONE_SERVER);
    spec
}
