//! Samples the server's `/metrics` during a run.

use std::time::{Duration, Instant};

use runs::{Gauges, Run, Tally};

use super::observer::{Observer, Sending};
use crate::server::{LiveServer, gauges};

const FIRST_PERIOD: Duration = Duration::from_millis(500);
/// A long run halves its samples, and doubles their period, whenever it has this many.
const MAX_SAMPLES: usize = 512;

pub struct GaugeSampler<'a> {
    server: &'a LiveServer,
    preemptions_before: f64,
    start: Instant,
    period: Duration,
    samples: Vec<Gauges>,
}

impl<'a> GaugeSampler<'a> {
    /// Returns `None` if the server has no metrics that we know.
    pub fn new(server: &'a LiveServer) -> Option<Self> {
        let before =
            Some(gauges::of_workers(&server.metrics()?)).filter(|read| *read != Gauges::default())?;
        let preemptions_before = before.preemptions.unwrap_or(0.0);
        Some(Self {
            server,
            preemptions_before,
            start: Instant::now(),
            period: FIRST_PERIOD,
            samples: Vec::new(),
        })
    }
}

impl Observer for GaugeSampler<'_> {
    fn watch(&mut self, sending: &Sending) {
        let mut continues = true;
        while continues {
            continues = sending.continues_after(self.period);
            if let Some(now) = self.server.metrics().map(|texts| gauges::of_workers(&texts)) {
                let preemptions = now.preemptions.map(|total| (total - self.preemptions_before).max(0.0));
                self.samples.push(Gauges {
                    at_s: self.start.elapsed().as_millis() as f64 / 1e3,
                    preemptions,
                    ..now
                });
            }
            if self.samples.len() == MAX_SAMPLES {
                self.samples = self.samples.iter().copied().skip(1).step_by(2).collect();
                self.period *= 2;
            }
        }
    }

    fn finish(self: Box<Self>, run: &mut Run, _: &Tally) {
        run.server.samples = self.samples;
    }
}
