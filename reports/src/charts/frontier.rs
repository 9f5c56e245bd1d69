//! What each user gets against what the server gives in all, as the load rises.

use runs::metrics::{OUTPUT_THROUGHPUT, TPOT};
use runs::sample::median;
use runs::{Amount, Kind, Run, Scenario, Simulated};

use super::{Axis, Chart, Ink, Mark, Place, Shape, Spot, xs, ys};

/// Two points are the fewest that make a line.
const MIN_POINTS: usize = 2;
/// No two versions share both their line and their dots.
const STYLES: [(Ink, Shape, Shape); 6] = [
    (Ink::Blue, Shape::Line, Shape::Dots),
    (Ink::Red, Shape::Dashes, Shape::Crosses),
    (Ink::Strong, Shape::Hairline, Shape::Rings),
    (Ink::Faint, Shape::Dashes, Shape::Dots),
    (Ink::Red, Shape::Line, Shape::Rings),
    (Ink::Blue, Shape::Hairline, Shape::Crosses),
];

/// One run at one load.
struct LoadPoint {
    scenario: Scenario,
    simulated: Simulated,
    /// The tokens a second of a typical user, and of all users.
    tokens: (f64, f64),
}

impl LoadPoint {
    fn of(run: &Run) -> Option<Self> {
        let tpot = run.metric(TPOT.median()).filter(|&ms| ms > 0.0 && run.scenario.kind == Kind::Serving)?;
        let tokens = (1e3 / tpot, run.metric(OUTPUT_THROUGHPUT)?);
        Some(Self { scenario: run.scenario.clone(), simulated: run.server.simulated(), tokens })
    }

    /// Its rate and its concurrency.
    fn load(&self) -> [f64; 2] {
        [self.scenario.request_rate, self.scenario.max_concurrency]
            .map(|amount| amount.unwrap_or(Amount::INFINITE).0)
    }
}

/// A chart for each sweep among `runs`, with a line for each of their names.
pub fn frontiers<'a>(runs: impl Iterator<Item = (&'a String, &'a Run)>) -> Vec<Chart> {
    let points: Vec<_> = runs.filter_map(|(name, run)| Some((name.clone(), LoadPoint::of(run)?))).collect();
    let shared = |(_, point): &(_, LoadPoint)| Scenario {
        model: None,
        request_rate: None,
        max_concurrency: None,
        num_prompts: None,
        ..point.scenario.clone()
    };
    let scenarios: Vec<_> = points.iter().map(shared).collect();
    let items: Vec<_> = scenarios.iter().map(|scenario| (scenario, ())).collect();
    let (titles, mut charts) = (Scenario::titles(&items), Vec::new());
    for group in Scenario::group(&items) {
        let members = || group.members.iter().map(|&index| &points[index]);
        let line =
            |name| (name, line(members().filter(|(own, _)| own == name).map(|(_, point)| point).collect()));
        let names = crate::text::distinct(members().map(|(name, _)| name));
        let lines: Vec<_> =
            names.into_iter().map(line).filter(|(_, line)| line.len() >= MIN_POINTS).collect();
        let simulated = members().map(|(_, point)| point.simulated).max().unwrap_or_default().mark();
        let title = format!("Each user's speed against throughput: {}{simulated}", titles[group.members[0]]);
        charts.extend(lines.chunks(STYLES.len()).map(|lines| chart(title.clone(), lines)));
    }
    charts
}

/// Each load in words, with the medians of its repeats, from the lightest load.
fn line(mut points: Vec<&LoadPoint>) -> Vec<(String, (f64, f64))> {
    points.sort_by(|a, b| a.load().partial_cmp(&b.load()).expect("amounts are numbers"));
    let typical = |repeats: &[&LoadPoint]| {
        let [rate, cap] = repeats[0].load();
        let load = if rate.is_finite() { format!("{rate} req/s") } else { format!("concurrency {cap}") };
        let tokens = || repeats.iter().map(|point| point.tokens);
        Some((load, median(tokens().map(|own| own.0)).zip(median(tokens().map(|own| own.1)))?))
    };
    points.chunk_by(|a, b| a.load() == b.load()).filter_map(typical).collect()
}

type Line<'a> = (&'a String, Vec<(String, (f64, f64))>);

fn chart(title: String, lines: &[Line]) -> Chart {
    let (mut marks, mut spots) = (Vec::new(), Vec::new());
    for ((name, line), (ink, stroke, dots)) in lines.iter().zip(STYLES) {
        let points = || line.iter().map(|point| point.1);
        marks.extend([Mark::new(ink, dots, points()).named(name), Mark::new(ink, stroke, points())]);
        spots.extend(line.iter().map(|(load, at)| Spot {
            at: Place::Point(at.0, at.1),
            text: format!("{name}, {load}: {:.1} for each user, {:.0} in all", at.0, at.1),
            link: None,
        }));
    }
    let x = Axis::linear("Tokens a second for each user", xs(&marks).chain([0.0]));
    let y = Axis::linear("Tokens a second in all", ys(&marks).chain([0.0]));
    Chart { spots, ..Chart::new(title, x, y, marks) }
}
