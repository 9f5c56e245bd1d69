//! The command that would measure a run's scenario again.

use runs::{Amount, Kind, Length, Run};

/// Such as "with `loadgen serve-bench …`".
pub fn how(run: &Run) -> String {
    let scenario = &run.scenario;
    let flag = |name: &str, value: Option<String>| value.map(|value| format!(" --{name} {value}"));
    let fixed = |length: &Option<Length>| {
        length.as_ref().filter(|l| matches!(l, Length::Fixed(_))).map(Length::to_string)
    };
    let finite = |amount: Option<Amount>| amount.and_then(Amount::finite).map(|amount| amount.to_string());
    let dataset = scenario.dataset.as_deref().map(|dataset| dataset.split_once(':').unwrap_or((dataset, "")));
    let (command, lengths, cap) = match scenario.kind {
        Kind::Serving => ("serve-bench", "random-", "max-concurrency"),
        Kind::Latency => ("latency", "", "batch-size"),
        Kind::Capacity => ("sweep --find-capacity", "random-", "max-concurrency"),
        Kind::Throughput => ("throughput", "", "max-concurrency"),
    };
    let serving = |flag: Option<String>| flag.filter(|_| scenario.kind == Kind::Serving);
    let is_random = dataset.is_none_or(|(name, _)| name == "random");
    let output_len = if is_random { format!("{lengths}output-len") } else { "output-len".into() };
    // The built-in table of lengths is the default, and has no name.
    let named = dataset.map(|(name, _)| name).filter(|&name| name != "sharegpt-lengths");
    let named = named.filter(|_| !is_random || scenario.kind == Kind::Serving);
    let flags = [
        flag("model", scenario.model.clone()),
        flag("dataset-name", named.map(|name| name.replace("-multi-turn", " --multi-turn"))),
        flag("dataset-path", dataset.map(|(_, file)| file.to_owned()).filter(|file| !file.is_empty())),
        flag(&format!("{lengths}input-len"), fixed(&scenario.input_len)),
        flag(&output_len, fixed(&scenario.output_len)),
        serving(flag("request-rate", finite(scenario.request_rate))),
        serving(flag("burstiness", finite(scenario.burstiness).filter(|shape| shape != "1"))),
        flag(cap, finite(scenario.max_concurrency)),
        flag("num-prompts", run.workload.num_prompts.filter(|_| command != "latency").map(|n| n.to_string())),
        flag("seed", run.workload.seed.map(|seed| seed.to_string())),
    ];
    let line =
        format!("`loadgen {command} --base-url URL{}`", flags.into_iter().flatten().collect::<String>());
    match run.tool.name.as_str() {
        "servemark" => format!("with {line}"),
        tool => format!("with {tool}, or both sides with {line}"),
    }
}
