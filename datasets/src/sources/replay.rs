//! A log of requests, each with its time, its URL and its body.
//!
//! A log may be gzipped or out of order, and far larger than memory. So its bodies are copied to a temporary file
//! that has no name, and each is read back shortly before it is sent.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::timestamps::{self, Stamp, TimeUnit};
use crate::accounts::{Accounts, LeftOut, Reading};
use crate::draw::Collector;
use crate::files::{Columns, DataFile, Fields, unpacked};
use crate::outline::RequestLog;
use crate::{Count, Origin, Outline, Turn, classes};

pub const BODY: &[&str] = &["body", "payload", "requestbody"];
const COLUMNS: Columns = Columns {
    names: BODY,
    plain_text: false,
    advice: r#"write each request as {"timestamp": 0.5, "url": "/v1/completions", "body": {…}}"#,
};
const CAPS: [&str; 3] = ["max_completion_tokens", "max_tokens", "max_output_tokens"];
const NO_ROOM: &str = "cannot copy the log to the temporary folder; make room there, or set TMPDIR";
/// The bytes of a body for each token, which only sizes the progress bar and the warm-up.
const BYTES_IN_A_TOKEN: u32 = 5;
const MAX_NAMED_PATHS: usize = 8;

/// An API that a log may hold requests for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Api {
    /// Its name, which is the class of its requests unless the log gives classes.
    pub name: &'static str,
    /// How its paths end.
    pub path: &'static str,
    /// The field of its prompt, by which a body with no URL is known.
    pub prompt_field: &'static str,
}

/// What a run needs to know of a log before it sends any of it.
#[derive(Debug)]
pub struct Logged {
    /// The path of the first row's API.
    pub path: &'static str,
    /// The model that the first row names.
    pub model: Option<String>,
    /// Whether any request asks for a stream.
    pub streams: bool,
}

pub struct Log {
    bodies: File,
    /// In order of time.
    rows: Vec<Row>,
    pub about: Logged,
    accounts: Accounts,
}

impl std::fmt::Debug for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.about.fmt(f)
    }
}

#[derive(Debug)]
struct Row {
    time: Option<Duration>,
    offset: u64,
    bytes: u32,
    /// The cap on its reply, or 0.
    output_len: u32,
    path: &'static str,
    class: Option<Arc<str>>,
    source_row: Option<u32>,
}

impl Log {
    pub fn read(file: &DataFile, apis: &[Api], time_unit: Option<TimeUnit>) -> Result<Self> {
        let mut bodies = BufWriter::new(tempfile::tempfile().context(NO_ROOM)?);
        let mut rows = Vec::new();
        let mut stamps = Vec::new();
        let mut offset = 0;
        let mut about = None;
        let mut other_routes = BTreeSet::new();
        let mut accounts = Accounts::default();
        accounts.read_file(file, &COLUMNS, |fields, _| {
            let Some((api, body)) = request(fields, apis, &mut other_routes)? else {
                return Ok(Reading::LeftOut(LeftOut::OtherRoute));
            };
            if let Some(time) = fields.get(&["timestamp", "time", "ts"]) {
                stamps.push(Stamp::parse(time)?);
            }
            ensure!(
                [0, rows.len() + 1].contains(&stamps.len()),
                "only some rows have a timestamp; give each one, or none"
            );
            let model = || Some(body.get("model")?.as_str()?.to_owned());
            let about =
                about.get_or_insert_with(|| Logged { path: api.path, model: model(), streams: false });
            about.streams |= body.get("stream") == Some(&true.into());
            let cap = CAPS.iter().find_map(|&name| body.get(name)?.as_u64()?.try_into().ok());
            let text = serde_json::to_vec(&body)?;
            bodies.write_all(&text).context(NO_ROOM)?;
            let (bytes, class) = (text.len() as u32, classes::of_row(fields));
            rows.push(Row {
                time: None,
                offset,
                bytes,
                output_len: cap.unwrap_or(0),
                path: api.path,
                class,
                source_row: fields.source_row,
            });
            offset += u64::from(bytes);
            Ok(Reading::Used(()))
        })?;
        let path = file.path.display();
        let about = about.with_context(|| {
            format!("{path} holds no request for an API that can be timed; {}", COLUMNS.advice)
        })?;
        let times =
            timestamps::offsets(&stamps, time_unit, || Ok(TimeUnit::Seconds)).context(path.to_string())?;
        rows.iter_mut().zip(times).for_each(|(row, time)| row.time = Some(time));
        rows.sort_by_key(|row| row.time);
        if rows.iter().all(|row| row.class.is_none()) {
            let names: BTreeMap<_, Arc<str>> = apis.iter().map(|api| (api.path, api.name.into())).collect();
            rows.iter_mut().for_each(|row| row.class = names.get(row.path).cloned());
        }
        let is_whole = |stamp: &Stamp| stamp.number.is_some_and(|number| number.fract() == 0.0);
        if !stamps.is_empty()
            && stamps.iter().all(is_whole)
            && time_unit.or(timestamps::unit_since_1970(&stamps)).is_none()
        {
            accounts.note("the timestamps were read as seconds. If they are not, add --time-unit ms.");
        }
        if !other_routes.is_empty() {
            accounts.note(&format!(
                "the log's requests for {} were not sent.",
                Vec::from_iter(other_routes).join(", ")
            ));
        }
        let bodies = bodies.into_inner().context(NO_ROOM)?;
        Ok(Self { bodies, rows, about, accounts })
    }

