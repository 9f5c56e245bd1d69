//! When an interleaved comparison may look at its results and stop.

/// With fewer pairs, Student's t is too wide for a look to be worth its share of the error rate.
const FIRST_LOOK: usize = 4;

/// The numbers of pairs after which to look. They are fixed before the first run, and each look
/// gets an equal share of the error rate, so stopping early cannot raise it.
#[derive(Clone, Debug)]
pub struct Schedule(Vec<usize>);

impl Schedule {
    /// Looks come after whole ABBA blocks, further apart as pairs add up, and after the last pair.
    pub fn up_to(max_pairs: usize) -> Self {
        let next = |&pairs: &usize| pairs.checked_add(2 * (pairs / 6).max(1));
        let early = std::iter::successors(Some(FIRST_LOOK), next).take_while(|&pairs| pairs < max_pairs);
        Self(early.chain([max_pairs]).collect())
    }

    /// How many looks there are.
    pub fn looks(&self) -> usize {
        self.0.len()
    }

    /// Whether to look after this many pairs.
    pub fn looks_after(&self, pairs: usize) -> bool {
        self.0.contains(&pairs)
    }
}
