//! Flags go in; a measured, stored run comes out.
//!
//! `target` finds the server and what it accepts. `plan` fixes every request and its time before the
//! clock starts. `send` sends them, and reads the replies through `wire` into records. `bench` takes
//! one run through those steps, and `cli` holds the commands.
//!
//! This crate never links the engine, and shares no wire types with it: a shared misreading of the
//! protocol would pass every test.

mod ab;
mod audit;
mod bench;
mod bisect;
pub mod cli;
#[doc(hidden)]
pub mod fuzz;
mod interrupt;
mod machine;
mod output;
mod plan;
mod progress;
mod send;
mod suite;
mod sweep;
mod target;
mod wire;
