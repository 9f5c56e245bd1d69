//! What would settle a comparison, and what it has ruled out so far.

use runs::Spec;

use super::SideId::{Base, Candidate};
use super::cautions::Caution;
use super::change::Test;
use super::doubt::Trust;
use super::error_rate::last_level;
use super::evidence::{MIN_RUNS, Method};
use super::weights::{TESTS_SHARE, Weights};
use super::{Change, Comparison, DEFAULT_THRESHOLD, Schedule, Section, Verdict};
use crate::stats::Share;
use crate::text::{count, in_mid_sentence, span};

/// Past this many runs a side, more runs are not the answer.
const MOST_RUNS: usize = 200;
/// New runs will give another estimate. A plan leaves this many standard errors of room, so that three
/// metrics all settle about four times in five.
const ROOM: f64 = 1.5;
/// A regression with a larger p-value than this is taken for noise.
const LIKELY_REAL: f64 = 0.05;
/// A latency under this is mostly the jitter of the operating system and the network.
const BURST_MS: f64 = 1.0;

/// So many of the loosest bounds on other metrics are named. The full table has them all.
const LISTED_BOUNDS: usize = 3;

/// The runs a side that should settle a comparison.
struct Plan {
    runs: usize,
    more: usize,
    /// Whether it takes the versions to be equal, and not the change to be as large as it looks.
    if_equal: bool,
}

/// One thing to do. The command may hold a user's text, so it is kept apart from our own words.
pub struct Step {
    pub sentence: String,
    pub command: Option<String>,
}

impl Step {
    fn say(sentence: impl Into<String>) -> Self {
        Self { sentence: sentence.into(), command: None }
    }

    fn run(sentence: &str, command: String) -> Self {
        Self { sentence: sentence.into(), command: Some(command) }
    }
}

impl Comparison {
    /// What to do about the comparison, be it settled or not.
    pub fn next_steps(&self) -> Vec<Step> {
        self.decision_step().into_iter().chain(self.steps_to_settle()).collect()
    }

    /// What would settle an inconclusive verdict, or confirm a suspected one, as one text.
    pub fn advice(&self) -> Option<String> {
        let steps = self.steps_to_settle().into_iter();
        steps
            .flat_map(|step| [step.sentence].into_iter().chain(step.command))
            .reduce(|all, next| format!("{all} {next}"))
    }

    fn decision_step(&self) -> Option<Step> {
        let section = self.worst_section();
        let is_explained = self.sections.iter().any(|section| section.explanation.is_some());
        Some(match self.verdict() {
            _ if !self.missed_limits.is_empty() => {
                Step::say("Hold this version back until it meets its limits.")
            }
            Verdict::Unchanged | Verdict::Improved => {
                Step::say("These runs give no reason to hold this version back.")
            }
            Verdict::Regression if is_explained => return None,
            Verdict::Regression if section.can_be_repeated => Step::run(
                "Hold this version back, unless the change is intended. To find its cause, run:",
                section.spec_to_repeat().command_line("explain"),
            ),
            Verdict::Regression => Step::say(
                "Hold this version back, unless the change is intended. `loadgen explain` can find its cause.",
            ),
            Verdict::Suspected | Verdict::Inconclusive => return None,
        })
    }

    fn steps_to_settle(&self) -> Vec<Step> {
        if self.verdict() != Verdict::Inconclusive {
            return Vec::from_iter(self.how_to_measure_more().map(Step::say));
        }
        if !self.is_comparable() || self.cautions.contains(&Caution::LeakWithoutBase) {
            return vec![Step::say("To settle it, fix what the warnings name.")];
        }
        let mut steps = match self.large_and_unsettled().next() {
            Some((section, _)) => {
                vec![Step::run(
                    "A large regression is not ruled out, so this version does not pass yet. To settle it, run:",
                    self.command_that_would_tell(section),
                )]
            }
            None => Vec::from_iter(self.how_to_measure_more().map(Step::say)),
        };
        let section = self.worst_section();
        if section.duet_would_help && section.can_be_repeated {
            let mut duet = section.spec_to_repeat();
            duet.set("duet", true);
            steps.push(Step::run(
                "These servers work on the CPU, so a duet has far less noise:",
                duet.command_line("ab"),
            ));
        }
        steps
    }

