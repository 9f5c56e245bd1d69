//! One request, from its connection to its record. It is never retried: a retry would hide the
//! failure and restart the clock.

use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use nix::libc::{EADDRNOTAVAIL, EMFILE, ENFILE};
use runs::{Cause, Outcome, Record};
use tokio::time::{Sleep, sleep, timeout};

use super::connection::Connection;
use super::{Exchanged, Shared, whole_micros};
use crate::plan::Request;
use crate::wire::{Failure, Reply};

/// How long a reply that has finished may take over its usage and its ending.
const GRACE: Duration = Duration::from_secs(5);
const MAX_ERROR_BYTES: usize = 1 << 20;
/// What a new socket surely takes in one write.
const ONE_WRITE_BYTES: usize = 12 << 10;

/// A request under way. Its record is filed when it is dropped, so an interrupted one leaves one too.
pub struct Exchange<'a> {
    shared: &'a Rc<Shared>,
    request: &'a Request,
    record: Record,
    reply: Reply,
    sent: Instant,
    /// The share of the run's progress that it has reported.
    work_done: u64,
}

impl<'a> Exchange<'a> {
    /// `record` holds the request's place in the plan, its intended time and its estimated input.
    pub fn new(shared: &'a Rc<Shared>, request: &'a Request, record: Record) -> Self {
        Self { shared, request, record, reply: Reply::default(), sent: Instant::now(), work_done: 0 }
    }

    /// Sends `body`. Returns the answer's text and the length of the history so far, if it completed.
    pub async fn run(mut self, body: Bytes) -> Option<(String, u32)> {
        match self.converse(body).await {
            Ok(finish_reason) => self.record.outcome = Outcome::Completed { finish_reason },
            Err(failure) => self.record.outcome = self.shared.failed(failure),
        }
        let tokens = self.reply.seen.tokens(self.record.tokens.input);
        self.record
            .completed()
            .then(|| (self.reply.seen.answer.clone(), tokens.input.saturating_add(tokens.output)))
    }

    async fn converse(&mut self, body: Bytes) -> Result<String, Failure> {
        let shared = self.shared;
        let mut stall = pin!(sleep(shared.sender.timeout));
        let vigil = shared.naps.vigil();
        let mut connection = shared.unless_stalled(stall.as_mut(), self.connect()).await??;
        let vigil = (body.len() > ONE_WRITE_BYTES).then_some(vigil);
        connection.stamps.first_write.set(None);
        let response = shared
            .unless_stalled(stall.as_mut(), connection.post(&shared.sender.route, self.id(), body))
            .await;
        drop(vigil);
        if self.record.connect.is_none() {
            self.sent = connection.stamps.first_write.get().unwrap_or(self.sent);
        }
        let response = response?.map_err(|error| broken(&error))?;
        // The headers must go now, or they would hold on to a whole read buffer.
        let (status, mut body) = (response.status(), response.into_body());
        if !status.is_success() {
            let said = connection.drive(Limited::new(body, MAX_ERROR_BYTES).collect());
            let said = timeout(GRACE.min(shared.sender.timeout), said).await.ok().and_then(Result::ok);
            return Err(Failure::http(status.as_u16(), &said.unwrap_or_default().to_bytes()));
        }
        let interruption = self.read_events(&mut connection, &mut body, stall).await?;
        let at = self.arrival(&connection);
        if interruption.is_none() {
            // The reply is over, whenever the last bytes of its framing come.
            tokio::task::spawn_local(recycle(shared.clone(), connection, body));
        }
        self.reply.finish(at, interruption)
    }

    fn id(&self) -> Option<HeaderValue> {
        let (prefix, Record { index, turn, .. }) = (self.shared.sender.id_prefix.as_ref()?, &self.record);
        let id = if *turn == 0 { format!("{prefix}{index}") } else { format!("{prefix}{index}.{turn}") };
        id.try_into().ok()
    }

