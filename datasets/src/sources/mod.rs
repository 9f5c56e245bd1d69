//! One module for each kind of dataset.

pub mod agents;
pub mod custom;
pub mod hf;
pub mod lengths;
mod numpy;
pub mod prefix_repetition;
pub mod random;
pub mod random_mm;
pub mod replay;
pub mod sharegpt;
mod shuffle;
pub mod timestamps;
pub mod trace;
pub mod vllm_sample;
