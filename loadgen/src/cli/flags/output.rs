//! What to keep, and where.

use std::path::PathBuf;

use clap::Args;
use reports::cli::StoreFlag;

use super::parse;

#[derive(Args, Clone)]
pub struct OutputFlags {
    /// The version under test [default: the server's version, else unlabelled]
    #[arg(long)]
    pub label: Option<String>,
    /// Run this many times. The built-in engine is started afresh for each
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse::count)]
    pub repeats: usize,
    #[command(flatten)]
    pub store: StoreFlag,
    /// Keys and values to store with the run
    #[arg(long, value_name = "K=V", num_args = 1.., value_parser = parse::pair)]
    pub metadata: Vec<(String, String)>,
    /// The percentiles to print
    #[arg(long, value_name = "P,P", default_value = "99", value_delimiter = ',', value_parser = parse::percent)]
    pub metric_percentiles: Vec<f64>,
    /// Also write the result as vLLM's JSON
    #[arg(long)]
    pub save_result: bool,
    /// Add each request's figures to that JSON
    #[arg(long)]
    pub save_detailed: bool,
    /// Add the JSON as a line to its file, instead of replacing the file
    #[arg(long)]
    pub append_result: bool,
    /// The folder for that JSON
    #[arg(long, value_name = "DIR")]
    pub result_dir: Option<PathBuf>,
    /// Its name. Later runs of one command get -2, -3 and so on
    #[arg(long, alias = "output-json", value_name = "FILE")]
    pub result_filename: Option<PathBuf>,
}
