//! The built-in engine, which runs as a child process.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::{Abilities, Deployment, fingerprint};
use crate::server::process::Process;
use crate::server::ready::Starting;
use crate::server::{DidNotStart, LiveServer};
use crate::spec::ServerSettings;

pub struct BuiltInEngine {
    pub arguments: Vec<String>,
}

impl Deployment for BuiltInEngine {
    fn start(&self, settings: &ServerSettings) -> Result<LiveServer> {
        let mut process = Process::program(&engine_command(&self.arguments)?)?;
        // The engine may have to download its model, so it has no time limit.
        let starting = Starting { http: None, instance: Some((&mut process, Duration::MAX)), settings };
        let mut server = match LiveServer::when_ready(starting) {
            Err(error) if error.is::<DidNotStart>() => {
                bail!("the built-in engine did not start; see its message above, and --engine-args")
            }
            started => started?,
        };
        server.inspect_started(process.family(), "", &[]);
        server.is_built_in = true;
        Ok(server.owning(process))
    }

    fn abilities(&self) -> Abilities {
        Abilities { can_change: false, can_run_beside_others: true, can_emulate_gpu: false }
    }

    fn fingerprint(&self, _settings: &ServerSettings) -> String {
        let program = engine_program().unwrap_or_default();
        fingerprint::of_commands(&[&format!("{} {}", program.display(), self.arguments.join(" "))])
    }
}

/// Fails if the built-in engine would refuse `arguments`. It loads no model.
pub fn check_engine_arguments(arguments: &[String]) -> Result<()> {
    // The engine reads its flags in order, and stops at the first bad one or at --help.
    let words = engine_command(arguments)?;
    let output = Command::new(&words[0]).args(&words[1..]).arg("--help").output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    let first_line = message.lines().next().unwrap_or_default().trim_start_matches("error: ");
    ensure!(output.status.success(), "the built-in engine refuses its flags: {first_line}");
    Ok(())
}

/// The engine picks a free port, and prints its address once it is ready.
fn engine_command(arguments: &[String]) -> Result<Vec<OsString>> {
    let mut words = vec![engine_program()?.into_os_string()];
    words.extend(["serve", "--port", "0", "--exit-with-parent"].map(OsString::from));
    words.extend(arguments.iter().map(OsString::from));
    Ok(words)
}

/// The engine is beside our own executable.
fn engine_program() -> Result<PathBuf> {
    let program = std::env::current_exe()?.canonicalize()?.with_file_name("engine");
    ensure!(
        program.is_file(),
        "{} is missing; install all three commands together, or give --base-url",
        program.display()
    );
    Ok(program)
}
