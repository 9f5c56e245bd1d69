//! [`Record`]s go in, one for each request that was sent; a [`Run`] comes out, and a [`Store`] keeps both.
//!
//! Every figure in a run is a function of its records: the [`metrics`], the [`Histograms`] and the
//! [`analysis`] of queueing. Only the store does I/O.

pub mod analysis;
mod attachment;
mod chunks;
mod cleaning;
mod closed_loop;
mod files;
mod fleet;
mod growth;
mod histograms;
mod ids;
pub mod legacy;
pub mod metrics;
mod micros;
mod notes;
mod pooling;
mod profile;
mod purpose;
mod record;
pub mod redact;
mod run;
pub mod sample;
mod scenario;
pub mod schema;
mod shard;
mod simulated;
mod snapshot;
mod spec;
mod starts;
mod steady;
mod store;
mod stored;
mod tally;
mod totals;
mod usage;
mod writer;

pub use attachment::Attachment;
pub use chunks::Chunks;
pub use files::{replace_file, replace_json};
pub use fleet::Fleet;
pub use growth::{Growth, GrowthKind, HIDDEN_LEAK_KB, MemoryPoint, Trend};
pub use histograms::Histograms;
pub use ids::{random_id, short_hash};
pub use notes::{Checked, Notes};
pub use pooling::{Embedding, PoolingAnswer, PoolingProbes};
pub use profile::Profile;
pub use purpose::Purpose;
pub use record::{Cause, Outcome, Record, ReplyCheck, ReplyFault, Slos, Tokens};
pub use run::{
    Client, Cut, Gauges, HostLoad, Machine, Pair, Run, RunData, SCHEMA, Server, Status, SuitePlace, Tool,
    Workload,
};
pub use scenario::{Amount, Kind, Length, Mismatch, Scenario, ScenarioGroup, with_testbed};
pub use shard::{Shard, parse_start_time};
pub use simulated::Simulated;
pub use snapshot::Snapshot;
pub use spec::{SettingValues, Spec, setting_value};
pub use starts::{DearStart, ImageUsed, StartNoise};
pub use store::{Listing, Store};
pub use stored::StoredRun;
pub use tally::Tally;
pub use totals::ServerTotals;
pub use usage::{Duet, Usage, UsageSource};
pub use writer::RunWriter;
