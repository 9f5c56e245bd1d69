//! The settings that a run was made with, and the command line that repeats it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Amount, Kind, Length, Scenario};

/// Settings by their keys in a suite. A value is a switch, a number, a text, or a list of numbers or texts.
pub type SettingValues = Map<String, Value>;

/// The commands that take the kind of benchmark as `--benchmark`.
const COMPARING_COMMANDS: [&str; 2] = ["ab", "explain"];

/// What a benchmark was asked to do. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spec {
    /// Which benchmark it is.
    pub kind: Kind,
    /// Each setting that differs from its default, by its key in a suite.
    pub settings: SettingValues,
}

impl Spec {
    /// The nearest spec for a run that stored none, such as another tool's result. A scenario does not hold every
    /// setting, so this spec may ask for other requests than the run sent.
    pub fn approximating(scenario: &Scenario, seed: Option<u64>) -> Self {
        let mut spec = Self { kind: scenario.kind, settings: SettingValues::new() };
        spec.set_known("model", scenario.model.clone());
        spec.set_known("backend", scenario.api.clone().filter(|api| api != "openai"));
        if scenario.streaming == Some(false) {
            spec.set("streaming", false);
        }
        if let Some(dataset) = &scenario.dataset {
            spec.set_dataset(dataset);
        }
        spec.set_known("random_input_len", fixed(&scenario.input_len));
        spec.set_known("output_len", fixed(&scenario.output_len).filter(|&tokens| tokens > 0));
        if scenario.kind == Kind::Serving {
            spec.set_known("request_rate", finite(scenario.request_rate));
            spec.set_known("burstiness", finite(scenario.burstiness).filter(|shape| shape != 1));
        }
        spec.set_known("max_concurrency", finite(scenario.max_concurrency));
        spec.set_known("num_prompts", scenario.num_prompts);
        spec.set_known("seed", seed);
        if let Some(fields) = &scenario.request_fields {
            let mut fields = fields.clone();
            spec.set("ignore_eos", fields.remove("ignore_eos") == Some(Value::Bool(true)));
            if !fields.is_empty() {
                spec.set("extra_body", Value::Object(fields.into_iter().collect()).to_string());
            }
        }
        spec
    }

    /// Gives the setting `key` this value.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.settings.insert(key.into(), value.into());
    }

    /// Returns each of these settings to its default.
    pub fn remove(&mut self, keys: &[&str]) {
        self.settings.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// The same spec, with a command's `own` settings ahead of the benchmark's.
    pub fn after(&self, mut own: SettingValues) -> Self {
        own.extend(self.settings.clone());
        Self { kind: self.kind, settings: own }
    }

    /// The `loadgen` command that makes one run of this kind.
    pub fn benchmark_command(&self) -> &'static str {
        match self.kind {
            Kind::Serving | Kind::Capacity => "serve-bench",
            Kind::Latency => "latency",
            Kind::Throughput => "throughput",
        }
    }

    /// The shell command that runs `loadgen COMMAND` with these settings.
    pub fn command_line(&self, command: &str) -> String {
        let mut words = vec!["loadgen".to_owned(), command.to_owned()];
        if COMPARING_COMMANDS.contains(&command) && matches!(self.kind, Kind::Latency | Kind::Throughput) {
            words.push("--benchmark".into());
            words.push(self.kind.to_string());
        }
        for (key, value) in &self.settings {
            push_flag(&mut words, &key.replace('_', "-"), value);
        }
        // Quoting fails only on a NUL, which no shell can pass anyway.
        let words: Vec<_> = words.iter().map(|word| word.replace('\0', "")).collect();
        shlex::try_join(words.iter().map(String::as_str)).expect("no word holds a NUL")
    }

    fn set_known(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    /// A scenario names its dataset as `KIND` or `KIND:FILE`.
    fn set_dataset(&mut self, dataset: &str) {
        let (name, file) = dataset.split_once(':').unwrap_or((dataset, ""));
        // The built-in table of lengths is the default, and has no name.
        if name != "sharegpt-lengths" {
            self.set("dataset_name", name.trim_end_matches("-multi-turn"));
        }
        if name.ends_with("-multi-turn") {
            self.set("multi_turn", true);
        }
        if !file.is_empty() {
            self.set("dataset_path", file);
        }
    }
}

/// The value of a setting that is written as `text`. A number stays text unless JSON writes it in the same way.
pub fn setting_value(text: &str) -> Value {
    match text.parse::<serde_json::Number>() {
        Ok(number) if number.to_string() == text => Value::Number(number),
        _ => Value::String(text.into()),
    }
}

fn push_flag(words: &mut Vec<String>, flag: &str, value: &Value) {
    let text = match value {
        Value::Bool(true) => return words.push(format!("--{flag}")),
        Value::Bool(false) => return words.push(format!("--no-{flag}")),
        Value::Array(items) => return items.iter().for_each(|item| push_flag(words, flag, item)),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    if text.starts_with('-') {
        words.push(format!("--{flag}={text}"));
    } else {
        words.push(format!("--{flag}"));
        words.push(text);
    }
}

fn fixed(length: &Option<Length>) -> Option<u32> {
    match length {
        Some(Length::Fixed(tokens)) => Some(*tokens),
        _ => None,
    }
}

fn finite(amount: Option<Amount>) -> Option<Value> {
    Some(setting_value(&amount?.finite()?.to_string()))
}
