//! The two sides of a comparison.

use std::fmt;
use std::ops::{Index, IndexMut};

use runs::RunData;

use super::gap::Gap;

/// The runs of one version.
#[derive(Clone, Debug, Default)]
pub struct Side {
    /// What the user calls it.
    pub name: String,
    /// Its runs, of any scenarios.
    pub runs: Vec<RunData>,
    /// What a reader should know about how they were chosen.
    pub warnings: Vec<String>,
    /// Why each run that belongs to it could not be used.
    pub unreadable: Vec<String>,
    /// What else it was to have, and lacks. Each keeps a comparison from passing.
    pub gaps: Vec<Gap>,
}

/// Names a side. It indexes any array that holds the base's item and then the candidate's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SideId {
    /// The version that the other is measured against.
    Base,
    /// The version under test.
    Candidate,
}

impl SideId {
    /// Both, in the order of such an array.
    pub const BOTH: [Self; 2] = [Self::Base, Self::Candidate];

    /// The opposite side.
    pub fn other(self) -> Self {
        match self {
            Self::Base => Self::Candidate,
            Self::Candidate => Self::Base,
        }
    }
}

impl<T> Index<SideId> for [T; 2] {
    type Output = T;

    fn index(&self, side: SideId) -> &T {
        &self[side as usize]
    }
}

impl<T> IndexMut<SideId> for [T; 2] {
    fn index_mut(&mut self, side: SideId) -> &mut T {
        &mut self[side as usize]
    }
}

impl fmt::Display for SideId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Base => "base",
            Self::Candidate => "candidate",
        })
    }
}
