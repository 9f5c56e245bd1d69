//! The fields that every request's body has, beside its prompt and its length.

use serde_json::Value;

use super::features::Asked;
use super::parse::{self, Parsed};
use super::setting::{list, settings, toggle, value};
use crate::protocol::Fields;

settings! {
    pub struct SamplingSettings under "Sampling" {
        /// Make every reply as long as was asked [default: on for generated text, the built-in engine, latency,
        /// throughput, ab, bisect and suites]
        ignore_eos: Option<bool> = toggle(),
        /// The sampling temperature, which is always sent
        temperature: f64 = value("T", parse::not_negative).or(0.0),
        /// Sample from the likeliest tokens that make up this share
        top_p: Option<f64> = value("P", parse::positive),
        /// Sample from this many of the likeliest tokens
        top_k: Option<i64> = value("K", |text| parse::whole(text, -1..=i32::MAX.into())),
        /// Sample from the tokens that are at least this share as likely as the likeliest
        min_p: Option<f64> = value("P", parse::not_negative),
        /// Penalise a token by how often the reply has had it
        frequency_penalty: Option<f64> = value("PENALTY", parse::finite),
        /// Penalise a token that the reply has had at all
        presence_penalty: Option<f64> = value("PENALTY", parse::finite),
        /// Penalise by this factor a token that the prompt or the reply has had
        repetition_penalty: Option<f64> = value("FACTOR", parse::positive),
        /// Add a scenario for each of these features of requests, such as stop,logprobs, or stop+seed for both at once
        features: Vec<Asked> = list("all|NAME,NAME", Asked::parse),
        /// More fields for every request's body
        extra_body: Fields = value("JSON", json_object).or(Fields::new()),
    }
}

impl SamplingSettings {
    /// The plan hash covers these fields in this order, so reordering them would part new runs from stored ones.
    pub(super) fn fields(&self, ignore_eos_by_default: bool) -> Fields {
        let fields = [
            ("temperature", Some(self.temperature.into())),
            ("top_p", self.top_p.map(Value::from)),
            ("top_k", self.top_k.map(Value::from)),
            ("min_p", self.min_p.map(Value::from)),
            ("frequency_penalty", self.frequency_penalty.map(Value::from)),
            ("presence_penalty", self.presence_penalty.map(Value::from)),
            ("repetition_penalty", self.repetition_penalty.map(Value::from)),
            ("ignore_eos", self.ignore_eos.unwrap_or(ignore_eos_by_default).then_some(true.into())),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }
}

fn json_object(text: &str) -> Parsed<Fields> {
    serde_json::from_str(text)
        .map_err(|error| format!("{error}; give a JSON object, such as '{{\"top_k\": 20}}'"))
}
