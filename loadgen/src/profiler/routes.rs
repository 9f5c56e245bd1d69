//! A server's own profiler, behind the routes that vLLM, SGLang, TensorRT-LLM and our engine share.
//!
//! The server writes its traces to its own disk, so they can be read only if it is on this machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use formats::pattern;
use reports::profiles;
use reqwest::StatusCode;
use runs::{Profile, Server};
use serde_json::json;

use super::Recording;
use crate::server::{Flag, Launch, LiveServer, Scratch};

/// Writing a large trace takes minutes.
const TIMEOUT: Duration = Duration::from_secs(900);
/// How long a trace may take to appear, once the server has said that it stopped.
const FILE_TIMEOUT: Duration = Duration::from_secs(20);
/// vLLM takes its profiler's folder from a flag since this version, and from a variable before it.
const FIRST_VLLM_WITH_FLAG: (u32, u32) = (0, 13);

pub struct Tracing<'a> {
    server: &'a LiveServer,
    folder: Option<PathBuf>,
    /// The traces that were there before, with their sizes.
    earlier: BTreeMap<PathBuf, u64>,
    _scratch: Option<Scratch>,
}

/// The flag that has vLLM or our engine write its traces to `folder`. py-spy sees Python's stacks at far less cost.
pub fn tracing_flag(folder: &Path) -> Flag {
    let config =
        json!({"profiler": "torch", "torch_profiler_dir": folder, "torch_profiler_with_stack": false});
    Flag(vec!["--profiler-config".into(), config.to_string()])
}

/// Changes the `launch` of a `server` whose profiler is off by default, so that it writes traces to `folder`.
pub fn enable_tracing(launch: &mut Launch, server: &Server, folder: &Path) {
    let version = pattern!(r"^(\d+)\.(\d+)").captures(server.version.as_deref().unwrap_or(""));
    let version = version.and_then(|found| Some((found[1].parse().ok()?, found[2].parse().ok()?)));
    match server.name.as_deref() {
        // A container cannot write to a folder of ours.
        _ if named_folder(launch).is_some() || launch.origin.is_some() => {}
        Some("vllm") if version.is_none_or(|version| version >= FIRST_VLLM_WITH_FLAG) => {
            launch.flags.push(tracing_flag(folder))
        }
        Some("vllm" | "servemark") => {
            launch.variables.insert("VLLM_TORCH_PROFILER_DIR".into(), folder.to_string_lossy().into());
        }
        _ => {}
    }
}

/// Returns `None` if the server has no such routes, and is not known to have them at all.
pub fn start(server: &LiveServer) -> Result<Option<Tracing<'_>>> {
    let (name, is_local) = (server.info.name.as_deref(), server.socket.ip().is_loopback());
    let takes_a_folder = matches!(name, Some("sglang" | "tensorrt_llm"));
    let scratch = if takes_a_folder && is_local { Some(Scratch::new()?) } else { None };
    let body = scratch.as_ref().map(|folder| json!({"output_dir": folder.path()}));
    let told = || Some(server.http.object("/server_info")?["torch_profiler_dir"].as_str()?.into());
    let logged = || {
        server
            .info
            .settings
            .iter()
            .find(|(key, _)| key.ends_with("torch_profiler_dir"))
            .map(|(_, folder)| folder.into())
    };
    let folder = scratch.as_ref().map(|folder| folder.path().to_owned());
    let folder = folder.or_else(|| named_folder(server.launch.as_ref()?)).or_else(told).or_else(logged);
    let folder = folder.filter(|_| is_local);
    let earlier = folder.as_deref().map(traces).unwrap_or_default();
    match server.http.post("/start_profile", body.as_ref(), TIMEOUT)? {
        status if status.is_success() => Ok(Some(Tracing { server, folder, earlier, _scratch: scratch })),
        StatusCode::NOT_FOUND if matches!(name, Some("vllm" | "servemark")) => bail!(
            "the server's own profiler is off; start it with --profiler-config '{}'",
            r#"{"profiler": "torch", "torch_profiler_dir": "/DIR"}"#
        ),
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => Ok(None),
        status => bail!("/start_profile answered {status}; see the server's log"),
    }
}

impl Recording for Tracing<'_> {
    fn stop(self: Box<Self>) -> Result<Vec<Profile>> {
        let status = self.server.http.post("/stop_profile", None, TIMEOUT)?;
        ensure!(status.is_success(), "/stop_profile answered {status}; see the server's log");
        let by_hand = "give them to `report profile-diff`";
        let Some(folder) = &self.folder else {
            bail!(
                "the server wrote its traces to its own disk; {by_hand}, or add --server-pid if it runs here"
            );
        };
        let (began, mut last) = (Instant::now(), BTreeMap::new());
        // Each rank writes its own file, some of them after the route has answered.
        loop {
            std::thread::sleep(Duration::from_millis(300));
            let mut new = traces(folder);
            new.retain(|path, size| self.earlier.get(path) != Some(size));
            if !new.is_empty() && new == last {
                return profiles::read_pass(&new.into_keys().collect::<Vec<_>>());
            }
            let (limit, place) = (if new.is_empty() { FILE_TIMEOUT } else { TIMEOUT }, folder.display());
            ensure!(
                began.elapsed() < limit,
                "no trace appeared in {place}; find the server's traces, and {by_hand}"
            );
            last = new;
        }
    }
}

/// The folder for traces that a flag or a variable names.
fn named_folder(launch: &Launch) -> Option<PathBuf> {
    let flags = launch.flags.iter().map(|flag| flag.0.join("="));
    let mut texts = flags.chain(launch.variables.iter().map(|(name, value)| format!("{name}={value}")));
    let folder = pattern!(r#"(?i)torch[_-]profiler[_-]dir(?:"\s*:\s*"([^"]+)"|=(.+))"#);
    texts.find_map(|text| Some(launch.folder.join(folder.captures(&text)?.iter().flatten().nth(1)?.as_str())))
}

fn traces(folder: &Path) -> BTreeMap<PathBuf, u64> {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let named =
        files.filter(|file| pattern!(r"\.json(\.gz)?$").is_match(&file.file_name().to_string_lossy()));
    named.filter_map(|file| Some((file.path(), file.metadata().ok()?.len()))).collect()
}
