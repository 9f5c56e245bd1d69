//! `loadgen suite --against`: measures `HEAD` against its merge base, interleaved, as a pull request needs.
//!
//! Its runs are pairs, and no pair enters the history.

use anyhow::{Result, bail, ensure};
use formats::tell;
use reports::compare::{Diff, Options, Side};
use reports::text::printable;

use super::job::Job;
use crate::commands::ab::{AbRunner, AbSide};
use crate::commands::sweep::Point;
use crate::interrupt::Interrupted;
use crate::server::Repository;
use crate::server::versions::{VERSION_PLACEHOLDER, VersionBuilder};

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
    let builders = servers.clone().map(|jobs| builder(&jobs[0], &commits)).collect::<Result<Vec<_>>>()?;
    let mut sides = named.each_ref().map(|side| Side { name: side.name.clone(), ..Side::default() });
    for (jobs, mut builder) in servers.zip(builders) {
        for (job, point) in
            jobs.iter().flat_map(|job| job.points().into_iter().map(move |point| (job, point)))
        {
            tell!("Scenario {}", job.title());
            let measured = compare(job, point, &named, options, &mut builder).map_err(|error| {
                if error.is::<Interrupted>() { error } else { job.locate(error).context(job.title()) }
            })?;
            for (side, Side { runs, warnings, .. }) in sides.iter_mut().zip(measured) {
                side.runs.extend(runs);
                side.warnings.extend(warnings.iter().map(|warning| format!("{}: {warning}", job.title())));
            }
            if job.sweep.as_ref().is_some_and(|sweep| sweep.find_capacity) {
                sides[0]
                    .warnings
                    .push(format!("{}: only the first rate was compared, not the capacity.", job.title()));
            }
        }
    }
    tell!("To see this again: {}", printable(&format!("report diff {} {}", named[0].label, named[1].label)));
    Diff::of(&sides[0], &sides[1..], options)
}

fn compare(
    job: &Job,
    point: Option<Point>,
    named: &[AbSide; 2],
    options: &Options,
    builder: &mut VersionBuilder,
) -> Result<[Side; 2]> {
    let mut runner = AbRunner::new(job.spec_for_pairs(point), &job.pairs)?;
    let (place, testbed) = (job.place(&named[1].label, point), job.server_name.clone());
    runner.amend =
        Box::new(move |run| (run.suite, run.server.testbed) = (Some(place.clone()), Some(testbed.clone())));
    Ok(runner.compare_versions(named, options, builder, [0, 1])?.sides)
}

/// A builder of both `commits` for the job's server. Commands that name the version run in the working directory,
/// as they do at night, and any others in a checkout of each commit.
fn builder(job: &Job, commits: &[String; 2]) -> Result<VersionBuilder> {
    let (server, name) = (&job.server, &job.server_name);
    let Some(command) = server.confirm_command.as_ref().or(server.command.as_ref()) else {
        bail!("the server `{name}` cannot start two commits; give it a `build` and a `confirm_command`");
    };
    let mut builder = job.builder(command, commits.into())?;
    if !server.build.iter().chain([command]).any(|line| line.contains(VERSION_PLACEHOLDER)) {
        let repository = Repository::current()?;
        ensure!(
            server.build.is_some() || paths_in(command).any(|path| repository.has_path(path)),
            "the `command` of the server `{name}` names no file of this repository, so both commits would be one \
             server; give it a `build`, or put {VERSION_PLACEHOLDER} in it"
        );
        builder.repository = Some(repository);
    }
    Ok(builder)
}

/// The words of a shell command that could be relative paths. `python -m` names a folder before its first dot.
fn paths_in(command: &str) -> impl Iterator<Item = &str> {
    let words = command.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c));
    let paths = words.flat_map(|word| word.split('.').take(1).chain([word]));
    paths.filter(|path| path.contains(char::is_alphanumeric) && !path.starts_with(['/', '-']))
}
