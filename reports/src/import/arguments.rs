//! A scenario from the arguments of vLLM's or SGLang's client, printed or saved.

use std::collections::BTreeMap;

use formats::pattern;
use runs::{Amount, Kind, Length, Run, Scenario, Slos};

use super::plain;

pub type Arguments = BTreeMap<String, String>;

/// The arguments that vLLM's client sends as fields of the same name.
const REQUEST_FIELDS: [&str; 8] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "ignore_eos",
];

/// Our `--backend` name for the API that another tool's back end or endpoint type uses.
pub fn api(backend: &str) -> String {
    match backend {
        "vllm" | "lmdeploy" | "sglang-oai" | "openai-comp" | "completions" => "openai",
        _ if backend.ends_with("chat") => "openai-chat",
        _ => backend,
    }
    .into()
}

/// Fills in what `arguments` say. The run's tool and kind must be set.
pub fn apply(arguments: &Arguments, run: &mut Run) {
    let given = |names: &[&str]| {
        let mut values = names.iter().filter_map(|name| arguments.get(*name));
        values.find(|value| !["", "None"].contains(&value.as_str())).map(String::as_str)
    };
    let amount = |name| given(&[name]).and_then(|value| value.parse::<Amount>().ok());
    let whole =
        |names: &[&str]| given(names).and_then(|value| value.parse::<f64>().ok()).and_then(plain::count);
    let Run { scenario, workload, tool, .. } = run;
    scenario.model = given(&["model_id", "model"]).map(Into::into);
    let dataset = given(&["dataset_name"]).or_else(|| given(&["dataset"]).map(|_| "sharegpt"));
    let file = given(&["dataset_path", "dataset"]).and_then(|path| path.rsplit(['/', '\\']).next());
    scenario.dataset = dataset.map(|name| match file.filter(|_| !name.starts_with("random")) {
        Some(file) => format!("{name}:{file}"),
        None => name.into(),
    });
    let ratio = given(&["random_range_ratio"]).and_then(|ratio| ratio.parse().ok());
    let spread = |tokens| length(tokens, ratio, &tool.name);
    let as_in_dataset = || Length::Varied(Length::AS_IN_DATASET.into());
    // Clients print the defaults of every dataset's flags, whichever dataset they use.
    (scenario.input_len, scenario.output_len) = match dataset {
        Some(name) if name.starts_with("random") => (
            whole(&["input_len", "random_input_len"]).map(spread),
            whole(&["output_len", "random_output_len"]).map(spread),
        ),
        Some("sharegpt") => (
            Some(as_in_dataset()),
            Some(whole(&["sharegpt_output_len", "output_len"]).map_or_else(as_in_dataset, Length::Fixed)),
        ),
        _ => (whole(&["input_len"]).map(Length::Fixed), whole(&["output_len"]).map(Length::Fixed)),
    };
    scenario.request_rate = amount("request_rate");
    // A ramp has no one rate, and vLLM saves its default of infinity for it.
    if let Some(shape) = given(&["ramp_up_strategy"]) {
        let [from, to] = ["ramp_up_start_rps", "ramp_up_end_rps"].map(|name| given(&[name]).unwrap_or("?"));
        let dataset = scenario.dataset.take().map_or(String::new(), |name| name + ", ");
        (scenario.dataset, scenario.request_rate) =
            (Some(format!("{dataset}{shape} ramp from {from} to {to} req/s")), None);
    }
    scenario.burstiness = amount("burstiness");
    scenario.max_concurrency = match scenario.kind {
        Kind::Latency => amount("batch_size"),
        _ => arguments.get("max_concurrency").map(|_| amount("max_concurrency").unwrap_or(Amount::INFINITE)),
    };
    if scenario.kind == Kind::Serving {
        scenario.api = given(&["endpoint_type", "backend"]).map(api);
        scenario.streaming = given(&["disable_stream"]).map(|disabled| disabled != "True");
        // With no temperature, what the client sent depends on its version.
        scenario.request_fields =
            given(&["temperature"]).filter(|_| arguments.contains_key("ignore_eos")).map(|_| {
                let field = |name: &str| {
                    let value = given(&[name]).filter(|&value| value != "False")?.to_lowercase();
                    Some((name.into(), serde_json::from_str(&value).ok()?))
                };
                Scenario::request_fields_from(&REQUEST_FIELDS.into_iter().filter_map(field).collect())
            });
    }
    workload.num_prompts = whole(&["num_prompts"]).map(|count| count as usize);
    workload.seed = given(&["seed"]).and_then(|seed| seed.parse().ok()).or(whole(&["seed"]).map(u64::from));
    workload.tokenizer = given(&["tokenizer_id", "tokenizer"]).map(Into::into);
    workload.slos = given(&["goodput"]).map(slos);
}

/// SGLang draws from `ratio × tokens` up to `tokens`. vLLM did so too, and then made the ratio a
/// half-width; both its defaults, 1 and then 0, mean a fixed length.
fn length(tokens: u32, ratio: Option<f64>, tool: &str) -> Length {
    match ratio {
        None | Some(1.0) => Length::Fixed(tokens),
        Some(ratio) if tool == "sglang" => {
            Length::Varied(format!("{}-{tokens}", ((f64::from(tokens) * ratio) as u32).max(1)))
        }
        Some(0.0) => Length::Fixed(tokens),
        Some(ratio) => Length::Varied(format!("{tokens} at range ratio {ratio}")),
    }
}

fn slos(text: &str) -> Slos {
    let limit = |key: &str| {
        let mut limits = pattern!(r"(\w+):([\d.]+)").captures_iter(text);
        limits.find(|found| &found[1] == key)?[2].parse().ok().filter(|limit: &f64| limit.is_finite())
    };
    Slos { ttft_ms: limit("ttft"), tpot_ms: limit("tpot"), e2el_ms: limit("e2el") }
}
