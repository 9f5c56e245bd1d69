//! Recorded arrivals from Azure, Mooncake or BurstGPT. They hold lengths and no text.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::Rng;

use super::timestamps::{self, Stamp};
use crate::draw::Collector;
use crate::files::{Columns, DataFile, Fields, whole_number};

const TIME: &[&str] = &["timestamp"];
const INPUT: &[&str] = &["contexttokens", "requesttokens", "inputlength"];
const OUTPUT: &[&str] = &["generatedtokens", "responsetokens", "outputlength"];
const COLUMNS: Columns = Columns {
    names: TIME,
    plain_text: false,
    advice: "a trace has the columns TIMESTAMP, ContextTokens and GeneratedTokens (Azure); timestamp, \
             input_length and output_length (Mooncake); or Timestamp, Request tokens and Response tokens (BurstGPT)",
};
/// Mooncake gives one hash for each block of this many tokens.
const BLOCK_TOKENS: u32 = 512;
/// Far above any model's context.
const MAX_TOKENS: u32 = 1 << 24;
/// This is about 5 GB of text. Without a limit, a trace of a few kilobytes could exhaust memory.
const MAX_TOTAL_TOKENS: u64 = 1_000_000_000;

pub struct Trace {
    /// In order of arrival.
    requests: Vec<(Duration, Request)>,
    failed: usize,
}

struct Request {
    input_len: u32,
    output_len: u32,
    block_hashes: Vec<u64>,
}

pub fn read(file: &DataFile) -> Result<Trace> {
    let path = &file.path;
    let (mut stamps, mut requests) = (Vec::new(), Vec::new());
    file.read_whole(&COLUMNS, &mut |row| {
        let place = row.place;
        let (stamp, request) = parse(&row.fields()?).with_context(|| place.to_string())?;
        stamps.push(stamp);
        requests.push(request);
        Ok(ControlFlow::Continue(()))
    })?;
    let times = timestamps::offsets(&stamps).with_context(|| path.display().to_string())?;
    // A row with no tokens records a request that failed.
    let mut requests: Vec<_> = times
        .into_iter()
        .zip(requests)
        .filter(|(_, request)| request.input_len > 0 && request.output_len > 0)
        .collect();
    ensure!(!requests.is_empty(), "{} holds no request with both a prompt and a reply", path.display());
    requests.sort_by_key(|(time, _)| *time);
    Ok(Trace { failed: stamps.len() - requests.len(), requests })
}

fn parse(fields: &Fields) -> Result<(Stamp, Request)> {
    let missing = |names, what| match fields.has(names) {
        true => format!("the {what} is blank; fill it in, or remove the row"),
        false => format!("no {what} among {}; {}", fields.names(), COLUMNS.advice),
    };
    let length = |names, what| {
        let tokens = fields.count(names)?.with_context(|| missing(names, what))?;
        ensure!(tokens <= MAX_TOKENS, "the {what} is {tokens} tokens, and the limit is {MAX_TOKENS}");
        Ok(tokens)
    };
    let hash = |id: &serde_json::Value| {
        let written_otherwise = || {
            id.as_f64()
                .and_then(whole_number)
                .map(u64::from)
                .or(id.as_str().and_then(|id| id.trim().parse().ok()))
        };
        id.as_u64().or_else(written_otherwise).context("hash_ids must be whole numbers")
    };
    let request = Request {
        input_len: length(INPUT, "input length")?,
        output_len: length(OUTPUT, "output length")?,
        block_hashes: fields
            .list(&["hashids"])
            .unwrap_or_default()
            .iter()
            .map(hash)
            .collect::<Result<_>>()?,
    };
    let is_mooncake = fields.has(&["inputlength"]);
    let time = fields.get(TIME).with_context(|| missing(TIME, "timestamp"))?;
    Ok((Stamp::parse(time, if is_mooncake { 1e-3 } else { 1.0 })?, request))
}

impl Trace {
    pub fn draw(&self, collector: &mut Collector) -> Result<()> {
        let mut rng = collector.rng();
        let hash_seed: u64 = rng.random();
        let count = collector.wanted().min(self.requests.len());
        let lengths = self.requests[..count].iter().map(|(_, request)| request.input_len);
        let context = collector.draw.context.unwrap_or(u32::MAX);
        let total: u64 = lengths.filter(|&tokens| tokens < context).map(u64::from).sum();
        ensure!(
            total <= MAX_TOTAL_TOKENS,
            "the trace's first {count} prompts have {total} tokens, and at most {MAX_TOTAL_TOKENS} are held in \
             memory; lower --num-prompts"
        );
        let mut start = None;
        for (time, request) in &self.requests[..count] {
            let mut left = collector.without_overhead(request.input_len);
            let mut parts = Vec::new();
            for hash in &request.block_hashes {
                parts.push((hash_seed.wrapping_add(*hash), left.min(BLOCK_TOKENS)));
                left = left.saturating_sub(BLOCK_TOKENS);
            }
            parts.push((rng.random(), left));
            if let Some(conversation) = collector.offer_filler(&parts, request.output_len) {
                conversation.recorded_at = Some(*time - *start.get_or_insert(*time));
            }
        }
        if collector.draw.count.map_or(count < self.requests.len(), |asked| asked > count) {
            collector.note(format!("replayed {count} of the trace's {} requests.", self.requests.len()));
        }
        if self.failed > 0 {
            collector
                .note(format!("left out {} of the trace's rows, which record failed requests.", self.failed));
        }
        Ok(())
    }
}
