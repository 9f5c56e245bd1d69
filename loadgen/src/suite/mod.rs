//! A suite is a file of servers and scenarios. Each module here is one thing that can be done with its jobs.

pub mod against;
pub mod bisect;
pub mod confirm;
mod dry_run;
mod entries;
pub mod explain;
pub mod file;
mod job;
pub mod night;
mod versions;

pub use job::Job;
