//! What makes two runs comparable.

mod matching;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub use matching::{Mismatch, ScenarioGroup};

/// Everything that decides the work of a run. Server flags and versions are never part of it.
/// `None` is a field that is unknown, as in a result imported from another tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Scenario {
    /// Which benchmark it was.
    pub kind: Kind,
    /// The model's name.
    pub model: Option<String>,
    /// Where the prompts came from, such as `random` or `sharegpt:FILE`.
    pub dataset: Option<String>,
    /// The prompts' length.
    pub input_len: Option<Length>,
    /// The replies' length.
    pub output_len: Option<Length>,
    /// Requests a second; infinite for all at once.
    pub request_rate: Option<Amount>,
    /// The shape of the gaps between arrivals; 1 is Poisson.
    pub burstiness: Option<Amount>,
    /// The cap on open requests, infinite for none. For a latency run, the batch size.
    pub max_concurrency: Option<Amount>,
    /// The API, by its `--backend` name, such as `openai` or `openai-chat`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api: Option<String>,
    /// Whether replies were streamed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streaming: Option<bool>,
    /// The fields of every request's body that change the work, such as `temperature` and `ignore_eos`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_fields: Option<BTreeMap<String, Value>>,
    /// How many conversations were planned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub num_prompts: Option<usize>,
    /// A hash of the dataset file's contents, which identifies it in place of its name. Generated data has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dataset_hash: Option<String>,
    /// For a capacity, what had to hold, such as `95% within ttft:200`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slo: Option<String>,
    /// What else shapes the traffic, such as `for 30 s` or `linear ramp 1-8 req/s`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<String>,
    /// The costs of the emulated GPU that the server ran on, such as `step_ms=12,token_us=47`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emulated_gpu: Option<String>,
}

impl Scenario {
    /// How many requests in a row make a batch, which is 1 unless this is a latency benchmark.
    pub fn batch_size(&self) -> usize {
        let size = self.max_concurrency.and_then(Amount::finite).filter(|_| self.kind == Kind::Latency);
        size.map_or(1, |size| (size as usize).max(1))
    }

    /// Notes that the prompts' lengths are estimates, which are other work than counted lengths. A custom file
    /// gives its own text, so its work is the same either way.
    pub fn mark_lengths_as_estimates(&mut self) {
        const MARK: &str = " (estimated)";
        if self.dataset.as_ref().is_some_and(|name| name.starts_with("custom")) {
            return;
        }
        if let Some(length) = &self.input_len {
            let words = length.to_string();
            self.input_len = Some(Length::Varied(format!("{}{MARK}", words.trim_end_matches(MARK))));
        }
    }

    /// The entries of a workload's `parameters` that change the work, with one spelling for equal values.
    pub fn request_fields_from(parameters: &BTreeMap<String, Value>) -> BTreeMap<String, Value> {
        let fields = parameters
            .iter()
            .filter(|(name, _)| !["model", "stream", "stream_options"].contains(&name.as_str()));
        fields.map(|(name, value)| (name.clone(), canonical(value))).collect()
    }
}

/// `value` with its keys sorted and its whole numbers as integers, so that 0 and 0.0 are equal.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            BTreeMap::from_iter(fields).into_iter().map(|(name, value)| (name, canonical(value))).collect()
        }
        _ => match value.as_f64() {
            Some(number) if value.is_f64() && number as i64 as f64 == number => (number as i64).into(),
            _ => value.clone(),
        },
    }
}

/// A scenario's title, followed by the server that it ran on if that is named.
pub fn with_testbed(title: &str, testbed: Option<&str>) -> String {
    testbed.map_or_else(|| title.into(), |testbed| format!("{title}, on {testbed}"))
}

/// The benchmarks of a release check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Requests arrive over time.
    #[default]
    Serving,
    /// One fixed batch after another.
    Latency,
    /// Everything at once.
    Throughput,
    /// The answer of a search for the highest load within the SLOs. It has no records of its own.
    Capacity,
}

/// A length in tokens, or how lengths were chosen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Length {
    /// The same for every request.
    Fixed(u32),
    /// Such as `512-1536`, or `dataset` where that gives each request's.
    Varied(String),
}

impl Length {
    /// The dataset gives each request's length.
    pub const AS_IN_DATASET: &str = "dataset";
}

/// A positive number that may be infinite, which JSON holds as `"inf"`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Amount(pub f64);

impl Amount {
    /// No limit.
    pub const INFINITE: Self = Self(f64::INFINITY);

    /// The number, unless it is infinite.
    pub fn finite(self) -> Option<f64> {
        self.0.is_finite().then_some(self.0)
    }
}

impl FromStr for Amount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim().parse().ok().filter(|&number: &f64| number > 0.0);
        number.map(Self).ok_or("give a number above 0, or inf")
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.finite() {
            Some(number) => serializer.serialize_f64(number),
            None => serializer.serialize_str("inf"),
        }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"const": "inf"}]})
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Serving => "serving",
            Self::Latency => "latency",
            Self::Throughput => "throughput",
            Self::Capacity => "capacity",
        })
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(tokens) => tokens.fmt(f),
            Self::Varied(how) => f.pad(how),
        }
    }
}

/// One line that leaves out what is unknown or goes without saying.
impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = |length: &Option<Length>, side| {
            let length = length.as_ref().map(Length::to_string);
            length.filter(|length| length != Length::AS_IN_DATASET).map(|length| format!("{length} {side}"))
        };
        let cap = if self.kind == Kind::Latency { "batch" } else { "concurrency" };
        let parts = [
            Some(self.kind.to_string()),
            self.model.clone(),
            self.dataset.clone(),
            length(&self.input_len, "in"),
            length(&self.output_len, "out"),
            self.request_rate.filter(|_| self.kind == Kind::Serving).map(|rate| format!("{rate} req/s")),
            self.burstiness.filter(|shape| shape.0 != 1.0).map(|shape| format!("burstiness {shape}")),
            self.max_concurrency.and_then(Amount::finite).map(|count| format!("{cap} {count}")),
            self.traffic.clone(),
            self.slo.clone(),
            self.emulated_gpu.clone(),
        ];
        f.pad(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
