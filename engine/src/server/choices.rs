//! Parses `n`, `best_of`, `use_beam_search`, `length_penalty` and `logprobs`.

use super::api::Api;
use super::error::ApiError;
use super::fields::Fields;
use crate::sampling::MAX_TOP;
use crate::scheduler::{Limits, Request, Search};

/// OpenAI's limits.
const MAX_CHOICES: usize = 128;
const MAX_LOGPROBS: usize = 20;

/// Returns `n`, and the parallel sampling or beam search that makes the choices.
pub fn search(fields: &mut Fields) -> Result<(usize, Search), ApiError> {
    let rule = format!("from 1 to {MAX_CHOICES}");
    let n = fields.take_valid("n", &rule, |n| (1..=MAX_CHOICES).contains(n))?.unwrap_or(1);
    let rule = format!("from n to {MAX_CHOICES}");
    let width = fields.take_valid("best_of", &rule, |width| (n..=MAX_CHOICES).contains(width))?.unwrap_or(n);
    if fields.take("use_beam_search")? != Some(true) {
        return Ok((n, Search::Samples(width)));
    }
    let penalty =
        fields.take_valid("length_penalty", "from -10 to 10", |penalty: &f64| penalty.abs() <= 10.0)?;
    Ok((n, Search::Beams { width, keep: n, length_penalty: penalty.unwrap_or(1.0) }))
}

/// The number of top logprobs to list for each token, or `None` if the request wants no logprobs.
pub fn logprobs(api: Api, fields: &mut Fields) -> Result<Option<usize>, ApiError> {
    let (rule, few) = (format!("from 0 to {MAX_LOGPROBS}"), |&count: &usize| count <= MAX_LOGPROBS);
    if api == Api::Completions {
        return fields.take_valid("logprobs", &rule, few);
    }
    match (fields.take("logprobs")?, fields.take_valid("top_logprobs", &rule, few)?.unwrap_or(0)) {
        (Some(true), count) => Ok(Some(count)),
        (_, 0) => Ok(None),
        _ => Err(ApiError::invalid("top_logprobs", "top_logprobs needs logprobs to be true")),
    }
}

/// Refuses a search that could never run. `extras` says whether stop strings or logprobs were asked for.
pub fn check(request: &Request, extras: bool, limits: &Limits) -> Result<(), ApiError> {
    let width = request.search.width();
    if let Search::Beams { .. } = request.search {
        let most = MAX_TOP.saturating_sub(request.stop_tokens.len());
        if extras || width > most {
            let message =
                format!("beam search takes at most {most} beams here, and neither stop nor logprobs");
            return Err(ApiError::invalid("use_beam_search", message));
        }
    }
    if request.fits(limits) {
        return Ok(());
    }
    let message = format!(
        "{width} sequences of this length can need {} KV blocks, and this server has {} blocks and runs {} \
         sequences at once; lower n, best_of or max_tokens",
        request.max_blocks(limits.block_size),
        limits.num_blocks,
        limits.max_num_seqs
    );
    Err(ApiError::invalid("n", message))
}
