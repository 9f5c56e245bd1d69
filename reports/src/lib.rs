//! Stored runs go in; what people read comes out: a run's [`summary`], and the `report` command.

pub mod cli;
pub mod summary;
pub mod text;
