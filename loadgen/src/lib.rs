//! The load generator: a benchmark's spec goes in, and a measured, stored run comes out.
//!
//! Each module imports only those below it in this list.
//!
//! | Module | Job |
//! |---|---|
//! | `cli` | turns flags into a spec and arms, and results into text |
//! | `suite` | reads a suite's file, and measures, confirms, bisects and explains its scenarios |
//! | `search` | chooses the next trial of `bisect`, `explain`, `hunt`, `tune` and `sweep` |
//! | `experiment` | starts the servers of named arms and measures them, within one budget |
//! | `run` | takes one run from probing the server to storing the result |
//! | `profiler` | records where a server's time goes |
//! | `server` | starts, waits for, describes and stops the server under test |
//! | `send` | sends a plan on time, and makes a record of each request |
//! | `stream` | times the chunks of a streamed reply |
//! | `plan` | fixes every request and its arrival time before the clock starts |
//! | `spec` | describes a run, and holds every default and check |
//! | `protocol` | knows each API's path, request body and reply format |
//!
//! This crate never links the engine, and shares no wire types with it: a shared misreading of the
//! protocol would pass every test.

pub mod cli;
mod experiment;
#[doc(hidden)]
pub mod fuzz;
mod interrupt;
mod machine;
mod plan;
mod profiler;
mod protocol;
mod run;
mod search;
mod send;
mod server;
mod spec;
mod stream;
mod suite;