    fn how_to_measure_more(&self) -> Option<String> {
        let (section, change) = self.culprit()?;
        let evidence = &section.evidence;
        Some(match (self.verdict(), self.plan()) {
            (Verdict::Regression | Verdict::Suspected, _) if change.metric.is_counted() => return None,
            (Verdict::Unchanged | Verdict::Improved | Verdict::Regression, _) => return None,
            _ if evidence.trust > Trust::Partial || !self.is_comparable() => {
                "To settle it, fix what the warnings name.".into()
            }
            _ if evidence.is_paired() && !evidence.sees_noise_between_runs() => {
                "To settle it, allow four pairs or more, with --max-pairs and --budget.".into()
            }
            (Verdict::Suspected, _) => {
                "To confirm it, run both versions interleaved with `loadgen ab`.".into()
            }
            _ if matches!(evidence.method, Method::History { .. }) => {
                "To settle it, run both versions interleaved with `loadgen ab`.".into()
            }
            _ if !evidence.sees_noise_between_runs() => format!(
                "To settle it, use `loadgen ab`, or make at least {} a side, each on a fresh server.",
                count(MIN_RUNS - fewest_runs(section), "more run")
            ),
            (_, Some(Plan { runs, if_equal, .. })) => format!(
                "If {}, {} should settle it four times in five at this noise.",
                if if_equal { "the versions are equal" } else { "the change is as large as it looks" },
                match evidence.method {
                    Method::Pairs { .. } => format!("`loadgen ab --max-pairs {runs}`"),
                    _ => format!("{runs} runs a side"),
                }
            ),
            (_, None) if change.metric.of_latency.is_some() && change.base < BURST_MS => format!(
                "That latency is under {BURST_MS} ms, as it is when tokens arrive in bursts, so a few percent of it \
                 are only noise. To settle it, add --min-change-ms {BURST_MS}."
            ),
            (_, None) => format!(
                "Even {MOST_RUNS} runs a side are unlikely to settle it at this noise. Use longer runs, \
                 --resident, a quieter machine or a wider --threshold."
            ),
        })
    }

    /// An interleaved comparison of the scenario, with more pairs if these were interleaved already.
    fn command_that_would_tell(&self, section: &Section) -> String {
        let mut spec = section.spec_to_repeat();
        if matches!(section.evidence.method, Method::Pairs { .. }) {
            spec.set("max_pairs", self.plan().map_or(2 * fewest_runs(section), |plan| plan.runs));
        }
        spec.command_line("ab")
    }

    /// How many more runs a side should settle it.
    pub fn more_runs(&self) -> Option<usize> {
        self.plan().map(|plan| plan.more)
    }

    /// One alarm settles a comparison, but clearing it takes every open metric.
    fn plan(&self) -> Option<Plan> {
        let open: Vec<_> =
            self.gated().filter(|(_, change)| change.effect == Verdict::Inconclusive).collect();
        let can_grow = |section: &Section| {
            section.evidence.trust <= Trust::Partial
                && !matches!(section.evidence.method, Method::History { .. })
        };
        if self.verdict() != Verdict::Inconclusive || !open.iter().all(|(section, _)| can_grow(section)) {
            return None;
        }
        let weights = Weights::among(&self.sections);
        let plans =
            open.iter().map(|&(section, change)| (is_likely_loss(change), plan(section, change, &weights)));
        let (to_show, to_clear): (Vec<_>, Vec<_>) = plans.partition(|(is_loss, _)| *is_loss);
        if !to_show.is_empty() {
            return to_show.into_iter().filter_map(|(_, plan)| plan).min_by_key(|plan| plan.runs);
        }
        let plans: Option<Vec<_>> = to_clear.into_iter().map(|(_, plan)| plan).collect();
        plans?.into_iter().max_by_key(|plan| plan.runs)
    }
}

