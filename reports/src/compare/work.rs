//! Whether two sides did the same work, in a whole scenario and in each of its classes of traffic.

use std::collections::BTreeMap;

use runs::metrics::{COMPLETED, FAILED, INPUT_TOKENS, OUTPUT_TOKENS, Total};
use runs::sample::Sample;
use runs::{Record, Run, RunData, Status};

use super::SideId::{Base, Candidate};
use super::{Sides, all_runs};
use crate::text::distinct;

/// Sides whose sizes differ by more than this share did different work.
const SAME_WORK_WITHIN: f64 = 0.1;

/// One measure of work in which the sides differ.
#[derive(Clone, Debug, PartialEq)]
pub struct Unequal {
    /// Such as "output tokens a request of the class chat".
    pub what: String,
    pub sizes: [f64; 2],
}

/// A count of tokens, as a run sums it up and as a record holds it.
struct TokenCount {
    words: &'static str,
    total: Total,
    of_record: fn(&Record) -> u32,
}

const TOKEN_COUNTS: [TokenCount; 2] = [
    TokenCount {
        words: "input tokens a request",
        total: INPUT_TOKENS,
        of_record: |record| record.tokens.input,
    },
    TokenCount {
        words: "output tokens a request",
        total: OUTPUT_TOKENS,
        of_record: |record| record.tokens.output,
    },
];

/// Every measure of work in which the sides differ.
pub fn unequal(sides: &Sides) -> Vec<Unequal> {
    let mut measures = vec![("requests".to_owned(), both(sides, mean_requests))];
    let classes = distinct(all_runs(sides).flat_map(Run::classes));
    for class in [None].into_iter().chain(classes.into_iter().map(Some)) {
        for count in &TOKEN_COUNTS {
            let what = match class {
                Some(class) => format!("{} of the class {class}", count.words),
                None => count.words.to_owned(),
            };
            measures.push((what, tokens_per_request(sides, count, class)));
        }
    }
    let mut found = Vec::new();
    for (what, sizes) in measures {
        if let Some(sizes @ [base, candidate]) = sizes
            && (candidate - base).abs() > SAME_WORK_WITHIN * base
        {
            found.push(Unequal { what, sizes });
        }
    }
    found
}

/// The classes of traffic that only one side has.
pub fn one_sided_classes(sides: &Sides) -> Vec<String> {
    let has =
        |side: &[&RunData], class: &str| side.iter().any(|data| data.run.classes().any(|name| name == class));
    let mut classes = distinct(all_runs(sides).flat_map(Run::classes));
    // A side with no classes at all may come from a release or a tool that had none.
    if sides.iter().any(|side| side.iter().all(|data| data.run.classes().next().is_none())) {
        return Vec::new();
    }
    classes.retain(|class| has(&sides[Base], class) != has(&sides[Candidate], class));
    classes.into_iter().map(String::from).collect()
}

/// The measures of work in which the runs of one side differ among themselves, each with its range.
pub fn uneven(side: &[&RunData]) -> Vec<String> {
    let mut found = Vec::new();
    let mut check = |what: &str, size: &dyn Fn(&[&RunData]) -> Option<f64>| {
        let Some(sizes) = Sample::new(side.iter().filter_map(|&data| size(&[data]))) else { return };
        let least = sizes.percentile(0.0);
        let most = sizes.percentile(100.0);
        if most > least * (1.0 + SAME_WORK_WITHIN) {
            found.push(format!("{what} ({least:.0} to {most:.0})"));
        }
    };
    check("requests", &mean_requests);
    if !side.iter().any(|data| has_deadline(&data.run)) {
        for count in &TOKEN_COUNTS {
            check(count.words, &|runs| mean_tokens(runs, count.total, None));
        }
    }
    found
}

fn both(sides: &Sides, size: impl Fn(&[&RunData]) -> Option<f64>) -> Option<[f64; 2]> {
    Some([size(&sides[Base])?, size(&sides[Candidate])?])
}

/// Until a deadline, a faster server gets further into the plan, where the requests have other lengths. Such sides
/// are compared only on the requests that both completed.
fn tokens_per_request(sides: &Sides, count: &TokenCount, class: Option<&str>) -> Option<[f64; 2]> {
    let has_one_plan = distinct(all_runs(sides).map(|run| &run.workload.plan_hash)).len() == 1;
    let has_records = sides.iter().flatten().all(|data| !data.records.is_empty());
    if !(all_runs(sides).any(has_deadline) && has_one_plan && has_records) {
        return both(sides, |side| mean_tokens(side, count.total, class));
    }
    let base = tokens_by_request(&sides[Base], count, class);
    let candidate = tokens_by_request(&sides[Candidate], count, class);
    let shared: Vec<_> = base.keys().filter(|place| candidate.contains_key(place)).collect();
    let mean = |tokens: &BTreeMap<_, Vec<f64>>| {
        let means = shared.iter().map(|&place| crate::stats::mean(&tokens[place]));
        Sample::new(means).map(|sample| sample.mean())
    };
    Some([mean(&base)?, mean(&candidate)?])
}

/// The tokens of each completed request in each run, by its conversation and its turn.
fn tokens_by_request(
    side: &[&RunData],
    count: &TokenCount,
    class: Option<&str>,
) -> BTreeMap<(usize, usize), Vec<f64>> {
    let mut tokens = BTreeMap::<_, Vec<f64>>::new();
    for record in side.iter().flat_map(|data| &data.records) {
        if record.completed() && (class.is_none() || record.class.as_deref() == class) {
            let place = (record.index, record.turn);
            tokens.entry(place).or_default().push((count.of_record)(record).into());
        }
    }
    tokens
}

/// The mean is taken over all runs, so that less work on only some starts shows too.
fn mean_tokens(side: &[&RunData], total: Total, class: Option<&str>) -> Option<f64> {
    let in_class = |total: Total| class.map_or(total.metric(), |class| total.metric().of_class(class));
    let mut tokens = 0.0;
    let mut completed = 0.0;
    for run in whole_runs(side) {
        if let Some(sum) = run.metric(in_class(total))
            && let Some(count) = run.metric(in_class(COMPLETED))
        {
            tokens += sum;
            completed += count;
        }
    }
    if completed > 0.0 { Some(tokens / completed) } else { None }
}

/// A run with a deadline has no fixed number of requests.
fn mean_requests(side: &[&RunData]) -> Option<f64> {
    let requests = |run: &Run| Some(run.metric(COMPLETED)? + run.metric(FAILED).unwrap_or(0.0));
    let counts = whole_runs(side).filter(|run| !has_deadline(run)).filter_map(requests);
    Sample::new(counts).map(|sample| sample.mean())
}

fn whole_runs<'a>(side: &[&'a RunData]) -> impl Iterator<Item = &'a Run> {
    side.iter().map(|data| &data.run).filter(|run| run.status == Status::Complete)
}

fn has_deadline(run: &Run) -> bool {
    run.workload.deadline_s.is_some()
}
