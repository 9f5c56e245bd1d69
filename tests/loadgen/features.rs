//! `--features`, which adds a scenario for each feature of a request.

use serde_json::json;

use crate::mock::{Mock, Request, bench, json};
use crate::{Folder, assert_metric};

fn refusing(fields: &'static [&'static str]) -> Mock {
    let refuses = move |request: &Request| fields.iter().any(|field| request.body.get(field).is_some());
    Mock::start(move |request| refuses(request).then(|| json(400, json!({"error": "not supported"}))))
}

#[test]
fn each_feature_changes_the_request_and_is_a_scenario_of_its_own() {
    let (folder, mock) = (Folder::new(), refusing(&["logit_bias"]));
    let features = "top-p+stop,logit_bias,system_prompt+logprobs,unicode,hang_up";
    folder
        .ok(&format!("{} --features {features} --max-concurrency 1", bench(&mock)))
        .says("NOT TRIED: logit_bias was not tried");
    let traffic: Vec<_> =
        folder.runs().into_iter().map(|stored| stored.run.scenario.traffic.unwrap_or_default()).collect();
    assert_eq!(
        traffic,
        ["", "with top_p+stop", "with logprobs+system_prompt", "with unicode", "with hang_up"]
    );
    let sent = mock.load();
    let [plain, sampled, chat, unicode] = [0, 4, 8, 12].map(|first| &sent[first]);
    assert!(plain.body.get("stop").is_none() && plain.prompt().is_ascii() && !unicode.prompt().is_ascii());
    assert!(
        sampled.body["temperature"] == 0.8 && sampled.body["top_p"] == 0.9 && sampled.body["stop"].is_array()
    );
    assert!(chat.path == "/v1/chat/completions" && chat.body["logprobs"] == true);
    assert!(chat.body["messages"][0] == sent[9].body["messages"][0] && chat.prompt() != sent[9].prompt());
    assert_metric(&folder.last_run(), "completed", 3.0..=3.0);
    assert_metric(&folder.last_run(), "failed", 0.0..=0.0);
    folder.run(&format!("{} --features stops", bench(&mock))).exits(2).says("give all, or any of sampling");
}

#[test]
fn a_feature_that_only_the_candidate_refuses_is_a_regression() {
    for resident in ["", "--resident"] {
        let (base, candidate) = (refusing(&["seed"]), refusing(&["seed", "stop"]));
        let load = "--input-len 20 --output-len 3 --num-prompts 6 --features seed,stop --no-reply-check --format json";
        let diff = Folder::new()
            .run(&format!(
                "loadgen ab --base-url {} --candidate-url {} {load} {resident}",
                base.url, candidate.url
            ))
            .exits(1)
            .json();
        let headline = diff["headline"].as_str().unwrap();
        assert!(headline.starts_with("Failure rate") && headline.contains("with stop"), "{diff:#}");
        assert!(diff["warnings"].to_string().contains("seed was not tried"), "{diff:#}");
    }
}

#[test]
fn a_suite_fails_on_a_feature_that_its_server_has_lost_but_not_on_one_that_it_never_had() {
    let folder = Folder::new();
    let night = |mock: &Mock, label| {
        folder.write("suite.toml", format!("[servers.one]\nurl = '{}'\n[scenarios.chat]\nnum_prompts = 4\noutput_len = 3\nfeatures = ['seed', 'stop']", mock.url));
        folder.run(&format!("loadgen suite suite.toml --label {label} --only chat"))
    };
    night(&refusing(&["seed"]), "v1").exits(0).says("not tried").says("chat+stop");
    night(&refusing(&["seed", "stop"]), "v2").exits(1).says("chat+stop on one failed");
}
