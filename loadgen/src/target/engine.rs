//! The built-in engine, as a child process that cannot outlive us.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

pub struct Engine {
    /// It exits when its stdin closes, which the kernel sees to even if we are killed.
    child: Child,
    pub url: String,
}

impl Engine {
    /// Starts `engine serve` on a free port, and waits for as long as its model takes to load.
    pub fn start(arguments: &[String]) -> Result<Self> {
        let program = std::env::current_exe()?.canonicalize()?.with_file_name("engine");
        let child = Command::new(&program)
            .args(["serve", "--port", "0", "--exit-with-parent"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C must not reach it before we have stopped, or open requests would count as failures.
            .process_group(0)
            .spawn()
            .with_context(|| {
                format!(
                    "cannot start {}; install all three commands together, or give --base-url",
                    program.display()
                )
            })?;
        let mut engine = Self { child, url: String::new() };
        let mut line = String::new();
        BufReader::new(engine.child.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        let ready: Value = serde_json::from_str(&line).unwrap_or_default();
        let url = ready["url"].as_str();
        engine.url = url
            .context("the built-in engine did not start; see its message above, and --engine-args")?
            .into();
        Ok(engine)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // It may have ended already, and there is nothing more to do if so.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
