//! Samples the server's CPU time and memory during a run.

use std::collections::BTreeMap;
use std::time::Duration;

use runs::{Growth, GrowthKind, MemoryPoint, Run, Tally, Trend};

use super::observer::{Observer, Sending};
use crate::server::{LiveServer, Memory, Meter, gauges};

/// A long run halves its points, and takes them half as often, whenever it has this many.
const MAX_POINTS: usize = 128;
/// DCGM renews its figures no faster than this.
const GPU_PERIOD: Duration = Duration::from_secs(1);

pub struct UsageWatch<'a> {
    server: &'a LiveServer,
    meter: Box<dyn Meter + 'a>,
    cpu_before: Option<Duration>,
    cpu_after: Option<Duration>,
    /// The requests that were served in the slices that have ended.
    served: u64,
    peak_mb: f64,
    first: Memory,
    last: Option<Memory>,
    points: Vec<MemoryPoint>,
    requests_between_points: u64,
}

/// Reads the memory of the GPUs from DCGM's exporters.
pub struct GpuMemoryWatch<'a> {
    server: &'a LiveServer,
    peak_mb: Option<f64>,
}

impl<'a> UsageWatch<'a> {
    /// Returns `None` if the server's memory cannot be seen.
    pub fn new(server: &'a LiveServer) -> Option<Self> {
        let mut meter = server.meter()?;
        let first = meter.memory()?;
        Some(Self {
            server,
            cpu_before: meter.cpu_time(),
            cpu_after: None,
            meter,
            served: 0,
            peak_mb: first.resident_mb,
            points: vec![MemoryPoint { requests: 0, mb: first.all_private_mb() }],
            first,
            last: None,
            requests_between_points: 1,
        })
    }

    /// It adds a point if at least `spacing` requests have been served since the last.
    fn sample(&mut self, requests: u64, spacing: u64) {
        let Some(memory) = self.meter.memory() else { return };
        self.peak_mb = self.peak_mb.max(memory.resident_mb);
        let last_point = self.points[self.points.len() - 1];
        if requests >= last_point.requests + spacing {
            self.points.push(MemoryPoint { requests, mb: (1e3 * memory.all_private_mb()).round() / 1e3 });
        }
        if self.points.len() > MAX_POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
            self.requests_between_points = 2 * requests / MAX_POINTS as u64;
        }
        self.last = Some(memory);
    }

    /// Steady growth is left as too short to tell, since only repeated prompts can show what it is.
    fn growth(&self) -> Option<Growth> {
        let last = self.last.as_ref()?;
        let mut by_name = BTreeMap::<&str, f64>::new();
        for (name, mb) in &last.private_mb {
            *by_name.entry(name).or_default() += mb;
        }
        for (name, mb) in &self.first.private_mb {
            *by_name.entry(name).or_default() -= mb;
        }
        let (process, _) = by_name.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Growth {
            kind: if Trend::of(&self.points) == Trend::Level {
                GrowthKind::Level
            } else {
                GrowthKind::TooShort
            },
            grown_mb: last.all_private_mb() - self.first.all_private_mb(),
            process: process.into(),
        })
    }
}

impl Observer for UsageWatch<'_> {
    fn watch(&mut self, sending: &Sending) {
        while sending.continues_after(self.meter.period()) {
            self.sample(self.served + sending.served(), self.requests_between_points);
        }
        self.cpu_after = self.meter.cpu_time_after_work().map(|cpu| cpu.time);
        self.served += sending.served();
        self.sample(self.served, 1);
    }

    fn finish(self: Box<Self>, run: &mut Run, _: &Tally) {
        // A process that ends takes its CPU time along, and its replacement starts from nothing.
        let cpu_time =
            self.cpu_after.zip(self.cpu_before).and_then(|(after, before)| after.checked_sub(before));
        let cpu_time = cpu_time.filter(|_| self.served > 0 && run.cut_short.is_none());
        let usage = run.server.usage.get_or_insert_default();
        usage.source = Some(self.meter.source());
        usage.cpu_ms_per_request = cpu_time.map(|time| runs::sample::ms(time) / self.served as f64);
        usage.peak_memory_mb = Some(self.peak_mb);
        usage.uses_gpu = self.server.process_tree().is_some_and(|tree| tree.uses_gpu());
        usage.growth = self.growth();
        usage.memory = self.points;
    }
}

impl<'a> GpuMemoryWatch<'a> {
    /// Returns `None` if no exporter gives the memory of GPUs.
    pub fn new(server: &'a LiveServer) -> Option<Self> {
        let is_given = server.exporters.iter().any(|exporter| exporter.has_gpu_memory);
        is_given.then_some(Self { server, peak_mb: None })
    }

    /// A sum that lacks a host would be too small, so it counts only if all of them answer.
    fn sample(&mut self) {
        let hosts = self.server.exporters.iter().filter(|exporter| exporter.has_gpu_memory);
        let now_mb: Option<f64> = hosts.map(|exporter| gauges::gpu_memory_mb(&exporter.read()?)).sum();
        self.peak_mb = self.peak_mb.into_iter().chain(now_mb).reduce(f64::max);
    }
}

impl Observer for GpuMemoryWatch<'_> {
    fn watch(&mut self, sending: &Sending) {
        while sending.continues_after(GPU_PERIOD) {
            self.sample();
        }
        self.sample();
    }

    fn finish(self: Box<Self>, run: &mut Run, _: &Tally) {
        run.server.usage.get_or_insert_default().peak_gpu_memory_mb = self.peak_mb;
    }
}
