//! `loadgen explain`, `--profile` and `report bundle`, against servers whose cause is known.

use serde_json::{Value, json};

use crate::{Folder, assert_says, server};

/// The planted regressions are hundreds of milliseconds, far above a busy machine's jitter.
const LOAD: &str =
    "--input-len 16 --output-len 1 --num-prompts 3 --num-warmups 0 --no-reply-check --threshold 20";

fn explain(base: &str, candidate: &str, flags: &str) -> String {
    format!("loadgen explain --base-cmd '{base}' --candidate-cmd '{candidate}' {LOAD} --format json {flags}")
}

/// The kind, the name, both values and the proof of a result's first cause.
fn first_cause(result: &Value) -> Value {
    let cause = &result["causes"][0];
    json!([cause["kind"], cause["name"], cause["base"], cause["candidate"], cause["proven"]])
}

/// Installs a version of `scripts/planted_server.py` with one package, and returns its command.
fn python_server(folder: &Folder, version: &str, package_delay_ms: u32) -> String {
    folder.write(&format!("{version}/server.py"), include_str!("../../scripts/planted_server.py"));
    folder.write(&format!("{version}/version.json"), "{}");
    for (name, delay) in [("cmake", 0), ("fastjson", 0), ("templating", package_delay_ms)] {
        let about = format!("{name}-{version}.dist-info");
        folder.write(&format!("{version}/lib/{name}.py"), format!("DELAY_MS = {delay}"));
        folder
            .write(&format!("{version}/lib/{about}/METADATA"), format!("Name: {name}\nVersion: {version}\n"));
        folder.write(&format!("{version}/lib/{about}/RECORD"), format!("{name}.py,,\n{about}/METADATA,,\n"));
    }
    format!(
        "PYTHONDONTWRITEBYTECODE=1 PYTHONPATH={version}/lib python3 {version}/server.py --port {{port}} --linger-ms 100"
    )
}

#[test]
fn a_flag_in_a_script_is_proven_among_harmless_ones_and_handed_over_with_nothing_private() {
    let folder = Folder::new();
    let script = "export DB_LOGIN=swordfish HF_TOKEN=hunter22 OMP_NUM_THREADS=3\necho login $DB_LOGIN\nexec \"$@\" --sim-request-ms 600";
    folder.write("serve.sh", script);
    folder.write("diary.jsonl", "{\"prompt\": \"dear diary\"}\n".repeat(3));
    let candidate = format!(
        "sh serve.sh {} --max-num-seqs 64 --block-size 32",
        server("100").replace("--sim-request-ms 100", "")
    );
    let flags = r#"--base-label old --label new --dataset-name custom --dataset-path diary.jsonl --extra-body '{"stop": "my cat"}'"#;
    let line = explain(&server("100"), &candidate, flags).replace("--input-len 16 ", "");
    let result = folder.run(&line).exits(1).json();
    assert_eq!(first_cause(&result), json!(["flag", "--sim-request-ms", "100", "600", true]), "{result:#}");
    assert!((70.0..130.0).contains(&result["causes"][0]["explains_percent"].as_f64().unwrap()));
    assert_eq!(result["causes"].as_array().unwrap().len(), 1);
    assert_eq!(
        folder.run("report diff old new --no-reply-check --threshold 20 --format json").json(),
        result
    );
    assert!(
        folder.runs().iter().all(|stored| stored.run.pair.is_some()),
        "an experiment's runs are not stored"
    );

    folder.ok("report bundle old new --out upstream");
    assert_says(&folder.read("upstream/README.md"), "**CAUSE:** the flag --sim-request-ms (100 → 600)");
    assert_eq!(folder.json("upstream/candidate.json")["process"]["variables"]["OMP_NUM_THREADS"], "3");
    folder.run("grep -rE 'swordfish|hunter22' runs upstream").exits(1);
    folder.run("grep -rE 'diary|my cat' upstream").exits(1);
    let repeated = folder.read("upstream/repeat.sh").replace("loadgen explain", "loadgen ab --max-pairs 1");
    assert_says(&folder.run(&repeated).stdout, "Median TTFT");
    folder.run("report bundle old new --out upstream").exits(2).says("is not empty");
}

