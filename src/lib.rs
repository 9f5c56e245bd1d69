//! What the `loadgen`, `report` and `engine` commands share.

pub mod cli;
