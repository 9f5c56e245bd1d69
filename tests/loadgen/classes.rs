//! Classes of traffic, each with its own figures and verdict.

use serde_json::json;

use crate::mock::{Mock, lines};
use crate::{Folder, assert_metric};

#[test]
fn a_loss_in_a_tenth_of_the_traffic_raises_an_alarm_that_names_its_class() {
    let server = |summary_ms| {
        Mock::start(move |request| {
            request.is_load().then(|| {
                request.stream(if request.prompt().contains("Summarise") { summary_ms } else { 300 })
            })
        })
    };
    let (folder, base, candidate) = (Folder::new(), server(20), server(250));
    let row = |n| json!({"prompt": if n % 10 == 0 { "Summarise" } else { "Hello" }, "class": if n % 10 == 0 { "Long Summary" } else { "chat" }});
    folder.write("rows.jsonl", lines(&(0..30).map(row).collect::<Vec<_>>()));
    let data =
        "--dataset-name custom --dataset-path rows.jsonl --output-len 1 --threshold 30 --no-reply-check";
    let diff = folder
        .run(&format!(
            "loadgen ab --base-url {} --candidate-url {} {data} --format json",
            base.url, candidate.url
        ))
        .exits(1)
        .json();
    assert!(diff["headline"].as_str().unwrap().contains("of class long_summary"), "{diff:#}");
    let verdicts = &diff["scenarios"][0]["classes"];
    assert!(verdicts["long_summary"] == "regression" && verdicts["chat"] != "regression", "{diff:#}");
    let alarms =
        diff["metrics"].as_array().unwrap().iter().filter(|metric| metric["verdict"] == "regression");
    assert!(
        alarms.map(|metric| metric["name"].as_str().unwrap()).all(|name| name.ends_with("@long_summary"))
    );
}

#[test]
fn a_suites_mix_gives_each_class_its_share_its_data_and_its_limits() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let suite = |weight| {
        let classes = format!(
            "[[scenarios.day.mix]]\nclass = 'chat'\nweight = {weight}\ninput_len = 10\n[[scenarios.day.mix]]\nclass = 'long'\ninput_len = 90\noutput_len = 5"
        );
        format!(
            "[servers.one]\nurl = '{}'\n[scenarios.day]\nnum_prompts = 20\noutput_len = 3\n{classes}",
            mock.url
        )
    };
    folder.write("suite.toml", suite(9));
    folder.ok("loadgen suite suite.toml --label v1");
    let run = folder.last_run();
    assert_eq!(run.scenario.dataset.as_deref(), Some("mix:chat 90%, long 10%"));
    for (name, value) in [
        ("completed@chat", 18.0),
        ("total_input_tokens@long", 180.0),
        ("total_output_tokens@long", 10.0),
        ("total_output_tokens@chat", 54.0),
    ] {
        assert_metric(&run, name, value..=value);
    }
    folder.ok(&format!("report show {}", run.id)).says("Class long");
    folder.write("suite.toml", suite(900));
    folder.run("loadgen suite suite.toml --dry-run").exits(2).says("leave none for the class long");
    folder
        .run(r#"loadgen serve-bench --mix '{"class": "a", "rate": 2}'"#)
        .exits(2)
        .says("`rate` is no key of a class");
}

#[test]
fn less_work_in_one_small_class_gives_no_verdict() {
    let base = Mock::start(|request| request.is_load().then(|| request.stream(100)));
    let candidate = Mock::start(|request| {
        let mut shortened = request.clone();
        if request.prompt().contains("Summarise") {
            shortened.body["prompt"] = "Summarise".into();
            shortened.body["messages"] = json!([]);
        }
        request.is_load().then(|| shortened.stream(100))
    });
    let mut rows = vec![json!({"prompt": "Hello there. ".repeat(40), "class": "chat"}); 18];
    rows.extend(vec![json!({"prompt": "Summarise this. ".repeat(20), "class": "summary"}); 2]);
    let folder = Folder::new();
    folder.write("rows.jsonl", lines(&rows));
    let sides = format!("--base-url {} --candidate-url {}", base.url, candidate.url);
    let data = "--dataset-name custom --dataset-path rows.jsonl --output-len 1";
    folder
        .run(&format!("loadgen ab {sides} {data} --threshold 100 --max-pairs 4"))
        .exits(2)
        .says("input tokens a request of the class summary");
}
