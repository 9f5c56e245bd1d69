//! Makes flags of a struct of settings. clap only splits the command line; the settings read and check the values.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

use crate::spec::setting::{Arity, Setting, Settings};

pub struct Flags<S>(pub S);

impl<S: Settings> Args for Flags<S> {
    fn augment_args(command: Command) -> Command {
        command.args(S::default().settings().iter().flat_map(args))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: Settings> FromArgMatches for Flags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut flags = Self(S::default());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        let is_given =
            |flag: &str| matches.value_source(flag).is_some_and(|source| source != ValueSource::DefaultValue);
        for mut setting in self.0.settings() {
            let flag = dashed(setting.key);
            let texts = match setting.form.arity {
                Arity::Toggle if is_given(&format!("no-{flag}")) => vec!["false".into()],
                _ if !is_given(&flag) => continue,
                Arity::Switch | Arity::Toggle => vec!["true".into()],
                Arity::One | Arity::Optional | Arity::Many => {
                    matches.get_many(&flag).into_iter().flatten().cloned().collect()
                }
            };
            // The message does not repeat the value, which may hold a key.
            let invalid = |problem| Error::raw(ErrorKind::ValueValidation, format!("--{flag}: {problem}\n"));
            setting.set(&texts).map_err(invalid)?;
        }
        Ok(())
    }
}

fn args(Setting { key, heading, help, form, default, .. }: &Setting) -> Vec<Arg> {
    let named = |flag: String| Arg::new(&flag).long(flag).help_heading(*heading).hide(form.hidden);
    let arg = named(dashed(key)).help(*help).visible_aliases(form.aliases.iter().copied().map(dashed));
    let arg = match form.arity {
        Arity::Switch => return vec![arg.action(ArgAction::SetTrue)],
        Arity::Toggle => {
            let opposite = named(format!("no-{}", dashed(key))).help(format!("Turn --{} off", dashed(key)));
            return [arg, opposite.overrides_with(dashed(key))]
                .map(|arg| arg.action(ArgAction::SetTrue))
                .into();
        }
        Arity::One => arg.allow_hyphen_values(key.ends_with("_args")),
        Arity::Optional => arg.num_args(0..=1).default_missing_value("true"),
        Arity::Many => arg.action(ArgAction::Append).num_args(usize::from(!form.hidden)..),
    };
    let arg = arg
        .value_name(form.value_name)
        .allow_negative_numbers(true)
        .value_parser(AnyText(form.choices.clone()));
    let arg = arg.default_values(default.iter().filter(|text| *text != "{}"));
    vec![if *key == "store" { arg.env("SERVEMARK_STORE") } else { arg }]
}

fn dashed(key: &str) -> String {
    key.replace('_', "-")
}

/// Takes any text, and offers these choices in `--help` and in completions.
#[derive(Clone)]
struct AnyText(Vec<&'static str>);

impl TypedValueParser for AnyText {
    type Value = String;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<String, Error> {
        StringValueParser::new().parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        (!self.0.is_empty()).then(|| Box::new(self.0.iter().map(PossibleValue::new)) as _)
    }
}
