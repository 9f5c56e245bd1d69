//! `loadgen suite` on simulated servers.

use std::process::{Command, Stdio};

use crate::support::{Folder, Ran, sim, wait_until};

/// Defaults under which a run takes a fraction of a second, and a busy machine cannot move a verdict.
pub const SMALL: &str = "input_len = 16\noutput_len = 1\nthreshold = 100\ngate_on = ['median_ttft_ms']\n";
pub const PROBE: &str = "[scenarios.probe]\nnum_prompts = 5\nmax_concurrency = 1\n";

fn command(folder: &Folder, arguments: &[&str]) -> Command {
    folder.command(env!("CARGO_BIN_EXE_loadgen"), &[&["suite", "suite.toml"], arguments].concat())
}

fn suite(folder: &Folder, arguments: &[&str]) -> Ran {
    Ran::of(command(folder, arguments))
}

#[test]
fn every_kind_runs_on_its_servers_and_a_failure_stops_nothing_but_fails_the_job() {
    let folder = Folder::new();
    let text = format!(
        "{SMALL}
        [servers.broken]
        command = 'exit 3 # {{port}}'
        [servers.own]
        engine = '--device sim'
        [servers.started]
        command = \"{}\"
        {PROBE}
        repeats = 2
        [scenarios.strict]
        servers = ['own']
        num_prompts = 3
        slo = {{ ttft = 0.001 }}
        slo_attainment = 90
        [scenarios.batch]
        kind = 'latency'
        servers = ['own']
        batch-size = 2
        num_iters = 3
        num_iters_warmup = 0
        [scenarios.flood]
        kind = 'throughput'
        servers = ['own']
        num_prompts = 4
        [scenarios.ramp]
        kind = 'sweep'
        servers = ['started']
        request_rates = [50, 100.5]
        num_prompts = 4
        keep_going = true",
        sim("0")
    );
    folder.write("suite.toml", text);
    suite(&folder, &["--label", "v1"])
        .exits(1)
        .says("probe on broken failed")
        .says("0.0% of the requests met the SLOs");
    let describe = |one: &runs::StoredRun| {
        assert_eq!(one.run.workload.parameters["ignore_eos"], true);
        let (place, testbed) = (one.run.suite.as_ref().unwrap(), one.run.server.testbed.as_ref().unwrap());
        format!("{}/{testbed}/{}", place.scenario, one.run.metric("completed").unwrap())
    };
    assert_eq!(
        folder.runs().iter().map(describe).collect::<Vec<_>>().join(" "),
        "probe/own/5 probe/own/5 strict/own/3 batch/own/6 flood/own/4 probe/started/5 probe/started/5 ramp/started/4 ramp/started/4"
    );
    folder.report(&["check"]).exits(1).says("FAILED").says("probe on broken failed");

    suite(&folder, &["--label", "v2", "--only", "probe"]).exits(1);
    let diff = folder.report(&["diff", "v1", "v2", "--format", "json"]).json();
    let scenarios = diff["scenarios"].as_array().unwrap();
    assert!(
        scenarios.len() == 2 && scenarios.iter().all(|one| one["threshold_percent"] == 100.0),
        "{diff:#}"
    );
    let across =
        folder.report(&["diff", "v2:own", "v2:started", "--threshold", "7", "--format", "json"]).json();
    assert_eq!(across["scenarios"][0]["threshold_percent"], 7.0);
}

#[test]
fn a_suite_that_measured_nothing_does_not_pass_on_the_night_before() {
    let folder = Folder::new();
    folder.write(
        "suite.toml",
        format!("{SMALL}[servers.sim]\ncommand = \"[ ! -e broken ] && {}\"\n{PROBE}", sim("0")),
    );
    suite(&folder, &["--label", "v1"]).exits(0);
    folder.write("broken", "");
    suite(&folder, &["--label", "v1"]).exits(1);
    folder.report(&["check"]).exits(1).says("FAILED");
}