impl Section {
    /// For a scenario with no alarm: the regressions that its runs leave possible, beyond the deciding metrics.
    pub fn not_ruled_out(&self) -> Vec<String> {
        if self.changes.iter().any(|change| change.verdict.is_alarm()) || self.evidence.trust > Trust::Partial
        {
            return Vec::new();
        }
        let title = |change: &Change| in_mid_sentence(&change.metric.title);
        let mut loosest: Vec<_> = self.loose_bounds().collect();
        loosest.sort_by(|a, b| b.1.total_cmp(&a.1));
        let bounds = loosest
            .into_iter()
            .take(LISTED_BOUNDS)
            .map(|(change, most)| format!("{most:.1}% in {}", title(change)));
        let bounds = Some(bounds.collect::<Vec<_>>().join(", ")).filter(|bounds| !bounds.is_empty());
        let stalls = self.changes.iter().filter_map(|change| {
            Some(format!(
                "A stall: {} was {} in {} of {} of the candidate, and {} in the base.",
                title(change),
                span(change.candidate),
                change.stalled_runs().filter(|&runs| runs > 0)?,
                count(self.evidence.runs[Candidate], "run"),
                span(change.base)
            ))
        });
        let requests = self.changes.iter().find_map(|change| match change.test {
            Test::Counts(counts) => Some(counts.pooled?[Candidate].trials),
            _ => None,
        });
        // The rule of three: if n requests show no failure, the rate is below about 3/n with 95% confidence.
        let rare = requests.filter(|&requests| requests < 300).map(|requests| {
            let percent = 100.0 * (1.0 - 0.05_f64.powf(1.0 / requests as f64));
            format!(
                "A stall, failure or bad reply in under {percent:.1}% of requests; the candidate served only {requests}."
            )
        });
        bounds
            .map(|bounds| format!("A regression of up to {bounds}."))
            .into_iter()
            .chain(stalls)
            .chain(rare)
            .chain(self.unmeasured_growth())
            .collect()
    }

    fn spec_to_repeat(&self) -> Spec {
        let mut spec = self.comparison_spec.clone();
        if self.threshold_percent != DEFAULT_THRESHOLD {
            spec.set("threshold", self.threshold_percent);
        }
        spec
    }

    fn unmeasured_growth(&self) -> Option<String> {
        let growth = self.growth[Candidate].as_ref()?;
        if growth.kind.leak_kb_per_request().is_some() {
            return None;
        }
        Some(format!("A memory leak. {growth}"))
    }

    /// The gated metrics that do not decide and are not cleared, each with the greatest regression in its interval.
    pub(super) fn loose_bounds(&self) -> impl Iterator<Item = (&Change, f64)> {
        self.changes.iter().filter_map(|change| {
            let is_loose = change.gated && !change.decides && change.verdict == Verdict::Inconclusive;
            let [_, most] =
                change.loss_interval().filter(|_| is_loose && self.evidence.sees_noise_between_runs())?;
            Some((change, most))
        })
    }
}

fn fewest_runs(section: &Section) -> usize {
    section.evidence.runs[Base].min(section.evidence.runs[Candidate])
}

fn is_likely_loss(change: &Change) -> bool {
    change.metric.is_counted()
        || (change.loss() > change.threshold && change.p_value().is_some_and(|p| p <= LIKELY_REAL))
}

fn plan(section: &Section, change: &Change, weights: &Weights) -> Option<Plan> {
    let (now, evidence) = (fewest_runs(section), &section.evidence);
    if !evidence.sees_noise_between_runs() {
        return Some(Plan { runs: MIN_RUNS, more: MIN_RUNS - now, if_equal: true });
    }
    let if_equal = !change.metric.is_counted() && change.p_value().is_none_or(|p| p > LIKELY_REAL);
    let settles = |total: usize| {
        let is_paired = matches!(evidence.method, Method::Pairs { .. });
        let level = last_level(if is_paired { Schedule::up_to(total, 0).looks() } else { 1 });
        let strictest = TESTS_SHARE * level * weights.of(section, change);
        match change.test {
            Test::BetweenRuns { loss, scale, runs } => {
                let later = loss.with_more(total as f64 / runs as f64);
                let (truth, room) = (if if_equal { 0.0 } else { loss.value }, ROOM * later.standard_error);
                let limit =
                    change.worse_sign() * scale.of(1.0 + change.worse_sign() * change.threshold / 100.0);
                truth + room + later.reach(level) < limit || truth - room > limit.max(later.reach(strictest))
            }
            // Half of the events that are expected must be enough.
            Test::Counts(counts) => counts.pooled.is_some_and(|shares| {
                let grown = |count: u64| count * total as u64 / (2 * now as u64);
                let [base, candidate] =
                    shares.map(|share| Share { events: grown(share.events), trials: grown(share.trials) });
                candidate.p_above(base) <= strictest
            }),
            Test::Stalls(stalls) => stalls.stalled_runs * total >= 8 * now,
            Test::FewRuns { .. } | Test::Leaks(_) => false,
        }
    };
    let totals: Vec<_> = (now + 1..=MOST_RUNS).collect();
    let runs = *totals.get(totals.partition_point(|&total| !settles(total)))?;
    Some(Plan { runs, more: runs - now, if_equal: if_equal && change.stalled_runs().is_none() })
}
