//! `report bundle`: a folder that tells a server's maintainers of a regression, and holds nothing private.

mod command;
mod private;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use runs::{Run, StoredRun};
use serde_json::json;

use crate::compare::SideId::{Base, Candidate};
use crate::compare::{Diff, Options, Side};
use crate::render::Format;

/// Writes the comparison of the two `sides` into `folder`, and returns the names of its files.
pub fn write(
    mut sides: Vec<Side>,
    stored: &[StoredRun],
    options: &Options,
    folder: &Path,
) -> Result<Vec<String>> {
    ensure!(
        fs::read_dir(folder).map_or(!folder.exists(), |mut entries| entries.next().is_none()),
        "{} is not empty, and what it holds would be sent too; name a new folder",
        folder.display()
    );
    sides.iter_mut().flat_map(|side| &mut side.runs).for_each(private::remove_from);
    let diff = Diff::of(&sides[0], &sides[1..], options)?.with_explanations(stored)?;
    let comparison = &diff.comparisons[0];
    let worst = comparison.worst_section();
    let [base, candidate] = [Base, Candidate].map(|side| {
        let mut runs = sides[side as usize].runs.iter().map(|data| &data.run);
        runs.rfind(|run| worst.runs[side].contains(&run.id)).expect("a scenario has runs on both sides")
    });
    let (line, caveats) = command::that_repeats([base, candidate]);
    let indented: String = line.lines().map(|line| format!("    {line}\n")).collect();
    let readme = format!(
        "{}\n## To repeat it\n\n{indented}\n{caveats}`base.json` and `candidate.json` hold each side's environment.\n",
        Format::Markdown.render(&diff)?
    );
    let mut files = vec![
        ("README.md".to_owned(), readme),
        ("report.html".into(), Format::Html.render(&diff)?),
        ("report.json".into(), Format::Json.render(&diff)?),
        ("repeat.sh".into(), format!("#!/bin/sh\n{line}\n")),
        ("base.json".into(), environment(base)),
        ("candidate.json".into(), environment(candidate)),
    ];
    for (number, profile) in (1..).zip(worst.profiles.iter().filter(|profile| profile.has_flame_graph())) {
        files.push((format!("flame-{number}.svg"), profile.flame_graph()?));
    }
    let unwritable = || format!("cannot write to {}; choose another --out", folder.display());
    fs::create_dir_all(folder).with_context(unwritable)?;
    for (name, text) in &files {
        fs::write(folder.join(name), private::without_homes(text).as_ref()).with_context(unwritable)?;
    }
    Ok(files.into_iter().map(|(name, _)| name).collect())
}

fn environment(Run { label, server, machine, tool, .. }: &Run) -> String {
    let all = json!({
        "label": label,
        "server": server.name,
        "version": server.version,
        "simulated": server.is_simulated(),
        "settings": server.settings,
        "environment": server.environment,
        "process": server.snapshot,
        "client": tool,
        "client_machine": machine,
    });
    format!("{all:#}\n")
}
