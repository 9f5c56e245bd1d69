//! `loadgen hunt` from end to end. Its search and its error rate are tested on simulated trials, beside its code.

use std::process::Stdio;

use serde_json::json;

use crate::mock::{Mock, json};
use crate::{Folder, Ran, server, wait_until};

/// It refuses most features, which keeps the search short.
fn slow_with_stop_strings(delay_ms: u64) -> Mock {
    Mock::start(move |request| {
        let lacks = ["logit_bias", "logprobs", "presence_penalty", "messages"]
            .iter()
            .any(|field| request.body.get(field).is_some());
        match request.max_tokens()? {
            _ if lacks || request.body["temperature"] != 0.0 => {
                Some(json(400, json!({"error": "not supported"})))
            }
            2 => None,
            _ => Some(request.stream(if request.body["stop"].is_array() { delay_ms } else { 30 })),
        }
    })
}

#[test]
fn a_finding_has_its_trigger_a_command_that_shows_it_and_lines_for_a_suite() {
    let (folder, base, candidate) = (Folder::new(), slow_with_stop_strings(30), slow_with_stop_strings(150));
    let sides = format!("--base-url {} --candidate-url {}", base.url, candidate.url);
    let hunt = folder
        .run(&format!("loadgen hunt {sides} --budget 50s --threshold 50 --format json"))
        .exits(1)
        .json();
    let finding = &hunt["findings"][0];
    assert_eq!(finding["trigger"], json!({"feature": "stop"}), "{hunt:#}");
    assert!(hunt["searched"]["not_tried"]["tools"].is_string(), "{hunt:#}");
    folder.run(finding["command"].as_str().unwrap()).exits(1).says("with stop");
    folder.write("suite.toml", finding["suite"].as_str().unwrap());
    folder.ok("loadgen suite suite.toml --dry-run").says("hunted-stop+stop");
    folder.run(&format!("loadgen hunt {sides} --request-rate 4")).exits(2).says("remove --request-rate");
}

#[test]
fn an_interrupted_hunt_shows_what_it_has_and_stops_its_servers() {
    let folder = Folder::new();
    // With steps that are shorter than the machine's noise, plain requests could look slow and end the search early.
    let side =
        "echo $$ >> pids; exec engine serve --device sim --port {port} --sim-step-ms 5 --sim-request-ms 20";
    let line =
        format!("exec loadgen hunt --base-cmd '{side}' --candidate-cmd '{side}' --format html 2> progress");
    let hunt = folder.shell(&line).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("some trials have ended", || folder.read("progress").contains("Trial 3,"));
    folder.ok(&format!("kill -INT {}", hunt.id()));
    Ran::from(hunt.wait_with_output().unwrap())
        .exits(130)
        .says("the hunt was interrupted")
        .says("class=\"map\"");
    assert_eq!(
        folder.read("pids").lines().filter(|pid| folder.run(&format!("kill -0 {pid}")).code != 0).count(),
        2
    );
}

#[test]
fn a_findings_command_is_whole_in_the_terminal_and_redacted_in_a_page() {
    let side = |delay| format!("NOTE=zqxjkvw {}", server(delay));
    let sides = format!("--base-cmd '{}' --candidate-cmd '{}'", side("30"), side("300"));
    let hunt = |format| {
        Folder::new().run(&format!("loadgen hunt {sides} --no-reply-check --format {format}")).exits(1)
    };
    hunt("table").says("NOTE=zqxjkvw");
    let page = hunt("html").says("NOTE=").stdout;
    assert!(!page.contains("zqxjkvw"), "{page}");
}
