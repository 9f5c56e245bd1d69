//! Stored runs and other tools' result files go in; what people read comes out: a run's [`summary`],
//! the verdict that [`compare`] reaches on two sets of runs, and the `report` command.

pub mod cli;
pub mod compare;
mod import;
mod render;
mod stats;
pub mod summary;
pub mod text;

pub use import::describe_from_log;
