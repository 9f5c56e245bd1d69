//! A comparison in one sentence.

use runs::metrics::{DUET_LATENCY, SERVER_CPU, STARTUP, Statistic, Total};

use super::SideId::Candidate;
use super::cautions::Caution;
use super::change::Test;
use super::counts::MIN_RISE_POINTS;
use super::{Change, Comparison, NEAR_ALARM, Section, Verdict};
use crate::text::{count, distinct, from_to, in_mid_sentence, percent};

type Found<'a> = (&'a Section, &'a Change);

impl Comparison {
    /// Such as "Median TTFT is 16.5% worse (27.0 → 31.5 ms); median TPOT is 6.4% better (…)".
    pub fn headline(&self) -> String {
        let mut answer = match (self.verdict(), self.culprit()) {
            (Verdict::Regression | Verdict::Suspected | Verdict::Improved, Some(cost)) if is_cost(cost.1) => {
                format!("{}; {}", self.what_users_feel(), in_mid_sentence(&self.moved(cost, "is")))
            }
            (Verdict::Regression | Verdict::Suspected, Some(loss)) => self.loss_and_gain(loss),
            (Verdict::Improved, Some(gain)) => format!("{}; {}", self.moved(gain, "is"), self.cleared()),
            (Verdict::Inconclusive, _) if !self.gaps.is_empty() => {
                format!("no verdict, since {}", self.gaps[0])
            }
            (Verdict::Inconclusive, open) => match self.large_and_unsettled().next().or(open) {
                Some(open) => self.open_question(open),
                None => self.cleared(),
            },
            _ => self.cleared(),
        };
        if let Some([base, candidate]) = self.worst_section().fleets
            && base.replicas != candidate.replicas
        {
            let replicas = count(candidate.replicas as usize, "replica");
            answer += &format!("; {} req/s takes {replicas} instead of {}", base.target_rate, base.replicas);
        }
        let classes = self.sections.iter().flat_map(Section::class_verdicts);
        let named = self.culprit().and_then(|(_, change)| change.metric.class.as_deref());
        let hurt = distinct(classes.filter(|(_, verdict)| verdict.is_alarm()).map(|(class, _)| class));
        if hurt.iter().any(|&class| Some(class) != named) {
            answer += &format!("; classes with a regression: {}", hurt.join(", "));
        }
        if !self.verdict().is_alarm() && self.cautions.contains(&Caution::MostlyLooping) {
            answer += "; most replies of both sides loop, so they were not shown to be sound";
        }
        let is_same_server =
            self.cautions.iter().any(|caution| matches!(caution, Caution::SameServer { .. }));
        if is_same_server && self.verdict().is_alarm() {
            answer = format!("one server was compared with itself; {}", in_mid_sentence(&answer));
        }
        answer + &self.simulated().mark()
    }

    /// The scenario of the change that speaks for the verdict, or else the first.
    pub fn worst_section(&self) -> &Section {
        self.culprit().map_or(&self.sections[0], |(section, _)| section)
    }

