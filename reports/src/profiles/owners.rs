//! Which function a stack's time is charged to.
//!
//! That is its top frame, unless a function that only one side has brought the time. A new helper that spends its
//! time in `memcpy` and `json.dumps` is then named itself, in place of those two.

use std::collections::{HashMap, HashSet};

use formats::pattern;

use crate::text::distinct;

/// A function is one side's own if the other side spends less than this share of the time in it.
const MAX_SHARE_ON_OTHER_SIDE: f64 = 0.05;
/// So much of the time under it must be time that the other side does not spend anywhere. A function that was
/// only renamed has none.
const MIN_ADDED_SHARE: f64 = 0.6;
/// A function that passes so much of its time on to one other is only that one's caller.
const MIN_PASSED_SHARE: f64 = 0.85;
/// That other one is sought among so many frames below it, which bounds the work on a deep stack.
const MAX_CALL_DEPTH: usize = 32;

/// The mean time at the top of each stack.
pub type MeanStacks<'a> = HashMap<&'a str, f64>;

pub struct Owners<'a>(HashSet<&'a str>);

impl<'a> Owners<'a> {
    pub fn new([base, candidate]: &[MeanStacks<'a>; 2]) -> Self {
        Self([own_functions(base, candidate), own_functions(candidate, base)].into_iter().flatten().collect())
    }

    /// The function that `stack` is charged to, and its caller.
    pub fn of(&self, stack: &'a str) -> (&'a str, Option<&'a str>) {
        let frames: Vec<_> = stack.split(';').collect();
        let place = frames.iter().position(|frame| self.0.contains(frame)).unwrap_or(frames.len() - 1);
        (frames[place], place.checked_sub(1).map(|caller| frames[caller]))
    }
}

/// The functions that only `side` has, that add time to it, and that do not just call another such function.
fn own_functions<'a>(side: &MeanStacks<'a>, other: &MeanStacks<'a>) -> Vec<&'a str> {
    let [own, others] = [side, other].map(time_by_frame_and_top);
    let [at_top, others_at_top] = [side, other].map(|stacks| {
        let mut times = HashMap::<_, f64>::new();
        stacks.iter().for_each(|(stack, time)| *times.entry(top(stack)).or_default() += time);
        times
    });
    let with_total = |(&frame, under): (&&'a str, &HashMap<&str, f64>)| {
        let total: f64 = under.values().sum();
        let elsewhere: f64 = others.get(frame).map_or(0.0, |under| under.values().sum());
        let rise = |top: &str| (at_top[top] - others_at_top.get(top).unwrap_or(&0.0)).max(0.0);
        let added: f64 = under.iter().map(|(top, time)| time.min(rise(top))).sum();
        let is_own = elsewhere < MAX_SHARE_ON_OTHER_SIDE * total && added >= MIN_ADDED_SHARE * total;
        (is_own && !is_of_system(frame)).then_some((frame, total))
    };
    let mut totals: HashMap<_, _> = own.iter().filter_map(with_total).collect();

    // In a server that was mostly idle, every caller of a new function looks new too.
    let mut passed_on = HashMap::<_, f64>::new();
    for (stack, time) in side {
        let frames = distinct(stack.split(';').filter(|frame| totals.contains_key(frame)));
        for (place, &caller) in frames.iter().enumerate() {
            let callees = frames[place + 1..].iter().take(MAX_CALL_DEPTH);
            // A function that is truly new keeps the time that it spends in an old one.
            for &callee in
                callees.filter(|callee| others.contains_key(caller) || !others.contains_key(*callee))
            {
                *passed_on.entry((caller, callee)).or_default() += time;
            }
        }
    }
    for ((caller, _), time) in passed_on {
        if totals.get(caller).is_some_and(|total| time >= MIN_PASSED_SHARE * total) {
            totals.remove(caller);
        }
    }
    totals.into_keys().collect()
}

/// Whether a frame has no name, or is of the C library or of a language's standard library.
fn is_of_system(frame: &str) -> bool {
    pattern!(concat!(
        r"^[\[(]|^__|^<?(std|core|alloc)::|^(clock_\w+|mem(cpy|move|set|cmp)|[mc]alloc|free|read|write|syscall)\b",
        r"|^(entry_|do_syscall|asm_)|^<built-in",
        r"|\((asyncio|json|re|logging|concurrent|collections|http|copy|threading|socket\w*|random|pickle|typing)[/.]",
    ))
    .is_match(frame)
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
