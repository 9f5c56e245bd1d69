//! A comparison in one sentence, and what would make it surer.

use runs::metrics::Statistic;

use super::change::Test;
use super::evidence::{Method, Trust};
use super::judge::{FAILURE_POINTS, MOST_RUNS};
use super::{Change, Comparison, Section, Verdict};
use crate::text::{count, from_to};

type Found<'a> = (&'a Section, &'a Change);

impl Comparison {
    /// Such as "Median TTFT is 16.5% worse (27.0 → 31.5 ms); median TPOT is 6.4% better (…)".
    pub fn headline(&self) -> String {
        let answer = match (self.verdict(), self.culprit()) {
            (Verdict::Regression | Verdict::Suspected, Some(loss)) => self.loss_and_gain(loss),
            (Verdict::Improved, Some(gain)) => format!("{}; {}", self.moved(gain, "is"), self.cleared()),
            (Verdict::Inconclusive, Some(open)) => self.open_question(open),
            _ => self.cleared(),
        };
        if self.is_simulated() { answer + " [simulated]" } else { answer }
    }

    /// What would settle an inconclusive verdict, or confirm a suspected one.
    pub fn advice(&self) -> Option<String> {
        let (section, _) = self.culprit()?;
        let evidence = &section.evidence;
        let unit = if matches!(evidence.method, Method::Pairs { .. }) { "more pair" } else { "more run" };
        let a_side = if unit == "more run" { " a side" } else { "" };
        Some(match (self.verdict(), self.more_runs()) {
            (Verdict::Unchanged | Verdict::Improved | Verdict::Regression, _) => return None,
            _ if evidence.trust > Trust::Partial => "To settle it, mend what the warnings name.".into(),
            (Verdict::Suspected, _) => {
                "To confirm it, run both versions interleaved with `loadgen ab`.".into()
            }
            _ if matches!(evidence.method, Method::History { .. }) => {
                "To settle it, run both versions interleaved with `loadgen ab`.".into()
            }
            (_, Some(more)) if !evidence.sees_noise_between_runs() => format!(
                "To settle it, make at least {} a side, each on a fresh server, or use `loadgen ab`.",
                count(more, unit)
            ),
            (_, Some(more)) => format!("About {}{a_side} would settle it, at this noise.", count(more, unit)),
            (_, None) => format!(
                "Even {MOST_RUNS} runs a side would not settle it: the change is too near the threshold for \
                 this noise. Use longer runs, a quieter machine or another --threshold."
            ),
        })
    }

    /// How many more runs a side should settle every open metric.
    pub fn more_runs(&self) -> Option<usize> {
        let open = self.gated().filter(|(_, change)| change.verdict == Verdict::Inconclusive);
        let needs: Option<Vec<_>> = open.map(|(_, change)| change.more_runs).collect();
        needs?.into_iter().max().filter(|_| self.verdict() == Verdict::Inconclusive)
    }

    /// Each scenario with worries, the one that speaks for them, and that in words; the gravest first.
    pub fn worries(&self) -> Vec<(&Section, &Change, String)> {
        let of_section = |place: usize| {
            let section = &self.sections[place];
            let worries = section.worries();
            let verdict = worries.iter().map(|change| change.verdict).max()?;
            speaker(worries.into_iter().map(|change| (section, change)), verdict)
        };
        let mut found: Vec<_> = (0..self.sections.len()).filter_map(of_section).collect();
        found.sort_by(|a, b| b.1.verdict.cmp(&a.1.verdict).then(b.1.loss().total_cmp(&a.1.loss())));
        found.into_iter().map(|found| (found.0, found.1, self.moved(found, "is"))).collect()
    }

    /// The change that speaks for the verdict.
    pub(super) fn culprit(&self) -> Option<Found<'_>> {
        speaker(self.gated(), self.verdict())
    }

    fn loss_and_gain(&self, loss: Found) -> String {
        let latency = |change: &Change| change.metric.of_latency.map(|(latency, _)| latency);
        // With no interval a centre's gain is only reported, as the loss is; any other must have passed its test.
        let gains = self.gated().filter(|&found @ (_, change)| {
            let untested =
                change.p_value().is_none() && change.loss() < 0.0 && is_large(found) && !is_tail(change);
            change.verdict == Verdict::Improved || (untested && !loss.1.is_failure_rate())
        });
        let gain = gains.min_by_key(|(_, change)| (is_tail(change), latency(change) == latency(loss.1)));
        let Some(gain) = gain else { return self.moved(loss, "is") };
        let trade = if gain.1.verdict == Verdict::Improved { ": a trade" } else { "" };
        format!("{}; {}{trade}", self.moved(loss, "is"), in_mid_sentence(&self.moved(gain, "is")))
    }

    fn open_question(&self, found @ (section, change): Found) -> String {
        let evidence = &section.evidence;
        if let Some(doubt) = evidence.doubt.filter(|_| evidence.trust > Trust::Partial) {
            return format!("no verdict, since {}", doubt.effect().1);
        }
        if is_large(found) && change.loss() > 0.0 {
            return format!("{}, which could be noise; {}", self.moved(found, "looks"), evidence.size());
        }
        let gain = self.gated().find(|(_, change)| change.verdict == Verdict::Improved);
        let gain = gain.map_or(String::new(), |gain| format!(". {}", self.moved(gain, "is")));
        if matches!(change.test, Test::BetweenRuns { .. }) {
            let (title, threshold) = (in_mid_sentence(&change.metric.title), section.threshold_percent);
            return format!("{} cannot rule out a loss of {threshold}% in {title}{gain}", evidence.size());
        }
        format!("no loss seen; {}{gain}", evidence.size())
    }

    fn cleared(&self) -> String {
        format!("no gated metric is {}% worse", self.threshold_percent)
    }

    fn moved(&self, (section, change): Found, verb: &str) -> String {
        let way = if change.loss() > 0.0 { "worse" } else { "better" };
        let unit = if change.is_failure_rate() { " points" } else { "%" };
        let figures = from_to(change.base, change.candidate, change.metric.unit);
        let place = if self.sections.len() > 1 { format!(" in [{}]", section.title) } else { String::new() };
        format!("{} {verb} {:.1}{unit} {way} ({figures}){place}", change.metric.title, change.loss().abs())
    }
}

/// The weightiest of the changes that have this verdict.
fn speaker<'a>(changes: impl Iterator<Item = Found<'a>>, verdict: Verdict) -> Option<Found<'a>> {
    let weight = |found @ (_, change): Found| {
        let size = if verdict == Verdict::Improved { -change.loss() } else { change.loss() };
        // Failures come first, and a tail speaks only when no centre does.
        let large = is_large(found) && size > 0.0;
        (large, large && change.is_failure_rate(), !is_tail(change), size)
    };
    let alike = changes.filter(|(_, change)| change.verdict == verdict);
    alike.reduce(|most, next| if weight(next) > weight(most) { next } else { most })
}

fn is_large((section, change): Found) -> bool {
    change.loss().abs() > if change.is_failure_rate() { FAILURE_POINTS } else { section.threshold_percent }
}

fn is_tail(change: &Change) -> bool {
    matches!(change.metric.of_latency, Some((_, Statistic::Percentile(_))))
}

/// Without its capital, unless that belongs to a name such as P99.
fn in_mid_sentence(text: &str) -> String {
    match text.split_at_checked(1) {
        Some((first, rest)) if rest.starts_with(char::is_lowercase) => first.to_lowercase() + rest,
        _ => text.into(),
    }
}
