//! `--emulate-gpu`: a Python hook that gives a real vLLM an emulated GPU.
//!
//! Each start gets the hook in a temporary folder at the front of its `PYTHONPATH`, so nothing is installed. The hook
//! answers through files in that folder, which `hook/servemark_gpu/handshake.py` describes.

mod fit;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use runs::redact;
use serde_json::json;

pub use fit::with_fitted_costs;

use super::http::Http;
use super::identity::Model;
use super::scratch::Scratch;
use crate::spec::{EmulatedGpu, GpuCosts, ServerCommand, ServerSettings};

macro_rules! hook_files {
    ($($path:literal,)*) => { [$(($path, include_str!(concat!("hook/", $path))),)*] };
}

const FILES: &[(&str, &str)] = &hook_files![
    "sitecustomize.py",
    "servemark_gpu/__init__.py",
    "servemark_gpu/device.py",
    "servemark_gpu/handshake.py",
    "servemark_gpu/imports.py",
    "servemark_gpu/kv_cache.py",
    "servemark_gpu/platforms.py",
    "servemark_gpu/support.py",
    "servemark_gpu/tokens.py",
    "servemark_gpu/v0_worker.py",
    "servemark_gpu/v1_batch.py",
    "servemark_gpu/v1_output.py",
    "servemark_gpu/v1_worker.py",
];
/// The hook's folder has this name, by which it is told from the user's own entries of `PYTHONPATH`.
const FOLDER: &str = "servemark-emulated-gpu";
/// The time that the first request gets, beyond that of its steps.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_REQUEST_TOKENS: u32 = 3;

/// The hook of one start of a server.
pub struct Hook {
    scratch: Scratch,
    pub costs: GpuCosts,
}

impl Hook {
    /// Writes the hook, if `settings` ask for it.
    pub fn new(settings: &ServerSettings) -> Result<Option<Self>> {
        let costs = match &settings.emulate_gpu {
            None => return Ok(None),
            Some(EmulatedGpu::Costs(costs)) => *costs,
            Some(EmulatedGpu::FittedTo(label)) => bail!("the costs have not been fitted to {label:?}"),
        };
        let hook = Self { scratch: Scratch::new()?, costs };
        let folder = hook.folder();
        ensure!(
            !folder.to_string_lossy().contains(':'),
            "the folder {folder:?} cannot be put on PYTHONPATH; set TMPDIR to a path with no colon"
        );
        fs::create_dir_all(folder.join("servemark_gpu"))?;
        for (path, source) in FILES {
            fs::write(folder.join(path), source)?;
        }
        fs::write(folder.join("costs.json"), json!(costs).to_string())?;
        Ok(Some(hook))
    }

    /// The `command` with the `hook`, if there is one, on the path of every Python that it runs.
    pub fn added_to(hook: Option<&Self>, command: &ServerCommand) -> Result<ServerCommand> {
        let Some(hook) = hook else { return Ok(command.clone()) };
        let folder = hook.folder();
        let folder = shlex::try_quote(&folder.to_string_lossy())?.into_owned();
        let line = format!("export PYTHONPATH={folder}\"${{PYTHONPATH:+:$PYTHONPATH}}\"; {}", command.line);
        Ok(ServerCommand { line, ..command.clone() })
    }

    /// Takes any hook out of a process's `variables`. Its folder is new at each start, and is no part of the server.
    pub fn remove_from(variables: &mut BTreeMap<String, String>) {
        let Some(path) = variables.get("PYTHONPATH") else { return };
        let others: Vec<_> = path.split(':').filter(|entry| !Path::new(entry).ends_with(FOLDER)).collect();
        if others.is_empty() {
            variables.remove("PYTHONPATH");
        } else {
            variables.insert("PYTHONPATH".into(), others.join(":"));
        }
    }

    /// Fails if the hook has ended the server. That says nothing of the server, so it is an error and no verdict.
    pub fn check(&self) -> Result<()> {
        match fs::read_to_string(self.folder().join("refusal")) {
            Ok(reason) => bail!("--emulate-gpu {}", redact::for_terminal(reason.trim())),
            Err(_) => Ok(()),
        }
    }

    /// Fails unless the server that has just become ready runs on the emulated GPU, and serves a request on it.
    pub fn confirm(&self, http: &Http, models: &[Model]) -> Result<()> {
        self.check()?;
        ensure!(
            self.folder().join("loaded").exists(),
            "--emulate-gpu did not take effect, since the server's command ran no vLLM with the hook on its \
             PYTHONPATH. It works only for vLLM, and a command that sets PYTHONPATH must keep what is there, as in \
             PYTHONPATH=DIR:$PYTHONPATH"
        );
        let model = models.first().map(|model| &model.id);
        let body = json!({"model": model, "prompt": "Hello", "max_tokens": FIRST_REQUEST_TOKENS});
        let steps = Duration::from_secs_f64(self.costs.step_ms / 1e3) * (FIRST_REQUEST_TOKENS + 1);
        let answer = http.post("/v1/completions", Some(&body), FIRST_REQUEST_TIMEOUT + steps);
        self.check()?;
        let problem = match answer {
            Ok(status) if status.is_success() => return Ok(()),
            Ok(status) => format!("it answered {status}"),
            Err(error) => error.to_string(),
        };
        bail!(
            "--emulate-gpu may not fit this vLLM, which started but failed its first request ({problem}); see its \
             output above"
        )
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join(FOLDER)
    }
}
