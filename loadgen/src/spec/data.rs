//! Which prompts to send, and how long the replies are to be.

use std::path::PathBuf;

use anyhow::Context;
use datasets::{DecimalMark, Encoding, FileHints, Random, ShareGptSample, Source, TimeUnit, TraceForm};
use runs::Kind;

use super::dataset_name::{DATASET_NAMES, DatasetName, OTHER_VLLM_DATASETS};
use super::mix::MixClass;
use super::parse::{self, FlagValue, Parsed};
use super::refusal::{AtKey, Refusal, exclusive, require};
use super::setting::{choice, repeated, settings, switch, value};
use super::vllm_datasets::VllmDatasetSettings;
use crate::protocol;

/// OpenAI takes this many texts in a request.
const MAX_BATCH_SIZE: u32 = 2048;

settings! {
    pub struct DataSettings under "Data" {
        /// The kind of dataset: real conversations, generated text, your own prompts, a trace of times and lengths,
        /// a request log, or agents' sessions [default: what the file holds, random for lengths, else built-in ShareGPT lengths]
        dataset_name: Option<DatasetName> = choice(DATASET_NAMES, OTHER_VLLM_DATASETS),
        /// The dataset's file, or for hf its name on the hub. With none, sharegpt is downloaded
        dataset_path: Option<PathBuf> = value("FILE", parse::path).aliases(&["dataset"]),
        /// The encoding of the dataset's file, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
        encoding: Option<Encoding> = value("NAME", parse::any),
        /// The decimal mark of the file's lengths, where they could be read either way
        decimal_mark: Option<DecimalMark> = choice(&[("point", DecimalMark::Point), ("comma", DecimalMark::Comma)], &[]),
        /// The unit of a trace's timestamps, if they are numbers [default: what the trace's columns and values show]
        time_unit: Option<TimeUnit> = choice(&[("s", TimeUnit::Seconds), ("ms", TimeUnit::Milliseconds), ("us", TimeUnit::Microseconds), ("ns", TimeUnit::Nanoseconds)], &[]),
        /// The prompts' length, for random [default: 1024]
        random_input_len: Option<u32> = value("TOKENS", parse::tokens).aliases(&["input_len"]),
        /// The replies' length, for random [default: 128]
        random_output_len: Option<u32> = value("TOKENS", parse::tokens),
        /// Vary both lengths by up to this share either way, or each by its own: {"input": 0.3, "output": 0}
        random_range_ratio: Option<RangeRatios> = value("RATIO", range_ratios),
        /// Add a prefix of this length that all prompts share
        random_prefix_len: Option<u32> = value("TOKENS", parse::tokens_or_zero),
        /// Put this many texts in each request for embeddings
        random_batch_size: Option<u32> = value("N", |text| parse::whole(text, 1..=MAX_BATCH_SIZE)),
        /// Skew the replies' lengths: exponential with the mean --random-output-len, cut off here
        random_output_cap: Option<u32> = value("TOKENS", parse::tokens),
        /// The replies' length, whatever the dataset says
        output_len: Option<u32> =
            value("TOKENS", parse::tokens).aliases(&["sharegpt_output_len", "custom_output_len", "hf_output_len"]),
        /// Replay whole ShareGPT conversations, sending the growing history after each reply
        multi_turn: bool = switch(),
        /// Take a file's prompts in order
        disable_shuffle: bool = switch(),
        /// Send the very ShareGPT requests that this tool would, with the same file and seed
        sample_like: Option<()> = choice(&[("vllm", ())], &[]),
        /// A class of traffic with its own data, figures and verdict: {"class": "chat", "weight": 9, "input_len": 64}
        mix: Vec<MixClass> = repeated("JSON", MixClass::parse),
    }
}

/// How far the lengths of prompts vary, and those of replies.
#[derive(Clone, Copy, Default)]
pub struct RangeRatios([f64; 2]);

impl DataSettings {
    pub(super) fn source(&self, kind: Kind, vllm: &VllmDatasetSettings) -> Result<Source, Refusal> {
        let (name, path) = (self.name(kind), self.dataset_path.clone());
        vllm.check(name)?;
        let sample = self.sharegpt_sample(name)?;
        let file = || {
            path.clone()
                .context("this dataset is read from a file; name it with --dataset-path")
                .at_key("dataset_name")
        };
        let refuse = |key, message: &str| Err(Refusal { key, message: message.into() });
        let Some(name) = name else { return Ok(Source::ShareGptLengths) };
        match name {
            DatasetName::ShareGpt => Ok(Source::ShareGpt(path, sample)),
            DatasetName::Custom => file().map(Source::Custom),
            DatasetName::Trace => Ok(Source::Trace(file()?, TraceForm::default())),
            DatasetName::TimedTrace => Ok(Source::Trace(file()?, vllm.trace_form())),
            DatasetName::Replay => {
                Ok(Source::Replay(file()?, protocol::ALL.iter().map(|api| api.for_logs()).collect()))
            }
            DatasetName::AgentTrace => file().map(Source::AgentTrace),
            DatasetName::Hub => Ok(Source::Hub(vllm.hub_dataset(file()?))),
            DatasetName::BurstGpt => {
                refuse("dataset_name", "BurstGPT is replayed with its times; use --dataset-name trace")
            }
            DatasetName::Unsupported => refuse(
                "dataset_name",
                "that dataset is not built in; save its prompts in a file, for --dataset-name custom",
            ),
            _ if path.is_some() => refuse(
                "dataset_path",
                "this dataset is generated, and reads no file; remove --dataset-path, or use --dataset-name custom",
            ),
            DatasetName::Random => Ok(match self.random_batch_size {
                Some(size @ 2..) => Source::RandomBatches(self.random(kind), size),
                _ => Source::Random(self.random(kind)),
            }),
            DatasetName::RandomMm => Ok(Source::RandomMm(self.random(kind), vllm.images()?)),
            DatasetName::PrefixRepetition => {
                Ok(Source::PrefixRepetition(vllm.prefix_repetition(self.output_len)))
            }
        }
    }

