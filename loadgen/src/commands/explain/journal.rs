//! The runs that an explanation has made so far, kept in the store so that an interrupted one goes on where it was.
//!
//! The search is a function of its runs' costs, so it takes the same steps again and finds them done.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reports::compare::Side;
use runs::Store;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    #[serde(skip)]
    path: PathBuf,
    /// The ids of the base's and the candidate's runs in the comparison that showed the loss.
    pub confirmed: [Vec<String>; 2],
    /// The cost of each later run, by what it was for. A run that did not work has none.
    costs: BTreeMap<String, Option<f64>>,
}

impl Journal {
    /// Opens the journal with this `name`. `restart` forgets its runs.
    pub fn open(store: &Store, name: &str, restart: bool) -> Result<Self> {
        let path = store.root().join(format!(".explain-{name}.json"));
        let earlier = match fs::read(&path) {
            Ok(bytes) if !restart => serde_json::from_slice(&bytes)
                .with_context(|| format!("{} is damaged; add --restart", path.display()))?,
            _ => Self::default(),
        };
        Ok(Self { path, ..earlier })
    }

    pub fn confirm(&mut self, sides: &[Side; 2]) -> Result<()> {
        self.confirmed =
            sides.each_ref().map(|side| side.runs.iter().map(|data| data.run.id.clone()).collect());
        self.save()
    }

    pub fn runs(&self) -> usize {
        self.costs.len()
    }

    /// The cost of the run with this `name`, which `measure` makes unless it has been made before.
    pub fn cost(
        &mut self,
        name: String,
        measure: impl FnOnce() -> Result<Option<f64>>,
    ) -> Result<Option<f64>> {
        if let Some(&cost) = self.costs.get(&name) {
            return Ok(cost);
        }
        let cost = measure()?;
        self.costs.insert(name, cost);
        self.save().map(|()| cost)
    }

    /// An explanation that has ended is not resumed: by the next time, the servers may have been rebuilt.
    pub fn remove(&self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", self.path.display())),
        }
    }

    fn save(&self) -> Result<()> {
        runs::replace_json(&self.path, self)
            .with_context(|| format!("cannot write {}; choose another --store", self.path.display()))
    }
}
