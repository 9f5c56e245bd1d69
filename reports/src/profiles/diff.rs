//! How the time of each function changed between two sides, judged against the noise between their repeats.

use std::collections::{BTreeMap, HashMap};

use runs::{Profile, Simulated};
use serde::Serialize;

use super::names::{is_collective, is_waiting};
use super::owners::{MeanStacks, Owners};
use super::tree::OTHER_CALLERS;
use super::{GPU_TRACE, HOST_TRACE};
use crate::causes::CauseKind;
use crate::stats::{Estimate, benjamini_hochberg, mean};
use crate::text::distinct;

/// A function with less than this share of the time on both sides is not judged.
const MIN_SHARE: f64 = 0.01;
/// The chance of naming any function where nothing changed.
const LEVEL: f64 = 0.05;
/// Equal times that were added up in another order differ by less than this share.
const ROUNDING: f64 = 1e-9;
/// Each end of an interval leaves out this much.
const TAIL: f64 = 0.05;

/// Where sixteen ranks take turns at being slow, a kernel rises by about this share of what each waits in a collective.
const MIN_SHARE_OF_COLLECTIVE: f64 = 1.0 / 16.0;

/// Two sides' profiles from one source.
#[derive(Clone, Debug)]
pub struct ProfileDiff {
    /// What recorded them.
    pub source: String,
    /// The unit of every figure.
    pub unit: Unit,
    /// What stood in for the model.
    pub simulated: Simulated,
    /// How many profiles the base and the candidate have.
    pub repeats: [usize; 2],
    /// Those that are surely slower come first, and the largest rise first among them.
    pub functions: Vec<FunctionChange>,
    /// The mean time of each stack, in the base and in the candidate.
    pub(super) stacks: BTreeMap<String, [f64; 2]>,
}

/// What a profile's figures count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the names are the units")]
pub enum Unit {
    MsPerRequest,
    Ms,
    SamplesPerRequest,
    Samples,
}

/// One function or kernel on both sides.
#[derive(Clone, Debug, Serialize)]
pub struct FunctionChange {
    /// Its name.
    pub name: String,
    /// Whether it is a function or a kernel.
    pub kind: CauseKind,
    /// The caller under which its time changed most.
    pub caller: Option<String>,
    /// Its mean time in the base.
    pub base: f64,
    /// Its mean time in the candidate.
    pub candidate: f64,
    /// The candidate's time less the base's.
    pub change: f64,
    /// The change's 90% interval, if each side has repeats.
    pub interval: Option<[f64; 2]>,
    /// What the repeats show.
    pub verdict: Trend,
}

/// What the repeats show of one function, in the order in which functions are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    /// It takes longer, beyond the noise.
    Slower,
    /// A side has one profile, so the noise is unknown.
    Untested,
    /// It takes less time, beyond the noise.
    Faster,
    /// Its change could be noise.
    Inconclusive,
    /// It waits for other work, so it follows a regression and does not cause one.
    Waiting,
}

impl ProfileDiff {
    /// One diff for each source that both sides have. The GPU's comes first, since the host may only wait for it.
    ///
    /// Collectives count as waits, unless no other work rose enough for them to have waited for it.
    pub fn all(sides: &[Vec<Profile>; 2], unit: Unit, simulated: Simulated) -> Vec<Self> {
        let diffs = Self::by_source(sides, unit, simulated, |name| is_waiting(name) || is_collective(name));
        let mut collective_rise = 0.0_f64;
        let mut other_rise = 0.0_f64;
        for function in diffs.iter().flat_map(|diff| &diff.functions) {
            if is_collective(&function.name) {
                collective_rise = collective_rise.max(function.change);
            } else if function.verdict <= Trend::Untested {
                other_rise = other_rise.max(function.change);
            }
        }
        if other_rise < MIN_SHARE_OF_COLLECTIVE * collective_rise {
            return Self::by_source(sides, unit, simulated, is_waiting);
        }
        diffs
    }

    fn by_source(
        sides: &[Vec<Profile>; 2],
        unit: Unit,
        simulated: Simulated,
        is_waiting: fn(&str) -> bool,
    ) -> Vec<Self> {
        let mut sources = distinct(sides[1].iter().map(|profile| &profile.source));
        sources.sort_by_key(|source| *source != GPU_TRACE);
        let mut diffs = Vec::new();
        for source in sources {
            let sides = sides
                .each_ref()
                .map(|all| all.iter().filter(|profile| profile.source == *source).collect::<Vec<_>>());
            if sides.iter().all(|side| !side.is_empty()) {
                diffs.push(Self::new(&sides, unit, simulated, is_waiting));
            }
        }
        diffs
    }

