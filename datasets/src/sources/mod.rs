//! One module for each kind of dataset.

pub mod custom;
pub mod lengths;
pub mod random;
pub mod sharegpt;
mod shuffle;
mod timestamps;
pub mod trace;
