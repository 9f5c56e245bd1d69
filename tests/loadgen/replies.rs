//! The reply check of `loadgen ab`, on scripted servers. A broken server is often the faster one.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::mock::{Answer, Mock, Request, bench, event, finish, word};
use crate::{Folder, Ran, assert_metric};

const SENTENCE: &str = "A small boat crossed the bay before dawn and nobody on the shore saw it go";

fn prose(place: u64) -> String {
    format!(" {}", SENTENCE.split(' ').cycle().nth(place as usize).unwrap())
}

fn serving(answer: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Mock {
    Mock::start(move |request| request.is_load().then(|| answer(request)))
}

/// Compares `candidate` with a healthy server that takes 300 ms.
fn ab(candidate: &Mock, flags: &str) -> Ran {
    let base = serving(|request| request.stream_of(300, prose));
    let urls = format!("--base-url {} --candidate-url {}", base.url, candidate.url);
    Folder::new().run(&format!(
        "loadgen ab {urls} --input-len 8 --output-len 12 --num-prompts 25 --format json {flags}"
    ))
}

fn alarms(diff: &Value) -> Vec<&str> {
    let metrics = diff["metrics"].as_array().unwrap().iter();
    let counted = metrics.filter(|metric| metric["name"].as_str().unwrap().contains("reply"));
    counted
        .filter(|metric| metric["verdict"] == "regression")
        .map(|metric| metric["name"].as_str().unwrap())
        .collect()
}

#[test]
fn a_fast_server_whose_replies_are_broken_is_a_regression() {
    let usage_alone = |request: &Request| {
        let usage = json!({"prompt_tokens": 8, "completion_tokens": request.max_tokens()});
        Answer(200, vec![finish("length"), event(json!({"choices": [], "usage": usage}))])
    };
    let cut = |_: &Request| {
        let usage = json!({"prompt_tokens": 8, "completion_tokens": 1});
        Answer(200, vec![word(), finish("length"), event(json!({"choices": [], "usage": usage}))])
    };
    for candidate in
        [serving(usage_alone), serving(cut), serving(|request| request.stream_of(0, |_| "!".into()))]
    {
        let diff = ab(&candidate, "").exits(1).json();
        assert_eq!(alarms(&diff), ["bad_reply_rate", "reply_agreement"], "{diff:#}");
    }
}

#[test]
fn one_empty_reply_in_twenty_five_is_an_alarm() {
    let count = AtomicUsize::new(0);
    let candidate = serving(move |request| {
        let is_empty = request.path == "/v1/completions" && count.fetch_add(1, SeqCst) % 25 == 7;
        request.stream_of(50, |place| if is_empty { String::new() } else { prose(place) })
    });
    // These servers leave no gap between tokens, so their TPOT is noise that could end the comparison early.
    assert_eq!(alarms(&ab(&candidate, "--gate-on median_ttft_ms").exits(1).json()), ["bad_reply_rate"]);
}

#[test]
fn fluent_replies_that_differ_from_the_bases_are_an_alarm_unless_that_is_meant() {
    let candidate = serving(|request| request.stream_of(200, |place| prose(place + u64::from(place > 1))));
    assert_eq!(alarms(&ab(&candidate, "").exits(1).json()), ["reply_agreement"]);
    let probes = || candidate.load().into_iter().filter(|request| request.path == "/v1/chat/completions");
    assert!(probes().all(|probe| probe.body["temperature"] == 0.0 && probe.body["ignore_eos"].is_null()));

    let asked = probes().count();
    ab(&candidate, "--no-reply-check --gate-on median_ttft_ms").exits(0);
    assert!(asked >= 8 && probes().count() == asked);
}

#[test]
fn a_server_with_no_chat_api_is_checked_through_the_one_that_it_has() {
    let without_chat = |shift| {
        serving(move |request| match request.path.as_str() {
            "/v1/completions" => request.stream_of(0, |place| prose(place + shift)),
            _ => Answer(404, Vec::new()),
        })
    };
    let (base, candidate) = (without_chat(0), without_chat(1));
    let urls = format!("--base-url {} --candidate-url {}", base.url, candidate.url);
    let ran = Folder::new().run(&format!("loadgen ab {urls} --output-len 3 --num-prompts 4 --format json"));
    assert_eq!(alarms(&ran.exits(1).json()), ["reply_agreement"]);
}

#[test]
fn several_choices_must_all_end_and_have_no_tpot() {
    let choice = |index: u32, reason: Option<&str>| {
        event(json!({"choices": [{"index": index, "text": " word", "finish_reason": reason}]}))
    };
    let count = AtomicUsize::new(0);
    let mock = serving(move |_| {
        let steps = [choice(0, None), choice(1, None), choice(0, Some("stop")), choice(1, Some("stop"))];
        Answer(200, steps[..if count.fetch_add(1, SeqCst) == 0 { 3 } else { 4 }].to_vec())
    });
    let folder = Folder::new();
    let ran = folder.ok(&format!("{} --extra-body '{{\"n\": 2}}'", bench(&mock)));
    ran.says("only 1 of its 2 choices").says("there is no TPOT or ITL");
    let run = folder.last_run();
    assert_metric(&run, "completed", 3.0..=3.0);
    assert_eq!(["median_tpot_ms", "median_itl_ms"].map(|name| run.metric(name)), [None, None]);
}
