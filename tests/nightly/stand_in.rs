//! GitHub's comments, a Slack webhook and a plain one, on loopback, with their limits and with faults to order.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

pub const TOKEN: &str = "ghs_0123456789secret";
pub const HOOK: &str = "hook0123456789secret";

/// A status, header lines and a body.
type Reply = (u16, String, String);

#[derive(Default)]
pub struct State {
    pub comments: Vec<Value>,
    pub messages: Vec<Value>,
    /// What the plain webhook got.
    pub calls: Vec<Value>,
    /// Sent in place of the next answers.
    pub faults: VecDeque<Reply>,
    /// Whether the next new comment is made, and then answered with a 502.
    pub loses_an_answer: bool,
    pub requests: usize,
}

pub struct StandIn {
    url: String,
    state: Arc<Mutex<State>>,
}

impl StandIn {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, state) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<State>>::default());
        let shared = (url.clone(), state.clone());
        std::thread::spawn(move || {
            listener.incoming().for_each(|stream| serve(stream.unwrap(), &shared.0, &shared.1))
        });
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Points every destination here, whatever the tests' own CI has set.
    pub fn aim(&self, mut command: Command) -> Command {
        command
            .env("GITHUB_API_URL", format!("{}/api/v3", self.url))
            .env("GITHUB_TOKEN", TOKEN)
            .env("GITHUB_STEP_SUMMARY", "summary.md")
            .env("SLACK_WEBHOOK_URL", format!("{}/services/{HOOK}", self.url))
            .env("SERVEMARK_WEBHOOK_URL", format!("{}/plain/{HOOK}", self.url));
        command
    }
}

fn serve(mut stream: TcpStream, url: &str, state: &Mutex<State>) {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> =
        reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let [method, path, _] = head[0].split(' ').collect::<Vec<_>>()[..] else { panic!("{head:?}") };
    let is_known =
        header("authorization") == Some(&format!("Bearer {TOKEN}")) && header("user-agent").is_some();
    let mut state = state.lock().unwrap();
    state.requests += 1;
    let sent = serde_json::from_slice(&body).unwrap_or_default();
    let (status, headers, body) =
        state.faults.pop_front().unwrap_or_else(|| match path.strip_prefix("/api/v3") {
            None if path.starts_with("/plain") => {
                state.calls.push(sent);
                (200, String::new(), String::new())
            }
            None => state.slack(sent),
            Some(_) if !is_known => (401, String::new(), json!({"message": "Bad credentials"}).to_string()),
            Some(path) => state.github(method, path, &sent, url),
        });
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 {status} \r\n{headers}connection: close\r\ncontent-length: {length}\r\n\r\n{body}"
    )
    .unwrap();
}

impl State {
    fn github(&mut self, method: &str, path: &str, sent: &Value, url: &str) -> Reply {
        const LIST: &str = "/repos/acme/server/issues/7/comments";
        let plain = |status, body: Value| (status, String::new(), body.to_string());
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        match (method, path, path.strip_prefix("/repos/acme/server/issues/comments/")) {
            _ if sent["body"].as_str().is_some_and(|body| body.chars().count() > 65_536) => {
                plain(422, json!({}))
            }
            ("GET", "/user", _) => plain(403, json!({"message": "Resource not accessible by integration"})),
            ("GET", LIST, _) => {
                let page: usize = query.split_once("&page=").map_or(1, |(_, page)| page.parse().unwrap());
                let next =
                    format!("link: <{url}/api/v3{LIST}?per_page=100&page={}>; rel=\"next\"\r\n", page + 1);
                let link = if 100 * page < self.comments.len() { next } else { String::new() };
                (200, link, json!(self.comments.chunks(100).nth(page - 1).unwrap_or_default()).to_string())
            }
            ("POST", LIST, _) => {
                let comment =
                    json!({"id": self.comments.len(), "user": {"type": "Bot"}, "body": sent["body"]});
                self.comments.push(comment.clone());
                plain(if std::mem::take(&mut self.loses_an_answer) { 502 } else { 201 }, comment)
            }
            ("PATCH", _, Some(id)) => {
                let comment = &mut self.comments[id.parse::<usize>().unwrap()];
                comment["body"] = sent["body"].clone();
                plain(200, comment.clone())
            }
            _ => plain(404, json!({"message": "Not Found"})),
        }
    }

    fn slack(&mut self, sent: Value) -> Reply {
        let fits =
            |block: &Value| (1..=3000).contains(&block["text"]["text"].as_str().unwrap().chars().count());
        let is_valid =
            sent["blocks"].as_array().is_some_and(|blocks| blocks.len() <= 50 && blocks.iter().all(fits));
        self.messages.push(sent);
        if is_valid {
            (200, String::new(), "ok".into())
        } else {
            (400, String::new(), "invalid_blocks".into())
        }
    }
}
