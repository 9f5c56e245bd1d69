//! The one command that repeats a comparison, for somebody who has none of the user's files.

use runs::metrics::{COMPLETED, INPUT_TOKENS, OUTPUT_TOKENS, Total};
use runs::{Amount, Kind, Length, Run};
use serde_json::{Value, json};

use super::private::PRIVATE;

/// The command, and sentences on where it differs from what was measured.
pub fn that_repeats([base, candidate]: [&Run; 2]) -> (String, String) {
    let server = |role: &str, run: &Run| match run.server.environment.get("command") {
        Some(command) => (format!("{role}-cmd"), Some(command.clone())),
        None => (format!("{role}-url"), Some(format!("{}_URL", role.to_uppercase()))),
    };
    let (scenario, mut caveats) = (&candidate.scenario, String::new());
    let finite = |amount: Option<Amount>| amount.and_then(Amount::finite).map(|amount| amount.to_string());
    let is_built_in = scenario.dataset.as_deref() == Some("sharegpt-lengths");
    let [input_len, output_len] =
        [(&scenario.input_len, INPUT_TOKENS), (&scenario.output_len, OUTPUT_TOKENS)].map(
            |(length, total)| match length {
                Some(fixed @ Length::Fixed(_)) => Some(fixed.to_string()),
                _ => mean_length(candidate, total).filter(|_| !is_built_in),
            },
        );
    let is_exact = is_built_in
        || (scenario.dataset.as_deref() == Some("random")
            && [&scenario.input_len, &scenario.output_len]
                .iter()
                .all(|one| matches!(one, Some(Length::Fixed(_)))));
    if !is_exact {
        caveats += "The measured prompts are not included. The command sends random text of their mean lengths, \
                    which may not show the loss.\n";
    }
    let mut fields = scenario.request_fields.clone().unwrap_or_default();
    let ignores_eos = fields.remove("ignore_eos") == Some(Value::Bool(true));
    let count = fields.len();
    fields.retain(|_, value| !value.to_string().contains(PRIVATE));
    if fields.len() < count {
        caveats += "The requests had fields with text in them, which the command leaves out.\n";
    }
    let is_serving = scenario.kind == Kind::Serving;
    let flags = [
        (
            "benchmark",
            matches!(scenario.kind, Kind::Latency | Kind::Throughput).then(|| scenario.kind.to_string()),
        ),
        ("backend", scenario.api.clone().filter(|api| api != "openai")),
        ("dataset-name", (!is_built_in).then(|| "random".into())),
        ("input-len", input_len),
        ("output-len", output_len.filter(|length| length != "0")),
        ("request-rate", finite(scenario.request_rate).filter(|_| is_serving)),
        ("burstiness", finite(scenario.burstiness).filter(|shape| is_serving && shape != "1")),
        ("max-concurrency", finite(scenario.max_concurrency)),
        ("num-prompts", scenario.num_prompts.map(|count| count.to_string())),
        ("seed", candidate.workload.seed.map(|seed| seed.to_string())),
        ("extra-body", (!fields.is_empty()).then(|| json!(fields).to_string())),
    ];
    let flag = |(name, value): (String, Option<String>)| {
        Some(format!("--{name} {}", shlex::try_quote(&value?.replace('\0', "")).ok()?))
    };
    let load = flags.into_iter().filter_map(|(name, value)| flag((name.into(), value)));
    let switches = [(!ignores_eos, "--no-ignore-eos"), (scenario.streaming == Some(false), "--no-streaming")];
    let load: Vec<_> =
        load.chain(switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.into())).collect();
    let servers = [server("base", base), server("candidate", candidate)].into_iter().filter_map(flag);
    let parts: Vec<_> =
        ["loadgen explain".into()].into_iter().chain(servers).chain([load.join(" ")]).collect();
    (parts.join(" \\\n  "), caveats)
}

fn mean_length(run: &Run, total: Total) -> Option<String> {
    let mean = run.metric(total)? / run.metric(COMPLETED).filter(|&count| count > 0.0)?;
    Some(format!("{:.0}", mean.max(1.0)))
}
