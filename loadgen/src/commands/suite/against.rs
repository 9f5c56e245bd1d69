//! `loadgen suite --against`: measures `HEAD` against its merge base, interleaved, as a pull request needs.
//!
//! Its runs are pairs, and no pair enters the history.

use anyhow::Result;
use formats::tell;
use reports::compare::{Diff, Options, Side};
use reports::text::printable;

use super::job::Job;
use crate::commands::ab::{AbRunner, AbSide};
use crate::commands::explain::Explainer;
use crate::commands::sweep::Point;
use crate::interrupt::Interrupted;
use crate::run::NotTried;
use crate::server::Repository;
use crate::server::versions::VersionBuilder;

/// `label` is that of `HEAD`'s runs. The merge base's get `-base` after it.
pub fn run(jobs: &[Job], reference: &str, label: Option<&str>, options: &Options) -> Result<Diff> {
    let repository = Repository::current()?;
    let commits = repository.merge_base_and_head(reference)?;
    if repository.has_uncommitted_changes() {
        tell!("warning: --against measures commits, so the changes that are not committed are left out");
    }
    let label = label.map_or_else(|| format!("against-{}", runs::random_id()), String::from);
    let named = [
        AbSide { name: format!("merge base {:.7}", commits[0]), label: format!("{label}-base") },
        AbSide { name: format!("HEAD {:.7}", commits[1]), label },
    ];
    let servers = jobs.chunk_by(|a, b| a.server_name == b.server_name);
    // Every server is checked before the first is built.
    let builders = servers
        .clone()
        .map(|jobs| jobs[0].builder_of_commits(commits.to_vec()))
        .collect::<Result<Vec<_>>>()?;
    let mut sides = named.each_ref().map(|side| Side { name: side.name.clone(), ..Side::default() });
    for (jobs, mut builder) in servers.zip(builders) {
        for (job, point) in
            jobs.iter().flat_map(|job| job.points().into_iter().map(move |point| (job, point)))
        {
            tell!("Scenario {}", job.title());
            let measured = match compare(job, point, &named, options, &mut builder) {
                Ok(measured) => measured,
                Err(error) if error.is::<NotTried>() => {
                    sides[0].warnings.push(format!("{}: {error:#}.", job.title()));
                    continue;
                }
                Err(error) if error.is::<Interrupted>() => return Err(error),
                Err(error) => return Err(job.locate(error).context(job.title())),
            };
            // The merge base may miss a limit too, so a miss is not the branch's loss.
            let head: Vec<_> = measured[1].runs.iter().map(|data| data.run.clone()).collect();
            let missed = job
                .limits
                .for_features(job.spec.active_features, &head)
                .missed_by(&head)
                .unwrap_or_else(|error| vec![error.to_string()]);
            sides[1].warnings.extend(missed.iter().map(|miss| format!("{}: {miss}.", job.title())));
            for (side, Side { runs, warnings, .. }) in sides.iter_mut().zip(measured) {
                side.runs.extend(runs);
                side.warnings.extend(warnings.iter().map(|warning| format!("{}: {warning}", job.title())));
            }
            if job.sweep.as_ref().is_some_and(|sweep| sweep.searches()) {
                sides[0]
                    .warnings
                    .push(format!("{}: only the first load was compared, not the capacity.", job.title()));
            }
        }
    }
    tell!("To see this again: {}", printable(&format!("report diff {} {}", named[0].label, named[1].label)));
    let stored = jobs.first().map(|job| job.spec.output.store().list()).transpose()?.unwrap_or_default();
    Diff::of(&sides[0], &sides[1..], options)?.with_explanations(&stored.runs)
}

fn compare(
    job: &Job,
    point: Option<Point>,
    named: &[AbSide; 2],
    options: &Options,
    builder: &mut VersionBuilder,
) -> Result<[Side; 2]> {
    let mut runner = AbRunner::new(job.spec_for_pairs(point), &job.pairs)?;
    runner.amend = job.marker(&named[1].label, point);
    let result = runner.compare_versions(named, options, builder, [0, 1])?;
    if !job.gate.explain {
        return Ok(result.sides);
    }
    let subject = serde_json::json!([job.title(), builder.versions]);
    Ok(Explainer::new(&mut runner, &subject, options, false)?
        .explain(result, |side| builder.build(side))?
        .sides)
}
