//! The steps of a job that need no server.

use anyhow::Result;

use super::job::Job;
use crate::run::Runner;
use crate::server::deployment::check_engine_arguments;
use crate::spec::{AtKey, ServerSource};

impl Job {
    /// Takes every step of the job that needs no server.
    pub fn dry_run(&self, label: Option<&str>) -> Result<()> {
        if let Some(label) = label {
            self.deployment_tonight(label)?;
        }
        for point in self.points() {
            Runner::dry_run(&self.spec_at(point))?;
        }
        if !self.server.is_started_by_us()
            && let ServerSource::BuiltIn(arguments) = self.spec.server.source()?
        {
            check_engine_arguments(&arguments).at_key("engine_args")?;
        }
        Ok(())
    }
}
