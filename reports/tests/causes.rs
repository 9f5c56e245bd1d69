//! The search and the proof, on a seeded model of a server whose causes are known.

use anyhow::Result;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, LogNormal};
use servemark_reports::causes::proof::Rounds;
use servemark_reports::causes::search::{Search, Trials};

const BASE: f64 = 100.0;

/// `loss` gives what a candidate loses with a set of differences reverted, or `None` if it does not start.
struct Model {
    loss: fn(&[usize]) -> Option<f64>,
    noise: LogNormal<f64>,
    random: ChaCha8Rng,
    runs: usize,
}

impl Model {
    fn new(loss: fn(&[usize]) -> Option<f64>, noise: f64, seed: u64) -> Self {
        Self {
            loss,
            noise: LogNormal::new(0.0, noise).unwrap(),
            random: ChaCha8Rng::seed_from_u64(seed),
            runs: 0,
        }
    }

    fn run(&mut self, loss: f64) -> f64 {
        (BASE + loss) * self.noise.sample(&mut self.random)
    }

    fn search(&mut self, differences: usize) -> Search {
        let confirmed = [0.0, (self.loss)(&[]).unwrap()].map(|loss| (0..4).map(|_| self.run(loss)).collect());
        let mut search = Search::new(differences, confirmed);
        assert!(search.run(self).unwrap());
        search.leads.sort_unstable();
        search
    }
}

impl Trials for Model {
    fn cost(&mut self, set: &[usize], _: usize) -> Result<Option<f64>> {
        self.runs += 1;
        Ok((self.loss)(set).map(|loss| self.run(loss)))
    }
}

fn unless(set: &[usize], difference: usize, loss: f64) -> f64 {
    if set.contains(&difference) { 0.0 } else { loss }
}

#[test]
fn one_cause_among_forty_differences_takes_far_fewer_runs_than_trying_each() {
    let mut model = Model::new(|set| Some(unless(set, 23, 60.0)), 0.01, 1);
    assert_eq!(model.search(40).leads, [23]);
    assert!(model.runs <= 12, "{}", model.runs);
}

#[test]
fn two_causes_are_found_whether_they_add_up_or_hide_each_other() {
    let adding = |set: &[usize]| Some(unless(set, 2, 30.0) + unless(set, 9, 50.0));
    assert_eq!(Model::new(adding, 0.01, 1).search(12).leads, [2, 9]);
    let hiding = |set: &[usize]| Some(unless(set, 2, 50.0).max(unless(set, 9, 50.0)));
    assert_eq!(Model::new(hiding, 0.01, 1).search(12).leads, [2, 9]);
}

#[test]
fn a_difference_that_breaks_the_candidate_is_set_aside() {
    let breaks = |set: &[usize]| (!set.contains(&1) && !set.contains(&6)).then(|| unless(set, 4, 50.0));
    let search = Model::new(breaks, 0.01, 1).search(8);
    assert_eq!((search.leads, search.unusable), (vec![4], vec![1, 6]));
}

#[test]
fn a_loss_that_no_difference_carries_has_no_lead() {
    assert!(Model::new(|_| Some(50.0), 0.01, 1).search(8).leads.is_empty());
}

#[test]
fn a_noisy_machine_seldom_hides_the_cause() {
    let finds =
        |&seed: &u64| Model::new(|set| Some(unless(set, 5, 80.0)), 0.12, seed).search(16).leads.contains(&5);
    let found = (0..300).filter(finds).count();
    assert!(found >= 270, "{found} of 300");
}

/// Whether twelve rounds ever prove an arm that undoes `gain` of a regression of 80, and whether four rounds' interval holds the truth.
fn proves(gain: f64, noise: f64, seed: u64) -> (bool, bool) {
    let mut model = Model::new(|_| None, noise, seed);
    let mut round = |number: u32| {
        let drift = 1.0 + 0.05 * f64::from(number);
        [0.0, 80.0, 80.0 - gain].map(|loss| drift * model.run(loss)).to_vec()
    };
    let rounds: Vec<_> = (0..12).map(&mut round).collect();
    let share = |count: usize| Rounds(&rounds[..count]).shares().unwrap()[0];
    let covers = share(4).interval.is_none_or(|[low, high]| (low..high).contains(&(gain / 80.0)));
    ((3..=12).any(|count| share(count).is_proven), covers)
}

#[test]
fn a_harmless_lead_is_hardly_ever_proven_and_a_true_one_nearly_always() {
    let count = |gain, noise| (0..1000).filter(|&seed| proves(gain, noise, seed).0).count();
    for noise in [0.02, 0.15] {
        assert!(count(0.0, noise) <= 12, "{} of 1000 at a noise of {noise}", count(0.0, noise));
        assert!(count(80.0, noise) >= 990);
    }
}

#[test]
fn nine_intervals_in_ten_hold_the_true_share() {
    let covered = (0..1000).filter(|&seed| proves(40.0, 0.05, seed).1).count();
    assert!((870..=930).contains(&covered), "{covered} of 1000");
}

#[test]
fn a_noisy_lead_is_dropped_once_another_explains_the_whole_loss() {
    let rounds = [[100.0, 1000.0, 105.0, 700.0], [110.0, 800.0, 100.0, 1100.0], [95.0, 1200.0, 110.0, 950.0]];
    let shares = Rounds(&rounds.map(Vec::from)).shares().unwrap();
    assert!(shares[0].is_proven && shares[1].is_refuted(&shares) && !shares[1].is_refuted(&[]), "{shares:?}");
}
