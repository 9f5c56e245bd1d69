//! The flags for the simulator's costs.

use clap::Args;
use serde::Serialize;

use super::values::number_up_to;

#[derive(Args, Serialize)]
#[group(requires = "device")]
pub struct SimCosts {
    /// What every step takes
    #[arg(long, value_name = "MS", default_value_t = 10.0, value_parser = number_up_to(1e7))]
    pub sim_step_ms: f64,
    /// What each token in a step adds to it
    #[arg(long, value_name = "US", default_value_t = 50.0, value_parser = number_up_to(1e7))]
    pub sim_token_us: f64,
    /// How long each new request waits before it can be scheduled; it holds up no other
    #[arg(long, value_name = "MS", default_value_t = 0.0, value_parser = number_up_to(1e7))]
    pub sim_request_ms: f64,
    /// Output processing for each token: added to its step, or with --async-output-proc spent during the next
    #[arg(long, value_name = "US", default_value_t = 0.0, value_parser = number_up_to(1e7))]
    pub sim_output_us: f64,
    /// What each KV block that a step copies or swaps adds to it
    #[arg(long, value_name = "US", default_value_t = 0.0, value_parser = number_up_to(1e7))]
    pub sim_block_us: f64,
    /// With -tp N, what each of the 2 (N - 1) hops of the all-reduces' ring adds to a step
    #[arg(long, value_name = "US", default_value_t = 100.0, value_parser = number_up_to(1e7))]
    pub sim_hop_us: f64,
    /// With -tp N, what sending a token's activations once takes; each hop sends one Nth of them
    #[arg(long, value_name = "US", default_value_t = 5.0, value_parser = number_up_to(1e7))]
    pub sim_transfer_us: f64,
    /// Scale all costs by one random factor within this many percent of 1, drawn at the start
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0, value_parser = number_up_to(100.0))]
    pub sim_jitter: f64,
}
