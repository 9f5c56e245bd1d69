//! One scenario of a suite on one of its servers.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use reports::gate::Thresholds;
use reports::nightly::Effect;
use reports::text::printable;
use runs::{Kind, Run, SuitePlace, redact};
use serde_json::json;

use super::entries::Entry;
use crate::experiment::{Experiment, PairSettings, Progress, SuiteStep};
use crate::search::sweep::{Point, SweepSettings};
use crate::spec::setting::{Settings, list, repeated, settings, switch, value};
use crate::spec::{BenchSpec, DeploymentSettings, LimitSettings, Refusal, exclusive, parse};

/// The flags that a server's table has other keys for.
const SERVER_KEYS: [(&str, &str); 2] = [("engine_args", "engine"), ("base_url", "url")];

settings! {
    /// The keys of a `[servers.NAME]` table that say where its server comes from.
    pub struct SuiteServer under "" with deployment: DeploymentSettings {
        /// Flags for the built-in engine
        engine: Option<String> = value("", parse::any),
        /// The URL of a server that is already running, or that `up_cmd` deploys
        url: Option<String> = value("", parse::any),
        /// The shell command that starts the server
        command: Option<String> = value("", parse::any),
        /// The shell command that starts any version of the server, to confirm an alarm
        confirm_command: Option<String> = value("", parse::any),
        /// The shell command that builds a version
        build: Option<String> = value("", parse::any),
    }
}

settings! {
    /// How a scenario is judged.
    pub struct SuiteGate under "" {
        /// The smallest regression that matters: a number, or a table by metric with a `default`
        threshold: Vec<Thresholds> = repeated("", parse::any),
        /// A latency that changes by less than this is no regression
        min_change_ms: Option<f64> = value("", parse::not_negative),
        /// How long one night may spend on the search for an alert's commit
        bisect_budget: Duration = value("", parse::duration).or(Duration::from_secs(3600)),
        /// Name the cause of each confirmed regression
        explain: bool = switch(),
        /// The only metrics to gate on
        gate_on: Vec<String> = list("", |text| Ok(reports::compare::parse_gated_metric(text)?)),
        /// Do not judge the replies
        no_reply_check: bool = switch(),
        /// The percentage of the requests that must meet the SLOs
        slo_attainment: Option<f64> = value("", parse::percent),
    }
}

#[derive(Clone, Default)]
pub struct Job {
    /// The suite's file.
    pub file: PathBuf,
    /// The header of the scenario's table, whose key is the scenario's name.
    pub scenario: Entry,
    pub server_name: String,
    pub server: SuiteServer,
    pub spec: BenchSpec,
    pub sweep: Option<SweepSettings>,
    pub gate: SuiteGate,
    pub limits: LimitSettings,
    /// The limits of an interleaved comparison.
    pub pairs: PairSettings,
    /// Each setting that the file gave, with the entry that gave it. A later one overrules an earlier one.
    pub origins: Vec<(&'static str, Entry)>,
}

impl SuiteServer {
    /// Whether a night starts it by a command, an image or hooks.
    pub fn is_started_by_us(&self) -> bool {
        self.command.is_some() || self.deployment.is_given()
    }

    /// A hash of the commands that make a night's server. It is stored, so no key may go into it.
    pub fn commands_hash(&self) -> String {
        let build = if self.is_started_by_us() { &self.build } else { &None };
        let commands =
            [&self.engine, &self.command, build].map(|line| line.as_deref().map(redact::for_terminal));
        let mut identity = json!(commands).to_string();
        if self.deployment.is_given() {
            identity += &redact::for_terminal(&json!(self.deployment.values()).to_string());
        }
        runs::short_hash(identity)
    }
}

impl Job {
    pub fn name(&self) -> &str {
        &self.scenario.key
    }

    /// Whether `name` is its own, or that of the scenario which it adds features to.
    pub fn is_named(&self, name: &str) -> bool {
        name == self.name() || self.name() == format!("{name}+{}", self.spec.active_features)
    }

    pub fn title(&self) -> String {
        printable(&format!("{} on {}", self.name(), self.server_name))
    }

    /// Refuses settings that contradict each other. It reads no file and reaches no server.
    pub fn check(&self) -> Result<(), Refusal> {
        self.spec.check_unsharded("a suite")?;
        self.sweep.iter().try_for_each(|sweep| sweep.check(&self.spec))?;
        self.points().into_iter().try_for_each(|point| self.spec_at(point).check())?;
        for (key, line) in
            [("command", &self.server.command), ("confirm_command", &self.server.confirm_command)]
        {
            let checked = line.iter().try_for_each(|line| self.spec.server.check_command(line));
            checked.map_err(|refusal| Refusal { key, ..refusal })?;
        }
        exclusive(("resident", self.pairs.resident), ("port", self.spec.server.port.is_some()))?;
        exclusive(("duet", self.pairs.duet), ("port", self.spec.server.port.is_some()))?;
        let advice = "it needs limits, such as slo = { ttft = 200 }";
        crate::spec::require(
            self.gate.slo_attainment.is_none() || self.spec.slos().is_some(),
            "slo_attainment",
            advice,
        )
    }

