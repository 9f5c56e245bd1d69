//! An LLM inference engine behind an OpenAI-compatible server.
//!
//! The `server` turns a request into token ids with `text`, and hands them to the `driver`, whose
//! thread repeats one step: the `scheduler` fills a batch, an `executor` runs it, and the scheduler
//! commits the sampled tokens, which `output` turns back into text. The executor is either `sim`, which
//! sleeps for a stated cost, or a `model` written once over the operations of a `backend`. Only the
//! command line is public.

mod backend;
pub mod cli;
mod driver;
mod executor;
#[cfg(test)]
mod fixture;
mod json;
mod metrics;
mod model;
mod output;
mod profiler;
mod quota;
mod sampling;
mod scheduler;
mod server;
mod sim;
mod text;

#[doc(hidden)]
pub use server::fuzz;
