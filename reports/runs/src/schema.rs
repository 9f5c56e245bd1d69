//! The stored format as JSON Schemas, made from the types that read and write it.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::Value;

use crate::{Notes, Profile, Record, Run, Snapshot};

/// The schema of `run.json`.
pub fn run() -> Value {
    of::<Run>()
}

/// The schema of a line of `requests.jsonl`.
pub fn request() -> Value {
    of::<Record>()
}

/// The schema of `notes.json`.
pub fn notes() -> Value {
    of::<Notes>()
}

/// The schema of `server.json`.
pub fn server() -> Value {
    of::<Snapshot>()
}

/// The schema of `profiles.json`.
pub fn profiles() -> Value {
    of::<Vec<Profile>>()
}

fn of<T: JsonSchema>() -> Value {
    SchemaGenerator::default().into_root_schema_for::<T>().into()
}
