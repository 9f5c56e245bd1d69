//! [`Record`]s go in, one for each request that was sent; a [`Run`] comes out, and a [`Store`] keeps both.
//!
//! Every figure in a run is a function of its records: the [`metrics`], the [`Histograms`] and the
//! [`analysis`] of queueing. Only the store does I/O.

pub mod analysis;
mod attachment;
mod chunks;
mod files;
mod histograms;
mod ids;
mod journal;
pub mod metrics;
mod micros;
mod notes;
mod profile;
mod record;
pub mod redact;
mod run;
pub mod sample;
mod scenario;
pub mod schema;
mod shard;
mod snapshot;
mod store;
mod stored;
mod totals;

pub use attachment::Attachment;
pub use chunks::Chunks;
pub use files::{replace_file, replace_json};
pub use histograms::Histograms;
pub use ids::{legacy_hash, random_id, short_hash};
pub use journal::Journal;
pub use notes::{Finding, Notes};
pub use profile::Profile;
pub use record::{Cause, Outcome, Record, ReplyCheck, ReplyFault, Slos, Tokens};
pub use run::{
    Client, Cut, Gauges, HostLoad, Machine, NO_TOKENIZER, Pair, Run, RunData, SCHEMA, Server, Status,
    SuitePlace, Tool, Workload,
};
pub use scenario::{Amount, Kind, Length, Mismatch, Scenario, ScenarioGroup, with_testbed};
pub use shard::{Shard, parse_start_time};
pub use snapshot::Snapshot;
pub use store::{Listing, Store};
pub use stored::StoredRun;
pub use totals::ServerTotals;
