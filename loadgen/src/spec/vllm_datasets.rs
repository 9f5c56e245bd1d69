//! The flags of the datasets that vLLM names `prefix_repetition`, `random-mm`, `timed_trace` and `hf`.

use std::path::PathBuf;

use datasets::{HubDataset, PrefixRepetition, RandomImages, TraceForm};
use formats::pattern;

use super::dataset_name::DatasetName;
use super::parse::{self, FlagValue, Parsed};
use super::refusal::{Refusal, require};
use super::setting::{Settings, settings, value};
use crate::protocol::Fields;

/// This is vLLM's default limit too.
const MAX_IMAGES: u32 = 255;
const MAX_PIXELS_A_SIDE: u16 = 8192;

settings! {
    pub struct VllmDatasetSettings under "vLLM's datasets" {
        /// The length of each prefix
        prefix_repetition_prefix_len: u32 = value("TOKENS", parse::tokens_or_zero).or(256),
        /// The length of the text after it
        prefix_repetition_suffix_len: u32 = value("TOKENS", parse::tokens).or(256),
        /// How many prefixes there are
        prefix_repetition_num_prefixes: usize = value("N", parse::count).or(10),
        /// The replies' length
        prefix_repetition_output_len: u32 = value("TOKENS", parse::tokens).or(128),
        /// The images in a request
        random_mm_base_items_per_request: u32 = value("N", |text| parse::whole(text, 0..=MAX_IMAGES)).or(1),
        /// Vary that number by up to this share either way
        random_mm_num_mm_items_range_ratio: f64 = value("RATIO", share).or(0.0),
        /// The most images in a request, as in {"image": 3}
        random_mm_limit_mm_per_prompt: Option<Fields> = value("JSON", limits),
        /// The images' heights and widths, with their shares [default: {(256, 256, 1): 0.5, (720, 1280, 1): 0.5}]
        random_mm_bucket_config: Option<Buckets> = value("BUCKETS", buckets),
        /// The tokens that each of a row's hashes stands for
        timed_trace_chunk_hash_size: u32 = value("TOKENS", parse::tokens).or(16),
        /// The seconds in one unit of the timestamps
        timed_trace_sec_multiplier: f64 = value("FACTOR", parse::positive).or(1.0),
        /// The field that holds the timestamp
        timed_trace_label_timestamp: Option<String> = value("NAME", parse::any),
        /// The field that holds the prompt's length
        timed_trace_label_input_length: Option<String> = value("NAME", parse::any),
        /// The field that holds the reply's length
        timed_trace_label_output_length: Option<String> = value("NAME", parse::any),
        /// The field that holds the hashes
        timed_trace_label_hash_ids: Option<String> = value("NAME", parse::any),
        /// The subset of the hub's dataset [default: default]
        hf_subset: Option<String> = value("NAME", parse::any),
        /// Its split
        hf_split: String = value("NAME", parse::any).or("train".into()),
    }
}

/// Each height and width, with its weight.
#[derive(Clone)]
pub struct Buckets(Vec<([u16; 2], f64)>);

impl VllmDatasetSettings {
    pub(super) fn prefix_repetition(&self, output_len: Option<u32>) -> PrefixRepetition {
        PrefixRepetition {
            prefix_len: self.prefix_repetition_prefix_len,
            suffix_len: self.prefix_repetition_suffix_len,
            num_prefixes: self.prefix_repetition_num_prefixes,
            output_len: output_len.unwrap_or(self.prefix_repetition_output_len),
        }
    }

    pub(super) fn images(&self) -> Result<RandomImages, Refusal> {
        let (base, ratio) =
            (f64::from(self.random_mm_base_items_per_request), self.random_mm_num_mm_items_range_ratio);
        let limit =
            self.random_mm_limit_mm_per_prompt.as_ref().and_then(|limits| limits.get("image")?.as_f64());
        let most = (base * (1.0 + ratio)).ceil().min(limit.unwrap_or(MAX_IMAGES.into()));
        let count = (base * (1.0 - ratio)).floor() as u32..=most as u32;
        let advice = "the limit is below the fewest images that a request may have; raise it";
        require(!count.is_empty(), "random_mm_limit_mm_per_prompt", advice)?;
        let usual = || vec![([256, 256], 0.5), ([720, 1280], 0.5)];
        Ok(RandomImages {
            count,
            sizes: self.random_mm_bucket_config.clone().map_or_else(usual, |given| given.0),
        })
    }

