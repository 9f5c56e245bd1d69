//! The flags that name the servers of a comparison, and the arms that they stand for.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use reports::compare::SideId::{self, Base, Candidate};
use runs::{SettingValues, redact};

use crate::experiment::{Arm, PairSettings};
use crate::server::Deployment;
use crate::server::deployment::{Recipe, RunningServer, VERSION_PLACEHOLDER, Workspace};
use crate::spec::setting::{Settings, list, settings, value};
use crate::spec::{BenchSpec, DeploymentSettings, Serving, exclusive, parse};

settings! {
    pub struct SideSettings under "Sides" {
        /// The shell command that serves the base, with {port} for its port. Or give --base-url, or --versions
        base_cmd: Option<String> = value("COMMAND", parse::any),
        /// The shell command that serves the candidate
        candidate_cmd: Option<String> = value("COMMAND", parse::any),
        /// The URL of a candidate that is already running
        candidate_url: Option<String> = value("URL", parse::any),
        /// The label of the base's runs. --label is the candidate's [default: the version, else new for each comparison]
        base_label: Option<String> = value("LABEL", parse::any),
    }
}

settings! {
    pub struct VersionSettings under "Versions" with deployment: DeploymentSettings {
        /// The versions, oldest first. The first is the base
        versions: Vec<String> = list("V1,V2", |text| Ok(text.trim().into())),
        /// The shell command that serves a version, with {version}, {port}, and {dir} for its own folder
        server_cmd: Option<String> = value("COMMAND", parse::any),
        /// Builds a version: once if --server-cmd has {version} or {dir}, else at each change of version
        build_cmd: Option<String> = value("COMMAND", parse::any),
        /// The URL at which each version that --up-cmd deploys answers
        url: Option<String> = value("URL", parse::any),
    }
}

/// All the flags that can name the base and the candidate.
pub struct Sides<'a> {
    pub sides: &'a SideSettings,
    pub versions: &'a VersionSettings,
    pub pairs: &'a PairSettings,
    pub spec: &'a BenchSpec,
}

impl Sides<'_> {
    pub fn arms(&self) -> Result<[Arm; 2]> {
        let mut arms =
            if self.versions.is_given() { self.arms_of_versions()? } else { self.arms_of_servers()? };
        for (side, label) in [(Base, &self.sides.base_label), (Candidate, &self.spec.output.label)] {
            if let Some(label) = label {
                arms[side] = Arm::new(label, label, arms[side].deployment.clone());
            }
            self.spec.output.store().check_writable(arms[side].label.as_deref().unwrap_or_default())?;
        }
        ensure!(
            arms[Base].label != arms[Candidate].label,
            "both sides have one label; change --base-label or --label"
        );
        ensure!(
            self.spec.server.server_pid.is_none() && self.spec.server.server_log.is_none(),
            "--server-pid and --server-log describe one server; give both sides' commands, or use `loadgen serve-bench`"
        );
        Ok(arms)
    }

    /// The same flags for another command line, with their secrets redacted.
    pub fn public_values(&self) -> SettingValues {
        let mut values = self.sides.values();
        values.extend(self.versions.values());
        for value in values.values_mut() {
            if let serde_json::Value::String(text) = value {
                *text = redact::for_terminal(text);
            }
        }
        values.extend(self.pairs.values());
        values
    }

    fn arms_of_versions(&self) -> Result<[Arm; 2]> {
        let others = [
            ("base_cmd", &self.sides.base_cmd),
            ("candidate_cmd", &self.sides.candidate_cmd),
            ("candidate_url", &self.sides.candidate_url),
        ];
        for (key, value) in others {
            exclusive((key, value.is_some()), ("versions", true))?;
        }
        let names = self.versions.names()?;
        ensure!(
            names.len() == 2,
            "give two --versions, the base's and the candidate's; `loadgen bisect` takes more"
        );
        let deployments = self.versions.deployments(&names, false, self.pairs, self.spec)?;
        Ok(SideId::BOTH.map(|side| {
            let name = &names[side as usize];
            Arm::new(name, name, deployments[side as usize].clone())
        }))
    }

    fn arms_of_servers(&self) -> Result<[Arm; 2]> {
        let id = runs::random_id();
        let arm = |side: SideId, command: &Option<String>, url: &Option<String>| {
            let deployment: Rc<dyn Deployment> = match (command, url) {
                (Some(line), None) => {
                    self.spec.server.check_command(line)?;
                    Rc::new(self.pairs.server_command(line))
                }
                (None, Some(url)) => Rc::new(RunningServer::at(url.clone())),
                _ => bail!(
                    "give either --{side}-cmd or --{side}-url, or else --versions with --server-cmd, --image or --up-cmd"
                ),
            };
            Ok(Arm::new(side.to_string(), format!("ab-{id}-{side}"), deployment))
        };
        Ok([
            arm(Base, &self.sides.base_cmd, &self.spec.server.base_url)?,
            arm(Candidate, &self.sides.candidate_cmd, &self.sides.candidate_url)?,
        ])
    }
}

impl VersionSettings {
    pub fn names(&self) -> Result<Vec<String>> {
        let names: Vec<_> = self.versions.iter().filter(|version| !version.is_empty()).cloned().collect();
        ensure!(names.len() >= 2, "give at least two --versions, oldest first, such as v1,v2");
        ensure!(
            BTreeSet::from_iter(&names).len() == names.len(),
            "--versions names one twice; remove the second"
        );
        Ok(names)
    }

    /// The deployment of each of `names`. If they `are_commits`, the commands run in a checkout of each.
    pub fn deployments(
        &self,
        names: &[String],
        are_commits: bool,
        pairs: &PairSettings,
        spec: &BenchSpec,
    ) -> Result<Vec<Rc<dyn Deployment>>> {
        let serving = match (&self.server_cmd, self.deployment.serving(self.url.as_ref(), pairs.patience())?)
        {
            (Some(command), None) => {
                ensure!(self.url.is_none(), "--url needs --up-cmd and --down-cmd in place of --server-cmd");
                exclusive(("base_url", spec.server.base_url.is_some()), ("server_cmd", true))?;
                Serving::Command(pairs.server_command(command))
            }
            (None, Some(serving)) => serving,
            _ => bail!("say what serves a version, with one of --server-cmd, --image and --up-cmd"),
        };
        ensure!(
            spec.server.base_url.is_none(),
            "--base-url names a server that is already running; for --up-cmd, give --url"
        );
        serving.check(&spec.server)?;
        let recipe = Recipe {
            serving,
            build_command: self.build_cmd.clone(),
            is_commit: are_commits,
            needs_checkout: are_commits,
        };
        ensure!(
            are_commits || recipe.names_version(),
            "every version would be the same server; put {VERSION_PLACEHOLDER} in --server-cmd, --image, --up-cmd or --build-cmd"
        );
        let workspace = Workspace::new()?;
        names.iter().map(|name| workspace.version(name, recipe.clone())).collect()
    }

    fn is_given(&self) -> bool {
        !self.values().is_empty()
    }
}
