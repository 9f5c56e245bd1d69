//! The engine loop, on a thread of its own: `schedule → execute → commit`, and nothing else.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::executor::{Batch, Executor};
use crate::metrics::Metrics;
use crate::scheduler::{Limits, Output, Request, Scheduler};

enum Command {
    Add(Box<Request>, Client),
    Cancel(u64),
}

struct Client {
    id: u64,
    /// Unbounded so that a slow reader never holds up a step. `max_tokens` bounds it in practice.
    outputs: UnboundedSender<Output>,
}

/// The server's end of the loop.
pub struct Handle {
    commands: Sender<Command>,
    next_id: AtomicU64,
}

impl Handle {
    pub fn submit(&self, request: Request) -> Outputs {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (outputs, receiver) = unbounded_channel();
        // If the loop has ended, this drops the sender, which the reader sees.
        let _ = self.commands.send(Command::Add(Box::new(request), Client { id, outputs }));
        Outputs { id, receiver, commands: self.commands.clone(), finished: false }
    }
}

/// One request's tokens. Dropping it early cancels the request and frees its blocks.
pub struct Outputs {
    id: u64,
    receiver: UnboundedReceiver<Output>,
    commands: Sender<Command>,
    finished: bool,
}

impl Outputs {
    /// `None` before an output with a finish reason means that the engine has failed.
    pub async fn next(&mut self) -> Option<Output> {
        let output = self.receiver.recv().await?;
        self.finished = output.finish.is_some();
        Some(output)
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        if !self.finished {
            let _ = self.commands.send(Command::Cancel(self.id));
        }
    }
}

pub struct Driver {
    commands: Receiver<Command>,
    /// Requests whose arrival time, which a simulation can put off, has not been reached.
    arriving: VecDeque<(Box<Request>, Client)>,
    request_delay: Duration,
    scheduler: Scheduler<Client>,
    metrics: Metrics,
}

impl Driver {
    pub fn new(limits: Limits, request_delay: Duration, metrics: Metrics) -> (Self, Handle) {
        let (sender, commands) = mpsc::channel();
        let scheduler = Scheduler::new(limits);
        let driver = Self { commands, arriving: VecDeque::new(), request_delay, scheduler, metrics };
        (driver, Handle { commands: sender, next_id: AtomicU64::new(0) })
    }

    /// Steps until the executor fails, or nobody is left to send requests.
    pub fn run(mut self, executor: &mut dyn Executor) -> Result<()> {
        let (mut batch, mut sampled) = (Batch::default(), Vec::new());
        while self.wait_for_work() {
            self.scheduler.schedule(&mut batch);
            self.metrics.observe(self.scheduler.load());
            sampled.clear();
            executor.execute(&batch, &mut sampled)?;
            // A client that has left has also sent a cancellation.
            self.scheduler.commit(&batch, &sampled, |client, output| _ = client.outputs.send(output));
        }
        Ok(())
    }

    /// Applies every pending command, and sleeps while there is nothing to compute.
    fn wait_for_work(&mut self) -> bool {
        loop {
            while let Ok(command) = self.commands.try_recv() {
                self.apply(command);
            }
            let next_arrival = self.admit_arrivals();
            if !self.scheduler.is_idle() {
                return true;
            }
            self.metrics.observe(self.scheduler.load());
            match self.commands.recv_timeout(next_arrival.unwrap_or(Duration::MAX)) {
                Ok(command) => self.apply(command),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return false,
            }
        }
    }

    fn apply(&mut self, command: Command) {
        match command {
            Command::Add(mut request, client) => {
                request.arrival += self.request_delay;
                self.arriving.push_back((request, client));
            }
            Command::Cancel(id) => {
                self.arriving.retain(|(_, client)| client.id != id);
                self.scheduler.cancel(|client| client.id == id);
            }
        }
    }

    /// Hands the scheduler the requests that are due, and returns the time until the next one is.
    fn admit_arrivals(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let due = self.arriving.iter().take_while(|(request, _)| request.arrival <= now).count();
        for (request, client) in self.arriving.drain(..due) {
            self.scheduler.add(*request, client);
        }
        self.arriving.front().map(|(request, _)| request.arrival - now)
    }
}
