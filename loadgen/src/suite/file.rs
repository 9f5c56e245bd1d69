//! Reads a suite's file into jobs, and refuses it whole if any part is wrong.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use formats::{Captures, pattern};
use runs::Kind;

use super::entries::{self, Entry, suggestion, take};
use super::job::{Job, SuiteServer};
use crate::search::sweep::SweepSettings;
use crate::server::deployment::depends_on_version;
use crate::spec::BatchSettings;
use crate::spec::setting::{Setting, Settings};

const MAX_BYTES: u64 = 1 << 20;
const KINDS: [&str; 4] = ["serving", "latency", "throughput", "sweep"];
/// These flags are no keys: the command line or a server's table decides them, or they name a file that the
/// runs would overwrite.
const NOT_KEYS: [&str; 6] = ["label", "store", "base_url", "engine_args", "result_filename", "csv"];

pub fn read(path: &Path) -> Result<Vec<Job>> {
    let bytes = formats::read_at_most(path, MAX_BYTES)
        .with_context(|| format!("cannot read the suite {}", path.display()))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.with_context(|| format!("{} is not UTF-8, as TOML must be; save it as that", path.display()))?;
    jobs(&text, path).map_err(|error| anyhow!("{}, {error:#}", path.display()))
}

/// The server with this `name` in the `text` of a suite, or else its only server. The rest of the text may be wrong.
pub fn server_in(text: &str, name: &str) -> Option<SuiteServer> {
    let servers = tables(&mut entries::parse(text).ok()?, "servers").ok()?;
    let table = servers.iter().find(|table| table.key == name || servers.len() == 1)?;
    Some(Job::default().with_server(table).ok()?.server)
}

/// The names of the scenarios in the `text` of a suite. There are none if it cannot be read.
pub fn scenario_names(text: &str) -> Vec<String> {
    let scenarios = entries::parse(text).and_then(|mut top| tables(&mut top, "scenarios"));
    scenarios.unwrap_or_default().into_iter().map(|table| table.key).collect()
}

/// A job takes the keys at the top of the file, then its server's, and then its scenario's.
fn jobs(text: &str, path: &Path) -> Result<Vec<Job>> {
    let mut top = entries::parse(text)?;
    let mut servers = tables(&mut top, "servers")?;
    let scenarios = tables(&mut top, "scenarios")?;
    let mut defaults = Job { file: path.into(), ..Job::default() };
    defaults.apply(&top, Vec::new(), "a suite", &["servers", "scenarios"])?;
    ensure!(!scenarios.is_empty(), "line 1: there is no scenario; add a table such as [scenarios.chat]");
    if servers.is_empty() {
        let engine = Entry { key: "engine".into(), value: "".into(), line: 1, children: Vec::new() };
        servers.push(Entry { children: vec![engine.clone()], ..engine });
    }
    let names: Vec<_> = servers.iter().map(|server| server.key.as_str()).collect();
    let mut jobs = Vec::new();
    for server in &servers {
        let on_server = defaults.clone().with_server(server)?;
        for scenario in &scenarios {
            if runs_on(scenario, &names)?.contains(&server.key.as_str()) {
                jobs.extend(on_server.clone().with_scenario(scenario)?.for_each_variant());
            }
        }
    }
    Ok(jobs)
}

/// Takes out the tables under `[key.NAME]`.
fn tables(entries: &mut Vec<Entry>, key: &str) -> Result<Vec<Entry>> {
    let Some(all) = take(entries, key) else { return Ok(Vec::new()) };
    if let Some(flat) = [&all].into_iter().chain(&all.children).find(|entry| !entry.value.is_object()) {
        bail!(flat.error(&format!("give each one a table with its name, such as [{key}.NAME]")));
    }
    Ok(all.children)
}

/// The names of the `servers` that a scenario runs on.
fn runs_on<'a>(scenario: &'a Entry, servers: &[&'a str]) -> Result<Vec<&'a str>> {
    let Some(chosen) = scenario.children.iter().find(|entry| entry.key == "servers") else {
        return Ok(servers.into());
    };
    let listed = chosen.value.as_array().filter(|list| !list.is_empty());
    let names = listed.and_then(|list| list.iter().map(|name| name.as_str()).collect::<Option<Vec<_>>>());
    let names =
        names.ok_or_else(|| chosen.error(&format!("give a list of names, such as [{:?}]", servers[0])))?;
    if let Some(unknown) = names.iter().find(|name| !servers.contains(name)) {
        let advice = suggestion(unknown, servers.iter().copied());
        let advice = advice.unwrap_or_else(|| format!("there are {}", servers.join(", ")));
        bail!(chosen.error(&format!("no server is named `{unknown}`; {advice}")));
    }
    Ok(names)
}

fn kind(entry: Option<Entry>) -> Result<&'static str> {
    let Some(entry) = entry.filter(|entry| entry.value != "serve-bench") else { return Ok(KINDS[0]) };
    KINDS.into_iter().find(|&kind| entry.value == kind).ok_or_else(|| {
        let advice = suggestion(entry.value.as_str().unwrap_or(""), KINDS);
        entry.error(advice.as_deref().unwrap_or("give serving, latency, throughput or sweep"))
    })
}

