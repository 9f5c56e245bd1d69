//! Latency against throughput, for scenarios that differ only in how hard they push.

use runs::{Amount, Kind, Scenario, with_testbed};

use super::{Axis, Chart, Ink, Mark, SIDES, Shape, xs, ys};
use crate::compare::Curves;

/// Two points have no bend.
const MIN_POINTS: usize = 3;

/// A chart for each sweep among the scenarios of one side or two.
pub fn sweeps(sides: &[(&String, Vec<&Curves>)]) -> Vec<Chart> {
    // A sweep scales its number of prompts with the load, so the count is not shared either.
    let shared = |curves: &&Curves| Scenario {
        request_rate: None,
        max_concurrency: None,
        num_prompts: None,
        ..curves.scenario.clone()
    };
    let all_curves = &sides[0].1;
    let scenarios: Vec<_> = all_curves.iter().map(shared).collect();
    let items: Vec<_> =
        scenarios.iter().zip(all_curves.iter().map(|curves| (&curves.testbed, curves.simulated))).collect();
    let titles = Scenario::titles(&items);
    let chart = |group: runs::ScenarioGroup| {
        let (first, (testbed, simulated)) = (group.members[0], items[group.members[0]].1);
        let title = with_testbed(&titles[first], testbed.as_deref()) + &simulated.mark();
        sweep(&title, &group.members, sides)
    };
    Scenario::group(&items)
        .into_iter()
        .filter(|group| group.scenario.kind == Kind::Serving)
        .filter_map(chart)
        .collect()
}

/// `places` are the indices of the sweep's scenarios among each side's curves.
fn sweep(shared: &str, places: &[usize], sides: &[(&String, Vec<&Curves>)]) -> Option<Chart> {
    let whole = sides.iter().all(|(_, all)| places.iter().all(|&place| all[place].latency_ms.is_some()));
    let mut marks = Vec::new();
    for ((name, all_curves), (ink, line, dots)) in sides.iter().zip(SIDES) {
        let mut members: Vec<_> = places.iter().map(|&place| all_curves[place]).collect();
        let push = |curves: &Curves| {
            [curves.scenario.request_rate, curves.scenario.max_concurrency]
                .map(|amount| amount.unwrap_or(Amount::INFINITE))
        };
        members.sort_by(|a, b| push(a).partial_cmp(&push(b)).expect("amounts are numbers"));
        let point =
            |curves: &Curves| curves.throughput.zip(if whole { curves.latency_ms } else { curves.ttft_ms });
        let points: Vec<_> = members.into_iter().filter_map(point).collect();
        if points.len() < MIN_POINTS {
            return None;
        }
        marks.extend([
            Mark::new(ink, line, points.clone()).named(name),
            Mark::new(ink, dots, points.clone()),
            Mark::new(Ink::Strong, Shape::Rings, knee(&points))
                .named("knee: the most throughput for its latency"),
        ]);
    }
    let x = Axis::linear("Output tokens a second", xs(&marks).chain([0.0]));
    let y = Axis::of_sizes(if whole { "Median latency, ms" } else { "Median TTFT, ms" }, ys(&marks));
    Some(Chart::new(format!("Latency against throughput: {shared}"), x, y, marks))
}

/// Kleinrock's: past it, latency grows by a larger share than throughput does. If that is the last
/// point, the sweep ended before any knee.
fn knee(points: &[(f64, f64)]) -> Option<(f64, f64)> {
    let power = |&(throughput, latency): &(f64, f64)| throughput / latency;
    points
        .iter()
        .copied()
        .max_by(|a, b| power(a).total_cmp(&power(b)))
        .filter(|best| Some(best) != points.last())
}

#[cfg(test)]
mod tests {
    use super::knee;

    #[test]
    fn a_simple_queue_has_its_knee_at_half_its_capacity() {
        let queue: Vec<_> = (1..10).map(f64::from).map(|rate| (rate, 1.0 / (10.0 - rate))).collect();
        assert_eq!(knee(&queue), Some((5.0, 0.2)));
        assert_eq!(knee(&queue[..4]), None);
    }
}
