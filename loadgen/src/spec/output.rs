//! What to keep of a run, and where.

use std::path::{Path, PathBuf};

use runs::Store;

use super::parse;
use super::setting::{list, repeated, settings, switch, value};

pub const DEFAULT_STORE: &str = "runs";

settings! {
    pub struct OutputSettings under "Output" {
        /// The version under test [default: the server's version, else unlabelled]
        label: Option<String> = value("LABEL", parse::any),
        /// Run this many times. The built-in engine is started afresh for each
        repeats: usize = value("N", parse::count).or(1),
        /// The folder that holds the runs
        store: PathBuf = value("DIR", parse::path).or(DEFAULT_STORE.into()),
        /// Keys and values to store with the run
        metadata: Vec<(String, String)> = repeated("K=V", parse::pair),
        /// What the server costs for an hour, in any currency, to get the cost of a million tokens
        price_per_hour: Option<f64> = value("PRICE", parse::positive),
        /// The percentiles to print
        metric_percentiles: Vec<f64> = list("P,P", parse::percent).with_default(vec![99.0]),
        /// Also write the result as vLLM's JSON
        save_result: bool = switch(),
        /// Add each request's figures to that JSON
        save_detailed: bool = switch(),
        /// Add the JSON as a line to its file, instead of replacing the file
        append_result: bool = switch(),
        /// The folder for that JSON
        result_dir: Option<PathBuf> = value("DIR", parse::path),
        /// The name of that JSON file. Later runs of one command get -2, -3 and so on
        result_filename: Option<PathBuf> = value("FILE", parse::path).aliases(&["output_json"]),
    }
}

impl OutputSettings {
    pub fn store(&self) -> Store {
        Store::new(&self.store)
    }

    /// The label of a run on a server that gives this version.
    pub fn label_for(&self, server_version: Option<&str>) -> String {
        let version = server_version.map(|version| version.chars().take(60).collect());
        self.label.clone().or(version).unwrap_or_else(|| "unlabelled".into())
    }

    pub fn wants_json(&self) -> bool {
        self.save_result || self.save_detailed || self.append_result || self.result_filename.is_some()
    }

    pub fn in_result_dir(&self, name: impl AsRef<Path>) -> PathBuf {
        self.result_dir.clone().unwrap_or_default().join(name)
    }
}
