//! How often a comparison may be wrong, and how its interim checks share that.

/// The chance of a false alarm that a whole comparison is allowed, and the chance that it clears a regression as
/// large as the threshold.
pub const ERROR_RATE: f64 = 0.05;

/// The level of the last of so many interim checks. Check k of K has (k/K)^1.5 of it. The checks share most of their
/// runs, so the levels may add up to more than the error rate; `reports/tests/simulation.rs` holds them to it.
pub fn last_level(looks: usize) -> f64 {
    ERROR_RATE / (0.4 + 0.6 * looks as f64).sqrt()
}
