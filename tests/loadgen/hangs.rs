//! Servers that never answer or never stop, and a client that is stopped itself.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use runs::{Cause, Cut};
use serde_json::json;

use crate::mock::{Answer, Mock, Step, bench, event, word};
use crate::{Folder, assert_metric};

const FOR_EVER: u64 = 600_000;

fn causes(folder: &Folder) -> Vec<Cause> {
    folder.last_run().analysis.unwrap().failures.iter().map(|failures| failures.cause).collect()
}

/// A server that answers its probes and so many measured requests, and after that none at all.
fn hangs_after(served: usize) -> Mock {
    let count = AtomicUsize::new(0);
    Mock::start(move |request| {
        request.max_tokens()?;
        let is_stuck =
            count.fetch_add(request.is_load().into(), SeqCst) + usize::from(request.is_load()) > served;
        is_stuck.then(|| request.stream(FOR_EVER))
    })
}

#[test]
fn a_server_that_hangs_for_good_is_lost_whatever_is_left_of_the_plan() {
    for load in ["--num-prompts 1000 --max-concurrency 1", "--num-prompts 12 --request-rate 20"] {
        let (mock, folder) = (hangs_after(2), Folder::new());
        folder.run(&format!("{} {load} --timeout 2", bench(&mock))).exits(2).says("fell silent");
        assert_eq!(
            (folder.last_run().cut_short, causes(&folder)),
            (Some(Cut::ServerLost), vec![Cause::Timeout])
        );
        assert!(mock.load().len() <= 12);
    }
}

#[test]
fn a_budget_ends_a_comparison_with_a_server_that_hangs() {
    let (base, candidate) = (Mock::start(|_| None), hangs_after(2));
    let urls = format!("--base-url {} --candidate-url {}", base.url, candidate.url);
    let ran = Folder::new().run(&format!("loadgen ab {urls} --output-len 3 --num-prompts 4 --budget 5s"));
    ran.exits(2).says("cannot measure candidate").says("fell silent");
}

#[test]
fn one_request_that_hangs_is_a_timeout_of_a_server_that_is_still_there() {
    let count = AtomicUsize::new(0);
    let mock = Mock::start(move |request| {
        (request.is_load() && count.fetch_add(1, SeqCst) == 3).then(|| request.stream(FOR_EVER))
    });
    let folder = Folder::new();
    folder.ok(&format!("{} --timeout 2", bench(&mock)));
    assert_eq!((folder.last_run().cut_short, causes(&folder)), (None, vec![Cause::Timeout]));
}

#[test]
fn empty_chunks_for_ever_are_no_progress() {
    let empty = [event(json!({"choices": [{"text": ""}]})), Step::Pause(100)];
    for opening in [Vec::new(), vec![word()]] {
        let steps = [opening, empty.iter().cycle().take(2000).cloned().collect()].concat();
        let mock = Mock::start(move |request| request.max_tokens().map(|_| Answer(200, steps.clone())));
        let ran = Folder::new().run(&format!("{} --timeout 2", bench(&mock)));
        ran.exits(2).says("did not finish a test request");
    }
}

#[test]
fn a_reply_far_past_its_cap_is_cut_and_named() {
    let endless = [vec![word(); 1000], vec![Step::Pause(FOR_EVER)]].concat();
    let mock = Mock::start(move |request| request.max_tokens().map(|_| Answer(200, endless.clone())));
    let folder = Folder::new();
    folder.run(&bench(&mock)).exits(2).says("streamed on past the cap of 3 tokens");
    assert_eq!(causes(&folder), [Cause::Overrun]);
}

#[test]
fn a_client_that_was_stopped_takes_the_blame_itself() {
    let mock = Mock::start(|request| {
        let Answer(status, steps) = request.is_load().then(|| request.stream(0))?;
        Some(Answer(status, steps.into_iter().flat_map(|step| [Step::Pause(700), step]).collect()))
    });
    let folder = Folder::new();
    let ran = folder.ok(&format!(
        "{} --timeout 2 2> log & until grep -q Sending log; do sleep 0.05; done
         sleep 0.5; kill -STOP $!; sleep 3; kill -CONT $!; wait $!",
        bench(&mock)
    ));
    ran.says("CLIENT BOTTLENECK");
    assert_metric(&folder.last_run(), "failed", 0.0..=0.0);
    assert_eq!(folder.last_run().client.unwrap().host.is_some(), cfg!(target_os = "linux"));
}
