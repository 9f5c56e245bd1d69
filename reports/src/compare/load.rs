//! Whether the server kept up, which decides what throughput and TTFT mean.

use runs::analysis::Load;
use runs::metrics::REQUEST_THROUGHPUT;
use runs::{Amount, Kind, Run, RunData, Scenario};

use super::{Sides, capacity};

/// One sentence for the reader. A latency run needs none.
pub fn meaning(scenario: &Scenario, sides: &Sides) -> Option<String> {
    if matches!(scenario.kind, Kind::Latency | Kind::Capacity) {
        return capacity::in_words(sides);
    }
    let mostly = |side: &Vec<&RunData>, state| {
        2 * side.iter().filter(|data| overloaded(&data.run) == Some(state)).count() > side.len()
    };
    let [above, below] = [true, false].map(|state| sides.each_ref().map(|side| mostly(side, state)));
    let capped = scenario.max_concurrency.and_then(Amount::finite).is_some();
    let all_at_once = scenario.kind == Kind::Throughput || scenario.request_rate == Some(Amount::INFINITE);
    let sentence = match (above, below) {
        _ if all_at_once && capped => {
            "At a fixed concurrency, throughput and latency are two views of one speed."
        }
        _ if all_at_once => {
            "All requests were sent at once: throughput is capacity, and TTFT mostly the backlog."
        }
        ([true, true], _) => {
            "Both sides were above capacity: throughput is capacity, and TTFT mostly the backlog."
        }
        ([true, _], _) => "The base was above capacity, so its TTFT mostly measures the backlog.",
        ([_, true], _) => "The candidate was above capacity, so its TTFT mostly measures the backlog.",
        (_, [true, true]) => "Both sides were below capacity, so throughput only echoes the offered rate.",
        _ => {
            "It is not known whether the server kept up. If it did, throughput only echoes the offered rate; \
              if not, TTFT mostly measures the backlog."
        }
    };
    Some(sentence.into())
}

fn overloaded(run: &Run) -> Option<bool> {
    match run.analysis.as_ref().map(|analysis| &analysis.load) {
        Some(Load::Overloaded { .. }) => Some(true),
        Some(Load::Sustained) => Some(false),
        // The drain lowers even a healthy run's rate, so a summary can only show that it kept up.
        _ => (run.metric(REQUEST_THROUGHPUT)? >= 0.9 * run.scenario.request_rate?.0).then_some(false),
    }
}
