//! What programs read. Each type's fields are the JSON's keys, and their comments are the published schema's.

mod alert;
mod check;
mod diff;
mod history;

use anyhow::Result;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Serialize;

pub use alert::{AlertJson, AlertsJson, EventJson};
pub use check::CheckJson;
pub use diff::DiffJson;
pub use history::HistoryJson;

use crate::compare::hunt::Hunt;

/// The answer of a hunt.
#[derive(Serialize)]
pub struct HuntJson<'a> {
    #[serde(flatten)]
    pub hunt: &'a Hunt,
    pub headline: String,
}

/// `value` as a command prints it.
pub fn text(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// The JSON Schema of what `T` writes.
pub fn schema<T: JsonSchema>() -> serde_json::Value {
    SchemaSettings::default().for_serialize().into_generator().into_root_schema_for::<T>().into()
}
