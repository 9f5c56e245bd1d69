//! A point in the space that a hunt searches, and the properties that it is made of.

use std::fmt;

use serde_json::{Map, Value};

use crate::spec::{Feature, Features};

/// The burstiness of a bursty workload's arrivals.
pub const BURSTINESS: f64 = 0.3;

/// A quantity that a workload may have more of than the plainest one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Axis {
    InputLen,
    OutputLen,
    Concurrency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    Feature(Feature),
    Level(Axis, u32),
    /// Requests come in bursts with pauses between them, where otherwise each follows the last at once.
    Bursty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    pub features: Features,
    levels: [u32; 3],
    pub is_bursty: bool,
}

impl Axis {
    pub const ALL: [Self; 3] = [Self::InputLen, Self::OutputLen, Self::Concurrency];

    /// Its level in the plainest workload, and the highest that is ever tried.
    pub fn range(self) -> (u32, u32) {
        [(64, 16384), (8, 2048), (1, 256)][self as usize]
    }
}

impl Default for Workload {
    fn default() -> Self {
        Self { features: Features::default(), levels: Axis::ALL.map(|axis| axis.range().0), is_bursty: false }
    }
}

impl Workload {
    pub fn level(self, axis: Axis) -> u32 {
        self.levels[axis as usize]
    }

    pub fn with(mut self, property: Property) -> Self {
        match property {
            Property::Feature(feature) => self.features = self.features.with(feature),
            Property::Level(axis, level) => self.levels[axis as usize] = level,
            Property::Bursty => self.is_bursty = true,
        }
        self
    }

    /// `feature` must be one that none of its others needs.
    pub fn without(self, feature: Feature) -> Self {
        Self { features: self.features.without(feature), ..self }
    }

    pub fn without_bursts(self) -> Self {
        Self { is_bursty: false, ..self }
    }

    pub fn has(self, property: Property) -> bool {
        self.with(property) == self
    }

    /// Whether it has all that `other` has, and at least as much of each.
    pub fn includes(self, other: Self) -> bool {
        let is_as_large = Axis::ALL.into_iter().all(|axis| self.level(axis) >= other.level(axis));
        is_as_large && self.features.includes(other.features) && self.is_bursty >= other.is_bursty
    }

    /// Whether the two differ only in how far they raise the same axes.
    pub fn is_like(self, other: Self) -> bool {
        let shape = |workload: Self| {
            (workload.features, workload.is_bursty, Vec::from_iter(workload.raised().map(|(axis, _)| axis)))
        };
        shape(self) == shape(other)
    }

    /// The axes on which it is above the plainest workload, with its levels.
    pub fn raised(self) -> impl Iterator<Item = (Axis, u32)> {
        Axis::ALL.into_iter().zip(self.levels).filter(|(axis, level)| *level > axis.range().0)
    }

    pub fn trigger(self) -> Map<String, Value> {
        let mut trigger = Map::new();
        if !self.features.is_plain() {
            trigger.insert("feature".into(), self.features.to_string().into());
        }
        for (axis, level) in self.raised() {
            let key = match axis {
                Axis::InputLen => "min_input_len",
                Axis::OutputLen => "min_output_len",
                Axis::Concurrency => "min_concurrency",
            };
            trigger.insert(key.into(), level.into());
        }
        if self.is_bursty {
            trigger.insert("burstiness".into(), BURSTINESS.into());
        }
        trigger
    }
}

/// Such as "requests with stop strings and prompts of 512 tokens".
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = |(axis, level)| match axis {
            Axis::InputLen => format!("prompts of {level} tokens"),
            Axis::OutputLen => format!("replies of {level} tokens"),
            Axis::Concurrency => format!("a concurrency of {level}"),
        };
        let mut parts: Vec<_> =
            self.features.words().map(String::from).chain(self.raised().map(level)).collect();
        if self.is_bursty {
            parts.push("bursty arrivals".into());
        }
        match parts.split_last() {
            None => f.write_str("plain requests"),
            Some((only, [])) => write!(f, "requests with {only}"),
            Some((last, others)) => write!(f, "requests with {} and {last}", others.join(", ")),
        }
    }
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Feature(feature) => f.write_str(feature.name()),
            Self::Level(axis, level) => {
                write!(f, "{} {level}", ["input", "output", "concurrency"][*axis as usize])
            }
            Self::Bursty => f.write_str("bursts"),
        }
    }
}
