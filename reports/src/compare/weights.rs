//! How the metrics of a comparison share its chance of a false alarm.

use runs::metrics::SERVER_CPU;

use super::{Change, Section};

/// The share of the error rate that the tests against no change get. The rest is left for the intervals
/// that lie past the threshold.
pub const TESTS_SHARE: f64 = 0.8;
/// The weight of all duets' CPU times among those tests. A duet is made to measure that one metric, so a dozen noisier
/// ones must not weaken its test.
const DUET_CPU_WEIGHT: f64 = 0.5;

/// How the gated changes that have a p-value divide the chance of a false alarm. Their weights add up to 1.
pub struct Weights {
    duet_cpus: usize,
    others: usize,
}

impl Weights {
    pub fn among(sections: &[Section]) -> Self {
        let (duet_cpus, others): (Vec<_>, Vec<_>) =
            tested(sections).partition(|(section, change)| is_duet_cpu(section, change));
        Self { duet_cpus: duet_cpus.len(), others: others.len() }
    }

    pub fn of(&self, section: &Section, change: &Change) -> f64 {
        if self.duet_cpus == 0 || self.others == 0 {
            1.0 / (self.duet_cpus + self.others).max(1) as f64
        } else if is_duet_cpu(section, change) {
            DUET_CPU_WEIGHT / self.duet_cpus as f64
        } else {
            (1.0 - DUET_CPU_WEIGHT) / self.others as f64
        }
    }
}

/// The gated changes that have a p-value, in the order of the sections.
pub fn tested(sections: &[Section]) -> impl Iterator<Item = (&Section, &Change)> {
    sections
        .iter()
        .flat_map(Section::with_each_change)
        .filter(|(_, change)| change.gated && change.p_value().is_some())
}

fn is_duet_cpu(section: &Section, change: &Change) -> bool {
    section.evidence.duet_cores.is_some() && change.metric == SERVER_CPU.metric()
}
