//! The steps taken so far, kept in the store so that an interrupted search goes on where it was.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reports::compare::Verdict;
use runs::Store;
use serde::{Deserialize, Serialize};

use super::search::Finding;

/// What the search learned about one version.
#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub version: String,
    pub finding: Finding,
    /// A version that was skipped has no verdict.
    pub verdict: Option<Verdict>,
    pub headline: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    #[serde(skip)]
    path: PathBuf,
    pub steps: Vec<Step>,
    /// The metric that is searched on, and by how many percent it is worse at the end of the range.
    pub loss: Option<(String, f64)>,
}

impl Journal {
    /// Opens the journal of the search with this `name`. `restart` forgets its steps.
    pub fn open(store: &Store, name: &str, restart: bool) -> Result<Self> {
        let path = store.root().join(format!(".bisect-{name}.json"));
        let earlier = match fs::read(&path) {
            Ok(bytes) if !restart => serde_json::from_slice(&bytes)
                .with_context(|| format!("{} is damaged; add --restart", path.display()))?,
            _ => Self::default(),
        };
        Ok(Self { path, ..earlier })
    }

    pub fn add(&mut self, step: Step) -> Result<()> {
        self.steps.push(step);
        self.save()
    }

    pub fn findings(&self, versions: &[String]) -> Vec<Option<Finding>> {
        let finding = |version: &String| {
            self.steps.iter().find(|step| step.version == *version).map(|step| step.finding)
        };
        versions.iter().map(finding).collect()
    }

    /// A search that has ended is not resumed: by the next time, the versions may have been rebuilt.
    pub fn remove(&self) -> Result<()> {
        fs::remove_file(&self.path).with_context(|| format!("cannot remove {}", self.path.display()))
    }

    pub fn save(&self) -> Result<()> {
        runs::replace_json(&self.path, self)
            .with_context(|| format!("cannot write {}; choose another --store", self.path.display()))
    }
}
