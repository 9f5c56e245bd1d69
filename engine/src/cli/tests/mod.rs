//! From flags to HTTP, on a server in this process.

mod bounds;
mod choices;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod cuda;
mod metrics;
mod protocol;
mod real_model;
mod refusals;
mod scheduling;

use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use reqwest::blocking::{Client, Response};
use serde_json::Value;

use super::serve::{Started, start};
use super::{Cli, Command};
use crate::fixture::TinyModel;
use crate::server::Serving;

const COMPLETIONS: &str = "/v1/completions";
const CHAT: &str = "/v1/chat/completions";
const INSTANT_SIM: &str = "--device sim --sim-step-ms 0 --sim-token-us 0";

struct Server {
    url: String,
    client: Client,
    _http: Serving,
}

impl Server {
    fn try_start(flags: &str) -> Result<Self> {
        let cli = Cli::try_parse_from(
            "engine serve --port 0 --threads 2".split(' ').chain(flags.split_whitespace()),
        )?;
        let Command::Serve(flags) = cli.command else { unreachable!() };
        let Started { url, driver, mut executor, http, .. } = start(&flags)?;
        std::thread::spawn(move || driver.run(executor.as_mut()));
        #[allow(deprecated, reason = "the client needs a TLS provider even for plain HTTP")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok(Self { url, client: Client::builder().no_proxy().build()?, _http: http })
    }

    fn start(flags: &str) -> Self {
        Self::try_start(flags).unwrap()
    }

    fn with_model(model: &TinyModel, flags: &str) -> Self {
        Self::start(&format!("--model {} {flags}", model.path()))
    }

    fn get(&self, route: &str) -> Response {
        self.client.get(self.url.clone() + route).send().unwrap()
    }

    fn post(&self, route: &str, body: impl ToString) -> Response {
        self.client.post(self.url.clone() + route).body(body.to_string()).send().unwrap()
    }

    fn reply(&self, route: &str, body: Value) -> Value {
        self.post(route, body).error_for_status().unwrap().json().unwrap()
    }

    /// The events before `[DONE]`, which must end the stream.
    fn stream(&self, route: &str, mut body: Value) -> Vec<Value> {
        body["stream"] = true.into();
        let response = self.post(route, body);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let text = String::from_utf8(response.bytes().unwrap().into()).unwrap();
        let events = text.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
        events.map(|event| event.strip_prefix("data: ").unwrap().parse().unwrap()).collect()
    }

    /// Sends a completion request and reads nothing. Dropping the result disconnects.
    fn open(&self, body: Value) -> TcpStream {
        let mut socket = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        let body = body.to_string();
        write!(
            socket,
            "POST {COMPLETIONS} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        socket
    }

    /// Starts a request of two prompt tokens, which runs until the result is dropped.
    fn occupy(&self) -> TcpStream {
        let socket = self.open(serde_json::json!({"prompt": "a b", "max_tokens": 200_000}));
        self.wait_for("num_requests_running", 1.0);
        socket
    }

    /// `name` may be followed by a space and a label's value.
    fn metric(&self, name: &str) -> f64 {
        let (page, (name, label)) =
            (self.get("/metrics").text().unwrap(), name.split_once(' ').unwrap_or((name, "")));
        let line =
            page.lines().find(|line| line.starts_with(&format!("vllm:{name}{{")) && line.contains(label));
        line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
    }

    fn wait_for(&self, name: &str, value: f64) {
        self.wait_until(name, |now| now == value);
    }

    fn wait_until(&self, name: &str, reached: impl Fn(f64) -> bool) {
        let start = Instant::now();
        while !reached(self.metric(name)) {
            assert!(start.elapsed() < Duration::from_secs(30), "{name} is still {}", self.metric(name));
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

fn text(reply: &Value) -> &str {
    reply["choices"][0]["text"].as_str().unwrap()
}

fn finish_reason(reply: &Value) -> Option<&str> {
    reply["choices"][0]["finish_reason"].as_str()
}