    pub(super) fn trace_form(&self) -> TraceForm {
        let labels = [
            &self.timed_trace_label_timestamp,
            &self.timed_trace_label_input_length,
            &self.timed_trace_label_output_length,
            &self.timed_trace_label_hash_ids,
        ];
        TraceForm {
            block_tokens: Some(self.timed_trace_chunk_hash_size),
            seconds_per_unit: Some(self.timed_trace_sec_multiplier),
            labels: labels.map(Clone::clone),
        }
    }

    pub(super) fn hub_dataset(&self, path: PathBuf) -> HubDataset {
        HubDataset { path, subset: self.hf_subset.clone(), split: self.hf_split.clone() }
    }

    /// Refuses a flag that belongs to another dataset than `name`, since it would do nothing.
    pub(super) fn check(&self, name: Option<DatasetName>) -> Result<(), Refusal> {
        let owners = [
            ("--prefix-repetition", "prefix_repetition", DatasetName::PrefixRepetition),
            ("--random-mm", "random-mm", DatasetName::RandomMm),
            ("--timed-trace", "timed_trace", DatasetName::TimedTrace),
            ("--hf", "hf", DatasetName::Hub),
        ];
        let given = self.values();
        let flags: Vec<String> = given.keys().map(|key| format!("--{}", key.replace('_', "-"))).collect();
        for (start, word, _) in owners.into_iter().filter(|owner| Some(owner.2) != name) {
            if let Some(flag) = flags.iter().find(|flag| flag.starts_with(start)) {
                require(
                    false,
                    "dataset_name",
                    format!("{flag} applies to --dataset-name {word} only; add that"),
                )?;
            }
        }
        Ok(())
    }
}

fn share(text: &str) -> Parsed<f64> {
    parse::number(text, |number| (0.0..=1.0).contains(&number), "give a number from 0 to 1")
}

fn limits(text: &str) -> Parsed<Fields> {
    let limits =
        serde_json::from_str(text).ok().filter(|all: &Fields| all.values().all(|most| most.is_u64()));
    limits.ok_or_else(|| r#"write it as {"image": 3}"#.into())
}

/// Reads vLLM's Python literal.
fn buckets(text: &str) -> Parsed<Buckets> {
    const FORM: &str = "write it as {(256, 256, 1): 0.7, (720, 1280, 1): 0.3}";
    let entry = pattern!(r#"["']?\(\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*\)["']?\s*:\s*([\d.eE+-]+)"#);
    if !entry.replace_all(text, "").chars().all(|c| "{},".contains(c) || c.is_whitespace()) {
        return Err(FORM.into());
    }
    let mut sizes = Vec::new();
    for (_, [height, width, frames, weight]) in entry.captures_iter(text).map(|found| found.extract()) {
        let weight = parse::number(weight, |weight| (0.0..1e9).contains(&weight), FORM)?;
        if weight > 0.0 && frames != "1" {
            return Err("video cannot be sent; give each bucket 1 frame".into());
        }
        let [height, width] = [height, width].map(|pixels| parse::whole(pixels, 1..=MAX_PIXELS_A_SIDE));
        sizes.extend((weight > 0.0).then_some(([height?, width?], weight)));
    }
    if sizes.is_empty() { Err(FORM.into()) } else { Ok(Buckets(sizes)) }
}

impl FlagValue for Buckets {
    fn to_text(&self) -> String {
        let entries =
            self.0.iter().map(|([height, width], weight)| format!("({height}, {width}, 1): {weight}"));
        format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
    }
}
