//! One module for each kind of dataset.

pub mod custom;
mod left_out;
pub mod lengths;
mod numpy;
pub mod random;
pub mod sharegpt;
mod shuffle;
pub mod timestamps;
pub mod trace;
