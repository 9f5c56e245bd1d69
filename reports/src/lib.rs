//! Stored runs and other tools' result files go in; what people read comes out: a run's [`summary`],
//! the verdict that [`compare`] reaches on two sets of runs, the [`causes`] of a loss, their [`history`], the [`check`] of a
//! night, and the `report` command, which prints, draws, exports and posts them.

pub mod alerts;
mod annotations;
pub mod budget;
mod bundle;
pub mod causes;
mod charts;
pub mod check;
pub mod cli;
pub mod compare;
mod export;
#[doc(hidden)]
pub mod fuzz;
mod gate;
pub mod history;
pub mod hunt;
mod import;
mod merge;
mod post;
pub mod profiles;
mod python_repr;
pub mod render;
mod runs_file;
mod select;
mod server_config;
mod side_by_side;
mod stats;
pub mod store;
pub mod summary;
pub mod text;

pub use import::describe_from_log;
