//! A setting is declared once, in a [`settings!`] block, and is then a struct's field, a flag with its
//! help, and a key of a suite.

use runs::{SettingValues, setting_value};
use serde_json::Value;

use super::parse::{FlagValue, Parsed};

/// Declares a struct of settings, under a heading of `--help`. Each field has its help as its comment, and
/// its [`Syntax`] after the `=`. After `with` comes a field that is itself a struct of settings.
macro_rules! settings {
    (
        $(#[$about:meta])*
        pub struct $name:ident under $heading:literal $(with $part:ident: $part_type:ty)? {
            $($(#[doc = $help:literal])* $field:ident: $type:ty = $syntax:expr,)*
        }
        $(and no flag for {
            $($(#[doc = $note:literal])* $plain:ident: $plain_type:ty,)*
        })?
    ) => {
        $(#[$about])*
        #[derive(Clone)]
        pub struct $name {
            $($(#[doc = $help])* pub $field: $type,)*
            $(pub $part: $part_type,)?
            $($($(#[doc = $note])* pub $plain: $plain_type,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: $syntax.default,)*
                    $($part: <$part_type>::default(),)?
                    $($($plain: Default::default(),)*)?
                }
            }
        }

        impl $crate::spec::setting::Settings for $name {
            fn settings(&mut self) -> Vec<$crate::spec::setting::Setting<'_>> {
                let own = [$($syntax.bind(&mut self.$field, stringify!($field), $heading, concat!($($help),*)),)*];
                own.into_iter()$(.chain($crate::spec::setting::Settings::settings(&mut self.$part)))?.collect()
            }
        }
    };
}
pub(crate) use settings;

/// A struct whose fields can be listed, and set by name from text.
pub trait Settings: Clone + Default {
    fn settings(&mut self) -> Vec<Setting<'_>>;

    /// The value of each setting that is not at its default.
    fn values(&self) -> SettingValues {
        let mut values = SettingValues::new();
        for setting in self.clone().settings() {
            if setting.current != setting.default {
                values.insert(setting.key.into(), setting.value());
            }
        }
        values
    }

    /// Takes over each setting of `other` that is not at its default.
    fn overrule_with(&mut self, other: &Self) {
        for (mut own, given) in self.settings().into_iter().zip(other.clone().settings()) {
            if given.current != given.default {
                own.set(&given.current).expect("a setting reads what it writes");
            }
        }
    }
}

/// One setting, bound to the field that holds it.
pub struct Setting<'a> {
    /// The field's name, which is a suite's key and, with dashes, the flag.
    pub key: &'static str,
    pub heading: &'static str,
    pub help: &'static str,
    pub form: Form,
    /// The default value as text, which is empty if there is none.
    pub default: Vec<String>,
    current: Vec<String>,
    assign: Box<Assign<'a>>,
}

type Assign<'a> = dyn FnMut(&[String]) -> Parsed<()> + 'a;
type Read<T> = dyn Fn(&[String]) -> Parsed<T>;
type Write<T> = dyn Fn(&T) -> Vec<String>;

/// How a setting is written.
#[derive(Default)]
pub struct Form {
    pub arity: Arity,
    /// What stands for the value in `--help`.
    pub value_name: &'static str,
    pub aliases: &'static [&'static str],
    /// The values that `--help` and completions offer.
    pub choices: Vec<&'static str>,
    pub hidden: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Arity {
    /// The flag takes no value.
    Switch,
    /// The flag takes no value, and has an opposite that begins with `no`.
    Toggle,
    #[default]
    One,
    /// The flag takes one value, which is `true` if it is left out.
    Optional,
    Many,
}

/// How a value of type `T` is read from text and written back.
pub struct Syntax<T> {
    pub default: T,
    form: Form,
    read: Box<Read<T>>,
    write: Box<Write<T>>,
}

impl Setting<'_> {
    /// The key and its aliases.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.key].into_iter().chain(self.form.aliases.iter().copied())
    }

    /// Replaces the value. A switch takes `true` or `false`.
    pub fn set(&mut self, texts: &[String]) -> Parsed<()> {
        (self.assign)(texts)
    }

    fn value(&self) -> Value {
        match self.form.arity {
            Arity::Switch | Arity::Toggle => Value::Bool(self.current == ["true"]),
            Arity::One | Arity::Optional => setting_value(&self.current.concat()),
            Arity::Many => self.current.iter().map(|text| setting_value(text)).collect(),
        }
    }
}

/// A setting that has one value, or none.
pub fn value<T: FlagValue>(value_name: &'static str, parse: fn(&str) -> Parsed<T>) -> Syntax<Option<T>> {
    Syntax {
        default: None,
        form: Form { value_name, ..Form::default() },
        read: Box::new(move |texts| parse(&texts.join(",")).map(Some)),
        write: Box::new(|value| value.iter().map(T::to_text).collect()),
    }
}

/// A setting that has any number of values, each in a word of its own.
pub fn repeated<T: FlagValue>(value_name: &'static str, parse: fn(&str) -> Parsed<T>) -> Syntax<Vec<T>> {
    Syntax {
        default: Vec::new(),
        form: Form { value_name, arity: Arity::Many, ..Form::default() },
        read: Box::new(move |texts| texts.iter().map(|text| parse(text)).collect()),
        write: Box::new(|values| values.iter().map(T::to_text).collect()),
    }
}

/// A setting that has any number of values, with commas or spaces between them.
pub fn list<T: FlagValue>(value_name: &'static str, parse: fn(&str) -> Parsed<T>) -> Syntax<Vec<T>> {
    let read = move |texts: &[String]| texts.iter().flat_map(|text| text.split(',')).map(parse).collect();
    Syntax { read: Box::new(read), ..repeated(value_name, parse) }
}

/// A setting that is one of the values in `offered`. The names in `also` work too, but are not shown.
pub fn choice<T: Copy + PartialEq + 'static>(
    offered: &[(&'static str, T)],
    also: &[(&'static str, T)],
) -> Syntax<Option<T>> {
    let choices: Vec<_> = offered.iter().map(|(name, _)| *name).collect();
    let advice = format!("give one of {}", choices.join(", "));
    let [by_name, by_value] = [(); 2].map(|()| [offered, also].concat());
    Syntax {
        default: None,
        form: Form { value_name: "NAME", choices, ..Form::default() },
        read: Box::new(move |texts| {
            let named = by_name.iter().find(|(name, _)| name.eq_ignore_ascii_case(&texts.join(",")));
            named.map(|(_, value)| Some(*value)).ok_or_else(|| advice.clone())
        }),
        write: Box::new(move |value| {
            Vec::from_iter(
                by_value.iter().find(|(_, one)| Some(*one) == *value).map(|(name, _)| (*name).into()),
            )
        }),
    }
}

/// A setting that is on, off, or left to a default that depends on other settings.
pub fn toggle() -> Syntax<Option<bool>> {
    value("", |text| text.parse().map_err(|_| "give true or false".into())).with_arity(Arity::Toggle)
}

/// A setting that is off unless it is given.
pub fn switch() -> Syntax<bool> {
    toggle().or(false).with_arity(Arity::Switch)
}

/// A setting that is off, on, or on with a value. `parse` gets `true` for the flag alone.
pub fn switch_or_value<T: FlagValue>(
    value_name: &'static str,
    parse: fn(&str) -> Parsed<Option<T>>,
) -> Syntax<Option<T>> {
    Syntax {
        default: None,
        form: Form { value_name, arity: Arity::Optional, ..Form::default() },
        read: Box::new(move |texts| parse(&texts.join(","))),
        write: Box::new(|value| value.iter().map(T::to_text).collect()),
    }
}

/// A hidden setting that holds nothing. Giving it has this `outcome`, whatever its values are.
pub fn fixed(outcome: Result<(), &'static str>) -> Syntax<()> {
    Syntax {
        default: (),
        form: Form { arity: Arity::Many, hidden: true, ..Form::default() },
        read: Box::new(move |_| Ok(outcome?)),
        write: Box::new(|()| Vec::new()),
    }
}

impl<T: Clone + 'static> Syntax<Option<T>> {
    /// Gives the setting a default, so that it always has a value.
    pub fn or(self, default: T) -> Syntax<T> {
        let Self { form, read, write, .. } = self;
        Syntax {
            default: default.clone(),
            form,
            read: Box::new(move |texts| Ok(read(texts)?.unwrap_or_else(|| default.clone()))),
            write: Box::new(move |value| write(&Some(value.clone()))),
        }
    }
}

impl<T: 'static> Syntax<T> {
    pub fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { form: Form { aliases, ..self.form }, ..self }
    }

    pub fn with_default(self, default: T) -> Self {
        Self { default, ..self }
    }

    fn with_arity(self, arity: Arity) -> Self {
        Self { form: Form { arity, ..self.form }, ..self }
    }

    pub fn bind<'a>(
        self,
        field: &'a mut T,
        key: &'static str,
        heading: &'static str,
        help: &'static str,
    ) -> Setting<'a> {
        let Self { default, form, read, write } = self;
        let (default, current) = (write(&default), write(field));
        let assign = Box::new(move |texts: &[String]| read(texts).map(|value| *field = value));
        Setting { key, heading, help: help.trim(), form, default, current, assign }
    }
}
