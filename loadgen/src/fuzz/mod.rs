//! Harnesses for `fuzz/`. Each takes any bytes, panics if an invariant is broken, and returns whether the
//! input was accepted.

mod streams;
mod traces;

pub use ::datasets::fuzz::datasets;
pub use streams::streams;
pub use traces::traces;
