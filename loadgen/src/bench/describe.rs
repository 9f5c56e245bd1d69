//! Puts a run's set-up into the terms that are stored with it.

use std::time::Duration;

use datasets::Source;
use jiff::Timestamp;
use runs::{Amount, Length, Run, SCHEMA, Scenario, Tool, Workload, redact};

use super::prompts::Prompts;
use super::{Bench, new_id};
use crate::cli::flags::Flags;
use crate::machine;
use crate::target::{Asked, Dialect, Target};

impl Bench {
    /// All of a run that is known before it starts.
    pub(super) fn announcement(&self, target: &Target, scenario: Scenario, workload: Workload) -> Run {
        let Flags { output, load, .. } = &self.flags;
        let version = target.server.version.as_ref().map(|version| version.chars().take(60).collect());
        let redacted = |(key, value): &(String, String)| (key.clone(), redact::setting(key, value));
        Run {
            schema: SCHEMA,
            id: new_id(),
            label: output.label.clone().or(version).unwrap_or_else(|| "unlabelled".into()),
            started_at: Timestamp::now(),
            tool: Tool { name: "servemark".into(), version: Some(env!("CARGO_PKG_VERSION").into()) },
            scenario,
            workload,
            server: target.server.clone(),
            machine: machine::describe(),
            metadata: output.metadata.iter().map(redacted).collect(),
            shard: load.shard,
            ..Run::default()
        }
    }

    pub(super) fn scenario(&self, asked: &Asked, arrivals: &[Duration]) -> Scenario {
        let Flags { target, data, load, .. } = &self.flags;
        let as_in_dataset = || Length::Varied(Length::AS_IN_DATASET.into());
        let (input_len, output_len) = match &self.source {
            Source::Random(random) => {
                let (input, output) = (length(random.input_range()), length(random.output_range()));
                let shared =
                    (random.prefix_len > 0).then(|| format!("{input} ({} shared)", random.prefix_len));
                let skewed = random.output_cap.map(|_| format!("{output} (scale {})", random.output_len));
                (shared.map_or(input, Length::Varied), skewed.map_or(output, Length::Varied))
            }
            _ => (as_in_dataset(), data.output_len.map_or_else(as_in_dataset, Length::Fixed)),
        };
        // A trace has a rate without being given one.
        let span = arrivals.last().map(|last| last.as_secs_f64()).filter(|&span| span > 0.0);
        let own_rate =
            span.and_then(|span| format!("{:.3e}", (arrivals.len() - 1) as f64 / span).parse().ok());
        Scenario {
            kind: self.kind,
            model: Some(target.model.clone().unwrap_or_else(|| asked.model.clone())),
            dataset: Some(self.dataset.name()),
            input_len: Some(input_len),
            output_len: Some(output_len),
            request_rate: load.request_rate.or(own_rate).or(Some(Amount::INFINITE)),
            burstiness: Some(load.burstiness),
            max_concurrency: Some(load.max_concurrency.map_or(Amount::INFINITE, |cap| Amount(cap as f64))),
            ..Scenario::default()
        }
    }
}

fn length((shortest, longest): (u32, u32)) -> Length {
    if shortest == longest {
        Length::Fixed(shortest)
    } else {
        Length::Varied(format!("{shortest}-{longest}"))
    }
}

/// Where the requests differ from what the user would assume.
pub fn notes(
    prompts: &Prompts,
    dialect: &Dialect,
    asked: &Asked,
    target: &Target,
    flags: &Flags,
) -> Vec<String> {
    let drawn = prompts.drawn();
    // The probe has shown that this server takes each of our words as one token.
    let is_exact = drawn.outlines[0].is_generated() && dialect.overhead.is_some();
    let estimated = (prompts.tokenizer.name().is_none() && !is_exact).then(|| {
        let why = prompts.problem.as_ref().map_or(String::new(), |problem| format!(" ({problem})"));
        format!("no tokenizer was at hand{why}, so the lengths that were asked for are estimated. Name one with --tokenizer.")
    });
    let is_unnamed = flags.target.model.is_none() && flags.target.served_model_name.is_none();
    let picked = (is_unnamed && target.models.len() > 1).then(|| {
        format!("the server has {} models, and the first was used. Choose with --model.", target.models.len())
    });
    let several = asked.extra.get("n").and_then(|n| n.as_u64()).filter(|&n| n > 1);
    let several = several
        .map(|n| format!("each request had {n} replies, whose chunks TPOT and ITL count as one stream."));
    let refused = dialect.refused.iter().filter(|&&field| field != "max_tokens");
    let refused = refused.map(|field| format!("the server refuses `{field}`, so it was left out."));
    [estimated, picked, several]
        .into_iter()
        .flatten()
        .chain(refused)
        .chain(drawn.notes.iter().cloned())
        .collect()
}
