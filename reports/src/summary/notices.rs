//! What a reader must know before trusting a run's figures.

use runs::analysis::{Analysis, Load, Sign};
use runs::metrics::{CACHED_TOKENS, COMPLETED, FAILED, INPUT_TOKENS};
use runs::{Cut, Run, Status};

use crate::text::{count, number, span};

/// One line for each thing that limits what a run's figures mean, the gravest first.
pub fn notices(run: &Run) -> Vec<String> {
    let analysis = run.analysis.as_ref();
    let bottleneck = |reason| {
        format!(
            "CLIENT BOTTLENECK: {reason}, so the figures describe the client as much as the server. \
             Give the client a core of its own, or lower the load."
        )
    };
    let simulated = "SIMULATED: the server slept for set costs and ran no model.";
    let grave = [
        (run.status == Status::Partial).then(|| format!("PARTIAL: {}", partial(run.cut_short))),
        run.shard.map(|shard| format!("SHARD {shard}: these figures cover only its own requests. Join the shards with `report merge`.")),
        run.client_bottleneck().map(bottleneck),
        analysis.and_then(overload),
        run.server.is_simulated().then(|| simulated.into()),
    ];
    let failures = analysis.iter().flat_map(|analysis| &analysis.failures).map(|failures| {
        format!(
            "FAILED: {} ({}), such as: {}",
            count(failures.count, "request"),
            failures.cause,
            failures.example
        )
    });
    let notes = notes(run).into_iter().map(|note| format!("Note: {note}"));
    grave.into_iter().flatten().chain(failures).chain(notes).collect()
}

fn partial(cut: Option<Cut>) -> &'static str {
    match cut {
        None | Some(Cut::Interrupted) => {
            "the run was interrupted. The figures cover only the requests that had ended, which favours short ones."
        }
        Some(Cut::Unfinished) => {
            "the client was killed, or its disk was full. The figures cover only the requests that had ended \
             and been written down, which favours short ones."
        }
        Some(Cut::ServerLost) => {
            "the server went down. The latencies cover only the requests that it served."
        }
        Some(Cut::Shards) => "the shards did not offer the load that was planned. The notes below say why.",
    }
}

/// The gravest of a run's notices, in a word or two each.
pub fn marks(run: &Run) -> String {
    let overloaded = run.analysis.as_ref().is_some_and(|a| matches!(a.load, Load::Overloaded { .. }));
    let shard = run.shard.map(|shard| format!("shard {shard}"));
    let marks = [
        (run.status == Status::Partial, "partial"),
        (shard.is_some(), shard.as_deref().unwrap_or_default()),
        (run.client_bottleneck().is_some(), "client bottleneck"),
        (overloaded, "overloaded"),
        (run.metric(FAILED).is_some_and(|failed| failed > 0.0), "failures"),
        (run.server.is_simulated(), "simulated"),
    ];
    marks.iter().filter(|(applies, _)| *applies).map(|(_, mark)| *mark).collect::<Vec<_>>().join(", ")
}

/// Why requests went out later than intended, if they did by enough to matter.
pub(super) fn lateness(run: &Run) -> Option<String> {
    match run.analysis.as_ref()?.held_by_cap {
        0 => run.client_bottleneck().map(|_| "the client fell behind".into()),
        held => Some(format!("{} waited for the concurrency cap", count(held, "request"))),
    }
}

fn overload(analysis: &Analysis) -> Option<String> {
    let Load::Overloaded { sign, early_ms, late_ms, served_rate, suggested_rate } = analysis.load else {
        return None;
    };
    let what = match sign {
        Sign::FirstToken => "the wait for a first token",
        Sign::BetweenTokens => "the wait between tokens",
    };
    let culprit =
        if analysis.held_by_cap > 0 { "the server sustains under this cap" } else { "the server sustains" };
    let advice = suggested_rate.map_or(String::new(), |rate| {
        format!(" It served {} req/s; try --request-rate {rate}.", number(served_rate, "req/s"))
    });
    Some(format!(
        "OVERLOADED: the offered rate is above what {culprit}. While requests were being sent, {what} \
         grew from {} to {}, so the latencies mostly measure the backlog.{advice}",
        span(early_ms),
        span(late_ms),
    ))
}

/// The lesser notices: where the run differs from what a reader would assume.
pub fn notes(run: &Run) -> Vec<String> {
    let (estimated, short) = run.analysis.as_ref().map_or((0, 0), |a| (a.estimated_counts, a.short_replies));
    let cached = run.metric(CACHED_TOKENS).zip(run.metric(INPUT_TOKENS));
    let dropped = run.workload.dropped;
    let ended = run.metric(COMPLETED).zip(run.metric(FAILED)).map(|(completed, failed)| completed + failed);
    let open = run.records.zip(ended).map_or(0, |(records, ended)| records.saturating_sub(ended as usize));
    let found = [
        (open > 0 && run.status == Status::Partial)
            .then(|| format!("it cut off {}.", count(open, "open request"))),
        lateness(run).map(|why| {
            format!(
                "{why}. TTFT and E2EL count from sending; the figures from the intended time add that wait, \
                 as a user would feel it."
            )
        }),
        (dropped > 0)
            .then(|| format!("dropped {} that did not fit the server's context.", count(dropped, "prompt"))),
        (estimated > 0).then(|| {
            format!(
                "the server sent no usage for {}, so their token counts, and with them TPOT and token \
                 throughput, are estimated.",
                count(estimated, "request")
            )
        }),
        (short > 0).then(|| {
            format!(
                "{} stopped short of the length asked for. Use --ignore-eos, where the server has it, \
                 so that runs do equal work.",
                count(short, "request")
            )
        }),
        cached.filter(|&(cached, input)| cached > 0.1 * input).map(|(cached, input)| {
            format!("{:.0}% of the input tokens came from the server's prefix cache.", 100.0 * cached / input)
        }),
    ];
    found.into_iter().flatten().chain(run.workload.notes.iter().cloned()).collect()
}
