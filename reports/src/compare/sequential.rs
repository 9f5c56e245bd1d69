//! The order of an interleaved comparison, and the interim checks at which it may stop.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::evidence::MIN_RUNS;
use super::few_starts::EARLY_CHECKS;
use super::{Diff, SideId, Verdict};

/// With fewer pairs, Student's t is too wide for a check to be worth its share of the error rate.
const FIRST_CHECK: usize = 4;
/// Before that, only a deciding metric that is worse by this many times the threshold ends a comparison whose
/// starts are dear. Two pairs are too few to give each of a dozen metrics a chance of an alarm.
const EARLY_MARGIN: f64 = 1.4;
/// In a comparison that is given more pairs, each earlier check counts as this many.
const WEIGHT_OF_EARLIER_LOOK: usize = 3;

/// The numbers of pairs after which the results are checked. They are fixed before the first run, and the early
/// checks are stricter than the last, so that all together keep the error rate.
#[derive(Clone, Debug)]
pub struct Schedule {
    checks: Vec<usize>,
    seed: u64,
    /// The checks of the earlier attempts that this schedule adds pairs to.
    earlier_looks: usize,
}

impl Schedule {
    /// Checks come after whole ABBA blocks, further apart as pairs add up, and after the last pair.
    pub fn up_to(max_pairs: usize, seed: u64) -> Self {
        let next = |&pairs: &usize| pairs.checked_add(2 * (pairs / 6).max(1));
        let early = std::iter::successors(Some(FIRST_CHECK), next).take_while(|&pairs| pairs < max_pairs);
        Self { checks: early.chain([max_pairs]).collect(), seed, earlier_looks: 0 }
    }

    /// The same, for a comparison that has ended undecided after so many `looks`, and is given more pairs. Those looks
    /// have used the error rate, so the new ones are much stricter.
    pub fn after(self, looks: usize) -> Self {
        Self { earlier_looks: looks, ..self }
    }

    /// The sides in the order that this pair runs them. Each two pairs are ABBA or BAAB, so a steady drift falls on
    /// both sides alike, and no cycle can stay in step. The base always goes first of all, since it writes the text
    /// that the candidate's replies are held against.
    pub fn order(&self, pair: usize) -> [SideId; 2] {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(pair as u64 / 2);
        let base_opens_block = pair < 2 || random.random::<bool>();
        let first = if base_opens_block == pair.is_multiple_of(2) { SideId::Base } else { SideId::Candidate };
        [first, first.other()]
    }

    /// The same where starts are dear. The first four pairs are ABAB BABA, since they may be judged after two: in ABBA,
    /// one busy spell of the machine could slow both of the candidate's starts and neither of the base's.
    pub fn order_of_dear_starts(&self, pair: usize) -> [SideId; 2] {
        match pair {
            0 | 1 => [SideId::Base, SideId::Candidate],
            2 | 3 => [SideId::Candidate, SideId::Base],
            _ => self.order(pair),
        }
    }

    /// The number of pairs at the first check. A comparison that is cut short before then has not been made.
    pub fn fewest_pairs(&self) -> usize {
        self.checks[0]
    }

    /// How many of its checks come within so many `pairs`.
    pub fn checks_within(&self, pairs: usize) -> usize {
        self.checks.iter().filter(|&&after| after <= pairs).count()
    }

    /// How many checks the error rate is to allow for.
    pub fn looks(&self) -> usize {
        self.checks.len() + WEIGHT_OF_EARLIER_LOOK * self.earlier_looks
    }

    /// Whether the comparison is over, given the `diff` of its first `pairs` pairs. Ask after every pair.
    pub fn stops_after(&self, pairs: usize, diff: &Diff) -> bool {
        if self.checks.last() <= Some(&pairs)
            || diff.is_decisive()
            || (pairs >= MIN_RUNS && !diff.is_comparable())
        {
            return true;
        }
        if diff.has_dear_starts() && EARLY_CHECKS.contains(&pairs) {
            // Such evidence has a strict level of its own. Only the second of these checks may end in a pass.
            return match diff.verdict() {
                Verdict::Regression | Verdict::Suspected => diff.has_alarm_past(EARLY_MARGIN),
                Verdict::Inconclusive => false,
                _ => pairs == *EARLY_CHECKS.end() && !diff.has_open_regression(),
            };
        }
        let Some(check) = self.checks.iter().position(|&after| after == pairs) else { return false };
        let spent = ((check + 1) as f64 / self.checks.len() as f64).powf(1.5);
        match diff.verdict() {
            Verdict::Inconclusive => false,
            Verdict::Regression | Verdict::Suspected => {
                diff.at_interim_check(spent).verdict() == diff.verdict()
            }
            // A metric that does not decide may be on its way to an alarm.
            _ => {
                !diff.has_open_regression() && diff.at_interim_check(spent).verdict() < Verdict::Inconclusive
            }
        }
    }
}
