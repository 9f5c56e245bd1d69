//! What a reader must know before trusting a run's figures.

use std::fmt;

use runs::analysis::{Drift, Failures, Load, MiscountedPrompts, Sign};
use runs::metrics::{
    CACHED_TOKENS, COMPLETED, E2EL, FAILED, INPUT_TOKENS, LOOPING_REPLIES, SEND_LAG, USAGE_MISMATCHES,
};
use runs::{Cut, Growth, GrowthKind, HostLoad, Run, Shard, Status, UsageSource};

use crate::text::{count, in_mid_sentence, number, span};

/// One thing that limits what a run's figures mean.
enum Notice<'a> {
    Partial(Option<Cut>),
    Shard(Shard),
    ClientBottleneck(&'a str),
    BusyHost(HostLoad),
    Overloaded { load: &'a Load, capped: bool },
    Drifted(&'a Drift),
    Leak(&'a Growth),
    Simulated,
    EmulatedGpu(&'a str),
    Failed(&'a Failures),
    CutOff(usize),
    SentLate { held_by_cap: usize },
    Resent(u64),
    Dropped(usize),
    EstimatedCounts(usize),
    ShortReplies { requests: usize, ignores_eos: bool },
    LongReplies(usize),
    Buffered(usize),
    Looping(usize),
    FalseCounts(usize),
    MiscountedPrompts(MiscountedPrompts),
    Cached { percent: f64 },
    Grew(&'a Growth),
    UsageOfOneProcess,
    SteadyWindow([f64; 2]),
    NoSteadyWindow,
    Stored(&'a str),
}

/// One line for each thing that limits what a run's figures mean, the gravest first.
pub fn notices(run: &Run) -> Vec<String> {
    let grave = grave(run).map(|notice| notice.to_string());
    grave.chain(lesser(run).map(|note| format!("Note: {note}"))).collect()
}

/// The lesser notices: where the run differs from what a reader would assume.
pub fn notes(run: &Run) -> Vec<String> {
    lesser(run).map(|note| note.to_string()).collect()
}

/// The gravest of a run's notices, in a word or two each.
pub fn marks(run: &Run) -> String {
    let marks = [
        (run.status == Status::Partial).then(|| "partial".into()),
        run.shard.map(|shard| format!("shard {shard}")),
        (run.purpose == runs::Purpose::CapacityTrial).then(|| "trial".into()),
        run.client_bottleneck().map(|_| "client bottleneck".into()),
        run.contended_host().map(|_| "busy host".into()),
        run.is_overloaded().then(|| "overloaded".into()),
        growth(run).is_some_and(is_leak).then(|| "leak".into()),
        (run.metric(FAILED) > Some(0.0)).then(|| "failures".into()),
        run.server.simulated().words().map(String::from),
    ];
    marks.into_iter().flatten().collect::<Vec<String>>().join(", ")
}

/// Whether requests went out later than intended, by enough to matter.
pub(super) fn was_sent_late(run: &Run) -> bool {
    run.analysis.as_ref().is_some_and(|found| found.held_by_cap > 0 || run.client_bottleneck().is_some())
        && run.metric(SEND_LAG.median()).is_some()
}

fn growth(run: &Run) -> Option<&Growth> {
    run.server.usage.as_ref()?.growth.as_ref()
}

fn is_leak(growth: &Growth) -> bool {
    matches!(growth.kind, GrowthKind::Leak { .. })
}

fn grave(run: &Run) -> impl Iterator<Item = Notice<'_>> {
    let overloaded = run.analysis.as_ref().filter(|_| run.is_overloaded());
    let found = [
        (run.status == Status::Partial).then_some(Notice::Partial(run.cut_short)),
        run.shard.map(Notice::Shard),
        run.client_bottleneck().map(Notice::ClientBottleneck),
        run.contended_host().map(Notice::BusyHost),
        overloaded.map(|found| Notice::Overloaded { load: &found.load, capped: found.held_by_cap > 0 }),
        run.analysis.as_ref().and_then(|found| found.drift.as_ref()).map(Notice::Drifted),
        (run.server.simulated() == runs::Simulated::Engine).then_some(Notice::Simulated),
        run.scenario.emulated_gpu.as_deref().map(Notice::EmulatedGpu),
        growth(run).filter(|growth| is_leak(growth)).map(Notice::Leak),
        (run.workload.steady_only && run.metric(E2EL.median()).is_none()).then_some(Notice::NoSteadyWindow),
    ];
    found
        .into_iter()
        .flatten()
        .chain(run.analysis.iter().flat_map(|found| &found.failures).map(Notice::Failed))
}

fn lesser(run: &Run) -> impl Iterator<Item = Notice<'_>> {
    let (estimated, short, held_by_cap) =
        run.analysis.as_ref().map_or((0, 0, 0), |a| (a.estimated_counts, a.short_replies, a.held_by_cap));
    let (long, buffered) =
        run.analysis.as_ref().map_or((0, 0), |found| (found.long_replies, found.buffered_replies));
    let ignores_eos = run.workload.parameters.get("ignore_eos") == Some(&true.into());
    let cached =
        run.metric(CACHED_TOKENS).zip(run.metric(INPUT_TOKENS)).map(|(cached, input)| 100.0 * cached / input);
    let usage_source = run.server.usage.as_ref().and_then(|usage| usage.source);
    let ended = run.metric(COMPLETED).zip(run.metric(FAILED)).map(|(completed, failed)| completed + failed);
    let open = run.records.zip(ended).map_or(0, |(records, ended)| records.saturating_sub(ended as usize));
    let found = [
        (open > 0 && run.status == Status::Partial).then_some(Notice::CutOff(open)),
        was_sent_late(run).then_some(Notice::SentLate { held_by_cap }),
        run.client.as_ref().filter(|client| client.resent > 0).map(|client| Notice::Resent(client.resent)),
        (run.workload.dropped > 0).then_some(Notice::Dropped(run.workload.dropped)),
        (estimated > 0).then_some(Notice::EstimatedCounts(estimated)),
        (short > 0).then_some(Notice::ShortReplies { requests: short, ignores_eos }),
        run.metric(LOOPING_REPLIES).filter(|&count| count > 0.0).map(|count| Notice::Looping(count as usize)),
        (long > 0).then_some(Notice::LongReplies(long)),
        (buffered > 0).then_some(Notice::Buffered(buffered)),
        run.metric(USAGE_MISMATCHES)
            .filter(|&count| count > 0.0)
            .map(|count| Notice::FalseCounts(count as usize)),
        run.analysis.as_ref().and_then(|found| found.miscounted_prompts).map(Notice::MiscountedPrompts),
        cached.filter(|&percent| percent > 10.0).map(|percent| Notice::Cached { percent }),
        growth(run).filter(|growth| growth.is_visible() && !is_leak(growth)).map(Notice::Grew),
        run.steady_window_s.map(Notice::SteadyWindow),
        (usage_source == Some(UsageSource::Metrics)).then_some(Notice::UsageOfOneProcess),
    ];
    found.into_iter().flatten().chain(run.workload.notes.iter().map(|note| Notice::Stored(note)))
}

impl fmt::Display for Notice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WAIT: &str = "Latencies count from sending; the figures from the intended time add that wait, \
                            as a user would feel it.";
        f.write_str(&match *self {
            Self::Partial(cut) => format!("PARTIAL: {}", partial(cut)),
            Self::Shard(shard) => format!(
                "SHARD {shard}: these figures cover only its own requests. Join the shards with \
                 `report merge`."
            ),
            Self::ClientBottleneck(reason) => format!(
                "CLIENT BOTTLENECK: {reason}, so the figures describe the client as much as the server. \
                 Give the client a core of its own, or lower the load."
            ),
            Self::BusyHost(HostLoad { load_per_core, steal }) => format!(
                "BUSY HOST: the client's machine had a load of {load_per_core:.1} for each core, and lost \
                 {:.0}% of its CPU time to other machines. A server on it was slowed too. Stop the other \
                 work, or compare with `loadgen ab --duet`.",
                100.0 * steal
            ),
            Self::Overloaded { load, capped } => overload(load, capped),
            Self::Drifted(Drift { latency, medians_ms }) => format!(
                "DRIFT: median {} went {} over the four quarters of the run, so the figures depend on its length. \
                 Warm the server up for longer, or look for what changes in it.",
                latency.to_uppercase(),
                medians_ms.map(span).join(", ")
            ),
            Self::Simulated => "SIMULATED: the server slept for set costs and ran no model.".into(),
            Self::EmulatedGpu(costs) => format!("EMULATED GPU: {costs}. Only the server's host code was real."),
            Self::SteadyWindow([start, end]) => format!(
                "the latencies and throughputs are those from {start:.1} s to {end:.1} s, without the ramp and the drain. \
                 The counts are of the whole run."
            ),
            Self::NoSteadyWindow => "NOT STEADY: under ten requests fell between the ramp and the drain, so there are no \
                 speeds. Raise --num-prompts, or leave out --steady-only."
                .into(),
            Self::Leak(growth) => format!("LEAK: {growth}"),
            Self::Grew(growth) => in_mid_sentence(&growth.to_string()),
            Self::UsageOfOneProcess => "the CPU time and the memory are only those of the process that serves \
                 /metrics. For all of a local server's processes, give --server-pid."
                .into(),
            Self::Failed(Failures { cause, count: requests, example }) => {
                format!("FAILED: {} ({cause}), such as: {example}", count(*requests, "request"))
            }
            Self::CutOff(open) => format!("it cut off {}.", count(open, "open request")),
            Self::SentLate { held_by_cap: 0 } => format!("the client fell behind. {WAIT}"),
            Self::SentLate { held_by_cap } => {
                format!("{} waited for the concurrency cap. {WAIT}", count(held_by_cap, "request"))
            }
            Self::Resent(requests) => format!(
                "the server closed a connection that it had offered to keep. The client sent {} again, and \
                 then opened a new connection for each request.",
                count(requests as usize, "request")
            ),
            Self::Dropped(prompts) => {
                format!("dropped {} that did not fit the server's context.", count(prompts, "prompt"))
            }
            Self::EstimatedCounts(requests) => format!(
                "the server sent no usage for {}, so their token counts, and with them TPOT and token \
                 throughput, are estimated.",
                count(requests, "request")
            ),
            Self::ShortReplies { requests, ignores_eos: true } => format!(
                "{} stopped short of the length asked for, though `ignore_eos` was sent, so two runs may do unequal work.",
                count(requests, "request")
            ),
            Self::LongReplies(requests) => {
                format!("the server counted more output tokens than were asked for in {}.", count(requests, "request"))
            }
            Self::Looping(requests) => format!(
                "the reply loops in {}. A healthy small model does that on generated text, so comparisons judge only a rise.",
                count(requests, "request")
            ),
            Self::Buffered(requests) => format!(
                "the chunks of {} came all at once, as through a proxy that buffers the stream or a parser that \
                 holds a tool call. They have no TPOT or ITL, and their TTFT is the time of the whole reply.",
                count(requests, "request")
            ),
            Self::FalseCounts(requests) => format!(
                "the server's count of output tokens contradicts what it streamed in {}. They have no TPOT, and a run \
                 in which a tenth are like that has no token throughput.",
                count(requests, "request")
            ),
            Self::MiscountedPrompts(MiscountedPrompts { requests, expected_tokens, counted_tokens }) => format!(
                "the server counted {counted_tokens} tokens in {} that we sent with {expected_tokens}. {}",
                count(requests, "prompt"),
                if counted_tokens < expected_tokens {
                    "It may have cut them to fit its context, or left cached tokens out of its count."
                } else {
                    "It may add tools, images or a system prompt, or have another tokenizer."
                }
            ),
            Self::ShortReplies { requests, .. } => format!(
                "{} stopped short of the length asked for. Use --ignore-eos, where the server has it, \
                 so that runs do equal work.",
                count(requests, "request")
            ),
            Self::Cached { percent } => {
                format!("{percent:.0}% of the input tokens came from the server's prefix cache.")
            }
            Self::Stored(note) => note.into(),
        })
    }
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
            "the server went down or fell silent. The latencies cover only the requests that it served."
        }
        Some(Cut::Shards) => "the shards did not offer the load that was planned. The notes below say why.",
    }
}

fn overload(load: &Load, capped: bool) -> String {
    let Load::Overloaded { sign, early_ms, late_ms, served_rate, suggested_rate } = *load else {
        return String::new();
    };
    let grew = |wait| {
        format!(
            "While requests were being sent, the wait {wait} grew from {} to {}, so the latencies mostly \
             measure the backlog.",
            span(early_ms),
            span(late_ms)
        )
    };
    let what = match sign {
        Sign::FirstToken => grew("for a first token"),
        Sign::BetweenTokens => grew("between tokens"),
        Sign::Shed => "It turned requests away, and the latencies cover only the rest.".into(),
    };
    let cap = if capped { " under this cap" } else { "" };
    let advice = suggested_rate.map_or(String::new(), |rate| {
        format!(" It served {} req/s; try --request-rate {rate}.", number(served_rate, "req/s"))
    });
    format!("OVERLOADED: the offered rate is above what the server sustains{cap}. {what}{advice}")
}