    /// The length that replaces every reply's in `source`. Generated datasets take `--output-len` as their mean instead.
    pub fn fixed_output_len(&self, source: &Source) -> Option<u32> {
        self.output_len.filter(|_| source.lengths().is_none())
    }

    pub fn hints(&self) -> FileHints {
        // `timed_trace` has a multiplier in place of a unit.
        let time_unit = self
            .time_unit
            .or((self.dataset_name == Some(DatasetName::TimedTrace)).then_some(TimeUnit::Seconds));
        FileHints { encoding: self.encoding, decimal_mark: self.decimal_mark, time_unit }
    }

    fn sharegpt_sample(&self, name: Option<DatasetName>) -> Result<ShareGptSample, Refusal> {
        let flags = [("multi_turn", self.multi_turn), ("sample_like", self.sample_like.is_some())];
        exclusive(flags[0], flags[1])?;
        for (key, is_given) in flags {
            let advice =
                "needs real conversations; add --dataset-name sharegpt, or a ShareGPT --dataset-path";
            require(
                !is_given || name == Some(DatasetName::ShareGpt),
                key,
                format!("--{} {advice}", key.replace('_', "-")),
            )?;
        }
        Ok(match self.sample_like {
            Some(()) => ShareGptSample::LikeVllm,
            None if self.multi_turn => ShareGptSample::MultiTurn,
            None => ShareGptSample::FirstTurn,
        })
    }

    /// Says where these settings may not do what was meant.
    pub(super) fn warning(&self, kind: Kind) -> Option<String> {
        if self.has_random_settings()
            && self.mix.is_empty()
            && !matches!(self.name(kind), Some(DatasetName::Random | DatasetName::RandomMm))
        {
            return Some("--input-len and the --random flags apply to --dataset-name random only".into());
        }
        let percent =
            100.0 * self.random_range_ratio.map(|ratios| ratios.0[0]).filter(|&ratio| ratio > 0.5)?;
        Some(format!(
            "--random-range-ratio gives {:.0}% to {:.0}% of each length, as in vLLM today; in SGLang and older vLLM \
             it gives {percent:.0}% to 100%",
            100.0 - percent,
            100.0 + percent
        ))
    }

    /// The setting to blame if the dataset cannot be read.
    pub fn key(&self) -> &'static str {
        match () {
            () if !self.mix.is_empty() => "mix",
            () if self.dataset_path.is_some() => "dataset_path",
            () => "dataset_name",
        }
    }

    fn name(&self, kind: Kind) -> Option<DatasetName> {
        let by_content = || Some(DatasetName::for_file(self.dataset_path.as_ref()?, self.hints()));
        let is_random = self.has_random_settings() || kind != Kind::Serving;
        self.dataset_name.or_else(by_content).or(is_random.then_some(DatasetName::Random))
    }

    fn has_random_settings(&self) -> bool {
        let lengths = [
            self.random_input_len,
            self.random_output_len,
            self.random_prefix_len,
            self.random_output_cap,
            self.random_batch_size,
        ];
        lengths.iter().any(Option::is_some) || self.random_range_ratio.is_some()
    }

    fn random(&self, kind: Kind) -> Random {
        let (input_len, output_len) = match kind {
            Kind::Serving | Kind::Capacity => (1024, 128),
            Kind::Latency => (512, 1),
            Kind::Throughput => (1000, 100),
        };
        Random {
            input_len: self.random_input_len.unwrap_or(input_len),
            output_len: self.output_len.or(self.random_output_len).unwrap_or(output_len),
            range_ratios: self.random_range_ratio.unwrap_or_default().0,
            prefix_len: self.random_prefix_len.unwrap_or(0),
            output_cap: self.random_output_cap,
        }
    }
}

fn range_ratios(text: &str) -> Parsed<RangeRatios> {
    let advice = "give a number from 0 to below 1; 0 makes all lengths equal, as 1 did in old vLLM";
    let both: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    let ratio = |key: &str| {
        let own = both.is_object().then(|| both[key].to_string());
        parse::number(own.as_deref().unwrap_or(text), |number| (0.0..1.0).contains(&number), advice)
    };
    Ok(RangeRatios([ratio("input")?, ratio("output")?]))
}

impl FlagValue for RangeRatios {
    fn to_text(&self) -> String {
        let [input, output] = self.0;
        if input == output {
            input.to_string()
        } else {
            format!(r#"{{"input": {input}, "output": {output}}}"#)
        }
    }
}
