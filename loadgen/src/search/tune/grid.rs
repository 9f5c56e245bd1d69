//! The settings of a server that `tune` chooses among, and which of them are not worth a run.

use anyhow::{Result, ensure};
use formats::pattern;

use crate::spec::PORT_PLACEHOLDER;
use crate::spec::parse::{self, FlagValue, Parsed};

const MAX_SETTINGS: usize = 1000;
/// Once goodput has fallen below this share of what a smaller value gave, larger values are taken to be no better.
const HOPELESS: f64 = 0.5;

/// One placeholder of the command, and the values that it takes.
#[derive(Clone)]
pub struct Axis {
    name: String,
    values: Vec<String>,
    /// Whether the values are numbers, and so in rising order.
    is_ordered: bool,
}

/// Every combination of the axes' values. A setting is known by its index, in which the last axis changes fastest.
pub struct Grid(Vec<Axis>);

/// What became of a setting's first run.
#[derive(Clone, Copy, PartialEq)]
pub enum Screened {
    Goodput(f64),
    /// It failed, was unsound, or was not run.
    Out,
}

impl Axis {
    pub fn parse(text: &str) -> Parsed<Self> {
        let is_name = |name: &str| pattern!(r"^[\w-]+$").is_match(name) && name != "port";
        let (name, list) = parse::split(text, &['='])
            .filter(|(name, _)| is_name(name))
            .ok_or("write it as seqs=16,64,256")?;
        let mut values = reports::text::distinct(list.split(',').map(|value| value.trim().to_owned()));
        let number = |value: &String| parse::finite(value).ok();
        let is_ordered = values.iter().all(|value| number(value).is_some());
        if is_ordered {
            values.sort_by(|a, b| number(a).partial_cmp(&number(b)).expect("they are numbers"));
        }
        Ok(Self { name, values, is_ordered })
    }

    fn placeholder(&self) -> String {
        format!("{{{}}}", self.name)
    }
}

impl FlagValue for Axis {
    fn to_text(&self) -> String {
        format!("{}={}", self.name, self.values.join(","))
    }
}

impl Grid {
    pub fn new(axes: &[Axis], command: &str) -> Result<Self> {
        ensure!(!axes.is_empty(), "there is nothing to tune; add a --grid such as seqs=16,64,256");
        let mut rest = command.replace(PORT_PLACEHOLDER, "");
        for placeholder in axes.iter().map(Axis::placeholder) {
            ensure!(
                rest.contains(&placeholder),
                "--server-cmd has no {placeholder}, or --grid gives it twice; put it where its value goes"
            );
            rest = rest.replace(&placeholder, "");
        }
        if let Some(left) = pattern!(r"(?:^|[^$])(\{[\w-]+\})").captures(&rest) {
            anyhow::bail!("--server-cmd has {}, which no --grid fills in; give its values", &left[1]);
        }
        let settings = axes.iter().fold(1_usize, |count, axis| count.saturating_mul(axis.values.len()));
        ensure!(
            (2..=MAX_SETTINGS).contains(&settings),
            "a grid has 2 to {MAX_SETTINGS} settings, and this one has {settings}"
        );
        Ok(Self(axes.into()))
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|axis| axis.values.len()).product()
    }

    /// Each axis's name and its value in a setting.
    pub fn values(&self, setting: usize) -> impl Iterator<Item = (&str, &str)> {
        self.places(setting).map(|(axis, place, _)| (axis.name.as_str(), axis.values[place].as_str()))
    }

    /// Such as `seqs=16 chunk=512`.
    pub fn name(&self, setting: usize) -> String {
        self.values(setting).map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    }

    /// A value stays one word of the command, whatever it holds. An empty value leaves nothing.
    pub fn command(&self, setting: usize, template: &str) -> String {
        self.values(setting).fold(template.into(), |line, (name, value)| {
            let quoted = shlex::try_quote(value).ok().filter(|_| !value.is_empty()).unwrap_or_default();
            line.replace(&format!("{{{name}}}"), &quoted)
        })
    }

    /// Whether goodput has collapsed just before the setting that follows those that were `screened`, along any axis.
    pub fn next_is_hopeless(&self, screened: &[Screened]) -> bool {
        let setting = screened.len();
        self.places(setting).filter(|(axis, ..)| axis.is_ordered).any(|(_, place, stride)| {
            let smaller = (1..=place).map(|steps| screened[setting - steps * stride]);
            let mut measured = smaller.filter_map(|result| match result {
                Screened::Goodput(goodput) => Some(goodput),
                Screened::Out => None,
            });
            measured.next().is_some_and(|nearest| measured.any(|earlier| nearest < HOPELESS * earlier))
        })
    }

    /// For each axis, the place of a setting's value and the distance to the setting with the next one.
    fn places(&self, setting: usize) -> impl Iterator<Item = (&Axis, usize, usize)> {
        let mut stride = self.len();
        self.0.iter().map(move |axis| {
            stride /= axis.values.len();
            (axis, setting / stride % axis.values.len(), stride)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(axes: [&str; 2], command: &str) -> Result<Grid> {
        Grid::new(&axes.map(|axis| Axis::parse(axis).unwrap()), command)
    }

    #[test]
    fn numbers_are_put_in_order_and_a_value_stays_one_word() {
        let grid = grid(["a=64,8", "b=x y;z,"], "{a} {b}").unwrap();
        assert_eq!([0, 3].map(|setting| grid.command(setting, "s {a} {b}")), ["s 8 'x y;z'", "s 64 "]);
    }

    #[test]
    fn only_a_collapse_after_a_better_value_skips_the_larger_ones() {
        let grid = grid(["a=x,y", "b=1,2,3"], "{a} {b}").unwrap();
        let after = |goodputs: &[f64]| {
            grid.next_is_hopeless(
                &goodputs.iter().map(|&goodput| Screened::Goodput(goodput)).collect::<Vec<_>>(),
            )
        };
        assert!(after(&[10.0, 4.0]));
        assert!(!after(&[10.0, 6.0]) && !after(&[0.0, 0.0]) && !after(&[10.0, 9.0, 1.0]));
    }

    #[test]
    fn the_grid_and_the_command_must_name_the_same_placeholders() {
        let error = |command| grid(["a=1,2", "b=1"], command).err().map(|error| error.to_string());
        assert!(error("{a}").unwrap().contains("has no {b}"));
        assert!(error("{a} {b} {c}").unwrap().contains("has {c}"));
        assert_eq!(error("{a} {b} ${HOME} {port}"), None);
    }
}
