//! A further sending thread, to which the pacing thread passes conversations as they become due.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::{Context, Result};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::pacer::Start;
use super::worker::{Shared, Worker};
use super::{ThreadLoad, conversation};
use crate::plan::PlannedConversation;

pub struct Helper {
    due: UnboundedSender<(PlannedConversation, Start)>,
    thread: JoinHandle<Result<((), ThreadLoad)>>,
}

impl Helper {
    pub fn start(shared: Arc<Shared>) -> Result<Self> {
        let (due, mut passed) = unbounded_channel();
        let help = move || {
            Worker::run(shared, async |worker| {
                loop {
                    let now = Instant::now();
                    worker.tick(now);
                    match worker.wait(now, None, passed.recv()).await? {
                        Some(Some((planned, start))) => conversation::begin(worker, planned, start).await,
                        Some(None) => return Ok(()),
                        None => {}
                    }
                }
            })
        };
        let thread = std::thread::Builder::new()
            .spawn(help)
            .context("cannot start a thread; lower --client-threads")?;
        Ok(Self { due, thread })
    }

    /// Fails if the thread has ended, which only an error makes it do.
    pub fn pass(&self, planned: PlannedConversation, start: Start) -> Result<()> {
        self.due.send((planned, start)).ok().context("a sending thread has ended")
    }

    /// Interrupts any conversations that it still has, and returns how hard it worked.
    pub fn stop(self) -> Result<ThreadLoad> {
        drop(self.due);
        self.thread.join().expect("no thread panics").map(|((), load)| load)
    }
}
