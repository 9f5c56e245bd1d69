//! An alert's size and its headline, which stay the same from night to night.

use std::fmt;

use runs::metrics::Metric;

use super::{Commit, Confidence, Effect, Regression, State};
use crate::text::{distinct, from_to, in_mid_sentence, shortened, some_of};

const MAX_SUBJECT_CHARS: usize = 100;

impl Regression {
    /// Such as "chat, rag: median TPOT +71% (14.0 → 23.9 ms)".
    pub fn headline(&self) -> String {
        let scenarios = distinct(self.effects.iter().map(|effect| effect.scenario.clone()));
        let simulated = if self.effects.iter().any(|effect| effect.simulated) { " [simulated]" } else { "" };
        format!("{}: {}{simulated}", some_of(&scenarios, 3), self.effects[0])
    }
}

impl Effect {
    /// The metric that it names.
    pub fn metric(&self) -> Metric {
        Metric::named(&self.metric)
            .unwrap_or_else(|| unreachable!("an alert's metrics are checked when it is read"))
    }

    /// The signed change, which a base of zero does not have.
    pub fn change_percent(&self) -> Option<f64> {
        (self.before > 0.0).then(|| 100.0 * (self.after / self.before - 1.0))
    }

    /// How much worse it is, in percent or, for a counted metric, in points.
    pub fn loss(&self) -> f64 {
        let rise = if self.metric().is_counted() { None } else { self.change_percent() };
        rise.unwrap_or(self.after - self.before).abs()
    }

    /// Whether it is under twice the threshold, so that one night's noise could hide it.
    pub(crate) fn is_small(&self) -> bool {
        self.loss() < 2.0 * self.threshold_percent
    }

    /// Whether `value` is clearly worse still than the level that it left. The margin is 5 points for a counted metric.
    pub(crate) fn is_exceeded_by(&self, value: f64) -> bool {
        let metric = self.metric();
        let margin = if metric.is_counted() { 5.0 } else { 2.0 * self.threshold_percent };
        metric.cost(value) > metric.cost(self.after) * (1.0 + margin / 100.0)
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metric = self.metric();
        let size = match self.change_percent().filter(|_| !metric.is_counted()) {
            Some(percent) if percent.abs() < 10.0 => format!("{percent:+.1}%"),
            Some(percent) => format!("{percent:+.0}%"),
            None => format!("{:+.1} points", self.after - self.before),
        };
        let (title, verb) = (in_mid_sentence(&metric.title), if self.is_creep { " crept" } else { "" });
        write!(f, "{title}{verb} {size} ({})", from_to(self.before, self.after, metric.unit))
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [subject, author] = [&self.subject, &self.author].map(|text| shortened(text, MAX_SUBJECT_CHARS));
        write!(f, "{:.7} \"{subject}\" by {author}", self.id)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Confirmed => "Confirmed by interleaved runs",
            Self::Unsettled => "Suspected: interleaved runs could not tell",
            Self::BeyondNoise => "Beyond the noise between nights, and not tested side by side",
            Self::Suspected => "Suspected, and not tested side by side",
        })
    }
}
