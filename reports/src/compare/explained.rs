//! Adds to a comparison what is stored beside its runs: their explanation and their profiles.

use anyhow::Result;
use runs::{Attachment, StoredRun};

use super::Diff;
use super::SideId::{Base, Candidate};
use crate::causes::Explanation;
use crate::profiles::{self, ProfileDiff, Unit};

impl Diff {
    /// The explanation of the first scenario that has one.
    pub fn explanation(&self) -> Option<&Explanation> {
        self.comparisons.iter().flat_map(|one| &one.sections).find_map(|section| section.explanation.as_ref())
    }

    /// The same comparison, with the causes and profiles that `stored` has for its runs.
    pub fn with_explanations(mut self, stored: &[StoredRun]) -> Result<Self> {
        for section in self.comparisons.iter_mut().flat_map(|one| &mut one.sections) {
            let runs = section
                .runs
                .each_ref()
                .map(|ids| stored.iter().filter(|one| ids.contains(&one.run.id)).collect::<Vec<_>>());
            for one in &runs[Candidate] {
                let found = Explanation::read(&one.folder)?;
                let found = found.filter(|found| section.runs[Base].contains(&found.base_run));
                section.explanation = found.or(section.explanation.take());
            }
            let sides = [profiles::of_runs(&runs[Base])?, profiles::of_runs(&runs[Candidate])?];
            section.profiles = ProfileDiff::all(&sides, Unit::MsPerRequest, section.simulated);
        }
        Ok(self)
    }
}
