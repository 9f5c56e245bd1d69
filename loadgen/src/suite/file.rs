//! Reads a suite's file into jobs, and refuses it whole if any part is wrong.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{CommandFactory, Parser};
use toml::de::DeTable;

use super::settings::{Setting, Settings, line_at, suggestion};
use super::{Job, Server};
use crate::ab::{Source, TrialFlags};
use crate::bisect::names_the_version;
use crate::cli::flags::parse;
use crate::cli::{Benchmark, Cli};

/// Each kind of scenario, and the command whose flags it takes.
const KINDS: [(&str, &str); 4] =
    [("serving", "serve-bench"), ("latency", "latency"), ("throughput", "throughput"), ("sweep", "sweep")];
const SERVER_KEYS: [&str; 5] = ["engine", "url", "command", "confirm_command", "build"];
/// Those of `loadgen ab`'s own flags that a suite may set.
const TRIAL_KEYS: [&str; 5] = ["threshold", "gate_on", "max_pairs", "budget", "startup_timeout"];
/// Flags that the command line or the server's table decides, and files that runs would overwrite.
const NOT_KEYS: [&str; 7] = ["label", "store", "base_url", "engine_args", "result_filename", "csv", "help"];

#[derive(Parser)]
struct Trial {
    #[command(flatten)]
    flags: TrialFlags,
}

pub fn read(path: &Path) -> Result<Vec<Job>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read the suite {}", path.display()))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.with_context(|| format!("{} is not UTF-8, as TOML must be; save it as that", path.display()))?;
    jobs(text.trim_start_matches('\u{feff}')).map_err(|error| anyhow!("{}, {error:#}", path.display()))
}

fn jobs(text: &str) -> Result<Vec<Job>> {
    let table = DeTable::parse(text).map_err(|error| {
        let line = line_at(text, error.span().map_or(0, |span| span.start));
        anyhow!("line {line}: this is not valid TOML: {}", error.message())
    })?;
    let known = keys("serve-bench", &["servers", "scenarios"]);
    let mut defaults = Settings::of(table.get_ref(), text).checked(&known, "a suite")?;
    let (mut servers, scenarios) = (tables(&mut defaults, "servers")?, tables(&mut defaults, "scenarios")?);
    ensure!(!scenarios.is_empty(), "line 1: there is no scenario; add a table such as [scenarios.chat]");
    if servers.is_empty() {
        let engine = Setting { key: "engine".into(), value: "".into(), line: 1, inner: Settings::default() };
        servers.push(Setting { inner: Settings(vec![engine.clone()]), ..engine });
    }
    let names: Vec<_> = servers.iter().map(|server| server.key.as_str()).collect();
    let mut jobs = Vec::new();
    for table in &servers {
        let (server, of_server) = server(table)?;
        for scenario in &scenarios {
            jobs.extend(job(scenario, &server, &of_server.clone().over(&defaults), &names)?);
        }
    }
    Ok(jobs)
}

/// The keys for a command's flags, those that every table takes, and `own`.
fn keys(command: &str, own: &[&str]) -> Vec<String> {
    let all = Cli::command();
    let arguments = all.find_subcommand(command).into_iter().flat_map(|command| command.get_arguments());
    let flags = arguments
        .flat_map(|flag| flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default()));
    let keys = flags.chain(TRIAL_KEYS).chain(["slo", "slo_attainment"]).chain(own.iter().copied());
    keys.map(|name| name.replace('-', "_")).filter(|key| !NOT_KEYS.contains(&key.as_str())).collect()
}

/// The tables under `[key.…]`.
fn tables(settings: &mut Settings, key: &str) -> Result<Vec<Setting>> {
    let Some(all) = settings.take(key) else { return Ok(Vec::new()) };
    if let Some(flat) = [&all].into_iter().chain(&all.inner.0).find(|setting| !setting.value.is_object()) {
        bail!(flat.error(&format!("give each one a table with its name, such as [{key}.NAME]")));
    }
    Ok(all.inner.0)
}

