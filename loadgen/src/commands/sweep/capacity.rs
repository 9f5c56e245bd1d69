//! The search for the highest rate that passes: double or halve to a bracket, then narrow it.

/// The search ends when the bracket's ends are this close.
const RESOLUTION: f64 = 1.05;
/// The search looks for a bracket between these multiples of its first rate. Low rates take long to measure, so
/// it gives up sooner there.
const LOWEST: f64 = 1.0 / 16.0;
const HIGHEST: f64 = 65536.0;

pub struct Search {
    start: f64,
    highest_pass: Option<f64>,
    lowest_fail: Option<f64>,
}

impl Search {
    pub fn starting_at(start: f64) -> Self {
        Self { start, highest_pass: None, lowest_fail: None }
    }

    pub fn next_rate(&self) -> Option<f64> {
        let rate = match (self.highest_pass, self.lowest_fail) {
            (None, None) => return Some(self.start),
            (Some(pass), None) => pass * 2.0,
            (None, Some(fail)) => fail / 2.0,
            (Some(pass), Some(fail)) if fail / pass <= RESOLUTION => return None,
            (Some(pass), Some(fail)) => (pass * fail).sqrt(),
        };
        (LOWEST..=HIGHEST)
            .contains(&(rate / self.start))
            .then(|| format!("{rate:.2e}").parse().unwrap_or(rate))
    }

    pub fn record(&mut self, rate: f64, passed: bool) {
        *(if passed { &mut self.highest_pass } else { &mut self.lowest_fail }) = Some(rate);
    }

    pub fn conclusion(&self, attainment: f64, simulated: bool) -> String {
        let kind = if simulated { " (simulated)" } else { "" };
        match (self.highest_pass, self.lowest_fail) {
            (Some(pass), Some(fail)) => format!(
                "Capacity{kind}: {pass} req/s, the highest rate at which {attainment}% of the requests met the SLOs \
                 and no queue grew. {fail} req/s did not pass."
            ),
            (Some(pass), None) => {
                format!("No capacity found: even {pass} req/s passed. Start from a higher --request-rate.")
            }
            (None, fail) => format!(
                "No capacity found: even {} req/s missed the SLOs. Loosen --goodput, or start from a lower --request-rate.",
                fail.unwrap_or(self.start)
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(start: f64, capacity: f64) -> (Search, usize) {
        let (mut search, mut steps) = (Search::starting_at(start), 0);
        while let Some(rate) = search.next_rate() {
            search.record(rate, rate <= capacity);
            steps += 1;
        }
        (search, steps)
    }

    #[test]
    fn the_search_finds_the_capacity_to_five_percent_from_above_or_below() {
        for (start, capacity) in [(1.0, 37.0), (100.0, 9.3), (1.0, 1.0), (1.0, 0.3)] {
            let (search, steps) = search(start, capacity);
            let found = search.highest_pass.unwrap();
            assert!(found <= capacity && found * 1.05 >= capacity && steps <= 12, "{found} in {steps} steps");
        }
    }

    #[test]
    fn the_search_gives_up_when_nothing_passes() {
        assert!(
            search(8.0, 0.0)
                .0
                .conclusion(95.0, false)
                .starts_with("No capacity found: even 0.5 req/s missed")
        );
    }
}
