//! RoPE frequencies, and RoPE scaling for longer contexts.
//!
//! Each kind of scaling divides the low frequencies by a factor, keeps the high ones, and blends those
//! between.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::model::Config;

pub struct Rope {
    pub frequencies: Vec<f32>,
    /// What YaRN multiplies queries and keys by.
    pub gain: f32,
    pub context: usize,
}

/// `rope_scaling`. Since version 5, transformers saves it as `rope_parameters`, along with the base.
#[derive(Default, Deserialize)]
struct Parameters {
    rope_type: Option<String>,
    /// The older name of `rope_type`.
    r#type: Option<String>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    truncate: Option<bool>,
    attention_factor: Option<f64>,
    mscale: Option<f64>,
}

impl Rope {
    pub fn new(config: &Config, head_dim: usize) -> Result<Self> {
        let given = config.optional("rope_scaling")?.or(config.optional("rope_parameters")?);
        let (parameters, context): (Parameters, _) = (given.unwrap_or_default(), config.context()?);
        let kind = parameters.rope_type.as_deref().or(parameters.r#type.as_deref()).unwrap_or("default");
        let need = |value: Option<f64>, key: &str| {
            let value = value.filter(|&value| value > 0.0);
            value
                .with_context(|| format!("config.json has {kind} RoPE scaling, which needs a positive {key}"))
        };
        ensure!(
            parameters.partial_rotary_factor.is_none_or(|share| share == 1.0) && parameters.mscale.is_none(),
            "config.json has a partial_rotary_factor or an mscale, which are not supported; use another model"
        );
        let theta = parameters.rope_theta.or(config.optional("rope_theta")?).unwrap_or(10_000.0);
        ensure!(theta > 1.0, "rope_theta in config.json is out of range");
        let plain = |i: usize| theta.powf(-2.0 * i as f64 / head_dim as f64);
        let original = parameters.original_max_position_embeddings.unwrap_or(context as f64);
        // `kept` is 1 for a frequency that stays as it is, and 0 for one that is slowed in full.
        let stretched = |factor: f64, kept: &dyn Fn(usize) -> f64| {
            let blend = |i| plain(i) * (1.0 / factor + kept(i).clamp(0.0, 1.0) * (1.0 - 1.0 / factor));
            Self { frequencies: (0..head_dim / 2).map(|i| blend(i) as f32).collect(), gain: 1.0, context }
        };
        // A config may give the context length from before the scaling, or from after it.
        let longer = |factor: f64| context.max((original * factor) as usize);
        Ok(match kind {
            // Dynamic scaling changes nothing within the original context, and we serve no more.
            "default" | "dynamic" => stretched(1.0, &|_| 1.0),
            "linear" => {
                let factor = need(parameters.factor, "factor")?;
                Self { context: longer(factor), ..stretched(factor, &|_| 0.0) }
            }
            "llama3" => {
                let low = need(parameters.low_freq_factor, "low_freq_factor")?;
                let high = need(parameters.high_freq_factor, "high_freq_factor")?;
                let turns = |i| original * plain(i) / TAU;
                stretched(need(parameters.factor, "factor")?, &|i| ramp(low, high, turns(i)))
            }
            "yarn" => {
                let factor = need(parameters.factor, "factor")?;
                let index_with = |turns: f64| head_dim as f64 / 2.0 * (original / TAU / turns).log(theta);
                let mut fast = index_with(parameters.beta_fast.unwrap_or(32.0));
                let mut slow = index_with(parameters.beta_slow.unwrap_or(1.0));
                if parameters.truncate != Some(false) {
                    (fast, slow) = (fast.floor(), slow.ceil());
                }
                let kept = |i| 1.0 - ramp(fast.max(0.0), slow.min(head_dim as f64 - 1.0), i as f64);
                let gain = parameters.attention_factor.unwrap_or(1.0 + 0.1 * factor.max(1.0).ln()) as f32;
                Self { gain, context: longer(factor), ..stretched(factor, &kept) }
            }
            other => bail!(
                "config.json has {other} RoPE scaling, and only linear, dynamic, llama3 and yarn are \
                 supported; use another model"
            ),
        })
    }
}

/// 0 at `from` and 1 at `to`. If they are equal, it is a step.
fn ramp(from: f64, to: f64, at: f64) -> f64 {
    (at - from) / (to - from).max(1e-3)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// How many times slower than without scaling each of 8 frequencies is.
    fn slowdowns(scaling: Value) -> (Vec<f32>, Rope) {
        let config = json!({"rope_theta": 65536, "max_position_embeddings": 2048, "rope_scaling": scaling});
        let rope = Rope::new(&serde_json::from_value(config).unwrap(), 16).unwrap();
        let slowdown = |(i, frequency): (i32, &f32)| (0.25f32.powi(i) / frequency * 100.0).round() / 100.0;
        ((0..).zip(&rope.frequencies).map(slowdown).collect(), rope)
    }

    #[test]
    fn linear_scaling_slows_every_frequency_and_dynamic_scaling_none() {
        let (linear, rope) = slowdowns(json!({"type": "linear", "factor": 4}));
        assert_eq!((linear, rope.context), (vec![4.0; 8], 8192));
        let (dynamic, rope) = slowdowns(json!({"type": "dynamic", "factor": 4}));
        assert_eq!((dynamic, rope.context), (vec![1.0; 8], 2048));
    }

    #[test]
    fn llama3_blends_the_frequencies_that_turn_a_few_times_in_the_original_context() {
        let scaling = json!({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
                             "original_max_position_embeddings": 256});
        // The third turns 2.546 times, so 0.515 of it is kept: 1 / (0.515 + 0.485 / 8).
        assert_eq!(slowdowns(scaling).0, [1.0, 1.0, 1.74, 8.0, 8.0, 8.0, 8.0, 8.0]);
    }

    #[test]
    fn yarn_blends_by_index_and_sharpens_attention() {
        // 32 turns are at index 1.67 and one turn at 4.17, so the ramp runs from 1 to 5.
        let (yarn, rope) = slowdowns(json!({"type": "yarn", "factor": 4}));
        assert_eq!(yarn, [1.0, 1.0, 1.23, 1.6, 2.29, 4.0, 4.0, 4.0]);
        assert!((rope.gain - 1.1386).abs() < 1e-4);
    }
}
