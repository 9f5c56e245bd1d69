//! Output processing: sends a step's tokens to their clients, between steps or during the next step.

mod responder;

use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use crate::scheduler::Output;
pub use responder::{Delta, OutputOptions, Responder};

/// A request, as the engine loop knows it.
#[derive(Clone)]
pub struct Client {
    pub id: u64,
    /// Only the thread that processes output locks it.
    pub responder: Arc<Mutex<Responder>>,
}

pub type StepOutput = Vec<(Client, Output)>;

#[derive(Clone, Copy)]
pub enum Timing {
    BetweenSteps,
    /// A simulation adds `cost` for each token.
    DuringNextStep {
        cost: Duration,
    },
}

/// Called with a request's id and the index of its sequence that has reached a stop string.
type Stop = Box<dyn Fn(u64, usize) + Send>;

pub enum OutputSink {
    Inline(Stop),
    Thread(SyncSender<StepOutput>),
}

impl OutputSink {
    pub fn new(timing: Timing, stop: Stop) -> Result<Self> {
        let Timing::DuringNextStep { cost } = timing else { return Ok(Self::Inline(stop)) };
        // The channel is bounded, so that the engine stays at most two steps ahead of its clients.
        let (sender, steps) = sync_channel::<StepOutput>(1);
        std::thread::Builder::new().name("output".into()).spawn(move || {
            for step in steps {
                std::thread::sleep(cost * step.len() as u32);
                deliver(step, &stop);
            }
        })?;
        Ok(Self::Thread(sender))
    }

    pub fn send(&self, step: StepOutput) -> Result<()> {
        match self {
            Self::Inline(stop) => deliver(step, stop),
            Self::Thread(_) if step.is_empty() => {}
            Self::Thread(sender) => {
                anyhow::ensure!(sender.send(step).is_ok(), "the output thread has stopped")
            }
        }
        Ok(())
    }
}

fn deliver(step: StepOutput, stop: &Stop) {
    for (client, output) in step {
        if client.responder.lock().expect("a panic ends the only thread that locks").push(&output) {
            stop(client.id, output.index);
        }
    }
}
