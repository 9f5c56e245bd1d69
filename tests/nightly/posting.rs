//! `report post` against the stand-in.

use std::fs;

use runs::Amount;
use serde_json::json;

use crate::outputs::{HOSTILE, hostile_sweep};
use crate::stand_in::{HOOK, StandIn, TOKEN};
use crate::support::{Folder, Ran};
use crate::{run, store};

const THREAD: &str = "--github=acme/server#7";

fn post(folder: &Folder, stand_in: &StandIn, arguments: &[&str]) -> Ran {
    Ran::of(stand_in.aim(folder.command(env!("CARGO_BIN_EXE_report"), &[&["post"], arguments].concat())))
}

fn body(stand_in: &StandIn, id: usize) -> String {
    stand_in.state().comments[id]["body"].as_str().unwrap().into()
}

#[test]
fn our_comment_is_updated_on_whatever_page_and_a_copy_of_it_is_left_alone() {
    let (folder, stand_in) = (hostile_sweep(), StandIn::start());
    let chatter = |id| json!({"id": id, "user": {"type": "User"}, "body": "Looks good."});
    stand_in.state().comments.extend((0..230).map(chatter));
    post(&folder, &stand_in, &["old", HOSTILE, THREAD]).exits(1).says("Commented on acme/server#7");
    let first = body(&stand_in, 230);
    stand_in.state().comments[3]["body"] = first.as_str().into();
    post(&folder, &stand_in, &[HOSTILE, "old", THREAD]).exits(0).says("Updated the comment");
    assert_eq!(stand_in.state().comments.len(), 231);
    assert_eq!(body(&stand_in, 3), first);
    assert_ne!(body(&stand_in, 230), first);
    post(&folder, &stand_in, &["old", HOSTILE, THREAD, "--comment-key", "gpu"]).says("Commented");
}

#[test]
fn every_destination_gets_the_table_and_nobody_is_mentioned() {
    let (folder, stand_in) = (hostile_sweep(), StandIn::start());
    folder.write("summary.md", "An earlier step.\n");
    post(&folder, &stand_in, &["old", HOSTILE, THREAD, "--summary", "--slack"]).exits(1);
    let summary = fs::read_to_string(folder.path().join("summary.md")).unwrap();
    assert!(summary.starts_with("An earlier step.\n**SUSPECTED:**"));
    let message = stand_in.state().messages[0].to_string();
    for text in [summary, body(&stand_in, 0), message] {
        assert!(text.contains("Median TTFT (ms)") && text.contains("&lt;script&gt;"), "{text}");
        assert!(!text.contains("<script") && !text.contains("@team"), "{text}");
    }
}

#[test]
fn a_report_that_is_too_long_is_cut_to_fit() {
    let (folder, stand_in) = (Folder::new(), StandIn::start());
    for (rate, label) in (1..=90).flat_map(|rate| [(rate, "a"), (rate, "b")]) {
        let mut made = run(label, rate, 30.0);
        made.0.id = format!("{label}{rate:07}");
        made.0.scenario.request_rate = Some(Amount(rate as f64));
        store(&folder, made);
    }
    post(&folder, &stand_in, &["a", "b", THREAD, "--slack"]).exits(0);
    assert!(
        body(&stand_in, 0).contains("Cut short")
            && stand_in.state().messages[0].to_string().contains("Cut short")
    );
}

#[test]
fn a_short_limit_is_waited_out_and_a_lost_answer_makes_no_second_comment() {
    let (folder, stand_in) = (hostile_sweep(), StandIn::start());
    stand_in.state().faults.push_back((403, "retry-after: 1\r\n".into(), "{}".into()));
    stand_in.state().loses_an_answer = true;
    post(&folder, &stand_in, &["old", HOSTILE, THREAD])
        .exits(1)
        .says("rate limit is reached; trying again in 1 s");
    assert_eq!(stand_in.state().comments.len(), 1);
    stand_in.state().faults.push_back((429, "retry-after: 1\r\n".into(), "rate_limited".into()));
    post(&folder, &stand_in, &["old", HOSTILE, "--slack"]).exits(1).says("Posted to Slack");
}

#[test]
fn a_failed_post_is_not_repeated_loses_nothing_and_shows_no_secret() {
    let (folder, stand_in) = (hostile_sweep(), StandIn::start());
    let spent = "x-ratelimit-remaining: 0\r\nx-ratelimit-reset: 99999999999\r\n";
    let cases = [
        (401, "", json!({"message": format!("Bad credentials: {TOKEN}")}), "set GITHUB_TOKEN"),
        (403, "", json!({"message": "Resource not accessible by integration"}), "pull-requests: write"),
        (403, spent, json!({}), "rate limit is reached for"),
        (200, "link: <http://127.0.0.1:1/next>; rel=\"next\"\r\n", json!([]), "another host"),
    ];
    for (status, headers, answer, advice) in cases {
        let faults =
            [(status, headers.into(), answer.to_string()), (404, String::new(), format!("no {HOOK}"))];
        *stand_in.state() = crate::stand_in::State { faults: faults.into(), ..Default::default() };
        let ended = post(&folder, &stand_in, &["old", HOSTILE, THREAD, "--slack", "--summary"]).exits(2);
        let ended = ended.says(advice).says("check SLACK_WEBHOOK_URL").says("Added to the job's summary");
        assert!(
            ended.stdout.starts_with("SUSPECTED") && !ended.stderr.contains("secret"),
            "{}",
            ended.stderr
        );
        assert_eq!(stand_in.state().requests, 2);
    }
    post(&folder, &stand_in, &["old", HOSTILE, "--github=acme/..#7"]).exits(2).says("OWNER/REPO#NUMBER");
    post(&folder, &stand_in, &["old", HOSTILE]).exits(2).says("say where to post");
}