    /// The change that speaks for the verdict.
    pub(super) fn culprit(&self) -> Option<Found<'_>> {
        let verdict = self.verdict();
        speaker(self.gated().filter(|(_, change)| change.effect == verdict))
    }

    /// What became of latency and throughput, where only a cost such as memory or start-up time decides the verdict.
    fn what_users_feel(&self) -> String {
        let speeds = || self.gated().filter(|(_, change)| change.metric.slack().is_none());
        let with = |verdict| speaker(speeds().filter(|(_, change)| change.effect == verdict));
        if let Some(suspect) = with(Verdict::Suspected) {
            return self.moved(suspect, "looks");
        }
        match (with(Verdict::Improved), with(Verdict::Inconclusive)) {
            (Some(gain), _) => self.moved(gain, "is"),
            (None, Some(_)) => "no regression was shown in latency or throughput".into(),
            (None, None) => "latency and throughput are no worse".into(),
        }
    }

    fn loss_and_gain(&self, loss: Found) -> String {
        let latency = |change: &Change| change.metric.of_latency.map(|(latency, _)| latency);
        // A huge regression ends `ab` before a gain can pass its test, so one that every pair shows counts too.
        let is_shown = |change: &Change| {
            change.verdict == Verdict::Improved
                || (change.decides
                    && change.slowdowns.len() > 1
                    && change.slowdowns.iter().all(|&one| one < 1.0))
        };
        let gains = self.gated().filter(|&found @ (_, change)| {
            let is_gain = change.loss() < 0.0 && is_large(found) && !loss.1.metric.is_counted();
            is_gain && (is_shown(change) || is_untested_gain(change))
        });
        let gain = gains.min_by_key(|(_, change)| (is_tail(change), latency(change) == latency(loss.1)));
        let Some(gain) = gain else { return self.moved(loss, "is") };
        let trade = if is_shown(gain.1) || gain.1.stands_out() { ": a trade" } else { "" };
        format!("{}; {}{trade}", self.moved(loss, "is"), in_mid_sentence(&self.moved(gain, "is")))
    }

    fn open_question(&self, found @ (section, change): Found) -> String {
        let size = section.evidence.size();
        if (is_large(found) && change.loss() > 0.0) || change.is_large_and_unsettled() {
            return format!("{}, which could be noise; {size}", self.moved(found, "looks"));
        }
        let gain = self.gated().find(|(_, change)| change.effect == Verdict::Improved);
        let untested_gain = self.gated().find(|(_, change)| change.decides && is_untested_gain(change));
        let gain = match (gain, untested_gain) {
            (Some(gain), _) => format!(". {}", self.moved(gain, "is")),
            (None, Some(gain)) => format!(". {}, which could be noise", self.moved(gain, "looks")),
            (None, None) => String::new(),
        };
        if matches!(change.test, Test::BetweenRuns { .. }) {
            let title = in_mid_sentence(&change.metric.title);
            let threshold = percent(change.threshold);
            return format!("{size} cannot rule out a regression of {threshold} in {title}{gain}");
        }
        if self.cautions.contains(&Caution::NoTtft) {
            return format!("neither side has a TTFT, so a regression in it would go unseen; {size}{gain}");
        }
        format!("no regression seen; {size}{gain}")
    }

    /// What was ruled out: the threshold in the deciding metrics, and perhaps only a larger regression in the rest.
    fn cleared(&self) -> String {
        let is_speed = |change: &Change| !change.metric.is_counted() && change.metric.slack().is_none();
        let speeds = || self.gated().filter(|(_, change)| is_speed(change));
        let threshold = speeds().next().map_or(self.threshold_percent, |(_, change)| change.threshold);
        let of_duet = |total: Total| {
            let in_duets = self.gated().filter(|(section, _)| section.evidence.duet_cores.is_some());
            in_duets.map(|(_, change)| change).find(|change| change.metric == total.metric())
        };
        if let Some((cpu, latency)) = of_duet(SERVER_CPU).zip(of_duet(DUET_LATENCY)) {
            return format!(
                "no regression of {} in CPU time, nor of {} in latency while both servers ran at once",
                percent(cpu.threshold),
                percent(latency.threshold)
            );
        }
        let (worse, size) = if speeds().all(|(_, change)| change.threshold == threshold) {
            (format!("{} worse", percent(threshold)), format!("of {}", percent(threshold)))
        } else {
            ("worse by its threshold".into(), "as large as its threshold".into())
        };
        if self.gated().all(|(_, change)| change.verdict < Verdict::Inconclusive) {
            let wider = self.gated().filter(|(_, change)| !is_speed(change) && change.threshold > threshold);
            let wider: Vec<_> = wider.filter(|(_, change)| !change.metric.is_counted()).collect();
            let aside = match wider[..] {
                [] => "",
                _ if wider.iter().all(|(_, change)| change.metric == STARTUP.metric()) => ", start-up aside",
                _ => ", apart from the wider limits on start-up, CPU time and memory",
            };
            return format!("no gated metric is {worse}{aside}");
        }
        let deciding = self.gated().filter(|(_, change)| {
            change.decides && !change.metric.is_counted() && change.metric.class.is_none()
        });
        let mut titles = distinct(deciding.map(|(_, change)| in_mid_sentence(&change.metric.title)));
        let last = titles.pop().unwrap_or_default();
        let titles = if titles.is_empty() { last } else { format!("{} or {last}", titles.join(", ")) };
        let loosest = self.sections.iter().flat_map(Section::loose_bounds).max_by(|a, b| a.1.total_cmp(&b.1));
        let rest = loosest.map_or(String::new(), |(change, most)| {
            format!(
                "; in the other metrics, none above {}% ({})",
                most.ceil(),
                in_mid_sentence(&change.metric.title)
            )
        });
        format!("no regression {size} in {titles}{rest}")
    }

    pub(super) fn moved(&self, (section, change): Found, verb: &str) -> String {
        let way = if change.loss() > 0.0 { "worse" } else { "better" };
        let unit = if change.metric.is_counted() { " points" } else { "%" };
        let figures = from_to(change.base, change.candidate, change.metric.unit);
        let place =
            if self.sections.len() > 1 { format!(" in [{}]", section.heading()) } else { String::new() };
        if let (Test::Leaks(_), Some(growth)) = (change.test, &section.growth[Candidate]) {
            return format!("Memory leaks in {} ({figures} a request){place}", growth.process);
        }
        format!("{} {verb} {:.1}{unit} {way} ({figures}){place}", change.metric.title, change.loss().abs())
    }
}

