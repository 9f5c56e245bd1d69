//! Joins the profiles of ranks, which work at the same time.

use std::collections::{BTreeMap, HashMap};

use super::names::{is_collective, is_waiting};

/// The most ranks that one file may hold, since each takes memory of its own.
pub const MAX_RANKS: usize = 1024;

pub type Stacks = BTreeMap<String, f64>;

/// Each function's stacks from the rank in which it took longest, since the others wait for that rank. A mean would
/// show an eighth of what one slow rank of eight costs. A wait comes from the rank that waited least, for the same reason.
pub fn slowest(ranks: &[Stacks]) -> Stacks {
    let mut chosen = HashMap::<&str, (usize, f64)>::new();
    for (rank, stacks) in ranks.iter().enumerate() {
        let mut times = HashMap::<&str, f64>::new();
        for (stack, time) in stacks {
            *times.entry(function(stack)).or_default() += time;
        }
        for (name, time) in times {
            let weight = if is_waiting(name) || is_collective(name) { -time } else { time };
            if chosen.get(name).is_none_or(|&(_, heaviest)| weight > heaviest) {
                chosen.insert(name, (rank, weight));
            }
        }
    }
    let mut joined = Stacks::new();
    for (rank, stacks) in ranks.iter().enumerate() {
        let own = stacks.iter().filter(|(stack, _)| chosen[function(stack)].0 == rank);
        joined.extend(own.map(|(stack, time)| (stack.clone(), *time)));
    }
    joined
}

/// The frame at the top of a stack.
pub fn function(stack: &str) -> &str {
    stack.rsplit_once(';').map_or(stack, |(_, top)| top)
}