    /// Takes the requests in order, and all of them unless there is a count.
    pub fn draw(self: &Arc<Self>, collector: &mut Collector) {
        let count = if let Count::Exactly(count) = collector.draw.count { count } else { usize::MAX };
        for (index, row) in (0..).zip(&self.rows).take(count) {
            let outline = collector.add(Outline::logged(self.clone(), index));
            *outline.origin_mut() =
                Origin { recorded_at: row.time, class: row.class.clone(), source_row: row.source_row };
        }
        let sent = count.min(self.rows.len());
        collector.note_share(sent, self.rows.len(), "requests");
        let mut accounts = self.accounts.clone();
        accounts.count_offer(sent, true);
        accounts.leave_out(LeftOut::NotDrawn, self.rows.len() - sent);
        collector.close(accounts);
    }
}

impl RequestLog for Log {
    fn lengths(&self, row: usize) -> (u32, u32) {
        (self.rows[row].bytes / BYTES_IN_A_TOKEN, self.rows[row].output_len)
    }

    fn turn(&self, row: usize) -> Turn {
        let (Row { offset, bytes, path, .. }, (input_len, output_len)) = (&self.rows[row], self.lengths(row));
        let mut text = vec![0; *bytes as usize];
        self.bodies.read_exact_at(&mut text, *offset).expect("no other process can reach this file");
        let fields = serde_json::from_slice(&text).expect("it was written as an object");
        Turn { fields, input_len, output_len, logged_path: Some((*path).into()), ..Turn::default() }
    }
}

/// A row's API and body. The URL's host and query are never used, since the log was made elsewhere.
/// A row for a route that no API has, such as `/health`, adds that to `other_routes`.
fn request(
    fields: &Fields,
    apis: &[Api],
    other_routes: &mut BTreeSet<String>,
) -> Result<Option<(Api, Map<String, Value>)>> {
    let (url, body) = (fields.text(&["url", "path", "endpoint"]), fields.get(BODY).cloned().map(unpacked));
    ensure!(url.is_some() || body.is_some(), "no body among {}; {}", fields.names(), COLUMNS.advice);
    let is_post = fields.text(&["method"]).is_none_or(|method| method.trim().eq_ignore_ascii_case("post"));
    let path = url.as_deref().map(path_of);
    let api = match (path, &body) {
        (Some(path), _) => {
            apis.iter().filter(|api| path.ends_with(api.path)).max_by_key(|api| api.path.len())
        }
        (None, body) => {
            let has_prompt =
                |api: &&Api| body.as_ref().is_some_and(|body| body.get(api.prompt_field).is_some());
            // Embeddings and Responses both have an `input`, so neither is guessed.
            Some(
                apis.iter()
                    .filter(|api| api.prompt_field != "input")
                    .find(has_prompt)
                    .context("the row has no url; give it one, such as /v1/embeddings")?,
            )
        }
    };
    let Some(&api) = api.filter(|_| is_post) else {
        if let Some(path) = path
            && other_routes.len() < MAX_NAMED_PATHS
        {
            // The later parts of a path are ids, and the note is stored.
            let route: Vec<_> = path.split('/').take(3).collect();
            other_routes.insert(format!("{:.60}", route.join("/")));
        }
        return Ok(None);
    };
    let body = body.and_then(|body| if let Value::Object(body) = body { Some(body) } else { None });
    Ok(Some((
        api,
        body.with_context(|| format!("the body is missing, or is no JSON object; {}", COLUMNS.advice))?,
    )))
}

fn path_of(url: &str) -> &str {
    let url = url.trim().split(['?', '#']).next().unwrap_or_default();
    let path =
        url.split_once("://").map_or(url, |(_, rest)| rest.find('/').map_or("", |start| &rest[start..]));
    path.trim_end_matches('/')
}
