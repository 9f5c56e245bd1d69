//! The scenario of a spec: everything about it that changes the work, and so decides which runs compare.

use std::time::Duration;

use anyhow::Result;
use datasets::{Dataset, Source, TraceForm};
use runs::{Amount, Length, Scenario, redact};

use super::parse::FlagValue;
use super::{BenchSpec, LoraAssignment};
use crate::protocol::{Fields, Protocol};

/// The parts of a scenario that a spec leaves to the server and the dataset.
pub struct Resolved<'a> {
    pub model: &'a str,
    pub protocol: &'a Protocol,
    /// The fields that were asked for, including any that this server refused.
    pub request_fields: &'a Fields,
    pub dataset: &'a Dataset,
    pub arrivals: &'a [Duration],
}

impl BenchSpec {
    pub fn scenario(&self, resolved: &Resolved) -> Result<Scenario> {
        let Resolved { model, protocol, request_fields, dataset, arrivals } = *resolved;
        let [input_len, output_len] = self.lengths()?;
        let fields = request_fields.iter().map(|(name, value)| (name.clone(), redact::json(name, value)));
        Ok(Scenario {
            kind: self.kind,
            model: Some(self.server.model.as_deref().unwrap_or(model).into()),
            api: Some(protocol.name().into()),
            streaming: Some(dataset.logged().map_or(self.is_streamed(protocol), |log| log.streams)),
            request_fields: Some(Scenario::request_fields_from(&fields.collect())),
            dataset: Some(dataset.name()),
            dataset_hash: dataset.content_hash()?,
            num_prompts: Some(self.soak().map_or(arrivals.len(), |soak| soak.requests)),
            input_len: Some(input_len),
            output_len: Some(if protocol.generation.is_some() || dataset.logged().is_some() {
                output_len
            } else {
                Length::Fixed(0)
            }),
            request_rate: self.load.request_rate.or(mean_rate(arrivals)).or(Some(Amount::INFINITE)),
            burstiness: Some(self.load.burstiness),
            max_concurrency: Some(self.max_concurrency().map_or(Amount::INFINITE, |cap| Amount(cap as f64))),
            slo: None,
            traffic: self.traffic(),
            emulated_gpu: self.server.emulate_gpu.as_ref().map(FlagValue::to_text),
        })
    }

    /// The lengths of the prompts and of the replies.
    fn lengths(&self) -> Result<[Length; 2]> {
        let fixed = self.data.output_len.map(|tokens| tokens.to_string());
        let of_file = [Length::AS_IN_DATASET.into(), fixed.unwrap_or(Length::AS_IN_DATASET.into())];
        let words = self.dataset()?.lengths().unwrap_or(of_file);
        Ok(words.map(|words| words.parse().map_or(Length::Varied(words), Length::Fixed)))
    }

    /// The settings that change the work and have no field of their own. Stored runs hold these words.
    fn traffic(&self) -> Option<String> {
        let (server, load) = (&self.server, &self.load);
        let in_turn = if server.lora_assignment == LoraAssignment::RoundRobin { " in turn" } else { "" };
        let parts = [
            (!self.active_features.is_plain()).then(|| format!("with {}", self.active_features)),
            load.duration.map(|time| format!("for {} s", time.as_secs_f64())),
            self.ramp().map(|ramp| ramp.to_string()),
            load.steady_only.then(|| "steady window only".into()),
            (load.self_timed == Some(false)).then(|| "not self-timed".into()),
            (!server.lora_modules.is_empty())
                .then(|| format!("adapters {}{in_turn}", server.lora_modules.join(" "))),
            server.session_header.as_ref().map(|_| "session header".into()),
            matches!(self.dataset(), Ok(Source::Trace(_, TraceForm { block_tokens: Some(_), .. })))
                .then(|| format!("blocks of {}", self.vllm_datasets.timed_trace_chunk_hash_size)),
        ];
        parts.into_iter().flatten().reduce(|all, next| format!("{all}, {next}"))
    }
}

/// The rate of a trace, to four significant digits.
fn mean_rate(arrivals: &[Duration]) -> Option<Amount> {
    let span = arrivals.last().map(Duration::as_secs_f64).filter(|&span| span > 0.0)?;
    format!("{:.3e}", (arrivals.len() - 1) as f64 / span).parse().ok()
}