/// Spells the flags in a `message` as the keys of a suite.
fn as_keys(message: &str) -> String {
    pattern!(r"--([a-z-]+)")
        .replace_all(message, |flag: &Captures| format!("`{}`", flag[1].replace('-', "_")))
        .into()
}

impl Job {
    fn with_server(mut self, table: &Entry) -> Result<Self> {
        let mut server = SuiteServer::default();
        self.apply(&table.children, server.settings(), "a server", &[])?;
        if server.deployment.is_given() {
            self.check_deployment(&server).map_err(|error| table.error(&as_keys(&format!("{error:#}"))))?;
            return Ok(Self { server_name: table.key.clone(), server, ..self });
        }
        let SuiteServer { engine, url, command, confirm_command, build, .. } = &mut server;
        ensure!(
            [&*engine, &*url, &*command].into_iter().flatten().count() == 1,
            table.error(
                "give it one of `command`, `image`, `up_cmd`, `url` and `engine`; `engine = \"\"` is the built-in one as it is"
            )
        );
        let starts_any_version = |command: &String| {
            depends_on_version(command) || build.as_deref().is_some_and(depends_on_version)
        };
        ensure!(
            confirm_command.as_ref().is_none_or(starts_any_version),
            table.error(
                "its `confirm_command` would start one version twice; put {version} in it or in `build`"
            )
        );
        *confirm_command = confirm_command.take().or(command.clone().filter(starts_any_version));
        ensure!(
            build.is_none() || command.is_some() || confirm_command.is_some(),
            table.error("nothing uses its `build`; add a `command` or a `confirm_command`")
        );
        self.spec.server.engine_args.clone_from(engine);
        self.spec.server.base_url.clone_from(url);
        Ok(Self { server_name: table.key.clone(), server, ..self })
    }

    fn check_deployment(&self, server: &SuiteServer) -> Result<()> {
        ensure!(
            server.engine.is_none() && server.command.is_none() && server.confirm_command.is_none(),
            "an image or hooks take the place of `command`, `confirm_command` and `engine`"
        );
        let serving = server.deployment.serving(server.url.as_ref(), self.pairs.patience())?;
        serving.iter().try_for_each(|serving| serving.check(&self.spec.server))
    }

    fn with_scenario(mut self, table: &Entry) -> Result<Self> {
        let mut entries = table.children.clone();
        take(&mut entries, "servers");
        let kind = kind(take(&mut entries, "kind"))?;
        let mut batches = BatchSettings::default();
        let mut sweep = SweepSettings::default();
        let own_settings = match kind {
            "latency" => {
                // A latency scenario counts in batches, so it inherits no count of requests.
                let load = &mut self.spec.load;
                load.num_prompts = None;
                load.num_warmups = None;
                load.max_concurrency = None;
                load.duration = None;
                batches.settings()
            }
            "sweep" => sweep.settings(),
            _ => Vec::new(),
        };
        self.apply(&entries, own_settings, &format!("a {kind} scenario"), &["kind", "servers"])?;
        self.scenario = table.clone();
        self.spec.fix_reply_lengths();
        match kind {
            "latency" => {
                self.spec = batches.apply_to(self.spec.clone()).map_err(|error| self.locate(error))?
            }
            "throughput" => self.spec.kind = Kind::Throughput,
            "sweep" => {
                // For a sweep, this key is the share that its search for the capacity asks for.
                sweep.slo_attainment = self.gate.slo_attainment.take().unwrap_or(sweep.slo_attainment);
                self.sweep = Some(sweep);
            }
            _ => {}
        }
        self.check().map_err(|error| self.locate(error))?;
        Ok(self)
    }

    /// The job itself, and one named such as `chat+stop` for each of its `features`.
    fn for_each_variant(self) -> impl Iterator<Item = Self> {
        self.spec.variants().into_iter().map(move |features| {
            let mut job = Self { spec: self.spec.variant(features), ..self.clone() };
            if !features.is_plain() {
                job.scenario.key += &format!("+{features}");
            }
            job
        })
    }

    /// Applies the `entries` of a table, which may name any of a job's settings or of the table's `own`.
    /// `other_keys` have been taken out of the table already, but can still be suggested.
    fn apply(
        &mut self,
        entries: &[Entry],
        own: Vec<Setting>,
        table: &str,
        other_keys: &[&'static str],
    ) -> Result<()> {
        let shared =
            [self.spec.settings(), self.pairs.settings(), self.gate.settings(), self.limits.settings()]
                .into_iter()
                .flatten();
        let mut settings: Vec<_> =
            shared.chain(own).filter(|setting| !NOT_KEYS.contains(&setting.key)).collect();
        for entry in entries {
            let Some(key) = entry.apply(&mut settings) else {
                let known = settings.iter().flat_map(Setting::names).chain(other_keys.iter().copied());
                let advice =
                    suggestion(&entry.key, known).unwrap_or_else(|| "docs/nightly.md lists the keys".into());
                bail!("line {}: `{}` is not a key of {table}; {advice}", entry.line, entry.key);
            };
            self.origins.push((key?, entry.clone()));
        }
        Ok(())
    }
}
