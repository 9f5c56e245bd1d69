//! Renders messages into a prompt with the model's Jinja chat template.

use std::io;

use anyhow::{Context, Result, anyhow};
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, ErrorKind};
use regex::Regex;
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};
use serde_json::{Map, Value};

use crate::json;

/// With the word tokenizer, this adds one token for each message and one for the reply.
const PLAIN: &str = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:";

pub struct ChatTemplate {
    /// The compiled template, or why there is none. Completions work either way.
    compiled: Result<Environment<'static>, String>,
}

impl ChatTemplate {
    pub fn plain() -> Self {
        Self::new(Some(PLAIN), &Map::new())
    }

    pub fn load(repo: &hub::Repo) -> Result<Self> {
        let config = json::read_optional(repo, "tokenizer_config.json")?;
        let file = repo.optional_file("chat_template.jinja")?.map(std::fs::read_to_string);
        let file = file.transpose().context("cannot read chat_template.jinja")?;
        Ok(Self::new(file.as_deref().or_else(|| default_template(&config)), &config))
    }

    pub fn new(source: Option<&str>, config: &Map<String, Value>) -> Self {
        let compiled = source.ok_or("the model has no chat template".into()).and_then(|source| {
            compile(source, config).map_err(|error| format!("the model's chat template is invalid ({error})"))
        });
        Self { compiled }
    }

    /// The prompt that asks for the assistant's next message.
    pub fn render(&self, messages: &[Map<String, Value>]) -> Result<String> {
        let environment = self.compiled.as_ref().map_err(|why| anyhow!("{why}; use /v1/completions"))?;
        let context = minijinja::context! { messages, add_generation_prompt => true };
        let prompt = environment.get_template("chat").and_then(|template| template.render(context));
        prompt.context("the model's chat template refused these messages")
    }
}

/// `chat_template` is one template, or a list of named ones.
fn default_template(config: &Map<String, Value>) -> Option<&str> {
    match config.get("chat_template")? {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == "default")?["template"].as_str(),
        single => single.as_str(),
    }
}

/// Sets Jinja up as transformers does, since templates are written for that.
fn compile(source: &str, config: &Map<String, Value>) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", python_json);
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |format: String| {
        let now = jiff::fmt::strtime::format(format, jiff::Timestamp::now());
        now.map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    for (name, token) in config.iter().filter(|(name, _)| name.ends_with("_token")) {
        if let Some(text) = token.as_str().or(token["content"].as_str()) {
            environment.add_global(name.clone(), text);
        }
    }
    // A `generation` block only marks text for training. A `with` block also renders its body and nothing else.
    let generation = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation\b").expect("the pattern is valid");
    environment.add_template_owned("chat", generation.replace_all(source, "${1}with").into_owned())?;
    Ok(environment)
}

/// Transformers' `tojson` is Python's `json.dumps`, which puts spaces after its separators and escapes no HTML.
fn python_json(value: minijinja::Value, options: Kwargs) -> Result<String, Error> {
    struct Spaced;
    impl Formatter for Spaced {
        fn begin_array_value<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
            out.write_all(if first { b"" } else { b", " })
        }

        fn begin_object_key<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
            self.begin_array_value(out, first)
        }

        fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
            out.write_all(b": ")
        }
    }
    let mut json = Vec::new();
    let written = match options.get::<Option<u8>>("indent")?.map(|width| vec![b' '; width.into()]) {
        Some(indent) => {
            value.serialize(&mut Serializer::with_formatter(&mut json, PrettyFormatter::with_indent(&indent)))
        }
        None => value.serialize(&mut Serializer::with_formatter(&mut json, Spaced)),
    };
    written.map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    Ok(String::from_utf8_lossy(&json).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(config: Value) -> Result<String, String> {
        let config = config.as_object().unwrap();
        let message = json!({"role": "user", "content": " <hi> "}).as_object().unwrap().clone();
        ChatTemplate::new(default_template(config), config).render(&[message]).map_err(|e| format!("{e:#}"))
    }

    #[test]
    fn templates_get_special_tokens_python_methods_and_trimmed_blocks() {
        let template = "{{ bos_token }}{% for m in messages %}\n{{ m['content'].strip() }}{{ eos_token }}\n  \
                        {% endfor %}\n{% if add_generation_prompt %}>{% endif %}";
        let named = json!([{"name": "tool_use", "template": ""}, {"name": "default", "template": template}]);
        let config = json!({"chat_template": named, "bos_token": "<s>", "eos_token": {"content": "</s>"}});
        assert_eq!(render(config).unwrap(), "<s><hi></s>\n>");
    }

    #[test]
    fn templates_may_ask_for_the_date_and_mark_generated_text() {
        let template = "{{ strftime_now('%B %d, %Y') }} {%- generation %}|a{% endgeneration -%} b";
        let prompt = render(json!({"chat_template": template})).unwrap();
        let (date, rest) = prompt.split_once('|').unwrap();
        assert!(
            jiff::civil::Date::strptime("%B %d, %Y", date).unwrap().year() >= 2025 && rest == "ab",
            "{prompt}"
        );
    }

    #[test]
    fn tojson_writes_what_python_does() {
        let json = |filter: &str| {
            render(json!({"chat_template": format!("{{{{ messages | {filter} }}}}")})).unwrap()
        };
        assert_eq!(json("tojson"), r#"[{"role": "user", "content": " <hi> "}]"#);
        assert_eq!(json("first | tojson(indent=1)"), "{\n \"role\": \"user\",\n \"content\": \" <hi> \"\n}");
    }

    #[test]
    fn a_missing_broken_or_refusing_template_says_which() {
        assert!(render(json!({})).unwrap_err().contains("no chat template"));
        assert!(render(json!({"chat_template": "{% if"})).unwrap_err().contains("is invalid"));
        let refusal = render(json!({"chat_template": "{{ raise_exception('roles must alternate') }}"}));
        assert!(refusal.unwrap_err().contains("roles must alternate"));
    }
}
