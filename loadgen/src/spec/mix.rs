//! Classes of traffic, each with its share of a run and its own data.

use datasets::{MAX_CLASSES, MixPart, Source, class_name};
use serde_json::Value;

use super::BenchSpec;
use super::parse::{self, FlagValue, Parsed};
use super::refusal::{Refusal, require};
use super::setting::Settings;
use crate::protocol::Fields;

/// One class, as `--mix` or a suite's `[[mix]]` gives it.
#[derive(Clone)]
pub struct MixClass {
    name: String,
    weight: f64,
    /// The data settings in which it differs from the run's.
    settings: Fields,
}

impl MixClass {
    pub fn parse(text: &str) -> Parsed<Self> {
        const FORM: &str = r#"write a class as {"class": "chat", "weight": 9, "random_input_len": 64}"#;
        let mut settings: Fields = serde_json::from_str(text).map_err(|_| FORM)?;
        let mut take = |keys: [&str; 2]| {
            keys.into_iter().find_map(|key| settings.shift_remove(key)).map(|value| as_text(&value))
        };
        let name = take(["class", "name"]).map(|name| class_name(&name)).filter(|name| !name.is_empty());
        let name = name.ok_or("give each class a name, as in class = \"chat\"")?;
        let weight = take(["weight", "share"]).unwrap_or("1".into());
        let weight = parse::number(
            &weight,
            |weight| (1e-9..1e9).contains(&weight),
            "give each class a weight above 0",
        )?;
        let class = Self { name, weight, settings };
        class.applied_to(&BenchSpec::default()).map(|_| class)
    }

    /// `spec` as a run of this class alone.
    fn applied_to(&self, spec: &BenchSpec) -> Parsed<BenchSpec> {
        let mut own = spec.clone();
        own.data.mix.clear();
        let mut settings: Vec<_> =
            own.data.settings().into_iter().chain(own.vllm_datasets.settings()).collect();
        for (key, value) in &self.settings {
            let named = key.replace('-', "_");
            let setting = settings
                .iter_mut()
                .find(|setting| setting.key != "mix" && setting.names().any(|name| name == named));
            let setting = setting.ok_or_else(|| {
                format!(
                    "`{key}` is no key of a class; give its weight, and keys of data such as dataset_path"
                )
            })?;
            setting
                .set(&[as_text(value)])
                .map_err(|problem| format!("`{key}` of the class {}: {problem}", self.name))?;
        }
        drop(settings);
        Ok(own)
    }
}

impl BenchSpec {
    pub(super) fn mix(&self) -> Result<Source, Refusal> {
        let classes = &self.data.mix;
        require(
            (2..=MAX_CLASSES).contains(&classes.len()),
            "mix",
            format!("a mix has 2 to {MAX_CLASSES} classes"),
        )?;
        let part = |(place, class): (usize, &MixClass)| {
            let is_new = classes[..place].iter().all(|earlier| earlier.name != class.name);
            require(is_new, "mix", format!("two classes are named {}; rename one", class.name))?;
            let refusal =
                |problem| Refusal { key: "mix", message: format!("class {}: {problem}", class.name) };
            let own = class.applied_to(self).map_err(refusal)?;
            let source = own.dataset().map_err(|error| refusal(error.message))?;
            let advice = "a recording cannot be part of a mix; give its rows a `class` instead";
            require(!source.is_recording() && !source.is_verbatim(), "mix", advice)?;
            Ok(MixPart {
                class: class.name.clone(),
                weight: class.weight,
                hints: own.data.hints(),
                output_len: own.data.fixed_output_len(&source),
                source,
            })
        };
        classes.iter().enumerate().map(part).collect::<Result<_, _>>().map(Source::Mix)
    }
}

impl FlagValue for MixClass {
    fn to_text(&self) -> String {
        let own = [("class".into(), self.name.as_str().into()), ("weight".into(), self.weight.into())];
        own.into_iter().chain(self.settings.clone()).collect::<Fields>().to_text()
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
