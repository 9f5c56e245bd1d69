//! Tells which kind of dataset a file is, by its first rows.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use formats::Encoding;
use serde_json::Value;

use crate::files::{Columns, DataFile, Fields};
use crate::sources::{agents, custom, replay, sharegpt, trace};

/// The names by which a table's header is found, for every kind.
static COLUMN_NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    [sharegpt::COLUMNS.names, custom::PROMPT_NAMES, trace::TIME, replay::BODY, agents::COLUMNS.names].concat()
});
const MAX_ROWS: usize = 100;

/// A spec asks for its dataset many times, and a first row can be 64 MiB.
static KNOWN: Mutex<BTreeMap<PathBuf, FileKind>> = Mutex::new(BTreeMap::new());

/// The kinds of file that `--dataset-name` names.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum FileKind {
    ShareGpt,
    Custom,
    Trace,
    Replay,
    AgentTrace,
}

impl FileKind {
    /// The kind of the file at `path`, or `None` if it cannot be read or is of no known kind.
    pub fn detect(path: &Path, encoding: Option<Encoding>) -> Option<Self> {
        let mut known = KNOWN.lock().expect("nothing panics under this lock");
        if let Some(&kind) = known.get(path) {
            return Some(kind);
        }
        let file = DataFile { path: path.into(), encoding: encoding.unwrap_or_default(), decimal_mark: None };
        let kind = Self::from_first_rows(&file)?;
        known.insert(path.into(), kind);
        Some(kind)
    }

    /// What to tell a user who named another kind.
    pub(crate) fn advice(self) -> String {
        let name = match self {
            Self::ShareGpt => "sharegpt",
            Self::Custom => "custom",
            Self::Trace => "trace",
            Self::Replay => "replay",
            Self::AgentTrace => "agent-trace",
        };
        format!("By its content, the file is for --dataset-name {name}")
    }

    fn from_first_rows(file: &DataFile) -> Option<Self> {
        // Any file can be read as lines of text, so only one that is named as text is taken for prompts.
        let is_named_as_text = file.name().to_lowercase().trim_end_matches(".gz").ends_with(".txt");
        let columns = Columns { names: &COLUMN_NAMES, plain_text: true, advice: "" };
        let mut kinds = Vec::new();
        // A mistake in a later row is for the kind's own reader to explain.
        let _ = file.read(&columns, &mut |row| {
            if row.is_plain_text() && !is_named_as_text && !file.name().ends_with(".json") {
                return Ok(ControlFlow::Break(()));
            }
            let fields = row.fields()?;
            if !fields.is_blank() {
                kinds.push(Self::from_row(&fields));
            }
            Ok(if kinds.len() < MAX_ROWS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
        let kinds: Vec<_> = kinds.into_iter().flatten().collect();
        let with_answers = kinds.iter().filter(|&&kind| kind == Self::ShareGpt).count();
        match *kinds.first()? {
            // Rows of OpenAI's messages are conversations to sample from if most have their answers.
            Self::ShareGpt | Self::Custom if 2 * with_answers >= kinds.len() => Some(Self::ShareGpt),
            Self::ShareGpt => Some(Self::Custom),
            kind => Some(kind),
        }
    }

    fn from_row(row: &Fields) -> Option<Self> {
        let has_turns_of_calls = row.list(&["turns"]).is_some_and(|turns| turns.iter().any(is_call));
        let is_of_agents = row.has(&["resourcespans", "spans", "spanid", "waitfor", "orchestrator"])
            || (row.has(&["attributes"]) && row.has(&["context", "traceid"]))
            || (row.has(&["requests"]) && row.has(&["blocksize"]))
            || (row.has(&["sessionid"]) && (row.has(&["inputlength"]) || has_turns_of_calls));
        if is_of_agents {
            Some(Self::AgentTrace)
        } else if row.has(replay::BODY) && !row.has(custom::PROMPT_NAMES) {
            // A line of OpenAI's batch format has a body too.
            Some(if row.has(&["customid"]) { Self::Custom } else { Self::Replay })
        } else if row.has(&["conversations", "conversation"]) || sharegpt::has_an_answer(row) {
            Some(Self::ShareGpt)
        } else if row.has(custom::PROMPT_NAMES) {
            Some(Self::Custom)
        } else if row.has(trace::TIME) && row.has(trace::INPUT) {
            Some(Self::Trace)
        } else {
            None
        }
    }
}

fn is_call(turn: &Value) -> bool {
    turn.get("messages").is_some()
}
