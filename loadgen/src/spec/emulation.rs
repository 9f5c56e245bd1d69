//! The value of `--emulate-gpu`.

use std::fmt;

use serde::Serialize;

use super::parse::{FlagValue, Parsed};

const ADVICE: &str = "give costs such as step_ms=12,token_us=47, or the label of a stored run";
/// No GPU takes a minute for a step, and a sleep of any length must stay a valid time.
const MAX_COST: f64 = 60_000.0;

/// Where the emulated GPU's costs come from.
#[derive(Clone, Debug, PartialEq)]
pub enum EmulatedGpu {
    Costs(GpuCosts),
    /// They are to be fitted to the stored runs that have this label or id.
    FittedTo(String),
}

/// A step of the emulated GPU takes `step_ms`, and `token_us` more for each token in its batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct GpuCosts {
    pub step_ms: f64,
    pub token_us: f64,
}

impl GpuCosts {
    /// These are near a 7B model in 16 bits on an A100.
    pub const DEFAULT: Self = Self { step_ms: 12.0, token_us: 47.0 };

    fn parse(text: &str) -> Parsed<Self> {
        let mut costs = Self::DEFAULT;
        for part in text.split(',') {
            let (name, value) = part.split_once('=').ok_or(ADVICE)?;
            let name = name.trim().replace('-', "_");
            let cost = match &*name {
                "step_ms" => &mut costs.step_ms,
                "token_us" => &mut costs.token_us,
                _ => return Err(format!("there is no cost {name:?}; {ADVICE}")),
            };
            let number = value.trim().parse().ok().filter(|number| (0.0..=MAX_COST).contains(number));
            *cost = number.ok_or_else(|| format!("give {name} a number from 0 to {MAX_COST}"))?;
        }
        Ok(costs)
    }
}

impl EmulatedGpu {
    /// The flag alone is `true`. A suite may also give `false`, or the costs as a table.
    pub fn parse(text: &str) -> Parsed<Option<Self>> {
        Ok(Some(match text.trim() {
            "false" => return Ok(None),
            "true" => Self::Costs(GpuCosts::DEFAULT),
            "" => return Err(ADVICE.into()),
            costs if costs.contains('=') => Self::Costs(GpuCosts::parse(costs)?),
            label => Self::FittedTo(label.into()),
        }))
    }
}

impl FlagValue for EmulatedGpu {
    fn to_text(&self) -> String {
        match self {
            Self::Costs(costs) => costs.to_string(),
            Self::FittedTo(label) => label.clone(),
        }
    }
}

impl fmt::Display for GpuCosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step_ms={},token_us={}", self.step_ms, self.token_us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_is_a_switch_or_costs_or_a_label() {
        let read = |text| EmulatedGpu::parse(text).map(|gpu| gpu.map(|gpu| gpu.to_text()));
        assert_eq!(read("true"), Ok(Some("step_ms=12,token_us=47".into())));
        assert_eq!(read("false"), Ok(None));
        assert_eq!(read(" token-us = 0.5 "), Ok(Some("step_ms=12,token_us=0.5".into())));
        assert_eq!(EmulatedGpu::parse("a100"), Ok(Some(EmulatedGpu::FittedTo("a100".into()))));
        for bad in ["", "step=1", "step_ms=-1", "step_ms=nan", "step_ms=1e99", "step_ms=1,47"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
