//! A search brackets a capacity between the highest rate that passed and the lowest that did not.

use runs::metrics::{CAPACITY, CAPACITY_UPPER_BOUND};
use runs::sample::median;
use runs::{Fleet, RunData};

use super::Sides;

/// The least and the greatest change, in percent, that the two sides' brackets allow.
pub fn change_range(sides: &Sides) -> Option<[f64; 2]> {
    let [[base_low, base_high], [low, high]] = brackets(sides)?;
    Some([low / base_high, high / base_low].map(|ratio| 100.0 * (ratio - 1.0)))
}

/// The replicas of both sides, if they were counted for one rate.
pub fn fleets(sides: &Sides) -> Option<[Fleet; 2]> {
    let [base, candidate] =
        sides.each_ref().map(|side| Fleet::of(&Vec::from_iter(side.iter().map(|data| &data.run))));
    Some([base?, candidate?]).filter(|[base, candidate]| base.target_rate == candidate.target_rate)
}

pub fn in_words(sides: &Sides) -> Option<String> {
    let [[base_low, base_high], [low, high]] = brackets(sides)?;
    Some(format!(
        "The search put the base's capacity between {base_low} and {base_high} req/s, and the candidate's between {low} and {high}."
    ))
}

fn brackets(sides: &Sides) -> Option<[[f64; 2]; 2]> {
    let bracket = |side: &Vec<&RunData>| {
        let [low, high] = [CAPACITY, CAPACITY_UPPER_BOUND]
            .map(|end| median(side.iter().filter_map(|data| data.run.metric(end))));
        Some([low?, high?])
    };
    let [base, candidate] = sides.each_ref().map(bracket);
    Some([base?, candidate?])
}
