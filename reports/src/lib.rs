//! Stored runs and other tools' result files go in; what people read comes out: a run's [`summary`],
//! the verdict that [`compare`] reaches on two sets of runs, the [`causes`] of a regression, their [`history`], the
//! [`nightly`] check with its alerts, and the `report` command, which prints, draws, exports and posts them.

mod accounts;
mod bundle;
pub mod causes;
mod charts;
pub mod cli;
pub mod compare;
mod export;
#[doc(hidden)]
pub mod fuzz;
pub mod gate;
pub mod history;
mod import;
pub mod nightly;
mod post;
pub mod profiles;
pub mod render;
mod server_config;
mod stats;
pub mod store;
pub mod summary;
pub mod text;

pub use import::describe_from_log;
