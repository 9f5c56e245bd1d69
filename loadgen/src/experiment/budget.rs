//! The time that a command may take.

use std::fmt;
use std::time::{Duration, Instant};

/// The moment at which a command's time ends, if it has a limit.
#[derive(Clone, Copy, Debug)]
pub struct Budget(Option<Instant>);

/// The error that ends a search when its budget has no room for another trial.
#[derive(Debug)]
pub struct OutOfTime;

impl Budget {
    pub const UNLIMITED: Self = Self(None);

    pub fn from_now(time: Option<Duration>) -> Self {
        Self(time.map(|time| Instant::now() + time))
    }

    /// This budget or, if it is unlimited, one of `time` from now.
    pub fn or_from_now(self, time: Duration) -> Self {
        if self.0.is_some() { self } else { Self::from_now(Some(time)) }
    }

    /// A budget with this `share` of the time that is left.
    pub fn share(self, share: f64) -> Self {
        Self::from_now(self.left().map(|left| left.mul_f64(share)))
    }

    pub fn end(self) -> Option<Instant> {
        self.0
    }

    pub fn left(self) -> Option<Duration> {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// Whether something that takes `time` would end within the budget if it began now.
    pub fn has_room_for(self, time: Duration) -> bool {
        self.left().is_none_or(|left| time < left)
    }

    pub fn is_spent(self) -> bool {
        !self.has_room_for(Duration::ZERO)
    }

    /// Fails unless there is room for `time`.
    pub fn require(self, time: Duration) -> Result<(), OutOfTime> {
        if self.has_room_for(time) { Ok(()) } else { Err(OutOfTime) }
    }
}

impl fmt::Display for OutOfTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the budget ended")
    }
}

impl std::error::Error for OutOfTime {}
