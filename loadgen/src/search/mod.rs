//! The searches. Each chooses its next trial from the results so far, and asks an experiment to make it.

pub mod bisect;
pub mod explain;
pub mod hunt;
pub mod sweep;
pub mod tune;
