//! Measures `HEAD` against its merge base, interleaved, as a pull request needs. Its runs never enter the history.

use anyhow::{Context, Result, bail};
use reports::compare::SideId::{self, Base, Candidate};
use reports::compare::{Diff, Gap, Options, Rule, Side};
use reports::text::printable;
use runs::metrics::{CAPACITY, CONCURRENCY_CAPACITY};
use runs::{Purpose, Run};

use super::file;
use super::job::Job;
use crate::experiment::{Arm, Budget, Experiment, Progress, stop};
use crate::run::NotTried;
use crate::search::explain;
use crate::search::sweep::{self, Ending, Point, SweepSettings};
use crate::server::Repository;

pub struct Against<'a> {
    /// The branch or commit that `HEAD` is to join.
    pub reference: &'a str,
    /// The label of `HEAD`'s runs. The merge base's get `-base` after it.
    pub label: String,
    /// Whether the jobs are all of the suite's, and not only those that `--only` chose.
    pub is_whole_suite: bool,
    pub options: &'a Options,
    pub progress: Progress,
}

/// What the comparisons of all the jobs have found.
pub struct Findings {
    pub diff: Diff,
    /// The limits that `HEAD` misses and its merge base meets.
    pub missed_limits: Vec<String>,
}

impl Against<'_> {
    pub fn run(&self, jobs: &[Job]) -> Result<Findings> {
        let repository = Repository::current()?;
        let commits = repository.merge_base_and_head(self.reference)?;
        if repository.has_uncommitted_changes() {
            (self.progress)(
                "warning: --against measures commits, so the changes that are not committed are left out",
            );
        }
        let names = [format!("merge base {:.7}", commits[Base]), format!("HEAD {:.7}", commits[Candidate])];
        let labels = [format!("{}-base", self.label), self.label.clone()];
        // Every server is checked before the first is built.
        let mut servers = Vec::new();
        for jobs in jobs.chunk_by(|a, b| a.server_name == b.server_name) {
            let deployments = jobs[0].deployments_of_commits(&commits)?;
            let arm =
                |side: SideId| Arm::new(&names[side], &labels[side], deployments[side as usize].clone());
            servers.push((jobs, SideId::BOTH.map(arm)));
        }

        let mut sides = names.map(|name| Side { name, ..Side::default() });
        let mut missed_limits = Vec::new();
        for (jobs, arms) in servers {
            for job in jobs {
                match stop::unless_stopped(self.compare_job(job, &arms, &mut sides, &mut missed_limits))? {
                    Ok(()) => {}
                    Err(error) if error.is::<NotTried>() => {
                        sides[Base].warnings.push(format!("{}: {error:#}.", job.title()))
                    }
                    Err(error) => return Err(job.locate(error).context(job.title())),
                }
            }
        }
        let first = jobs.first().context("the suite has no scenario to run")?;
        if self.is_whole_suite && !self.options.force {
            self.note_removed_scenarios(
                jobs,
                repository.file_at(&commits[Base], &first.file),
                &mut sides[Base],
            );
        }
        (self.progress)(&printable(&format!(
            "To see this again: report diff {} {}",
            labels[Base], labels[Candidate]
        )));
        let stored = first.spec.output.store().list()?;
        let diff = Diff::between(&sides, self.options)?.with_explanations(&stored.runs)?;
        Ok(Findings { diff, missed_limits })
    }

    /// Compares the arms at each of the job's points, and adds the runs to `sides`.
    fn compare_job(
        &self,
        job: &Job,
        arms: &[Arm; 2],
        sides: &mut [Side; 2],
        missed_limits: &mut Vec<String>,
    ) -> Result<()> {
        let points = match &job.sweep {
            Some(sweep) if sweep.searches() => vec![Some(self.point_at_capacity(job, sweep, &arms[Base])?)],
            _ => job.points(),
        };
        for point in points {
            (self.progress)(&format!("Scenario {}", job.title()));
            let mut measured = self.compare(job, point, arms)?;
            let [of_base, of_head] = measured.each_ref().map(|side| missed_limits_of(job, side));
            // A limit that the merge base misses too is not the branch's doing.
            if of_base.is_empty() {
                missed_limits.extend(of_head.iter().map(|miss| format!("{}: {miss}", job.title())));
            }
            measured[Candidate].warnings.extend(of_head.iter().map(|miss| format!("{miss}.")));
            for (all, side) in sides.iter_mut().zip(measured) {
                all.runs.extend(side.runs);
                all.gaps.extend(side.gaps);
                all.warnings
                    .extend(side.warnings.iter().map(|warning| format!("{}: {warning}", job.title())));
            }
        }
        Ok(())
    }

    fn compare(&self, job: &Job, point: Option<Point>, arms: &[Arm; 2]) -> Result<[Side; 2]> {
        let mut experiment = job.experiment(point, self.progress)?;
        experiment.suite_step = Some(job.step(&self.label, "", point));
        let options = Options {
            no_reply_check: self.options.no_reply_check || job.gate.no_reply_check,
            ..self.options.clone()
        };
        let comparison = experiment.compare(arms, &options)?;
        if job.gate.explain {
            return Ok(explain::explain(&mut experiment, arms, &options, comparison)?.sides);
        }
        Ok(comparison.sides)
    }

    /// Searches for the capacity of the merge base. A branch that has less capacity is slower at that load.
    fn point_at_capacity(&self, job: &Job, settings: &SweepSettings, base: &Arm) -> Result<Point> {
        (self.progress)(&format!("Searching for the capacity of the merge base in {}", job.title()));
        let mut measure = |point, runs: &mut Vec<Run>| {
            let spec = job.spec_for_pairs(Some(point));
            let mut experiment =
                Experiment::new(spec, Purpose::CapacityTrial, Budget::UNLIMITED, self.progress)?;
            let server = experiment.start(base)?;
            runs.push(experiment.trial(&server, None)?);
            Ok(())
        };
        let conclusion =
            sweep::explore(settings, &job.spec, Purpose::Comparison, &mut Vec::new(), &mut measure)?;
        let Ending::Capacity(answer) = conclusion.ending else {
            bail!("on the merge base: {}", conclusion.text)
        };
        let capacity = answer.metric(CAPACITY).or(answer.metric(CONCURRENCY_CAPACITY));
        Ok(settings.at_capacity(capacity.context("the search gave no capacity")?))
    }

    /// A branch cannot pass a scenario by removing it from the suite.
    fn note_removed_scenarios(&self, jobs: &[Job], base_suite: Option<String>, base: &mut Side) {
        let mut removed = base_suite.map(|text| file::scenario_names(&text)).unwrap_or_default();
        removed.retain(|name| !jobs.iter().any(|job| job.name() == name));
        if !removed.is_empty() {
            base.warnings.push(format!(
                "Not compared, since only the merge base's suite has it: {}. If it is meant to go, add --force.",
                removed.join(", ")
            ));
            base.gaps.push(Gap::new(Rule::Coverage, "the branch removes a scenario from the suite"));
        }
    }
}

fn missed_limits_of(job: &Job, side: &Side) -> Vec<String> {
    // The limits of a search are on its capacity, which a comparison does not measure.
    if job.searches_capacity() {
        return Vec::new();
    }
    let runs: Vec<_> = side.runs.iter().map(|data| data.run.clone()).collect();
    let limits = job.limits.for_features(job.spec.active_features, &runs);
    limits.missed_by(&runs).unwrap_or_else(|error| vec![error.to_string()])
}
