//! Keeps the pairs of a comparison in a journal, so that it goes on after an interruption, or with more pairs.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use reports::compare::{Schedule, Side, SideId};
use runs::{RunData, SettingValues};
use serde::{Deserialize, Serialize};

use super::dear_starts::StartPlan;
use super::{Arm, Experiment, Journal};
use crate::machine::random_seed;
use crate::spec::setting::Settings;

const KEY: &str = "pairs";
/// Older pairs are not added to, since more may have changed than the journal's name covers.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(24);
/// These settings may change between two attempts at one comparison.
const LIMITS: [&str; 4] = ["max_pairs", "budget", "startup_timeout", "stop_timeout"];

/// How far a comparison has come.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub series: String,
    pub pairs: usize,
    pub start_plan: Option<StartPlan>,
    /// Why any scenario was dropped.
    pub not_tried: Vec<String>,
    seed: u64,
    max_pairs: usize,
    /// The checks that were made under a lower `--max-pairs`.
    earlier_looks: usize,
    settings: SettingValues,
    run_ids: Vec<String>,
    labels: Option<[String; 2]>,
    updated_at: Timestamp,
}

impl Attempt {
    pub fn new(experiment: &Experiment) -> Self {
        let mut settings = experiment.pairs.values();
        settings.retain(|key, _| !LIMITS.contains(&key.as_str()));
        Self {
            series: runs::random_id(),
            pairs: 0,
            start_plan: None,
            not_tried: Vec::new(),
            seed: random_seed(),
            max_pairs: experiment.pairs.max_pairs,
            earlier_looks: 0,
            settings,
            run_ids: Vec::new(),
            labels: None,
            updated_at: Timestamp::now(),
        }
    }

    /// The attempt in the `journal` with its runs, if this command can add to it.
    pub fn resumed(
        experiment: &Experiment,
        arms: &[Arm; 2],
        journal: &Journal,
    ) -> Result<Option<(Self, [Side; 2])>> {
        let Some(mut attempt) = journal.get::<Self>(KEY)? else { return Ok(None) };
        let new = Self::new(experiment);
        let Some(labels) = attempt.labels.clone() else { return Ok(None) };
        if attempt.pairs >= new.max_pairs
            || attempt.settings != new.settings
            || new.updated_at.duration_since(attempt.updated_at) > MAX_AGE
        {
            return Ok(None);
        }
        let mut stored = experiment.store().list()?.runs;
        stored.retain(|stored| stored.run.pair.as_ref().is_some_and(|pair| pair.series == attempt.series));
        let (kept, of_broken_pair): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|stored| attempt.run_ids.contains(&stored.run.id));
        let sides = SideId::BOTH.map(|side| {
            let own = kept
                .iter()
                .filter(|stored| stored.run.label == labels[side] && stored.notes.excluded.is_none());
            Side::read(arms[side].name.clone(), own)
        });
        if sides.iter().map(|side| side.runs.len()).sum::<usize>() != attempt.run_ids.len() {
            return Ok(None);
        }
        for stored in of_broken_pair {
            stored.annotate(|notes| {
                notes.excluded = Some("its pair was interrupted, and was made again".into())
            })?;
        }
        if new.max_pairs != attempt.max_pairs {
            attempt.earlier_looks += attempt.schedule().checks_within(attempt.pairs);
            attempt.max_pairs = new.max_pairs;
        }
        Ok(Some((attempt, sides)))
    }

    pub fn schedule(&self) -> Schedule {
        Schedule::up_to(self.max_pairs, self.seed).after(self.earlier_looks)
    }

    /// The same `arms`, with the labels of the runs so far.
    pub fn labelled(&self, arms: &[Arm; 2]) -> [Arm; 2] {
        SideId::BOTH.map(|side| match &self.labels {
            Some(labels) => Arm { label: Some(labels[side].clone()), ..arms[side].clone() },
            None => arms[side].clone(),
        })
    }

    /// Notes that these `sides` hold its pairs.
    pub fn save(&mut self, sides: &[Side; 2], journal: &mut Journal) -> Result<()> {
        self.run_ids = sides.iter().flat_map(|side| &side.runs).map(|data| data.run.id.clone()).collect();
        let [base, candidate] = sides.each_ref().map(|side| Some(side.runs.first()?.run.label.clone()));
        self.labels = base.zip(candidate).map(Into::into);
        self.updated_at = Timestamp::now();
        journal.set(KEY, self)
    }
}

/// Whether each side's `new` runs are of the same server as its `earlier` ones, as far as they tell.
pub fn are_same_servers(earlier: &[Side; 2], new: &[Vec<RunData>; 2]) -> bool {
    earlier.iter().zip(new).all(|(earlier, new)| is_same_server(&earlier.runs, new))
}

fn is_same_server(earlier: &[RunData], new: &[RunData]) -> bool {
    let identity = |RunData { run, .. }: &RunData| {
        let packages = run.server.snapshot.as_ref().map(|snapshot| snapshot.packages.clone());
        (run.server.version.clone(), run.server.image.clone(), packages.unwrap_or_default())
    };
    earlier.first().zip(new.first()).is_none_or(|(earlier, new)| identity(earlier) == identity(new))
}