#[test]
fn a_python_package_is_put_back_in_an_overlay_that_leaves_both_environments_alone() {
    let folder = Folder::new();
    let [base, candidate] =
        [("1.0", 0), ("2.0", 500)].map(|(version, delay)| python_server(&folder, version, delay));
    let files = || folder.ok("find 1.0 2.0 -printf '%p %s %T@\n' | sort").stdout;
    let before = files();
    let ran = folder.run(&explain(&base, &candidate, "")).exits(1);
    let result = ran.json();
    assert_says(&ran.stdout, "the server never imported them: cmake.");
    assert!(!ran.stderr.contains("cmake"), "no start is spent on it:\n{}", ran.stderr);
    assert_eq!(first_cause(&result), json!(["package", "templating", "1.0", "2.0", true]), "{result:#}");
    assert_eq!(files(), before);
    let keys: Vec<_> = result["differences"].as_array().unwrap().iter().map(|found| &found["key"]).collect();
    assert!(keys.contains(&&json!("fastjson")) && !keys.contains(&&json!("session_token_count")), "{keys:?}");
}

#[test]
fn a_switch_that_only_the_candidate_has_is_tried_before_any_package() {
    let folder = Folder::new();
    let [base, candidate] = ["1.0", "2.0"].map(|version| python_server(&folder, version, 0));
    folder.write("2.0/version.json", r#"{"looks_ahead": true, "loss_ms": 400}"#);
    let ran = folder.run(&explain(&base, &candidate, "--base-label old --label new")).exits(1);
    assert_eq!(first_cause(&ran.json()), json!(["flag", "--disable-lookahead", null, "not given", true]));
    assert!(!ran.stderr.contains("templating"), "{}", ran.stderr);
    let again = folder.run("report diff old new --no-reply-check --threshold 20");
    again.says("CAUSE: the new feature that --disable-lookahead turns off explains");
}

#[test]
fn a_key_that_the_shell_puts_into_a_flag_is_not_stored() {
    let folder = Folder::new();
    let command = server("0 --sim-jitter $LOGIN");
    folder.run(&format!("LOGIN=0.00123456789 loadgen ab --base-cmd '{command}' --candidate-cmd '{command}' {LOAD} --max-pairs 1"));
    let snapshot = folder.runs()[0].run_with_snapshot().unwrap().server.snapshot.unwrap();
    assert_eq!(snapshot.flags["--sim-jitter"], runs::redact::digest("0.00123456789"));
    assert_eq!(snapshot.variables.get("LOGIN"), None);
}

#[test]
fn equal_servers_have_no_cause_and_no_difference() {
    let result = Folder::new().ok(&explain(&server("400"), &server("400"), "")).json();
    assert_eq!((&result["causes"], &result["differences"]), (&json!([]), &json!([])));
}

#[test]
fn an_interrupted_explanation_goes_on_without_repeating_its_runs() {
    let folder = Folder::new();
    let line = explain(&server("100"), &server("600"), "");
    let mut first = folder.shell(&format!("exec {line} 2> progress")).spawn().unwrap();
    crate::wait_until("the proof has begun", || folder.read("progress").contains("Proof, round 2"));
    folder.ok(&format!("kill -s INT {}", first.id()));
    assert_eq!(first.wait().unwrap().code(), Some(130));

    let unfinished =
        folder.run(&format!("{line} --budget 1ms")).exits(1).says("The budget ended first").json();
    assert_eq!(unfinished["scenarios"][0]["explanation"]["finished"], false);
    let second = folder.run(&line).exits(1).says("Resuming after");
    assert_eq!(second.json()["causes"][0]["proven"], true);
    assert!(
        !["Pair 1", "Search", "Proof, round 1:"].iter().any(|done| second.stderr.contains(done)),
        "{}",
        second.stderr
    );
}

#[test]
fn a_running_server_is_described_by_its_process_and_its_log() {
    let folder = Folder::new();
    for (label, flags, log) in
        [("old", "--max-num-seqs 64", "fused"), ("new", "--max-num-seqs 8", "falling back")]
    {
        let engine = folder.engine(flags);
        folder.write(
            "log",
            format!("12:00:{} attention: {log}\nPOST /v1/completions\ndear diary\n", engine.port % 40 + 10),
        );
        let server = format!("--port {} --server-pid {} --server-log log", engine.port, engine.pid());
        folder.ok(&format!("loadgen serve-bench {server} --label {label} --num-prompts 2 --output-len 2"));
    }
    let differences = folder.run("report diff old new --format json").json()["differences"].take();
    assert_eq!(differences[0], json!({"key": "--max-num-seqs", "base": "64", "candidate": "8"}));
    let logged = json!({"key": "log", "base": null, "candidate": "attention: falling back"});
    assert!(differences.as_array().unwrap().contains(&logged), "{differences:#}");
    folder.run("grep -r diary runs").exits(1);
    let engine = folder.engine("");
    let unknown = format!("loadgen serve-bench --port {} --server-pid 2147483647", engine.port);
    folder.run(&unknown).exits(2).says("there is no process 2147483647");
}

#[test]
fn the_engines_own_profiler_is_read_and_a_missing_perf_is_named() {
    let folder = Folder::new();
    folder.ok(
        "mkdir bin; for name in loadgen sh grep cut date sleep rm; do ln -s $(command -v $name) bin/; done",
    );
    for (label, step) in [("old", 50), ("new", 250)] {
        let load = "--num-prompts 2 --output-len 1 --max-concurrency 1 --num-warmups 0 --repeats 3";
        let engine = format!("--engine-args '--device sim --sim-step-ms {step} --sim-token-us 0'");
        let line = format!("PATH=$PWD/bin loadgen serve-bench --profile --label {label} {load} {engine}");
        folder.ok(&line).says("perf is not on the PATH; install");
    }
    let diff = folder.ok("report profile-diff old new --format json").json();
    let first = &diff["profiles"][0]["functions"][0];
    assert_eq!((&first["name"], &diff["simulated"]), (&json!("execute"), &json!(true)));
    assert!((120.0..300.0).contains(&first["change"].as_f64().unwrap()), "{first}");
    let plain = folder.engine("");
    let line = format!("loadgen serve-bench --profile --port {} --num-prompts 1 --output-len 1", plain.port);
    folder.ok(&line).says("start it with --profiler-config").says("give --server-pid");
}

#[test]
fn a_bisection_goes_on_to_the_cause() {
    let flags =
        format!("--versions 100,600 --server-cmd '{}' {LOAD} --explain --format json", server("{version}"));
    let found = Folder::new().ok(&format!("loadgen bisect {flags}")).json();
    assert_eq!(
        (&found["first_bad"], first_cause(&found)),
        (&json!("600"), json!(["flag", "--sim-request-ms", "100", "600", true]))
    );
}

#[test]
fn an_explanation_is_not_resumed_once_the_candidate_has_been_fixed() {
    let folder = Folder::new();
    folder.write("serve.sh", format!("exec {}", server("$(cat delay)").replace("{port}", "$1")));
    folder.write("delay", "600");
    let line = explain(&server("100"), "sh serve.sh {port}", "");
    let mut first = folder.shell(&format!("exec {line} 2> progress")).spawn().unwrap();
    crate::wait_until("the search has begun", || folder.read("progress").contains("Search"));
    folder.ok(&format!("kill -s INT {}", first.id()));
    assert_eq!(first.wait().unwrap().code(), Some(130));

    folder.write("delay", "50");
    folder.ok(&line).says("The candidate has changed since the last attempt");
}
