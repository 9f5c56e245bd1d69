//! How likely a difference is to change a server's speed, judged by its kind and its name alone.

use formats::pattern;

use super::CauseKind;

/// From the most suspicious to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    /// It decides how requests are batched, or which code computes them.
    High,
    /// It is of a sort that has caused regressions.
    Raised,
    /// Nothing is known of it.
    Plain,
    /// It names, locates or decorates something.
    Low,
}

/// The suspicion that falls on a difference of this `kind` and `name`. The name of a log's line is its text.
pub fn suspicion(kind: CauseKind, name: &str) -> Suspicion {
    // Each word stands between spaces, so that `ui` does not match `build`.
    let words = format!(" {} ", pattern!("[^a-z0-9]+").replace_all(&name.to_lowercase(), " "));
    let is_cosmetic = pattern!(
        " (web)?ui | cors | (served model|model) (name|alias|path|tag) | alias | template | endpoint | params | host \
         | port | url | dir | version | build | commit | (bos|eos) token | modalities | metrics | profiler | docs "
    );
    let shapes_work = pattern!(
        " (parallel|slots|seqs|batch|batched|ubatch|threads|eager|graphs?|cudagraph|attn|attention|backend|kernels?\
         |dtype|quantization|compile|compilation|chunked|speculative|cpus|omp) "
    );
    let has_caused_losses = pattern!(
        " (cache|caching|kv|blocks?|ctx|context|len|gpu|cuda|memory|swap|numa|sched\\w*|async|prefill|prefix|step\
         |moe|nccl|mkl|malloc|preload|log|logging|debug|verbose|workers?|tokenizers?|stream|delay|sleep|ms|us) "
    );
    let computes = pattern!(
        " (lib)?(torch|triton|transformers|tokenizers|flash\\w*|xformers|xgrammar|outlines|numpy|numba|uvloop|uvicorn\
         |fastapi|pydantic|msgspec|nccl|cu(blas|dnn|da)\\w*|ggml|\\w*blas|mkl|\\w?omp5?) "
    );
    let tells_of_trouble = pattern!(
        " (fall(s|ing)? ?back|not (installed|available|supported|found)|unsupported|slow\\w*|disabl\\w+|preempt\\w*\
         |retract\\w*|evict\\w*|recomput\\w*|recompil\\w*|miss(es)?|retr(y|ies)) "
    );
    match kind {
        CauseKind::Log | CauseKind::Counter if tells_of_trouble.is_match(&words) => Suspicion::Raised,
        CauseKind::Log => Suspicion::Low,
        CauseKind::Counter => Suspicion::Plain,
        CauseKind::Package if computes.is_match(&words) => Suspicion::Raised,
        CauseKind::Package => Suspicion::Plain,
        _ if is_cosmetic.is_match(&words) => Suspicion::Low,
        _ if shapes_work.is_match(&words) => Suspicion::High,
        _ if has_caused_losses.is_match(&words) => Suspicion::Raised,
        _ => Suspicion::Plain,
    }
}
