//! Random strings that are planted wherever a secret or a prompt could be reach no store, page, notice or bundle.

use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::mock::{Mock, json, lines};
use crate::{Folder, assert_says};

/// Makes random strings, and remembers where each was planted.
struct Planted {
    rng: ChaCha8Rng,
    places: Vec<(String, &'static str)>,
}

impl Planted {
    fn new() -> Self {
        Self { rng: ChaCha8Rng::seed_from_u64(0), places: Vec::new() }
    }

    fn at(&mut self, place: &'static str) -> String {
        let string = Alphanumeric.sample_string(&mut self.rng, 16);
        self.places.push((string.clone(), place));
        string
    }

    #[track_caller]
    fn assert_absent_from(&self, text: &str) {
        let found: Vec<_> = self.places.iter().filter(|(string, _)| text.contains(string)).collect();
        assert!(found.is_empty(), "{found:?} leaked");
    }
}

/// Writes the site, a job's summary, a notice, a bundle and an export of the labels `old` and `new`, and returns all
/// their text.
fn all_outputs(folder: &Folder) -> String {
    let listener = Mock::start(|_| Some(json(200, json!({}))));
    folder.run(&format!(
        "GITHUB_STEP_SUMMARY=summary.md report check --summary --webhook {}/hook",
        listener.url
    ));
    folder.ok("report html --out site; report bundle old new --out bundle");
    folder.run("report diff old new --format html > page.html; report export --requests > requests.csv");
    let notices: String = listener.all().iter().map(|request| request.body.to_string()).collect();
    let files = "find site bundle summary.md page.html requests.csv -type f -exec cat {} +";
    notices + &folder.ok(files).stdout
}

fn store(folder: &Folder) -> String {
    folder.ok("find runs -type f -exec cat {} +").stdout
}

#[test]
fn nothing_planted_in_a_running_server_or_in_its_requests_is_stored_or_shown() {
    let folder = Folder::new();
    let mut planted = Planted::new();
    let rows: Vec<_> =
        (0..4).map(|row| json!({"prompt": format!("row{row} {}", planted.at("a prompt"))})).collect();
    folder.write("prompts.jsonl", lines(&rows));
    let request_flags = format!(
        r#"--header X-Tenant={} --extra-body '{{"user": "{}"}}'"#,
        planted.at("a header"),
        planted.at("a request's field")
    );
    for (label, slots) in [("old", 4), ("new", 1)] {
        let settings = json!({"slots": slots, "otlp": planted.at("a setting"), "tenants": {planted.at("a setting's name"): 1}});
        let said = planted.at("an error");
        let mock = Mock::start(move |request| {
            if request.path == "/server_info" {
                return Some(json(200, settings.clone()));
            }
            let echo = format!("{said}: out of memory: {} {}", request.body, request.header("x-tenant")?);
            request.prompt().contains("row0").then(|| json(500, json!({"error": echo})))
        });
        folder.write(
            "server.log",
            format!("KV cache size: {slots}000 tokens\nlicence = {}\n", planted.at("a log")),
        );
        let process = format!(
            "LICENCE={} OMP_PLACES={} sh -c 'sleep 30 & wait' server --db {} -k{} --slots {slots} > /dev/null 2>&1 &",
            planted.at("a variable"),
            planted.at("a known variable"),
            planted.at("a flag"),
            planted.at("a flag's name"),
        );
        let ran = folder.run(&format!(
            "{process} loadgen serve-bench --base-url {} --server-pid $! --server-log server.log --label {label} \
             --dataset-name custom --dataset-path prompts.jsonl --output-len 3 {request_flags}; kill $!",
            mock.url
        ));
        assert_says(&ran.stderr, "row0");
    }
    planted.assert_absent_from(&(all_outputs(&folder) + &store(&folder)));

    let differences = folder.run("report diff old new --format json").json()["differences"].take();
    let difference = |key: &str| differences.as_array().unwrap().iter().find(|found| found["key"] == key);
    assert_eq!(difference("--slots"), Some(&json!({"key": "--slots", "base": "4", "candidate": "1"})));
    assert!(
        ["--db", "otlp", "LICENCE", "log"].into_iter().all(|key| difference(key).is_some()),
        "{differences:#}"
    );
    assert_says(&store(&folder), "HTTP 500 out of memory <hidden:");
    assert_says(&store(&folder), "KV cache size: 1000 tokens");
}

#[test]
fn nothing_planted_in_a_suites_commands_is_stored_or_shown() {
    let folder = Folder::new();
    let mut planted = Planted::new();
    for (label, delay) in [("old", "20"), ("new", "200")] {
        let suite = format!(
            "[servers.up]\ncommand = 'DB={} {}'\n[servers.down]\ncommand = 'echo {} {{port}}; exit 1'\n\
             [scenarios.chat]\ninput_len = 8\noutput_len = 1\nnum_prompts = 4\n",
            planted.at("a command"),
            crate::server(delay),
            planted.at("a command that fails"),
        );
        folder.write("suite.toml", suite);
        folder.run(&format!("loadgen suite suite.toml --label {label}"));
    }
    planted.assert_absent_from(&(all_outputs(&folder) + &store(&folder)));
    assert_says(&store(&folder), "--sim-request-ms 200");
}

#[test]
fn what_an_earlier_release_stored_is_not_shown_and_can_be_removed() {
    let folder = Folder::new();
    let mut planted = Planted::new();
    let mock =
        Mock::start(|request| request.prompt().contains("row0").then(|| json(500, json!({"error": "busy"}))));
    folder.write("prompts.txt", "row0\nrow1\nrow2\nrow3\n");
    for label in ["old", "new"] {
        let data = "--dataset-name custom --dataset-path prompts.txt --output-len 3";
        folder.run(&format!("loadgen serve-bench --base-url {} {data} --label {label}", mock.url));
    }
    for stored in folder.runs() {
        let file = |name: &str| stored.folder.join(name).to_string_lossy().into_owned();
        let error = format!("HTTP 500 {}", planted.at("an error"));
        let mut run: Value =
            serde_json::from_str(&folder.read(&file("run.json")).replace("HTTP 500 busy", &error)).unwrap();
        run.as_object_mut().unwrap().remove("allow_listed");
        run["server"]["settings"] = json!({"otlp": planted.at("a setting")});
        run["server"]["environment"] = json!({"command": format!("serve --db {}", planted.at("a command"))});
        folder.write(&file("run.json"), run.to_string());
        folder.write(
            &file("requests.jsonl"),
            folder.read(&file("requests.jsonl")).replace("HTTP 500 busy", &error),
        );
        let snapshot =
            json!({"flags": {"--db": planted.at("a flag")}, "cpus": "0", "log": [planted.at("a log")]});
        folder.write(&file("server.json"), snapshot.to_string());
        let cause = json!({"kind": "flag", "name": "--db", "base": planted.at("a cause"), "proven": true});
        let causes = json!({"base_run": folder.runs()[0].run.id, "metric": "median_ttft_ms", "causes": [cause], "notes": [], "finished": true});
        folder.write(&file("causes.json"), causes.to_string());
    }
    planted.assert_absent_from(&all_outputs(&folder));

    let before = folder.run("report diff old new --format json").stdout;
    folder.ok("report redact");
    planted.assert_absent_from(&store(&folder));
    assert_eq!(folder.run("report diff old new --format json").stdout, before);
}

#[test]
fn what_an_earlier_release_kept_in_alerts_and_of_suites_is_not_shown_and_can_be_removed() {
    let folder = Folder::new();
    let mut planted = Planted::new();
    folder.ok(&format!("cp -r {}/tests/stored/second-release/runs .", env!("CARGO_MANIFEST_DIR")));
    for file in folder.ok("ls runs/.alerts/*.json").stdout.lines() {
        let mut alert: Value = serde_json::from_str(&folder.read(file)).unwrap();
        let cause = json!({"kind": "flag", "name": "--db", "base": planted.at("a cause"), "proven": true});
        let note = format!("cannot start {}", planted.at("a note"));
        alert["explanation"] = json!({"base_run": "", "metric": "median_ttft_ms", "causes": [cause], "notes": [note], "finished": true});
        alert["search"]["obstacle"] = json!(format!("the server exited: {}", planted.at("an obstacle")));
        alert["effects"][0]["scenario"] =
            json!(format!("chat, request fields {} on a100", json!({"user": planted.at("a title")})));
        folder.write(file, alert.to_string());
    }
    for file in folder.ok("ls runs/.suites/*.json").stdout.lines() {
        let mut suite_run: Value = serde_json::from_str(&folder.read(file)).unwrap();
        suite_run["failures"] =
            json!([format!("zebra failed: the server exited: {}", planted.at("a failure"))]);
        folder.write(file, suite_run.to_string());
    }
    let shown =
        folder.run("report check; report alerts --all; report html --out site; cat site/*.html").stdout;
    assert_says(&shown, "zebra failed: the server exited: <hidden:");
    assert_says(&shown, "on a100");
    planted.assert_absent_from(&shown);

    folder.ok("report redact");
    planted.assert_absent_from(&store(&folder));
}

#[test]
fn an_explanation_names_the_variables_that_it_ruled_out_and_stores_no_key_that_passes_for_a_name() {
    let folder = Folder::new();
    let mut planted = Planted::new();
    let base = crate::server("50");
    let variables = format!("ZEBRA_POOL={} K{}=1", planted.at("a variable"), planted.at("a variable's name"));
    let candidate = format!("{variables} {}", crate::server("400"));
    let load =
        "--input-len 16 --output-len 1 --num-prompts 2 --num-warmups 0 --no-reply-check --threshold 20";
    folder.run(&format!("loadgen explain --base-cmd '{base}' --candidate-cmd '{candidate}' {load} --base-label old --label new")).exits(1);
    planted.assert_absent_from(&store(&folder));

    let shown = folder.run("report diff old new --no-reply-check --threshold 20").stdout;
    let ruled_out = shown.lines().find(|line| line.contains("showed no gain"));
    assert!(ruled_out.is_some_and(|line| line.contains("ZEBRA_POOL")), "{shown}");
}