#[test]
fn an_interrupted_suite_makes_only_the_runs_that_are_missing() {
    let folder = Folder::new();
    // The third start hangs, for as long as the file `hold` exists.
    let server =
        format!("echo >> starts; [ -e hold ] && [ $(wc -l < starts) = 3 ] && sleep 60; {}", sim("0"));
    folder.write("suite.toml", format!("{SMALL}[servers.sim]\ncommand = \"{server}\"\n{PROBE}repeats = 4"));
    folder.write("hold", "");
    let starts = || std::fs::read(folder.path().join("starts")).unwrap_or_default().len();
    let mut child = command(&folder, &["--label", "v1"]).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the third server starts", || starts() == 3);
    child.kill().unwrap();
    child.wait().unwrap();
    folder.report(&["check"]).exits(1).says("was interrupted");

    suite(&folder, &["--label", "v1"]).exits(0).says("Going on after 2 runs");
    let runs = folder.runs();
    assert_eq!((runs.len(), starts()), (4, 5));
    assert!(runs.iter().all(|one| one.run.suite == runs[0].run.suite));
    suite(&folder, &["--label", "v1"]).exits(0);
    assert_eq!(folder.runs().len(), 8, "a pass that ended is not resumed");
}

#[test]
fn a_flag_that_changed_between_the_nights_is_not_cleared_by_runs_that_both_have_it() {
    let folder = Folder::new();
    let server =
        format!("build = 'echo {{version}} >> builds'\ncommand = \"{} # {{dir}}\"", sim("$(cat delay)"));
    folder.write("suite.toml", format!("{SMALL}[servers.sim]\n{server}\n{PROBE}"));
    for (label, delay) in [("v1", "0"), ("v2", "200")] {
        folder.write("delay", delay);
        suite(&folder, &["--label", label]).exits(0);
    }
    folder.report(&["check"]).exits(1);
    suite(&folder, &["--confirm"]).exits(1).says("v2 against v1: UNCHANGED");
    let alert = folder.report(&["check", "--format", "json"]).exits(1).json()["alerts"][0].take();
    assert_eq!([&alert["proof"], &alert["differences"][0]["name"]], ["unsettled", "--sim-request-ms"]);
    assert_eq!(std::fs::read_to_string(folder.path().join("builds")).unwrap().lines().count(), 4);
    suite(&folder, &["--label", "$(touch planted)"]).exits(1).says("not safe in a shell command");
    assert!(!folder.path().join("planted").exists());
}

#[test]
fn a_night_catches_a_slower_tpot_at_the_default_threshold() {
    let folder = Folder::new();
    // A step is long, so that a busy machine cannot move it by the threshold. Each token takes one.
    let server = "engine serve --device sim --port {port} --sim-step-ms $(cat {version}.step)";
    let load = "input_len = 16\noutput_len = 6\nnum_prompts = 4\nmax_concurrency = 1\n";
    folder.write("suite.toml", format!("[servers.sim]\ncommand = '{server}'\n[scenarios.chat]\n{load}"));
    for (label, step_ms, exit) in [("v1", "60", 0), ("v2", "78", 1)] {
        folder.write(&format!("{label}.step"), step_ms);
        suite(&folder, &["--label", label]).exits(0);
        folder.report(&["check"]).exits(exit);
    }
    let alert = folder.report(&["alerts", "--format", "json"]).json()["alerts"][0].take();
    let mut effects = alert["effects"].as_array().unwrap().iter();
    let tpot =
        effects.find(|effect| effect["metric"] == "median_tpot_ms").expect("TPOT is among the effects");
    assert!((15.0..50.0).contains(&tpot["change_percent"].as_f64().unwrap()), "{alert:#}");
}

#[test]
fn suites_of_one_name_in_two_folders_are_two_suites() {
    let folder = Folder::new();
    folder.write("a/nightly.toml", format!("{SMALL}[servers.sim]\ncommand = 'exit 3 # {{port}}'\n{PROBE}"));
    folder.write("b/nightly.toml", format!("{SMALL}[servers.sim]\nengine = '--device sim'\n{PROBE}"));
    folder.run("loadgen suite a/nightly.toml --label v1").exits(1);
    folder.ok("loadgen suite b/nightly.toml --label v1");
    assert_eq!(folder.run("report check --format json").exits(1).json()["outcome"], "failed");
}

