//! One request, from its connection to its record. A request that fails is never retried: a retry would hide the
//! failure and restart the clock.

use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Limited};
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::{HeaderName, HeaderValue, LOCATION};
use nix::libc::{EADDRNOTAVAIL, EMFILE, ENFILE};
use reports::text::span;
use runs::sample::ms;
use runs::{Cause, Outcome, Record};
use tokio::time::{Sleep, sleep_until, timeout};

use super::EndedRequest;
use super::connection::Connection;
use super::worker::{Worker, whole_micros};
use crate::plan::{Answer, Request};
use crate::protocol::Failure;
use crate::stream::StreamReader;

/// How long a reply that has finished may take to send its usage and close.
const GRACE: Duration = Duration::from_secs(5);
/// A kept connection that ends this soon after a request, with no reply, was closing before the request reached it.
const CLOSING_TIME: Duration = Duration::from_secs(1);
const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ERROR_BYTES: usize = 1 << 20;
/// A new socket takes at least this much in one write.
const ONE_WRITE_BYTES: usize = 12 << 10;

/// A request under way. Dropping it reports its record, so an interrupted request has a record too.
pub struct Exchange<'a> {
    worker: &'a Rc<Worker>,
    request: &'a Request,
    record: Record,
    reply: StreamReader,
    /// The HTTP status, if that was not a success.
    status: Option<u16>,
    sent: Instant,
    /// When the reply last got further, or else when the request was made.
    last_progress: Instant,
    /// The share of the run's progress that this request has reported.
    work_done: u64,
}

impl<'a> Exchange<'a> {
    /// `record` holds the request's index in the plan and its intended time.
    pub fn new(worker: &'a Rc<Worker>, request: &'a Request, record: Record) -> Self {
        let reply = StreamReader::new(
            request.protocol,
            request.is_streamed,
            request.choices,
            request.max_tokens.unwrap_or(u32::MAX),
        );
        let now = Instant::now();
        Self { worker, request, record, reply, status: None, sent: now, last_progress: now, work_done: 0 }
    }

    /// Sends the request, and returns the server's answer if the reply completed.
    pub async fn run(mut self) -> Option<Answer> {
        self.record.outcome = match self.send_and_read().await {
            Ok(outcome) => outcome,
            Err(failure) => {
                self.status = failure.status;
                self.worker.failed(failure)
            }
        };
        if self.record.completed() { Some(self.answer()) } else { None }
    }

    /// A tool call that cannot go into the history as one goes there as text, so that the history keeps its length.
    fn answer(&self) -> Answer {
        let timeline = &self.reply.timeline;
        let tokens = timeline.tokens(self.request.input_len);
        let tool_calls = timeline.tool_calls.for_history();
        let mut text = timeline.answer.clone();
        if tool_calls.is_empty() {
            text += &timeline.tool_calls.text;
        }
        Answer { text, tool_calls, total_tokens: tokens.input.saturating_add(tokens.output) }
    }