    fn new(
        sides: &[Vec<&Profile>; 2],
        unit: Unit,
        simulated: Simulated,
        is_waiting: fn(&str) -> bool,
    ) -> Self {
        let (source, repeats) = (sides[0][0].source.clone(), sides.each_ref().map(Vec::len));
        let means = sides.each_ref().map(|side| mean_stacks(side));
        let (owners, mut stacks) = (Owners::new(&means), BTreeMap::<_, [f64; 2]>::new());
        let (mut times, mut callers) = (BTreeMap::new(), HashMap::<_, HashMap<_, f64>>::new());
        for (side, profiles) in sides.iter().enumerate() {
            for (repeat, profile) in profiles.iter().enumerate() {
                for (stack, time) in &profile.stacks {
                    let (name, caller) = owners.of(stack);
                    times.entry(name).or_insert_with(|| repeats.map(|count| vec![0.0; count]))[side]
                        [repeat] += time;
                    let part = time / repeats[side] as f64;
                    *callers.entry(name).or_default().entry(caller).or_default() += [-part, part][side];
                    stacks.entry(stack.clone()).or_default()[side] += part;
                }
            }
        }
        let working = |side: usize| {
            times.iter().filter(|one| !is_waiting(one.0)).map(|one| mean(&one.1[side])).sum::<f64>()
        };
        let least = MIN_SHARE * working(0).max(working(1));
        times.retain(|_, sides: &mut [Vec<f64>; 2]| sides.iter().any(|side| mean(side) > least));

        let has_repeats = repeats.iter().all(|&count| count > 1);
        let rises: Vec<_> = times
            .values()
            .map(|[base, candidate]| has_repeats.then(|| Estimate::welch(base, candidate)))
            .collect();
        let two_sided = |rise: &Estimate| 2.0 * rise.p_above(0.0).min(rise.negated().p_above(0.0));
        let p_values = benjamini_hochberg(
            &rises.iter().map(|rise| rise.as_ref().map_or(1.0, two_sided)).collect::<Vec<_>>(),
        );
        let changes = times.iter().zip(rises).zip(p_values).map(|(((&name, sides), rise), p_value)| {
            let [base, candidate] = sides.each_ref().map(|side| mean(side));
            let is_rounding = (candidate - base).abs() < ROUNDING * base;
            let change = if is_rounding { 0.0 } else { candidate - base };
            let verdict = match rise {
                _ if is_waiting(name) => Trend::Waiting,
                None => Trend::Untested,
                Some(_) if p_value > LEVEL || change.abs() < least => Trend::Inconclusive,
                Some(_) if change > 0.0 => Trend::Slower,
                Some(_) => Trend::Faster,
            };
            let caller =
                callers[name].iter().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()).then(a.0.cmp(b.0)));
            FunctionChange {
                name: name.into(),
                kind: kind_of(&source, name),
                caller: caller
                    .and_then(|(caller, _)| caller.filter(|&name| name != OTHER_CALLERS))
                    .map(String::from),
                base,
                candidate,
                change,
                interval: rise.map(|rise| [change - rise.reach(TAIL), change + rise.reach(TAIL)]),
                verdict,
            }
        });
        let mut functions: Vec<_> = changes.collect();
        let size =
            |one: &FunctionChange| if one.verdict == Trend::Untested { one.change } else { one.change.abs() };
        functions.sort_by(|a, b| a.verdict.cmp(&b.verdict).then(size(b).total_cmp(&size(a))));
        Self { source, unit, simulated, repeats, functions, stacks }
    }
}

impl Unit {
    /// The unit as it follows a number.
    pub fn words(self) -> &'static str {
        match self {
            Self::MsPerRequest => "ms a request",
            Self::Ms => "ms",
            Self::SamplesPerRequest => "samples a request",
            Self::Samples => "samples",
        }
    }
}

fn mean_stacks<'a>(side: &[&'a Profile]) -> MeanStacks<'a> {
    let mut means = MeanStacks::new();
    for (stack, time) in side.iter().flat_map(|profile| &profile.stacks) {
        *means.entry(stack).or_default() += time / side.len() as f64;
    }
    means
}

fn kind_of(source: &str, name: &str) -> CauseKind {
    let is_python = name.ends_with(".py)") || name.starts_with('<');
    if source == GPU_TRACE || (source == HOST_TRACE && !is_python) {
        CauseKind::Kernel
    } else {
        CauseKind::Function
    }
}