impl Section {
    /// The changes that raised an alarm or, with none, came near to one, and those that are too large to pass. The
    /// first speaks for the rest.
    pub fn concerns(&self) -> Vec<&Change> {
        let gated = || self.changes.iter().filter(|change| change.gated);
        let has_alarm = gated().any(|change| change.verdict.is_alarm());
        let is_concern = |change: &&Change| {
            change.verdict.is_alarm()
                || change.is_large_and_unsettled()
                || (!has_alarm && is_near_alarm(change))
        };
        let mut concerns: Vec<_> = gated().filter(is_concern).collect();
        let worst = concerns.iter().map(|change| change.verdict).max();
        let gravest = concerns.iter().filter(|change| Some(change.verdict) == worst);
        if let Some((_, lead)) = speaker(gravest.map(|&change| (self, change))) {
            concerns.sort_by_key(|change| change.metric != lead.metric);
        }
        concerns
    }
}

fn is_near_alarm(change: &Change) -> bool {
    let thresholds = if change.p_value().is_some_and(|p| p <= NEAR_ALARM) { 1.0 } else { 2.0 };
    let is_speed = !change.metric.is_counted() && !matches!(change.test, Test::Leaks(_));
    is_speed && change.loss() > thresholds * change.threshold
}

/// The weightiest of changes that have one verdict.
fn speaker<'a>(changes: impl Iterator<Item = Found<'a>>) -> Option<Found<'a>> {
    let weight = |found @ (_, change): Found| {
        let size = if change.verdict == Verdict::Improved { -change.loss() } else { change.loss() };
        // Failures and bad replies come first, then a duet's CPU time, then the other deciding metrics, then tails, and costs last.
        let large = (is_large(found) && size > 0.0) || change.verdict.is_alarm();
        let is_counted = change.metric.is_counted();
        (
            large,
            large == is_counted,
            is_deciding_cpu(change),
            change.decides,
            !is_cost(change),
            !is_tail(change),
            size,
        )
    };
    changes.reduce(|most, next| if weight(next) > weight(most) { next } else { most })
}

/// Whether it is something that a server's operator pays, and that its users do not feel.
fn is_cost(change: &Change) -> bool {
    change.metric.slack().is_some() && !change.decides
}

fn is_deciding_cpu(change: &Change) -> bool {
    change.decides && change.metric == SERVER_CPU.metric()
}

fn is_large((_, change): Found) -> bool {
    match change.test {
        Test::Leaks(leaks) => leaks.concern(change.threshold).is_some(),
        Test::Counts(counts) => counts.is_in_doubt() || counts.rise() <= -MIN_RISE_POINTS,
        _ => change.loss().abs() > change.threshold,
    }
}

/// Too few runs prove no gain, but one in a mean or a median is still reported.
fn is_untested_gain(change: &Change) -> bool {
    if change.loss() >= -change.threshold || is_tail(change) {
        return false;
    }
    change.p_value().is_none() || change.stands_out()
}

fn is_tail(change: &Change) -> bool {
    matches!(change.metric.of_latency, Some((_, Statistic::Percentile(_))))
}
