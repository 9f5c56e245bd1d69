//! The commands. Each makes specs, and has the `Runner` run them.

pub mod ab;
pub mod bisect;
pub mod explain;
pub mod hunt;
pub mod limits;
pub mod serve_bench;
pub mod suite;
pub mod sweep;
pub mod tune;
