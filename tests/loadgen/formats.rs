//! The stored format: its published schemas, and runs that earlier versions stored.

use std::fs;
use std::path::{Path, PathBuf};

use runs::{SCHEMA, Store, StoredRun};
use serde_json::{Value, json};

use crate::mock::{self, Mock, bench};
use crate::{Folder, assert_says};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn published(name: &str) -> String {
    fs::read_to_string(in_project(&format!("docs/schemas/{name}.json"))).unwrap()
}

fn validate(name: &str, json: &str) -> Result<(), String> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("schema.json", serde_json::from_str(&published(name)).unwrap()).unwrap();
    let schema = compiler.compile("schema.json", &mut schemas).unwrap();
    schemas.validate(&serde_json::from_str(json).unwrap(), schema).map_err(|error| format!("{error:#}"))
}

fn validate_files(stored: &StoredRun) {
    let read = |file| fs::read_to_string(stored.folder.join(file));
    validate("run", &read("run.json").unwrap()).unwrap();
    read("requests.jsonl").unwrap().lines().for_each(|line| validate("request", line).unwrap());
    read("notes.json").iter().for_each(|notes| validate("notes", notes).unwrap());
}

#[test]
fn the_published_schemas_are_those_of_the_code() {
    for name in ["run", "request", "notes", "server", "profiles", "diff", "check"] {
        let command = format!("report schema {name}");
        assert!(
            Folder::new().ok(&command).stdout == published(name),
            "run `{command} > docs/schemas/{name}.json`"
        );
    }
}

#[test]
fn what_is_stored_fits_the_schemas_and_what_is_wrong_does_not() {
    let fails =
        |request: &mock::Request| (request.max_tokens() == Some(5)).then(|| mock::json(429, "busy".into()));
    let (folder, mock) = (Folder::new(), Mock::start(fails));
    let bench = bench(&mock);
    folder
        .run(&format!("{bench} --output-len 5; {bench} --goodput ttft:9 --shard 0/2 --start-at 1000000000"));
    folder.run("report merge unlabelled; report accept unlabelled");
    assert_eq!(folder.runs().iter().inspect(|stored| validate_files(stored)).count(), 3);

    let run = serde_json::to_string(&folder.last_run()).unwrap();
    assert_says(&validate("run", &run.replace(r#""inf""#, "-1")).unwrap_err(), "request_rate");
    assert_says(&validate("request", r#"{"index": 0}"#).unwrap_err(), "chunks_us");
}

/// Asserts that `now` has every value of `stored`. It may have more fields, which later versions add.
#[track_caller]
fn assert_holds(now: &Value, stored: &Value) {
    match (now, stored) {
        (Value::Object(now), Value::Object(stored)) => {
            for (key, value) in stored {
                assert_holds(now.get(key).unwrap_or_else(|| panic!("{key} is lost")), value);
            }
        }
        (Value::Array(now), Value::Array(stored)) if now.len() == stored.len() => {
            now.iter().zip(stored).for_each(|(now, stored)| assert_holds(now, stored));
        }
        _ => assert_eq!(now, stored),
    }
}

#[test]
fn a_run_of_every_schema_opens_whole() {
    for schema in 1..=SCHEMA {
        let listing = Store::new(in_project(&format!("tests/stored/schema-{schema}"))).list().unwrap();
        assert!(listing.skipped.is_empty() && !listing.runs.is_empty(), "keep a store of schema {schema}");
        for stored in listing.runs {
            validate_files(&stored);
            let read = |file| fs::read_to_string(stored.folder.join(file)).unwrap();
            let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
            assert_holds(&serde_json::to_value(&stored.run).unwrap(), &parse(&read("run.json")));
            let records = stored.records().unwrap();
            assert_eq!(
                serde_json::to_value(&records).unwrap(),
                read("requests.jsonl").lines().map(parse).collect::<Value>()
            );

            let mut again = stored.run.clone();
            again.sum_up(&records, &[]);
            assert_holds(
                &json!([again.metrics, again.analysis]),
                &json!([stored.run.metrics, stored.run.analysis]),
            );
        }
    }
}

#[test]
fn the_flags_of_an_old_run_still_make_its_plan_and_the_two_compare() {
    let folder = Folder::new();
    folder.ok(&format!("cp -R '{}' runs", in_project("tests/stored/schema-1").display()));
    let old = folder.runs().into_iter().find(|one| one.run.label == "serving").unwrap().run;
    folder.ok("loadgen serve-bench --engine-args '--device sim' --request-rate 16 --num-prompts 12 --output-len 6 --label new");
    assert_eq!(folder.last_run().workload.plan_hash, old.workload.plan_hash);
    assert_says(&folder.run("report diff serving new").stdout, "Median TTFT");
}

#[test]
fn a_newer_schema_is_refused_by_name() {
    let folder = Folder::new();
    folder.ok("mkdir -p runs/v9/a && echo '{\"schema\": 99}' > runs/v9/a/run.json && touch runs/v9/a/requests.jsonl");
    for line in ["report show v9", "report diff v9 v9", "report diff runs/v9/a runs/v9 --store other"] {
        let ran = folder.run(line);
        assert_eq!(ran.code, 2);
        assert_says(
            &ran.stderr,
            &format!("has schema 99, and this version reads up to {SCHEMA}; upgrade servemark"),
        );
    }
}
