//! A scripted OpenAI server on loopback, which remembers what it was asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    /// In lower case.
    pub headers: String,
    pub body: Value,
    /// Which connection it came on.
    pub connection: usize,
    pub arrived: Instant,
}

#[derive(Clone)]
pub enum Step {
    Send(String),
    Pause(u64),
    HangUp,
}

pub struct Answer(pub u16, pub Vec<Step>);

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

type Script = dyn Fn(&Request) -> Option<Answer> + Send + Sync;

impl Request {
    pub fn max_tokens(&self) -> Option<u64> {
        self.body["max_tokens"].as_u64().or(self.body["max_completion_tokens"].as_u64())
    }

    /// Probes ask for two tokens, which no test does.
    pub fn is_load(&self) -> bool {
        self.max_tokens().is_some_and(|tokens| tokens != 2)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn prompt(&self) -> String {
        let messages =
            self.body["messages"].as_array().into_iter().flatten().map(|message| &message["content"]);
        messages.chain([&self.body["prompt"]]).filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    }

    /// A healthy stream of `max_tokens` words, after a pause. Its usage counts a token to open the prompt.
    pub fn stream(&self, ttft_ms: u64) -> Answer {
        self.stream_of(ttft_ms, |_| " word".into())
    }

    /// The same, with the `text` of each token.
    pub fn stream_of(&self, ttft_ms: u64, text: impl Fn(u64) -> String) -> Answer {
        let tokens = self.max_tokens().unwrap();
        let counts = json!({"prompt_tokens": self.prompt().split_whitespace().count() + 1, "completion_tokens": tokens});
        let usage =
            self.body["stream_options"].is_object().then(|| event(json!({"choices": [], "usage": counts})));
        let words = (0..tokens).map(|place| event(json!({"choices": [{"delta": {"content": text(place)}}]})));
        let ending = [Some(finish("length")), usage, Some(Step::Send("data: [DONE]\n\n".into()))];
        Answer(
            200,
            [Step::Pause(ttft_ms)].into_iter().chain(words).chain(ending.into_iter().flatten()).collect(),
        )
    }
}

pub fn event(chunk: Value) -> Step {
    Step::Send(format!("data: {chunk}\n\n"))
}

pub fn word() -> Step {
    event(json!({"choices": [{"delta": {"content": " word"}}]}))
}

pub fn finish(reason: &str) -> Step {
    event(json!({"choices": [{"delta": {}, "finish_reason": reason}]}))
}

pub fn json(status: u16, body: Value) -> Answer {
    Answer(status, vec![Step::Send(body.to_string())])
}

impl Mock {
    /// Answers as `script` says, and as a healthy server where it says nothing.
    pub fn start(script: impl Fn(&Request) -> Option<Answer> + Send + Sync + 'static) -> Self {
        Self::listen(Arc::new(script), None)
    }

    /// A healthy server behind TLS, and its certificate.
    pub fn secure() -> (Self, String) {
        Self::self_signed(false)
    }

    /// `openssl req -x509` makes a certificate that says it `is_authority`.
    pub fn self_signed(is_authority: bool) -> (Self, String) {
        hub::install_tls_provider();
        let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
        let (mut asked, key) = (
            rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap(),
            rcgen::KeyPair::generate().unwrap(),
        );
        if is_authority {
            asked.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        }
        let certificate = asked.self_signed(&key).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap());
        (Self::listen(Arc::new(|_| None), Some(Arc::new(config.unwrap()))), certificate.pem())
    }

    /// The requests that were load, not probes, in order of arrival.
    pub fn load(&self) -> Vec<Request> {
        self.all().into_iter().filter(Request::is_load).collect()
    }

    pub fn all(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    fn listen(script: Arc<Script>, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let seen = requests.clone();
        thread::spawn(move || {
            for (connection, stream) in listener.incoming().flatten().enumerate() {
                let (script, seen, tls) = (script.clone(), seen.clone(), tls.clone());
                stream.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    match tls.map(|config| rustls::ServerConnection::new(config).unwrap()) {
                        Some(tls) => {
                            serve(rustls::StreamOwned::new(tls, stream), connection, &*script, &seen)
                        }
                        None => serve(stream, connection, &*script, &seen),
                    }
                });
            }
        });
        Self { url, requests }
    }
}

fn serve(
    stream: impl Read + Write,
    connection: usize,
    script: &Script,
    seen: &Mutex<Vec<Request>>,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(request) = read_request(&mut stream, connection) {
        seen.lock().unwrap().push(request.clone());
        let Answer(status, steps) = script(&request).unwrap_or_else(|| match request.path.as_str() {
            "/v1/models" => json(200, json!({"data": [{"id": "mock"}]})),
            "/v1/completions" | "/v1/chat/completions" => request.stream(0),
            _ => json(404, json!({"detail": "Not Found"})),
        });
        let mut send = |text: String| stream.get_mut().write_all(text.as_bytes());
        send(format!("HTTP/1.1 {status} X\r\ntransfer-encoding: chunked\r\n\r\n"))?;
        for step in steps {
            match step {
                // An empty chunk would end the reply, and its real end would then spoil the next one.
                Step::Send(text) if text.is_empty() => {}
                Step::Send(text) => send(format!("{:x}\r\n{text}\r\n", text.len()))?,
                Step::Pause(ms) => thread::sleep(Duration::from_millis(ms)),
                Step::HangUp => return Ok(()),
            }
        }
        send("0\r\n\r\n".into())?;
        if request.headers.contains("x-close-silently") {
            break;
        }
        // This is how a closing that crosses with the next request looks to a client.
        let is_probe = request.max_tokens().is_some() && !request.is_load();
        if !is_probe && request.headers.contains("x-close-late") {
            read_request(&mut stream, connection);
            break;
        }
    }
    Ok(())
}

fn read_request(stream: &mut impl BufRead, connection: usize) -> Option<Request> {
    let head: Vec<_> = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let (path, headers) = (head.first()?.split(' ').nth(1)?.into(), head[1..].join("\n").to_lowercase());
    let length = headers.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).ok()?;
    Some(Request {
        path,
        headers,
        body: serde_json::from_slice(&body).unwrap_or_default(),
        connection,
        arrived: Instant::now(),
    })
}

/// JSON lines.
pub fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// The start of a small `serve-bench` command against `mock`. Later flags override these.
pub fn bench(mock: &Mock) -> String {
    format!(
        "loadgen serve-bench --base-url {} --random-input-len 20 --random-output-len 3 --num-prompts 4",
        mock.url
    )
}