/// A server, and the flags that it gives to its scenarios.
fn server(table: &Setting) -> Result<(Server, Settings)> {
    let mut settings = table.inner.clone().checked(&keys("serve-bench", &SERVER_KEYS), "a server")?;
    let ways = settings.0.iter().filter(|setting| SERVER_KEYS[..3].contains(&setting.key.as_str())).count();
    ensure!(
        ways == 1,
        table.error(
            "give it one of `command`, `url` and `engine`; `engine = \"\"` is the built-in one as it is"
        )
    );
    for setting in &mut settings.0 {
        match setting.key.as_str() {
            "engine" => setting.key = "engine_args".into(),
            "url" => setting.key = "base_url".into(),
            _ => {}
        }
    }
    let (command, build) = (settings.take_text("command")?, settings.take_text("build")?);
    let any_version =
        |command: &String| names_the_version(command) || build.as_deref().is_some_and(names_the_version);
    let confirm_command = settings.take_text("confirm_command")?;
    ensure!(
        confirm_command.as_ref().is_none_or(any_version),
        table.error("its `confirm_command` would start one version twice; put {version} in it or in `build`")
    );
    let confirm_command = confirm_command.or(command.clone().filter(any_version));
    ensure!(
        build.is_none() || command.is_some() || confirm_command.is_some(),
        table.error("nothing uses its `build`; add a `command` or a `confirm_command`")
    );
    Ok((Server { name: table.key.clone(), command, confirm_command, build }, settings))
}

/// `None` if the scenario is not for this server.
fn job(table: &Setting, server: &Server, inherited: &Settings, servers: &[&str]) -> Result<Option<Job>> {
    let (kind, command) = kind(table)?;
    let mut settings =
        table.inner.clone().checked(&keys(command, &["kind", "servers"]), &format!("a {kind} scenario"))?;
    settings.take("kind");
    if let Some(chosen) = settings.take("servers")
        && !names(&chosen, servers)?.contains(&server.name.as_str())
    {
        return Ok(None);
    }
    let mut settings = settings.over(inherited);
    let of_trial = Settings(TRIAL_KEYS.into_iter().filter_map(|key| settings.take(key)).collect());
    let (Trial { flags: trial }, _) =
        of_trial.parse("ab", table.line, |arguments| Trial::try_parse_from(arguments))?;
    // A sweep has a flag of this name, for its search.
    let floor = if kind == "sweep" { None } else { settings.take("slo_attainment") };
    let (mut benchmark, arguments) = settings.parse(command, table.line, Benchmark::parse)?;
    let flags = benchmark.flags();
    let percent = |floor: Setting| {
        ensure!(flags.load.slos().is_some(), floor.error("it needs limits, such as slo = { ttft = 200 }"));
        parse::percent(&floor.value.to_string()).map_err(|advice| floor.error(&advice))
    };
    let slo_attainment = floor.map(percent).transpose()?;
    for command in server.command.iter().chain(&server.confirm_command) {
        ensure!(
            Source::check(command, &flags.target).is_ok(),
            table.error(&format!(
                "a command of the server `{}` has no {{port}}; put that where its port goes, or set `port`",
                server.name
            ))
        );
    }
    Ok(Some(Job {
        name: table.key.clone(),
        server: server.clone(),
        benchmark,
        arguments,
        trial,
        slo_attainment,
    }))
}

fn kind(scenario: &Setting) -> Result<(&'static str, &'static str)> {
    let Some(setting) = scenario.inner.0.iter().find(|setting| setting.key == "kind") else {
        return Ok(KINDS[0]);
    };
    let named = setting.value.as_str().unwrap_or("");
    KINDS.into_iter().find(|&(kind, command)| named == kind || named == command).ok_or_else(|| {
        let advice = suggestion(named, &KINDS.map(|(kind, _)| kind));
        setting.error(advice.as_deref().unwrap_or("give serving, latency, throughput or sweep"))
    })
}

fn names<'a>(chosen: &'a Setting, servers: &[&str]) -> Result<Vec<&'a str>> {
    let listed = chosen.value.as_array().filter(|list| !list.is_empty());
    let names = listed.and_then(|list| list.iter().map(|name| name.as_str()).collect::<Option<Vec<_>>>());
    let names =
        names.ok_or_else(|| chosen.error(&format!("give a list of names, such as [{:?}]", servers[0])))?;
    if let Some(unknown) = names.iter().find(|name| !servers.contains(name)) {
        let advice =
            suggestion(unknown, servers).unwrap_or_else(|| format!("there are {}", servers.join(", ")));
        bail!(chosen.error(&format!("no server is named `{unknown}`; {advice}")));
    }
    Ok(names)
}
