//! Which function a stack's time is charged to.
//!
//! That is its top frame, unless a function that only one side has brought the time. A new helper that spends its
//! time in `memcpy` and `json.dumps` is then named itself, in place of those two.

use std::collections::{HashMap, HashSet};

/// A function is one side's own if the other side spends less than this share of the time in it.
const MAX_SHARE_ON_OTHER_SIDE: f64 = 0.05;
/// So much of the time under it must be time that the other side does not spend anywhere. A function that was
/// only renamed has none.
const MIN_ADDED_SHARE: f64 = 0.6;

/// The mean time at the top of each stack.
pub type MeanStacks<'a> = HashMap<&'a str, f64>;

pub struct Owners<'a>(HashSet<&'a str>);

impl<'a> Owners<'a> {
    pub fn new([base, candidate]: &[MeanStacks<'a>; 2]) -> Self {
        Self(own_functions(base, candidate).chain(own_functions(candidate, base)).collect())
    }

    /// The function that `stack` is charged to, and its caller.
    pub fn of(&self, stack: &'a str) -> (&'a str, Option<&'a str>) {
        let frames: Vec<_> = stack.split(';').collect();
        let place = frames.iter().position(|frame| self.0.contains(frame)).unwrap_or(frames.len() - 1);
        (frames[place], place.checked_sub(1).map(|caller| frames[caller]))
    }
}

/// The functions that only `side` has, and that add time to it.
fn own_functions<'a>(
    side: &MeanStacks<'a>,
    other: &MeanStacks<'a>,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let [own, others] = [side, other].map(time_by_frame_and_top);
    let [at_top, others_at_top] = [side, other].map(|stacks| {
        let mut times = HashMap::<_, f64>::new();
        stacks.iter().for_each(|(stack, time)| *times.entry(top(stack)).or_default() += time);
        times
    });
    let is_own = |(frame, under): &(&'a str, HashMap<&str, f64>)| {
        let total: f64 = under.values().sum();
        let elsewhere: f64 = others.get(frame).map_or(0.0, |under| under.values().sum());
        let rise = |top: &str| (at_top[top] - others_at_top.get(top).unwrap_or(&0.0)).max(0.0);
        let added: f64 = under.iter().map(|(top, time)| time.min(rise(top))).sum();
        let is_placeholder = frame.starts_with(['[', '(']);
        !is_placeholder && elsewhere < MAX_SHARE_ON_OTHER_SIDE * total && added >= MIN_ADDED_SHARE * total
    };
    own.into_iter().filter(is_own).map(|(frame, _)| frame).collect::<Vec<_>>().into_iter()
}

/// For each frame, the time under it by the top frames of its stacks.
fn time_by_frame_and_top<'a>(stacks: &MeanStacks<'a>) -> HashMap<&'a str, HashMap<&'a str, f64>> {
    let mut times = HashMap::<_, HashMap<_, f64>>::new();
    for (&stack, time) in stacks {
        for frame in stack.split(';').collect::<HashSet<_>>() {
            *times.entry(frame).or_default().entry(top(stack)).or_default() += time;
        }
    }
    times
}

fn top(stack: &str) -> &str {
    stack.rsplit(';').next().unwrap_or(stack)
}
