//! The scenario of a spec: everything about it that changes the work, and so decides which runs compare.

use std::time::Duration;

use anyhow::Result;
use datasets::{Dataset, Source};
use runs::{Amount, Length, Scenario, redact};

use super::BenchSpec;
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
        let (input_len, output_len) = self.lengths()?;
        let fields = request_fields.iter().map(|(name, value)| (name.clone(), redact::json(name, value)));
        Ok(Scenario {
            kind: self.kind,
            model: Some(self.server.model.as_deref().unwrap_or(model).into()),
            api: Some(protocol.name().into()),
            streaming: Some(self.is_streamed(protocol)),
            request_fields: Some(Scenario::request_fields_from(&fields.collect())),
            dataset: Some(dataset.name()),
            dataset_hash: dataset.content_hash()?,
            num_prompts: Some(arrivals.len()),
            input_len: Some(input_len),
            output_len: Some(if protocol.generation.is_some() { output_len } else { Length::Fixed(0) }),
            request_rate: self.load.request_rate.or(mean_rate(arrivals)).or(Some(Amount::INFINITE)),
            burstiness: Some(self.load.burstiness),
            max_concurrency: Some(self.max_concurrency().map_or(Amount::INFINITE, |cap| Amount(cap as f64))),
            slo: None,
        })
    }

    /// The lengths of the prompts and of the replies.
    fn lengths(&self) -> Result<(Length, Length)> {
        let Source::Random(random) = self.dataset()? else {
            let as_in_dataset = || Length::Varied(Length::AS_IN_DATASET.into());
            return Ok((as_in_dataset(), self.data.output_len.map_or_else(as_in_dataset, Length::Fixed)));
        };
        let (input, output) = (length(random.input_range()), length(random.output_range()));
        let shared = (random.prefix_len > 0).then(|| format!("{input} ({} shared)", random.prefix_len));
        let skewed = random.output_cap.map(|_| format!("{output} (scale {})", random.output_len));
        Ok((shared.map_or(input, Length::Varied), skewed.map_or(output, Length::Varied)))
    }
}

fn length((shortest, longest): (u32, u32)) -> Length {
    if shortest == longest {
        Length::Fixed(shortest)
    } else {
        Length::Varied(format!("{shortest}-{longest}"))
    }
}

/// The rate of a trace, to four significant digits.
fn mean_rate(arrivals: &[Duration]) -> Option<Amount> {
    let span = arrivals.last().map(Duration::as_secs_f64).filter(|&span| span > 0.0)?;
    format!("{:.3e}", (arrivals.len() - 1) as f64 / span).parse().ok()
}