#[test]
fn a_mistake_in_the_file_gets_its_line_and_a_fix_before_anything_runs() {
    let cases = [
        ("repeets = 3\n[scenarios.a]", "line 1: `repeets` is not a key of a suite; did you mean `repeats`?"),
        (
            "[scenarios.a]\n\nrequest_rat = 4",
            "line 3: `request_rat` is not a key of a serving scenario; did you mean `request_rate`?",
        ),
        ("[scenario.a]", "line 1: `scenario` is not a key of a suite; did you mean `scenarios`?"),
        ("[[scenarios]]", "line 1: `scenarios`: give each one a table with its name"),
        ("[scenarios.a]\nkind = 'latncy'", "line 2: `kind`: did you mean `latency`?"),
        ("[scenarios.a]\nnum_prompts = 0", "line 2: `num_prompts`: generated prompts have no end"),
        ("[scenarios.a]\nnum_prompts = [1, 2]", "line 2: `num_prompts`: give one value, not a list"),
        ("[scenarios.a]\nthreshold = 'low'", "line 2: `threshold`: give a percentage"),
        ("[scenarios.a]\nslo = { tttf = 5 }", "line 2: `slo`: write ttft:MS"),
        ("[scenarios.a]\nmulti_turn = 'yes'", "line 2: `multi_turn`: give true or false"),
        (
            "[scenarios.a]\nkind = 'sweep'",
            "line 1: `kind` of the scenario `a`: a sweep needs `request_rates`",
        ),
        (
            "[scenarios.a]\nservers = ['engin']",
            "line 2: `servers`: no server is named `engin`; did you mean `engine`?",
        ),
        ("[scenarios.a]\n[servers.s]\nurl = 'a'\nengine = ''", "line 2: `s`: give it one of"),
        ("[scenarios.a]\n[servers.s]\ncommand = 'serve'", "has no {port}"),
        ("[scenarios.a]\nmodel = gpt", "line 2: this is not valid TOML"),
        ("", "there is no scenario"),
    ];
    let folder = Folder::new();
    for (text, message) in cases {
        folder.write("suite.toml", text);
        suite(&folder, &["--dry-run"]).exits(2).says(message);
    }
    folder.write("suite.toml", include_str!("../../ci/nightly.toml"));
    suite(&folder, &["--dry-run"]).exits(0).says("--random-input-len 1000 --output-len 100");
}

#[test]
fn a_dry_run_refuses_what_the_run_would_and_names_the_key() {
    let folder = Folder::new();
    folder.write("titles.csv", "title,body\na,b\n");
    for (keys, message) in [
        ("dataset_path = 'nowhere.json'", "line 4: `dataset_path`"),
        ("dataset_path = 'titles.csv'\ndataset_name = 'custom'", "line 4: `dataset_path`"),
        ("tokenizer = './nowhere'", "line 4: `tokenizer`"),
        ("time_scale = 2", "line 4: `time_scale`: `time_scale` applies to"),
        ("extra_body = { stream = false }", "line 4: `extra_body`"),
        ("backend = 'openai'\nendpoint = '/v1/chat/completions'", "use `backend` openai-chat"),
        ("kind = 'throughput'\nrequest_rate = 4", "line 5: `request_rate`"),
        ("result_dir = 'titles.csv'\nsave_result = true", "line 4: `result_dir`"),
    ] {
        folder.write("suite.toml", format!("[servers.s]\nengine = '--device sim'\n[scenarios.a]\n{keys}"));
        suite(&folder, &["--dry-run"]).exits(2).says(message);
        assert_ne!(suite(&folder, &["--label", "v1"]).says(message).code, 0);
    }
    folder.write("suite.toml", "[servers.s]\nengine = '--devise sim'\n[scenarios.a]");
    suite(&folder, &["--dry-run"]).exits(2).says("line 2: `engine`: the built-in engine refuses its flags");
    assert!(folder.runs().is_empty());
}

#[test]
fn scenarios_that_differ_only_in_api_count_or_a_request_field_are_not_repeats() {
    let folder = Folder::new();
    let scenarios = "[scenarios.plain]\n[scenarios.chat]\nbackend = 'openai-chat'\n\
        [scenarios.more]\nnum_prompts = 4\n[scenarios.sampled]\ntop_p = 0.5";
    folder.write(
        "suite.toml",
        format!("{SMALL}num_prompts = 3\n[servers.s]\nengine = '--device sim'\n{scenarios}"),
    );
    for label in ["v1", "v2"] {
        suite(&folder, &["--label", label]).exits(0);
    }
    let diff = folder.report(&["diff", "v1", "v2", "--format", "json"]).json();
    assert_eq!(diff["scenarios"].as_array().unwrap().len(), 4, "{diff:#}");
}
