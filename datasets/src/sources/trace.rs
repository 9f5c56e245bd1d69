//! Recorded arrivals from Azure, Mooncake, Qwen, BurstGPT or Vidur. They hold lengths and no text.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rand::Rng;

use super::custom::{DEFAULT_OUTPUT_LEN, NO_OUTPUT_LEN};
use super::timestamps::{self, Stamp, TimeUnit};
use crate::accounts::{Accounts, LeftOut, Reading, has_failed};
use crate::draw::Collector;
use crate::files::{Columns, CountColumn, DataFile, Fields, TokenCount, whole_number};
use crate::{Origin, classes};

pub const TIME: &[&str] = &["timestamp", "arrivedat", "arrivaltime"];
pub const INPUT: &[&str] =
    &["contexttokens", "requesttokens", "inputlength", "numprefilltokens", "inputtokens", "prompttokens"];
pub const OUTPUT: &[&str] = &[
    "generatedtokens",
    "responsetokens",
    "outputlength",
    "numdecodetokens",
    "outputtokens",
    "completiontokens",
];
const COLUMNS: Columns = Columns {
    names: TIME,
    plain_text: false,
    advice: "a trace has the columns TIMESTAMP, ContextTokens and GeneratedTokens (Azure); timestamp, \
             input_length and output_length (Mooncake); or Timestamp, Request tokens and Response tokens (BurstGPT)",
};
/// Mooncake gives one hash for each block of this many tokens. Other traces have smaller blocks.
const MOONCAKE_BLOCK: u32 = 512;
/// Far above any model's context.
pub const MAX_TOKENS: u32 = 1 << 24;
/// This is about 5 GB of text. Without a limit, a trace of a few kilobytes could exhaust memory.
const MAX_TOTAL_TOKENS: u64 = 1_000_000_000;

/// What the user has said of a trace's form, as vLLM's `timed_trace` needs it said.
#[derive(Clone, Debug, Default)]
pub struct TraceForm {
    /// The tokens that each hash stands for.
    pub block_tokens: Option<u32>,
    /// The seconds in one unit of its timestamps.
    pub seconds_per_unit: Option<f64>,
    /// The names of the timestamp, the input length, the output length and the hashes.
    pub labels: [Option<String>; 4],
}

pub struct Trace {
    /// In order of arrival.
    requests: Vec<(Duration, Request<u32>)>,
    block_tokens: u32,
    accounts: Accounts,
}

struct Request<Length> {
    input_len: Length,
    /// A trace need not have this column.
    output_len: Option<Length>,
    block_hashes: Vec<u64>,
    class: Option<Arc<str>>,
    source_row: Option<u32>,
}

/// `time_unit` is the user's word for timestamps that are numbers.
pub fn read(file: &DataFile, form: &TraceForm, time_unit: Option<TimeUnit>) -> Result<Trace> {
    let labels = form.labels.each_ref().map(|label| label.as_deref().map(Fields::plain_name));
    let usual = [TIME, INPUT, OUTPUT, &["hashids"]];
    let names: [Vec<&str>; 4] =
        std::array::from_fn(|column| labels[column].as_deref().map_or(usual[column].into(), |own| vec![own]));
    let mut stamps = Vec::new();
    let mut rows = Vec::new();
    let mut has_mooncake_names = false;
    let mut accounts = Accounts::default();
    accounts.read_file(file, &COLUMNS, |fields, _| {
        let (stamp, request) = parse(fields, &names)?;
        has_mooncake_names |= fields.has(&["inputlength"]);
        stamps.push(stamp);
        rows.push(request);
        Ok(Reading::Used(()))
    })?;
    let in_file = || file.path.display().to_string();
    let requests = with_lengths(rows, file).with_context(in_file)?;
    let hashed = || requests.iter().map(|request| (request.input_len, request.block_hashes.len()));
    let block_tokens = form.block_tokens.map_or_else(|| block_tokens(hashed()), Ok).with_context(in_file)?;
    let usual = || usual_unit(&stamps, has_mooncake_names, block_tokens);
    let mut times = timestamps::offsets(&stamps, time_unit, usual).with_context(in_file)?;
    if let Some(seconds) = form.seconds_per_unit {
        let scaled = |time: &Duration| Duration::try_from_secs_f64(time.as_secs_f64() * seconds);
        let all = times.iter().map(scaled).collect::<Result<_, _>>();
        times = all.context("the times are too large; lower --timed-trace-sec-multiplier")?;
    }
    let mut requests: Vec<_> = times.into_iter().zip(requests).collect();
    requests.retain(|(_, request)| !has_failed(Some(request.input_len), request.output_len));
    accounts.leave_out(LeftOut::Failed, stamps.len() - requests.len());
    ensure!(!requests.is_empty(), "{} holds no request with both a prompt and a reply", in_file());
    requests.sort_by_key(|(time, _)| *time);
    Ok(Trace { requests, block_tokens, accounts })
}

