//! A suite's nights with figures that are made to order, and the store that holds them.

use std::time::Duration;

use reports::nightly::{Check, SuiteRun};
use runs::{Cut, Length, Outcome, Pair, Record, Run, SCHEMA, Snapshot, Store, SuitePlace, Tokens};
use serde_json::Value;

use crate::support::Folder;

/// One scenario on one night.
#[derive(Clone, Debug)]
pub struct Night {
    pub label: String,
    pub suite: &'static str,
    pub scenario: &'static str,
    pub input_len: u32,
    pub ttft_ms: f64,
    pub tpot_ms: f64,
    /// Each makes one run, whose TPOT is so many times `tpot_ms`.
    pub repeats: Vec<f64>,
    /// The value of one of the server's variables. With none, the server is a URL that tells nothing of itself.
    pub backend: Option<&'static str>,
    pub is_interrupted: bool,
    /// Whether the suite was run without `--only`.
    pub is_whole_suite: bool,
}

impl Night {
    pub fn new(label: &str, tpot_ms: f64) -> Self {
        Self {
            label: label.into(),
            suite: "nightly.toml",
            scenario: "chat",
            input_len: 32,
            ttft_ms: 100.0,
            tpot_ms,
            repeats: vec![1.0],
            backend: Some("FLASH"),
            is_interrupted: false,
            is_whole_suite: true,
        }
    }
}

/// A store to which each new run comes an hour after the last.
pub struct Nights {
    pub folder: Folder,
    runs_made: u64,
}

impl Nights {
    pub fn new() -> Self {
        Self { folder: Folder::new(), runs_made: 0 }
    }

    pub fn store(&self) -> Store {
        Store::new(self.folder.file("runs"))
    }

    /// Stores a night as `loadgen suite` would, and returns its name.
    pub fn measure(&mut self, night: &Night) -> String {
        let name = format!("night-{}", self.runs_made);
        let mut suite_run = None;
        for factor in &night.repeats {
            let (mut run, records) = self.make_run(night, night.tpot_ms * factor);
            run.suite = Some(SuitePlace {
                night: name.clone(),
                scenario: night.scenario.into(),
                ..Default::default()
            });
            if night.is_interrupted {
                run.end(Some(Cut::Interrupted));
            }
            self.store().save(&run, &records).unwrap();
            suite_run.get_or_insert(SuiteRun {
                night: name.clone(),
                suite: night.suite.into(),
                label: night.label.clone(),
                shard: None,
                is_whole_suite: night.is_whole_suite,
                started_at: run.started_at,
                finished: !night.is_interrupted,
                failures: Vec::new(),
            });
        }
        suite_run.unwrap().save(&self.store()).unwrap();
        name
    }

    /// Runs `report check`, and returns its exit code and its JSON.
    pub fn check(&self) -> (i32, Value) {
        let ran = self.folder.report(&["check", "--format", "json"]);
        (ran.code, serde_json::from_str(&ran.stdout).unwrap_or(Value::Null))
    }

    /// Measures and checks a night, and returns the exit code.
    pub fn judge(&mut self, night: &Night) -> i32 {
        self.measure(night);
        self.check().0
    }

    /// Stores the interleaved runs of the first suspect, as `loadgen suite --confirm` would.
    pub fn confirm(&mut self, sides: [&Night; 2]) {
        let store = self.store();
        let check = Check::new(&store, &store.list().unwrap(), None, &Default::default()).unwrap();
        let labels = check.suspects[0].trial_labels();
        for number in 0..4 {
            for (label, night) in labels.iter().zip(sides) {
                let noise = 1.0 + 0.001 * (self.runs_made % 3) as f64;
                let (mut run, records) = self.make_run(night, night.tpot_ms * noise);
                run.label = label.clone();
                run.pair = Some(Pair { series: labels[0].clone(), number, looks: 5 });
                store.save(&run, &records).unwrap();
            }
        }
    }

    fn make_run(&mut self, night: &Night, tpot_ms: f64) -> (Run, Vec<Record>) {
        self.runs_made += 1;
        let mut run = Run {
            schema: SCHEMA,
            id: format!("{:016x}", self.runs_made),
            label: night.label.clone(),
            started_at: "2025-01-01T00:00:00Z".parse().unwrap(),
            ..Run::default()
        };
        run.started_at += Duration::from_secs(3600 * self.runs_made);
        run.scenario.input_len = Some(Length::Fixed(night.input_len));
        run.server.url = Some("http://127.0.0.1:8000".into());
        match night.backend {
            Some(backend) => {
                run.metadata.insert("commit".into(), runs::short_hash(&night.label));
                run.server.start_id = Some(run.id.clone());
                run.server.snapshot = Some(Box::new(Snapshot {
                    variables: [("VLLM_ATTENTION_BACKEND".into(), backend.into())].into(),
                    cpus: Some("0".into()),
                    ..Snapshot::default()
                }));
            }
            // This is the commit of the repository that deploys the server, which seldom changes.
            None => _ = run.metadata.insert("commit".into(), "3f9c2ab".into()),
        }
        let records: Vec<_> = (0..12).map(|index| request(index, night, tpot_ms)).collect();
        run.sum_up(&records, &[]);
        (run, records)
    }
}

/// Requests arrive at a low rate, so the throughput hardly depends on the server.
fn request(index: usize, night: &Night, tpot_ms: f64) -> Record {
    let sent = Duration::from_secs(10 * index as u64);
    let time_of_token =
        |token: u32| Duration::from_secs_f64((night.ttft_ms + tpot_ms * f64::from(token)) / 1e3);
    Record {
        index,
        intended: sent,
        released: sent,
        sent,
        chunks: (0..6).map(time_of_token).collect(),
        closed: time_of_token(5),
        tokens: Tokens { input: night.input_len, output: 6, ..Tokens::default() },
        outcome: Outcome::Completed { finish_reason: "length".into() },
        ..Record::default()
    }
}