    pub fn searches_capacity(&self) -> bool {
        self.sweep.as_ref().is_some_and(SweepSettings::searches)
    }

    /// Each step that is known before the job runs. Only a sweep's steps have a point.
    pub fn points(&self) -> Vec<Option<Point>> {
        self.sweep
            .as_ref()
            .map_or(vec![None], |sweep| sweep.points(&self.spec).into_iter().map(Some).collect())
    }

    pub fn spec_at(&self, point: Option<Point>) -> BenchSpec {
        point.map_or_else(|| self.spec.clone(), |point| point.apply_to(&self.spec))
    }

    /// The same for interleaved pairs, which take the place of the repeats and start their servers by command.
    pub fn spec_for_pairs(&self, point: Option<Point>) -> BenchSpec {
        let mut spec = self.spec_at(point);
        spec.output.repeats = 1;
        spec.server.engine_args = None;
        spec.server.base_url = None;
        spec
    }

    /// An experiment that makes interleaved comparisons at `point`.
    pub fn experiment(&self, point: Option<Point>, progress: Progress) -> Result<Experiment> {
        Experiment::for_comparisons(self.spec_for_pairs(point), &self.pairs, progress)
    }

    /// Whether `run` is one of this scenario on this server.
    pub fn made(&self, run: &Run) -> bool {
        run.suite.as_ref().is_some_and(|place| place.scenario == self.name())
            && run.server.testbed.as_ref() == Some(&self.server_name)
    }

    /// The point at which interleaved runs test an `effect` that `run` showed.
    pub fn point_to_test(&self, run: &Run, effect: &Effect) -> Result<Option<Point>> {
        let point = match &self.sweep {
            Some(sweep) if run.scenario.kind == Kind::Capacity => Some(sweep.at_capacity(effect.before)),
            _ => {
                run.suite.as_ref().and_then(|place| serde_json::from_str(place.step.split_once(' ')?.1).ok())
            }
        };
        ensure!(point.is_some() == self.sweep.is_some(), "the scenario was of another kind that night");
        Ok(point)
    }

    /// What is stored with the runs of one step of the suite run that is called `night`. `fingerprint` is that of the
    /// server.
    pub fn step(&self, night: &str, fingerprint: &str, point: Option<Point>) -> SuiteStep {
        let place = SuitePlace {
            night: night.into(),
            scenario: self.name().into(),
            step: self.step_name(fingerprint, point),
            server_commands: Some(self.server.commands_hash()),
            threshold_percent: self.gate.threshold.iter().rev().find_map(|given| given.default),
            thresholds: self.gate.threshold.iter().flat_map(|given| given.by_metric.clone()).collect(),
            min_change_ms: self.gate.min_change_ms,
            require: self.limits.require.iter().map(ToString::to_string).collect(),
            gate_on: self.gate.gate_on.clone(),
            no_reply_check: self.gate.no_reply_check,
        };
        SuiteStep { place, server: self.server_name.clone() }
    }

    /// Names the runs that are repeats of each other. The name changes with the scenario, its server and its metadata,
    /// so that a suite run is resumed only for the same version. A sweep's point follows it, after a space.
    pub fn step_name(&self, fingerprint: &str, point: Option<Point>) -> String {
        let metadata = self.spec.public().settings.remove("metadata");
        let identity = json!([self.name(), self.server_name, fingerprint, self.spec.fingerprint(), metadata]);
        let hash = runs::short_hash(identity.to_string());
        match point {
            Some(point) => format!("{hash} {}", json!(point)),
            None => hash,
        }
    }

    /// The `loadgen` command that makes the same runs outside a suite.
    pub fn command_line(&self) -> String {
        let spec = self.spec.public();
        match &self.sweep {
            Some(sweep) => spec.after(sweep.values()).command_line("sweep"),
            None => spec.command_line(spec.benchmark_command()),
        }
    }

    /// Points a [`Refusal`] to the key and the line at fault, and spells its flags as keys.
    pub fn locate(&self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        let Refusal { key, mut message } = match error.into().downcast() {
            Ok(refusal) => refusal,
            Err(other) => return other,
        };
        let mut spec = BenchSpec::default();
        let mut sweep = SweepSettings::default();
        let mut keys: Vec<_> =
            spec.settings().iter().chain(&sweep.settings()).map(|setting| setting.key).collect();
        // The longest go first, since one flag can begin with another.
        keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
        for key in keys {
            message =
                message.replace(&format!("--{}", key.replace('_', "-")), &format!("`{}`", suite_key(key)));
        }
        match self.origins.iter().rfind(|(given, _)| *given == suite_key(key)) {
            Some((_, entry)) => entry.error(&message),
            None => {
                anyhow!("line {}: `{key}` of the scenario `{}`: {message}", self.scenario.line, self.name())
            }
        }
    }
}

fn suite_key(key: &str) -> &str {
    SERVER_KEYS.iter().find(|(flag, _)| *flag == key).map_or(key, |(_, own)| own)
}