fn parse(
    fields: &Fields,
    [time, input, output, hashes]: &[Vec<&str>; 4],
) -> Result<(Stamp, Request<TokenCount>)> {
    let missing = |names: &[&str], what| match fields.has(names) {
        true => format!("the {what} is blank; fill it in, or remove the row"),
        false => format!("no {what} among {}; {}", fields.names(), COLUMNS.advice),
    };
    let length = |names: &[&str], what| {
        let count = fields.count(names)?.with_context(|| missing(names, what))?;
        let tokens = count.get(None);
        ensure!(tokens <= MAX_TOKENS, "the {what} is {tokens} tokens, and the limit is {MAX_TOKENS}");
        Ok(count)
    };
    let request = Request {
        input_len: length(input, "input length")?,
        output_len: if fields.has(output) { Some(length(output, "output length")?) } else { None },
        block_hashes: block_hashes(fields, hashes)?,
        class: classes::of_row(fields),
        source_row: fields.source_row,
    };
    Ok((Stamp::parse(fields.get(time).with_context(|| missing(time, "timestamp"))?)?, request))
}

pub fn block_hashes(fields: &Fields, names: &[&str]) -> Result<Vec<u64>> {
    let hash = |id: &serde_json::Value| {
        let as_text = || id.as_str()?.trim().parse().ok();
        let whole = id.as_u64().or(id.as_f64().and_then(whole_number).map(u64::from));
        whole.or_else(as_text).context("hash_ids must be whole numbers")
    };
    fields.list(names).unwrap_or_default().iter().map(hash).collect()
}

/// Reads each column of lengths in the one form that fits all its cells.
fn with_lengths(rows: Vec<Request<TokenCount>>, file: &DataFile) -> Result<Vec<Request<u32>>> {
    let (mut inputs, mut outputs) = (CountColumn::default(), CountColumn::default());
    for row in &rows {
        inputs.add(row.input_len);
        if let Some(output_len) = row.output_len {
            outputs.add(output_len);
        }
    }
    let input_mark = inputs.decimal_mark("input lengths", file.decimal_mark)?;
    let output_mark = outputs.decimal_mark("output lengths", file.decimal_mark)?;
    let request = |row: Request<TokenCount>| Request {
        input_len: row.input_len.get(input_mark),
        output_len: row.output_len.map(|count| count.get(output_mark)),
        block_hashes: row.block_hashes,
        class: row.class,
        source_row: row.source_row,
    };
    Ok(rows.into_iter().map(request).collect())
}

/// The largest block, up to Mooncake's, for which no prompt has more hashes than blocks.
pub fn block_tokens(prompts: impl Iterator<Item = (u32, usize)> + Clone) -> Result<u32> {
    let fits = |&block: &u32| {
        prompts.clone().all(|(tokens, hashes)| tokens == 0 || hashes <= tokens.div_ceil(block) as usize)
    };
    let mut sizes = std::iter::successors(Some(MOONCAKE_BLOCK), |&block| (block > 1).then_some(block / 2));
    sizes.find(fits).context("a row has more hash_ids than tokens; give one for each block of its prompt")
}

/// Mooncake counts whole milliseconds. Qwen has the same columns, but smaller blocks and fractions of seconds.
fn usual_unit(stamps: &[Stamp], has_mooncake_names: bool, block_tokens: u32) -> Result<TimeUnit> {
    let has_fractions = stamps.iter().filter_map(|stamp| stamp.number).any(|time| time.fract() != 0.0);
    match (has_fractions, block_tokens == MOONCAKE_BLOCK) {
        _ if !has_mooncake_names => Ok(TimeUnit::Seconds),
        (false, true) => Ok(TimeUnit::Milliseconds),
        (true, false) => Ok(TimeUnit::Seconds),
        _ => bail!(
            "cannot tell whether the timestamps are seconds or milliseconds; add --time-unit s or --time-unit ms"
        ),
    }
}

/// The parts of a prompt of so many `tokens`: a block for each hash, and then text of its own.
pub fn blocks(
    tokens: u32,
    hashes: &[u64],
    block_tokens: u32,
    [hash_seed, own_seed]: [u64; 2],
) -> Vec<(u64, u32)> {
    let (mut left, mut parts) = (tokens, Vec::new());
    for hash in hashes {
        parts.push((hash_seed.wrapping_add(*hash), left.min(block_tokens)));
        left = left.saturating_sub(block_tokens);
    }
    parts.push((own_seed, left));
    parts
}

impl Trace {
    pub fn draw(&self, collector: &mut Collector) -> Result<()> {
        let mut accounts = self.accounts.clone();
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
            let tokens = collector.without_overhead(request.input_len);
            let parts = blocks(tokens, &request.block_hashes, self.block_tokens, [hash_seed, rng.random()]);
            if request.output_len.or(collector.draw.output_len).is_none() {
                accounts.note(NO_OUTPUT_LEN);
            }
            let offered = collector.offer_filler(&parts, request.output_len.unwrap_or(DEFAULT_OUTPUT_LEN));
            accounts.count_offer(1, offered.is_some());
            if let Some(outline) = offered {
                *outline.origin_mut() = Origin {
                    recorded_at: Some(*time - *start.get_or_insert(*time)),
                    class: request.class.clone(),
                    source_row: request.source_row,
                };
            }
        }
        collector.note_share(count, self.requests.len(), "requests");
        accounts.leave_out(LeftOut::NotDrawn, self.requests.len() - count);
        collector.close(accounts);
        Ok(())
    }
}