    async fn send_and_read(&mut self) -> Result<Outcome, Failure> {
        let worker = self.worker;
        let mut stall = pin!(sleep_until(self.deadline().into()));
        let (mut connection, response) = self.post(stall.as_mut()).await?;
        if let Some(target) = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())
        {
            let said = format!("redirect to {}", String::from_utf8_lossy(target.as_bytes()));
            return Err(Failure::http(response.status().as_u16(), said.as_bytes()));
        }
        // The headers are dropped now, or they would hold on to a whole read buffer.
        let (status, mut body) = (response.status(), response.into_body());
        if !status.is_success() {
            self.note_progress(Instant::now());
            let error_body = connection.drive(Limited::new(body, MAX_ERROR_BYTES).collect());
            let error_body = timeout(GRACE.min(worker.sender.timeouts.request()), error_body)
                .await
                .ok()
                .and_then(Result::ok);
            return Err(Failure::http(status.as_u16(), &error_body.unwrap_or_default().to_bytes()));
        }
        let interruption = self.read_events(&mut connection, &mut body, stall).await?;
        if self.has_hung_up() {
            return Ok(Outcome::Interrupted);
        }
        let at = self.arrival(&connection);
        if interruption.is_none() {
            // The reply is over, whenever the last bytes of its framing come.
            tokio::task::spawn_local(recycle(worker.clone(), connection, body));
        }
        self.reply.finish(at, interruption).map(|finish_reason| Outcome::Completed { finish_reason })
    }

    fn has_hung_up(&self) -> bool {
        self.request.hangs_up && !self.reply.timeline.chunks.is_empty()
    }

    /// The headers that name the request and its conversation, if they were asked for.
    fn ids(&self) -> impl Iterator<Item = (HeaderName, HeaderValue)> + use<> {
        let (sender, Record { index, turn, .. }) = (&self.worker.sender, &self.record);
        let of_request = sender.id_prefix.as_ref().map(|prefix| {
            (
                REQUEST_ID,
                if *turn == 0 { format!("{prefix}{index}") } else { format!("{prefix}{index}.{turn}") },
            )
        });
        let of_session =
            sender.session_header.as_ref().map(|(name, prefix)| (name.clone(), format!("{prefix}-{index}")));
        [of_request, of_session]
            .into_iter()
            .flatten()
            .filter_map(|(name, id)| Some((name, id.try_into().ok()?)))
    }

    /// Sends the request, and waits for the head of its response.
    ///
    /// `llama-server` offers to keep a connection and then closes it, which can cross with the next request. That
    /// request never reached the server, so it is sent again on a new connection.
    async fn post(
        &mut self,
        mut stall: Pin<&mut Sleep>,
    ) -> Result<(Connection, Response<Incoming>), Failure> {
        let (worker, body) = (self.worker, &self.request.body);
        loop {
            let awake = worker.coalescer.prevent_sleep();
            let mut connection = self.connect(stall.as_mut()).await?;
            let awake = (body.len() > ONE_WRITE_BYTES).then_some(awake);
            connection.timestamps.first_write.set(None);
            connection.timestamps.reads_singly.set(self.request.is_streamed);
            let posted =
                connection.post(worker.sender.route(self.request.protocol), self.ids(), body.clone());
            let response = self.unless_stalled(stall.as_mut(), posted).await;
            drop(awake);
            let is_reused = self.record.connect.is_none();
            if is_reused {
                self.sent = connection.timestamps.first_write.get().unwrap_or(self.sent);
            }
            match response? {
                Ok(response) => return Ok((connection, response)),
                Err(error) if is_reused && !error.is_parse() && self.sent.elapsed() < CLOSING_TIME => {
                    worker.sender.resent.fetch_add(1, Relaxed);
                    worker.pool.take();
                }
                Err(error) => return Err(broken_stream(&error)),
            }
        }
    }

    async fn connect(&mut self, stall: Pin<&mut Sleep>) -> Result<Connection, Failure> {
        if let Some(connection) = self.worker.pool.borrow_mut().take() {
            return Ok(connection);
        }
        self.sent = Instant::now();
        let opened = self
            .unless_stalled(stall, Connection::open(self.worker.sender.route(self.request.protocol)))
            .await?;
        if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            self.worker.stalls().note_refusal();
        }
        let connection = opened.map_err(|error| connect_failure(&error))?;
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
        while !self.reply.timeline.done && !self.has_hung_up() {
            let frame = match self.unless_stalled(stall.as_mut(), connection.drive(body.frame())).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => break,
                Ok(Some(Err(error))) => return Ok(Some(broken_stream(&error))),
                Err(stalled) => return Ok(Some(stalled)),
            };
            let Some(bytes) = frame.data_ref() else { continue };
            let (before, at) = (self.reply.progress(), self.arrival(connection));
            self.reply.push(bytes, at)?;
            // A first token that is read late, with the second behind it, must keep its own time.
            connection
                .timestamps
                .reads_singly
                .set(self.request.is_streamed && self.reply.timeline.chunks.is_empty());
            if self.reply.progress() != before {
                self.note_progress(self.sent + at);
                if self.reply.timeline.finish_reason.is_some() {
                    stall.as_mut().reset(self.deadline().into());
                }
                if connection.timestamps.by_kernel.get() {
                    self.worker.coalescer.note_stamped_chunk();
                }
                self.report_work(self.request.work_after(self.reply.timeline.chunks.len()));
            }
        }
        Ok(None)
    }

    /// Waits for `work` until the request's deadline. Progress moves the deadline but not the timer, which is
    /// set anew only when it fires, so that a chunk costs no call to it.
    async fn unless_stalled<T>(
        &self,
        mut stall: Pin<&mut Sleep>,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                result = &mut work => return Ok(result),
                () = stall.as_mut() => {}
            }
            let now = Instant::now();
            self.worker.stalls().note_awake(now, true);
            if self.deadline() <= now {
                let silence = span(ms(now - self.last_progress));
                return Err(Failure::new(Cause::Timeout, format!("the reply got no further for {silence}")));
            }
            stall.as_mut().reset(self.deadline().into());
        }
    }

    fn deadline(&self) -> Instant {
        let deadline = self.worker.stalls().deadline(self.last_progress);
        let has_finished = self.reply.timeline.finish_reason.is_some();
        if has_finished { deadline.min(self.last_progress + GRACE) } else { deadline }
    }

    fn note_progress(&mut self, at: Instant) {
        self.last_progress = at;
        self.worker.stalls().note_progress(at);
    }

    /// When the bytes of the last read arrived, counted from when the request was sent.
    fn arrival(&self, connection: &Connection) -> Duration {
        let arrived = connection.timestamps.last_arrival.get().unwrap_or(self.sent);
        let previous = self.reply.timeline.chunks.last().copied().unwrap_or_default();
        whole_micros(arrived.saturating_duration_since(self.sent)).max(previous)
    }

    fn report_work(&mut self, done: u64) {
        self.worker.add_work(done - std::mem::replace(&mut self.work_done, done));
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        self.report_work(self.request.work);
        let timeline = &mut self.reply.timeline;
        let record = Record {
            sent: self.worker.since_start(self.sent),
            closed: whole_micros(self.sent.elapsed()),
            max_tokens: self.request.max_tokens,
            pooling: self.request.protocol.generation.is_none(),
            not_streamed: !self.request.is_streamed,
            choices: Some(self.request.choices).filter(|&choices| choices > 1),
            tokens: timeline.tokens(self.request.input_len),
            chunk_tokens: timeline.chunk_tokens(),
            first_answer: timeline.first_answer.filter(|_| self.request.is_streamed),
            chunks: timeline.chunks.iter().copied().collect(),
            ..std::mem::take(&mut self.record)
        };
        let text = std::mem::take(&mut timeline.other_output) + &timeline.answer;
        self.worker.report(EndedRequest {
            record,
            status: self.status,
            input_len: Some(self.request.input_len).filter(|_| !self.request.input_is_rough),
            text,
        });
    }
}

/// Reads the end of a response, so that its connection can serve another request.
async fn recycle(worker: Rc<Worker>, mut connection: Connection, mut body: Incoming) {
    let ending = async {
        while connection.drive(body.frame()).await.transpose().ok()?.is_some() {}
        Some(())
    };
    if timeout(GRACE, ending).await == Ok(Some(())) && worker.sender.resent.load(Relaxed) == 0 {
        worker.pool.borrow_mut().put(connection);
    }
}

fn connect_failure(error: &io::Error) -> Failure {
    let is_client_limit = matches!(error.raw_os_error(), Some(EMFILE | ENFILE | EADDRNOTAVAIL));
    Failure::new(if is_client_limit { Cause::ClientLimit } else { Cause::Connect }, error.to_string())
}

fn broken_stream(error: &hyper::Error) -> Failure {
    let cause = if error.is_parse() { Cause::Malformed } else { Cause::Truncated };
    let detail = std::error::Error::source(error).map_or(String::new(), |source| format!(": {source}"));
    Failure::new(cause, format!("{error}{detail}"))
}
