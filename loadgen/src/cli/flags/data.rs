//! What to ask.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use datasets::{Random, Source};
use runs::Kind;
use serde_json::{Map, Value};

use super::parse;

#[derive(Args, Clone)]
pub struct DataFlags {
    /// The kind of dataset [default: sharegpt for a path, random for lengths, else built-in ShareGPT lengths]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub dataset_name: Option<DatasetName>,
    /// The dataset's file
    #[arg(long, alias = "dataset", value_name = "FILE")]
    pub dataset_path: Option<PathBuf>,
    /// The prompts' length, for random [default: 1024]
    #[arg(long, visible_alias = "input-len", value_name = "TOKENS", value_parser = parse::tokens)]
    pub random_input_len: Option<u32>,
    /// The replies' length, for random [default: 128]
    #[arg(long, value_name = "TOKENS", value_parser = parse::tokens)]
    pub random_output_len: Option<u32>,
    /// Vary both lengths by up to this share either way
    #[arg(long, value_name = "RATIO", value_parser = parse::range_ratio)]
    pub random_range_ratio: Option<f64>,
    /// Add a prefix of this length that all prompts share
    #[arg(long, value_name = "TOKENS", value_parser = parse::tokens_or_zero)]
    pub random_prefix_len: Option<u32>,
    /// Skew the replies' lengths: exponential with the mean --random-output-len, cut off here
    #[arg(long, value_name = "TOKENS", value_parser = parse::tokens)]
    pub random_output_cap: Option<u32>,
    /// The replies' length, whatever the dataset says
    #[arg(long, visible_aliases = ["sharegpt-output-len", "custom-output-len"], value_name = "TOKENS", value_parser = parse::tokens)]
    pub output_len: Option<u32>,
    /// Replay whole ShareGPT conversations, sending the growing history after each reply
    #[arg(long)]
    pub multi_turn: bool,
    /// Take a file's prompts in order
    #[arg(long)]
    pub disable_shuffle: bool,
    /// Make every reply as long as was asked [default: on for the built-in engine, latency and throughput]
    #[arg(long, overrides_with = "no_ignore_eos")]
    pub ignore_eos: bool,
    /// Let replies end where the model ends them
    #[arg(long, overrides_with = "ignore_eos")]
    pub no_ignore_eos: bool,
    /// The sampling temperature, which is always sent
    #[arg(long, default_value = "0", value_parser = parse::not_negative)]
    pub temperature: f64,
    /// Sample from the likeliest tokens that make up this share
    #[arg(long, value_parser = parse::positive)]
    pub top_p: Option<f64>,
    /// Sample from this many of the likeliest tokens
    #[arg(long)]
    pub top_k: Option<i64>,
    /// Sample from the tokens that are at least this share as likely as the likeliest
    #[arg(long, value_parser = parse::not_negative)]
    pub min_p: Option<f64>,
    /// Discourage a token by how often it has come
    #[arg(long, value_name = "PENALTY", value_parser = parse::finite)]
    pub frequency_penalty: Option<f64>,
    /// Discourage a token that has come at all
    #[arg(long, value_name = "PENALTY", value_parser = parse::finite)]
    pub presence_penalty: Option<f64>,
    /// The same as a factor, which counts the prompt too
    #[arg(long, value_name = "FACTOR", value_parser = parse::positive)]
    pub repetition_penalty: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DatasetName {
    /// Real conversations; downloaded if no path is given
    Sharegpt,
    /// Generated text of chosen lengths
    Random,
    /// Your prompts or messages: JSONL, JSON, CSV, Parquet or plain text
    Custom,
    /// An Azure, Mooncake or BurstGPT trace
    Trace,
    // vLLM's other names, which get advice.
    #[value(hide = true)]
    Burstgpt,
    #[value(hide = true, aliases = ["sonnet", "spec_bench", "random-mm"])]
    Hf,
}

impl DataFlags {
    pub fn source(&self) -> Result<Source> {
        let lengths =
            [self.random_input_len, self.random_output_len, self.random_prefix_len, self.random_output_cap];
        let has_random_flags = lengths.iter().any(Option::is_some) || self.random_range_ratio.is_some();
        let path = self.dataset_path.clone();
        let implied =
            path.as_ref().map(|_| DatasetName::Sharegpt).or(has_random_flags.then_some(DatasetName::Random));
        let name = self.dataset_name.or(implied);
        ensure!(
            !self.multi_turn || name == Some(DatasetName::Sharegpt),
            "--multi-turn needs real conversations; add --dataset-name sharegpt, or a ShareGPT --dataset-path"
        );
        if has_random_flags && name != Some(DatasetName::Random) {
            eprintln!("warning: --input-len and the --random flags apply to --dataset-name random only");
        }
        let required =
            || path.clone().context("this dataset is read from a file; name it with --dataset-path");
        Ok(match name {
            None => Source::ShareGptLengths,
            Some(DatasetName::Sharegpt) => Source::ShareGpt { path, multi_turn: self.multi_turn },
            Some(DatasetName::Custom) => Source::Custom(required()?),
            Some(DatasetName::Trace) => Source::Trace(required()?),
            Some(DatasetName::Burstgpt) => {
                bail!("BurstGPT is replayed with its times; use --dataset-name trace")
            }
            Some(DatasetName::Hf) => {
                bail!("that dataset is not built in; save its prompts in a file, for --dataset-name custom")
            }
            Some(DatasetName::Random) if path.is_some() => {
                bail!(
                    "--dataset-name random reads no file; remove --dataset-path, or use --dataset-name custom"
                )
            }
            Some(DatasetName::Random) => Source::Random(Random {
                input_len: self.random_input_len.unwrap_or(1024),
                output_len: self.output_len.or(self.random_output_len).unwrap_or(128),
                range_ratio: self.random_range_ratio.unwrap_or(0.0),
                prefix_len: self.random_prefix_len.unwrap_or(0),
                output_cap: self.random_output_cap,
            }),
        })
    }

    /// Chooses `random` with the usual lengths of this benchmark, as far as the flags leave that open.
    pub fn default_for(&mut self, kind: Kind) {
        let (input_len, output_len) = match kind {
            Kind::Serving => return,
            Kind::Latency => (512, 1),
            Kind::Throughput => (1000, 100),
        };
        if self.dataset_path.is_none() && self.dataset_name.is_none_or(|name| name == DatasetName::Random) {
            self.random_input_len.get_or_insert(input_len);
            self.random_output_len.get_or_insert(output_len);
        }
    }

    /// The sampling fields of every request.
    pub fn sampling(&self, ignore_eos_by_default: bool) -> Map<String, Value> {
        let ignore_eos = self.ignore_eos || (ignore_eos_by_default && !self.no_ignore_eos);
        let fields = [
            ("temperature", Some(self.temperature.into())),
            ("top_p", self.top_p.map(Value::from)),
            ("top_k", self.top_k.map(Value::from)),
            ("min_p", self.min_p.map(Value::from)),
            ("frequency_penalty", self.frequency_penalty.map(Value::from)),
            ("presence_penalty", self.presence_penalty.map(Value::from)),
            ("repetition_penalty", self.repetition_penalty.map(Value::from)),
            ("ignore_eos", ignore_eos.then_some(true.into())),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }
}