    async fn connect(&mut self) -> Result<Connection, Failure> {
        if let Some(connection) = self.shared.pool.borrow_mut().take() {
            return Ok(connection);
        }
        self.sent = Instant::now();
        let connection =
            Connection::open(&self.shared.sender.route).await.map_err(|error| unreachable_server(&error))?;
        self.record.connect = Some(whole_micros(self.sent.elapsed()));
        Ok(connection)
    }

    /// Reads to the end of the stream, and returns what stopped it early, if anything did.
    async fn read_events(
        &mut self,
        connection: &mut Connection,
        body: &mut Incoming,
        mut stall: Pin<&mut Sleep>,
    ) -> Result<Option<Failure>, Failure> {
        while !self.reply.seen.done {
            let frame = match self.shared.unless_stalled(stall.as_mut(), connection.drive(body.frame())).await
            {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => break,
                Ok(Some(Err(error))) => return Ok(Some(broken(&error))),
                Err(stalled) => return Ok(Some(stalled)),
            };
            let Some(bytes) = frame.data_ref() else { continue };
            let events = self.reply.seen.events;
            self.reply.push(bytes, self.arrival(connection))?;
            // A keep-alive comment is no progress.
            if self.reply.seen.events > events {
                let limit = self.shared.sender.timeout;
                let patience = if self.reply.seen.finish_reason.is_some() { limit.min(GRACE) } else { limit };
                stall
                    .as_mut()
                    .reset((connection.stamps.last_arrival.get().unwrap_or(self.sent) + patience).into());
                if connection.stamps.by_kernel.get() {
                    self.shared.naps.note_stamped_chunk();
                }
                self.report_work(self.request.work_after(self.reply.seen.chunks.len()));
            }
        }
        Ok(None)
    }

    /// When the bytes in hand arrived, since sending.
    fn arrival(&self, connection: &Connection) -> Duration {
        let arrived = connection.stamps.last_arrival.get().unwrap_or(self.sent);
        let previous = self.reply.seen.chunks.last().copied().unwrap_or_default();
        whole_micros(arrived.saturating_duration_since(self.sent)).max(previous)
    }

    fn report_work(&mut self, done: u64) {
        self.shared.did_work(done - std::mem::replace(&mut self.work_done, done));
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        self.report_work(self.request.work());
        let seen = &mut self.reply.seen;
        let record = Record {
            sent: self.shared.since_start(self.sent),
            closed: whole_micros(self.sent.elapsed()),
            max_tokens: Some(self.request.max_tokens),
            tokens: seen.tokens(self.record.tokens.input),
            chunk_tokens: seen.chunk_tokens(),
            first_answer: seen.first_answer,
            chunks: seen.chunks.iter().copied().collect(),
            ..std::mem::take(&mut self.record)
        };
        let uncounted =
            record.tokens.estimated.then(|| std::mem::take(&mut seen.other_output) + &seen.answer);
        self.shared.file(Exchanged { record, uncounted });
    }
}

/// Reads the end of a response, so that its connection can serve another request.
async fn recycle(shared: Rc<Shared>, mut connection: Connection, mut body: Incoming) {
    let ending = async {
        while connection.drive(body.frame()).await.transpose().ok()?.is_some() {}
        Some(())
    };
    if let Ok(Some(())) = timeout(GRACE, ending).await {
        shared.pool.borrow_mut().give_back(connection);
    }
}

fn unreachable_server(error: &io::Error) -> Failure {
    let is_ours = matches!(error.raw_os_error(), Some(EMFILE | ENFILE | EADDRNOTAVAIL));
    Failure::new(if is_ours { Cause::ClientLimit } else { Cause::Connect }, error.to_string())
}

fn broken(error: &hyper::Error) -> Failure {
    let cause = if error.is_parse() { Cause::Malformed } else { Cause::Truncated };
    let detail = std::error::Error::source(error).map_or(String::new(), |source| format!(": {source}"));
    Failure::new(cause, format!("{error}{detail}"))
}
