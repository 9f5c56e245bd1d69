//! The GPUs' mean power during a run, from DCGM's count of energy.
//!
//! The exporter renews that count only now and then: every 30 seconds by default. So the readings at a run's two ends
//! may be far older than those ends, and the power is taken between the first renewal within the run and the last.

use std::time::{Duration, Instant};

use runs::{Run, Tally};

use super::observer::{Observer, Sending};
use crate::server::{Exporter, LiveServer, gauges};

const PERIOD: Duration = Duration::from_millis(100);
/// The power must be known for this share of a run.
const MIN_COVERED: f64 = 0.5;

pub struct EnergyWatch<'a> {
    hosts: Vec<(&'a Exporter, Meter)>,
    watched: Duration,
}

#[derive(Default)]
struct Meter {
    last_reading: Option<f64>,
    /// When that reading was first seen, if it was seen to replace another.
    renewed: Option<Instant>,
    joules: f64,
    covered: Duration,
}

impl<'a> EnergyWatch<'a> {
    /// Returns `None` if no exporter counts energy.
    pub fn new(server: &'a LiveServer) -> Option<Self> {
        let exporters = server.exporters.iter().filter(|exporter| exporter.has_energy);
        let hosts: Vec<_> = exporters.map(|exporter| (exporter, Meter::default())).collect();
        (!hosts.is_empty()).then_some(Self { hosts, watched: Duration::ZERO })
    }
}

impl Meter {
    fn add(&mut self, reading: Option<f64>, now: Instant) {
        match std::mem::replace(&mut self.last_reading, reading).zip(reading) {
            Some((before, after)) if after == before => {}
            Some((before, after)) if after > before => {
                if let Some(since) = self.renewed.replace(now) {
                    self.joules += after - before;
                    self.covered += now - since;
                }
            }
            _ => self.renewed = None,
        }
    }
}

impl Observer for EnergyWatch<'_> {
    fn watch(&mut self, sending: &Sending) {
        let began = Instant::now();
        // What the GPUs used between two slices was the other side's.
        self.hosts.iter_mut().for_each(|(_, meter)| meter.add(None, began));
        while sending.continues_after(PERIOD) {
            for (exporter, meter) in &mut self.hosts {
                meter.add(exporter.read().and_then(|text| gauges::gpu_joules(&text)), Instant::now());
            }
        }
        self.watched += began.elapsed();
    }

    fn finish(self: Box<Self>, run: &mut Run, _: &Tally) {
        let watts = |(_, meter): &(_, Meter)| {
            (meter.covered > self.watched.mul_f64(MIN_COVERED))
                .then(|| meter.joules / meter.covered.as_secs_f64())
        };
        let total = self.hosts.iter().map(watts).sum::<Option<f64>>();
        run.server.totals.get_or_insert_default().gpu_watts = total;
        if total.is_none() {
            run.workload.notes.push(
                "DCGM renewed its count too seldom to give the energy of this run. Run for longer, or start its exporter with --collect-interval 1000.".into(),
            );
        }
    }
}

#[test]
fn power_is_taken_between_renewals_and_not_between_stale_readings() {
    let (start, mut meter) = (Instant::now(), Meter::default());
    // The count is renewed every 4 s. The GPU was idle before the run, and draws 300 W in it.
    let readings = [50.0, 50.0, 700.0, 700.0, 700.0, 700.0, 1900.0, 1900.0];
    (0..)
        .zip(readings)
        .for_each(|(second, joules)| meter.add(Some(joules), start + Duration::from_secs(second)));
    assert_eq!((meter.joules, meter.covered), (1200.0, Duration::from_secs(4)));
}
