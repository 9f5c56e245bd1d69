//! Which server to measure, and how to talk to it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use serde_json::{Map, Value};

use super::parse;

#[derive(Args, Clone)]
pub struct TargetFlags {
    /// The server's URL. With no address, the built-in engine is started
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// The server's host [default: 127.0.0.1]
    #[arg(long)]
    pub host: Option<String>,
    /// The server's port [default: 8000]
    #[arg(long)]
    pub port: Option<u16>,
    /// Flags for the built-in engine, such as "--device sim"
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, conflicts_with_all = ["base_url", "host", "port"])]
    pub engine_args: Option<String>,
    /// The path to post to [default: the backend's]
    #[arg(long, value_name = "PATH")]
    pub endpoint: Option<String>,
    /// The API to use [default: openai, or openai-chat if the endpoint or the dataset calls for it]
    #[arg(long, alias = "endpoint-type")]
    pub backend: Option<Backend>,
    /// The model [default: the first that the server lists]
    #[arg(long)]
    pub model: Option<String>,
    /// The model's name in requests, if it differs from --model
    #[arg(long, value_name = "NAME")]
    pub served_model_name: Option<String>,
    /// A hub name, folder or tokenizer.json [default: the model's]
    #[arg(long, value_name = "NAME|PATH")]
    pub tokenizer: Option<String>,
    /// Load no tokenizer, and estimate prompt lengths
    #[arg(long, conflicts_with = "tokenizer")]
    pub skip_tokenizer_init: bool,
    /// Headers for every request. A key in OPENAI_API_KEY is sent without this
    #[arg(long, value_name = "K=V", num_args = 1..)]
    pub header: Vec<String>,
    /// Send each measured request an X-Request-Id: this and its index, then .1, .2 and so on for later turns
    #[arg(long, value_name = "PREFIX", value_parser = parse::id_prefix)]
    pub request_id_prefix: Option<String>,
    /// Fields for every request's body
    #[arg(long, value_name = "JSON", value_parser = parse::json_object)]
    pub extra_body: Option<Map<String, Value>>,
    /// Fail a request when nothing of its reply comes for this many seconds
    #[arg(long, value_name = "S", default_value = "21600", value_parser = parse::timeout)]
    pub timeout: Duration,
    /// Wait this many seconds for the server to come up
    #[arg(long, value_name = "S", value_parser = parse::seconds)]
    pub ready_check_timeout_sec: Option<Duration>,
    /// Empty the server's prefix cache before each run, instead of salting the prompts
    #[arg(long)]
    pub reset_prefix_cache: bool,
    /// Send the prompts unchanged, though a prefix cache may have seen them
    #[arg(long)]
    pub no_salt: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Backend {
    /// Completions
    Openai,
    /// The same as openai
    #[value(alias = "sglang")]
    Vllm,
    /// Chat completions
    OpenaiChat,
}

/// The server that the flags mean.
#[derive(Debug, PartialEq)]
pub enum Choice {
    Url(String),
    /// vLLM's default address, since the command looks like one for vLLM.
    Implied(String),
    /// The built-in engine, with these arguments.
    Engine(Vec<String>),
}

impl TargetFlags {
    /// The address of `port` on `--host`.
    pub fn address(&self, port: u16) -> String {
        let host = self.host.as_deref().unwrap_or("127.0.0.1");
        let host = if host.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{host}]") } else { host.into() };
        format!("{host}:{port}")
    }

    pub fn choice(&self) -> Result<Choice> {
        let url = self.address(self.port.unwrap_or(8000));
        let names_a_server = self.model.is_some() || self.backend.is_some() || self.endpoint.is_some();
        Ok(match (&self.base_url, &self.engine_args) {
            (Some(url), _) => Choice::Url(url.clone()),
            _ if self.host.is_some() || self.port.is_some() => Choice::Url(url),
            (None, None) if names_a_server => Choice::Implied(url),
            (None, arguments) => {
                let own = shlex::split(arguments.as_deref().unwrap_or(""))
                    .context("--engine-args has an unclosed quote")?;
                let names = [("--model", &self.model), ("--served-model-name", &self.served_model_name)];
                let names =
                    names.into_iter().filter_map(|(flag, name)| Some([flag.to_owned(), name.clone()?]));
                Choice::Engine(names.flatten().chain(own).collect())
            }
        })
    }

    /// Whether to use chat, given what the endpoint's path says and what the dataset needs.
    pub fn is_chat(&self, by_path: Option<bool>, needed: bool) -> Result<bool> {
        let by_backend = self.backend.map(|backend| backend == Backend::OpenaiChat);
        match (by_backend, by_path) {
            (Some(true), Some(false)) => {
                bail!("--backend openai-chat needs a chat endpoint, such as /v1/chat/completions")
            }
            (Some(false), Some(true)) => bail!("the endpoint is for chat; use --backend openai-chat"),
            (Some(false), _) | (_, Some(false)) if needed => {
                bail!(
                    "this dataset sends several messages a request; use --backend openai-chat and a chat endpoint"
                )
            }
            _ => Ok(by_backend.or(by_path).unwrap_or(needed)),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn choice(line: &str) -> Choice {
        #[derive(Parser)]
        struct Command {
            #[command(flatten)]
            flags: TargetFlags,
        }
        Command::parse_from(shlex::split(&format!("loadgen {line}")).unwrap()).flags.choice().unwrap()
    }

    #[test]
    fn a_command_pasted_from_vllm_never_measures_the_built_in_engine() {
        for line in ["--model m", "--backend vllm", "--endpoint /v1/completions"] {
            assert_eq!(choice(line), Choice::Implied("127.0.0.1:8000".into()));
        }
        assert_eq!(choice("--model m --host ::1"), Choice::Url("[::1]:8000".into()));
        assert_eq!(choice(""), Choice::Engine(Vec::new()));
        let arguments = ["--model", "m", "--threads", "2"].map(String::from);
        assert_eq!(choice("--model m --engine-args '--threads 2'"), Choice::Engine(arguments.into()));
    }
}
