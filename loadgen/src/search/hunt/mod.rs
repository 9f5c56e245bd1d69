//! Finds a regression that a plain workload does not show.
//!
//! `search` makes short trials on two resident `servers`, and `shrink`s what looks slower to a lead. The worst of many
//! noisy ratios proves nothing, so each lead is then compared anew, on fresh starts, by the gate of `ab`.

mod confirm;
mod cover;
mod lead;
mod pace;
mod search;
mod servers;
mod shrink;
#[cfg(test)]
mod simulation;
mod trials;
mod workload;

use std::time::Duration;

use anyhow::Result;
use reports::compare::hunt::Hunt;
use reports::compare::{DEFAULT_THRESHOLD, Decision, Gap, Judge, Options, Rule};
use runs::{SettingValues, redact};

use crate::experiment::{Arm, Experiment, stop};
use crate::spec::BenchSpec;
use pace::{Load, Pace};
use search::{MAX_LEADS, Search};
use servers::{Servers, spec_for};
use trials::{Bench, Slowdown};
use workload::Workload;

const DEFAULT_BUDGET: Duration = Duration::from_secs(600);
/// The search has this share of the budget, and confirming its leads has the rest.
const SEARCH_SHARE: f64 = 0.6;
/// A short trial is followed up from this many times the threshold.
const LEAD_THRESHOLDS: f64 = 2.0;
/// A confirmation's runs have at least this many requests.
const MIN_REQUESTS: usize = 6;

pub struct Hunter<'a> {
    pub arms: &'a [Arm; 2],
    /// The settings that name the two sides, for the command that shows a finding.
    pub servers: SettingValues,
    pub options: &'a Options,
    /// Whether to go on to the cause of each finding.
    pub explains: bool,
    /// Whether the answer becomes a page, which may hold only the text that a store may.
    pub is_for_page: bool,
}

/// A workload on which the short trials showed the candidate to be worse.
struct Suspect {
    workload: Workload,
    slowdown: Slowdown,
    load: Load,
}

impl Hunter<'_> {
    /// After an interruption, the answer holds what was found until then.
    pub fn run(&self, experiment: &mut Experiment) -> Result<(Hunt, Decision)> {
        Experiment::check_side_by_side(self.arms, "a hunt")?;
        for arm in self.arms {
            arm.deployment.prepare()?;
        }
        let budget = experiment.budget().or_from_now(DEFAULT_BUDGET);
        experiment.set_budget(budget);
        let spec = experiment.spec().clone();
        let mut hunt = Hunt::default();
        let mut judge = Judge::default();

        experiment.show_runs(false);
        let suspects = self.search(experiment, &spec, &mut hunt, &mut judge)?;
        experiment.show_runs(true);

        for (place, &Suspect { workload, slowdown, load }) in suspects.iter().enumerate() {
            let load = Load { requests: load.requests.max(MIN_REQUESTS), ..load };
            let spec = spec_for(&spec, workload, load);
            let mut repeat = spec.public().after(self.servers.clone());
            if self.is_for_page {
                repeat.redact();
            }
            let lead = lead::describe(workload, slowdown, load, repeat, self.options);
            let mut diff = None;
            if !hunt.interrupted && !budget.is_spent() {
                experiment.say(format!("Confirming a lead: {workload}"));
                experiment.set_spec(spec)?;
                experiment.set_budget(budget.share(1.0 / (suspects.len() - place) as f64));
                let gate = confirm::gate_for(slowdown, self.options);
                diff = stop::uninterrupted(confirm::compare(experiment, self.arms, &gate, self.explains))?;
                hunt.interrupted = diff.is_none();
            }
            confirm::add(&mut hunt, &mut judge, lead, diff);
        }
        hunt.findings.sort_by(|a, b| b.change_percent.abs().total_cmp(&a.change_percent.abs()));
        let decision = judge.decide();
        hunt.gaps = decision.gaps().to_vec();
        Ok((hunt, decision))
    }

    /// Makes the short trials, and returns the suspects, the worst first.
    fn search(
        &self,
        experiment: &mut Experiment,
        spec: &BenchSpec,
        hunt: &mut Hunt,
        judge: &mut Judge,
    ) -> Result<Vec<Suspect>> {
        let budget = experiment.budget();
        let mut servers = Servers::start(experiment, spec, self.arms)?;
        hunt.simulated = servers.simulated();
        let mut replies_differ = Some(false);
        if !self.options.no_reply_check {
            let load = Pace::default().load(Workload::default());
            replies_differ = stop::uninterrupted(servers.replies_differ(load))?;
        }

        // The time that the servers took to start is not the search's.
        let time = servers.elapsed() + budget.share(SEARCH_SHARE).left().unwrap_or_default();
        let min_percent = LEAD_THRESHOLDS * self.options.thresholds.default.unwrap_or(DEFAULT_THRESHOLD);
        let mut search = Search::new(&mut servers, time, min_percent);
        match replies_differ {
            None => hunt.interrupted = true,
            // With other replies, the speeds that a search would compare mean nothing.
            Some(true) => search.leads.push((Workload::default(), Slowdown::BROKEN)),
            Some(false) => hunt.interrupted = stop::uninterrupted(search.run(spec.load.seed))?.is_none(),
        }
        hunt.searched = search.searched();
        if self.is_for_page {
            for refusal in hunt.searched.not_tried.values_mut() {
                *refusal = redact::text(refusal);
            }
        }

        if replies_differ == Some(true) {
            judge.add_gap(Gap::new(Rule::Coverage, "the sides gave other replies, so no speed was compared"));
            hunt.warnings
                .push("The sides gave other replies. If that is meant, add --no-reply-check.".into());
        } else if search.is_slow_everywhere {
            judge.add_gap(Gap::new(Rule::Coverage, "the search ended at plain requests"));
            hunt.warnings
                .push("Plain requests failed or looked twice as slow, so nothing else was tried.".into());
        } else if search.leads.len() == MAX_LEADS {
            judge.add_gap(Gap::new(Rule::Coverage, format!("the search ended at {MAX_LEADS} leads")));
            hunt.warnings
                .push(format!("The search ended at {MAX_LEADS} leads. Hunt again once they are fixed."));
        } else if !search.unreached.is_empty() {
            let names: Vec<_> = search.unreached.iter().map(ToString::to_string).collect();
            judge.add_gap(Gap::new(Rule::Coverage, "the budget ended before each property had been tried"));
            hunt.warnings.push(format!(
                "The search had no time for {}. Raise --budget to try them.",
                names.join(", ")
            ));
        } else if !hunt.interrupted {
            judge.add_answer();
        }

        let mut suspects = Vec::new();
        for (workload, slowdown) in search.leads.iter().copied().chain(search.unfollowed()) {
            suspects.push(Suspect { workload, slowdown, load: search.trials().pace.load(workload) });
        }
        suspects.sort_by(|a, b| b.slowdown.size.total_cmp(&a.slowdown.size));
        Ok(suspects)
    }
}
