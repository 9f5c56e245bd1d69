//! The default dataset: filler with the lengths of real ShareGPT prompts and replies.

use rand::Rng;
use rand::seq::SliceRandom;

use crate::draw::Collector;

/// Written by `scripts/sharegpt_lengths.py`.
const TABLE: &str = include_str!("sharegpt_lengths.csv");

pub fn draw(collector: &mut Collector) {
    let pair = |line: &str| {
        let (prompt, reply) = line.split_once(',')?;
        Some((prompt.parse().ok()?, reply.parse().ok()?))
    };
    let mut lengths: Vec<(u32, u32)> = TABLE.lines().filter_map(pair).collect();
    let mut rng = collector.rng();
    lengths.shuffle(&mut rng);
    for &(prompt, reply) in lengths.iter().cycle() {
        if collector.wanted() == 0 || collector.drops_nearly_all() {
            break;
        }
        collector.offer_filler(&[(rng.random(), prompt)], reply);
    }
}
