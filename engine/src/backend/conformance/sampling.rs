//! The cases for sampling and log-probabilities.

use anyhow::{Context, Result, ensure};
use rand::Rng;

use super::Suite;
use crate::backend::{Backend, reference};
use crate::sampling::{Draw, MAX_TOP, NO_TOKEN, Sampling};

impl<B: Backend + ?Sized> Suite<'_, B> {
    /// Log-probabilities are the model's own, whatever the temperature. The logits have many ties.
    pub(super) fn logprobs(&mut self, vocabulary: usize) -> Result<()> {
        let asked = [Some(3), None, Some(0), Some(MAX_TOP), Some(1)];
        let logits: Vec<_> = self.random(asked.len() * vocabulary, 6.0).iter().map(|x| x - 7.0).collect();
        let sampling = |row| Sampling { temperature: (row % 2) as f32 * 3.0, ..Sampling::GREEDY };
        let draws: Vec<_> = (0..)
            .zip(asked)
            .map(|(row, logprobs)| Draw { sampling: sampling(row), uniform: 0.6, logprobs })
            .collect();
        let (mut rows, mut samples) = (self.upload(&logits, vocabulary)?, Vec::new());
        self.backend.sample(&mut rows, &draws, &mut samples)?;
        ensure!(samples.len() == asked.len());
        for ((sample, logits), asked) in samples.iter().zip(logits.chunks(vocabulary)).zip(asked) {
            let Some(count) = asked else { continue };
            let (expected, mut likeliest) = (reference::logprobs(logits), reference::ranking(logits));
            likeliest.truncate(count);
            let top: Vec<_> = sample.top().iter().map(|candidate| candidate.token as usize).collect();
            ensure!(top == likeliest, "the likeliest tokens are {top:?}, not {likeliest:?}");
            for candidate in sample.top().iter().chain([&sample.chosen]) {
                let due = *expected.get(candidate.token as usize).context("a token is out of range")?;
                ensure!((f64::from(candidate.logprob) - due).abs() < 1e-4, "{candidate:?} should have {due}");
            }
        }
        Ok(())
    }

    /// Evenly spaced draws must pick each token as often as its chance says, to within one pick.
    pub(super) fn sample(&mut self, (vocabulary, sampling, ties): (usize, Sampling, bool)) -> Result<()> {
        const DRAWS: usize = 400;
        // All are negative, so that a kernel that reads zeros past the row's end would pick them.
        let logits: Vec<f64> = (0..vocabulary)
            .map(|_| -1.0 - 9.0 * self.rng.random::<f64>().sqrt())
            .map(|logit| if ties { (logit / 4.0).floor() } else { logit })
            .collect();
        let draws =
            (0..DRAWS).map(|i| Draw { sampling, uniform: (i as f32 + 0.5) / DRAWS as f32, logprobs: None });
        let mut rows = self.upload(&logits.repeat(DRAWS), vocabulary)?;
        let mut samples = Vec::new();
        self.backend.sample(&mut rows, &draws.collect::<Vec<_>>(), &mut samples)?;
        let tokens: Vec<_> = samples.iter().map(|sample| sample.chosen.token).collect();
        ensure!(tokens.len() == DRAWS && tokens.iter().all(|&token| (token as usize) < vocabulary));
        for (token, chance) in reference::distribution(&logits, sampling).into_iter().enumerate() {
            let picks = tokens.iter().filter(|&&picked| picked as usize == token).count();
            let (due, slack) = (chance * DRAWS as f64, if chance == 0.0 { 0.0 } else { 1.01 });
            ensure!(
                (picks as f64 - due).abs() <= slack,
                "token {token} was picked {picks} times, not {due:.1}"
            );
        }
        Ok(())
    }

    /// One bad logit spoils its own row, and no other.
    pub(super) fn sample_from_nan(&mut self, vocabulary: usize) -> Result<()> {
        let planted = [f64::NAN, 9.0, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        let mut logits = self.random(planted.len() * vocabulary, 6.0);
        logits.chunks_mut(vocabulary).zip(planted).for_each(|(row, value)| row[vocabulary / 2] = value);
        for (temperature, logprobs) in [(0.0, None), (0.01, Some(2))] {
            let draw =
                Draw { sampling: Sampling { temperature, ..Sampling::GREEDY }, uniform: 0.5, logprobs };
            let (mut rows, mut samples) = (self.upload(&logits, vocabulary)?, Vec::new());
            self.backend.sample(&mut rows, &planted.map(|_| draw), &mut samples)?;
            let tokens: Vec<_> = samples.iter().map(|sample| sample.chosen.token).collect();
            ensure!(
                tokens == [NO_TOKEN, vocabulary as u32 / 2, NO_TOKEN, NO_TOKEN, NO_TOKEN],
                "it sampled {tokens:?}"
            );
        }
        Ok(())
    }
}
