//! Downloads from a hub on loopback, which can cut, corrupt and refuse them.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use servemark_hub::Hub;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

#[derive(Default)]
struct Behaviour {
    /// Hang up after this many bytes of each response.
    cut_after: Option<usize>,
    /// Never send a byte past this offset.
    stuck_at: Option<usize>,
    ignores_ranges: bool,
    corrupts: bool,
    gated: bool,
    /// The statuses and headers of the next answers, the last first.
    faults: Vec<(&'static str, String)>,
    /// The offset of each GET.
    gets: Vec<usize>,
}

fn content() -> Vec<u8> {
    (0..100_000_u32).map(|n| (n % 251) as u8).collect()
}

fn hub(behaviour: Behaviour) -> (Hub, Arc<Mutex<Behaviour>>, TempDir) {
    let (listener, cache) = (TcpListener::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let behaviour = Arc::new(Mutex::new(behaviour));
    let shared = behaviour.clone();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| answer(stream, &mut shared.lock().unwrap()))
    });
    (Hub { endpoint, token: None, cache: cache.path().into(), offline: false }, behaviour, cache)
}

fn answer(mut stream: TcpStream, behaviour: &mut Behaviour) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let request = lines.collect::<Vec<_>>().join("\n");
    let mut body = content();
    let (status, headers, sent) = if let Some((status, headers)) = behaviour.faults.pop() {
        (status, headers, 0..0)
    } else if request.contains("Bearer expired") || (behaviour.gated && !request.contains("Bearer letmein")) {
        ("401 Unauthorized", String::new(), 0..0)
    } else if request.contains("/resolve/squashed/") {
        ("404 Not Found", "x-error-code: RevisionNotFound\r\n".into(), 0..0)
    } else if !request.contains("/weights.bin") {
        ("404 Not Found", String::new(), 0..0)
    } else if request.starts_with("HEAD") {
        let etag = Sha256::digest(&body);
        (
            "200 OK",
            format!("x-repo-commit: c0ffee\r\netag: \"{etag:x}\"\r\ncontent-length: {}\r\n", body.len()),
            0..0,
        )
    } else {
        let range = request.split_once("range: bytes=").filter(|_| !behaviour.ignores_ranges);
        let from = range.map_or(0, |(_, rest)| rest.split('-').next().unwrap().parse().unwrap());
        behaviour.gets.push(from);
        body[99_999] ^= u8::from(behaviour.corrupts);
        let limits = [Some(body.len()), behaviour.stuck_at, behaviour.cut_after.map(|bytes| from + bytes)];
        let status = if from > 0 { "206 Partial Content" } else { "200 OK" };
        (
            status,
            format!("content-length: {}\r\n", body.len() - from),
            from..limits.into_iter().flatten().min().unwrap(),
        )
    };
    let _ = write!(stream, "HTTP/1.1 {status}\r\n{headers}connection: close\r\n\r\n")
        .and_then(|()| stream.write_all(&body[sent]));
}

fn weights(hub: &Hub) -> Result<Vec<u8>, String> {
    let path = hub.model("owner/model").and_then(|repo| repo.file("weights.bin"));
    path.map(|path| std::fs::read(path).unwrap()).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_file_lands_in_the_standard_layout_and_is_fetched_once() {
    let (hub, behaviour, cache) = hub(Behaviour::default());
    assert_eq!(weights(&hub), Ok(content()));
    assert_eq!(weights(&Hub { offline: true, ..hub.clone() }), Ok(content()));
    assert_eq!(weights(&hub), Ok(content()));
    assert_eq!(behaviour.lock().unwrap().gets, [0]);
    let repo = cache.path().join("models--owner--model");
    assert_eq!(std::fs::read_to_string(repo.join("refs/main")).unwrap(), "c0ffee");
    assert!(repo.join("snapshots/c0ffee/weights.bin").read_link().unwrap().starts_with("../../blobs"));
}

#[test]
fn a_download_that_keeps_being_cut_resumes_each_time() {
    let (hub, behaviour, _cache) = hub(Behaviour { cut_after: Some(30_000), ..Behaviour::default() });
    assert_eq!(weights(&hub), Ok(content()));
    assert_eq!(behaviour.lock().unwrap().gets, [0, 30_000, 60_000, 90_000]);
}

#[test]
fn the_next_command_resumes_one_that_gave_up_or_starts_over_if_it_must() {
    for (ignores_ranges, resumed_from) in [(false, 40_000), (true, 0)] {
        let (hub, behaviour, _cache) = hub(Behaviour { stuck_at: Some(40_000), ..Behaviour::default() });
        assert!(weights(&hub).unwrap_err().contains("the same command will resume"));
        *behaviour.lock().unwrap() = Behaviour { ignores_ranges, ..Behaviour::default() };
        assert_eq!(weights(&hub), Ok(content()));
        assert_eq!(behaviour.lock().unwrap().gets, [resumed_from]);
    }
}

#[test]
fn a_corrupt_download_is_never_cached() {
    let (hub, behaviour, _cache) = hub(Behaviour { corrupts: true, ..Behaviour::default() });
    assert!(weights(&hub).unwrap_err().contains("checksum"));
    behaviour.lock().unwrap().corrupts = false;
    assert_eq!(weights(&hub), Ok(content()));
}

#[test]
fn a_gated_model_asks_for_a_token_and_takes_one() {
    let (hub, _, _cache) = hub(Behaviour { gated: true, ..Behaviour::default() });
    assert!(weights(&hub).unwrap_err().contains("HF_TOKEN"));
    assert_eq!(weights(&Hub { token: Some("letmein".into()), ..hub }), Ok(content()));
}

#[test]
fn what_is_absent_or_misnamed_says_so() {
    let (hub, _, _cache) = hub(Behaviour::default());
    let repo = hub.model("owner/model").unwrap();
    assert!(repo.optional_file("index.json").unwrap().is_none());
    assert!(repo.file("../weights.bin").unwrap_err().to_string().contains("not the name of a file"));
    assert!(
        hub.model("./no/such/folder").err().unwrap().to_string().contains("neither a folder nor a hub name")
    );
    assert!(weights(&Hub { offline: true, ..hub }).unwrap_err().contains("HF_HUB_OFFLINE"));
}

#[test]
fn a_passing_fault_a_rate_limit_and_a_mirrors_redirect_are_got_over() {
    let (origin, _, _cache) = hub(Behaviour::default());
    let moved = format!("location: {}/owner/model/resolve/main/weights.bin\r\n", origin.endpoint);
    let faults = vec![("302 Found", moved), ("429 Slow Down", "retry-after: 0\r\n".into())];
    let (mirror, behaviour, cache) = hub(Behaviour { faults, ..Behaviour::default() });
    assert_eq!(weights(&mirror), Ok(content()));
    assert!(behaviour.lock().unwrap().gets.is_empty());

    let is_remembered = |file, headers: &str| {
        behaviour.lock().unwrap().faults.push(("404 Not Found", headers.into()));
        assert!(mirror.model("owner/model").unwrap().file(file).is_err());
        cache.path().join("models--owner--model/.no_exist/c0ffee").join(file).exists()
    };
    assert_eq!(
        [is_remembered("a", ""), is_remembered("b", "x-error-code: EntryNotFound\r\n")],
        [false, true]
    );

    std::fs::remove_file(cache.path().join("models--owner--model/refs/main")).unwrap();
    assert_eq!(weights(&Hub { offline: true, ..mirror }), Ok(content()), "a pinned snapshot is seen offline");
}

#[test]
fn old_variables_and_a_tilde_are_understood() {
    let variables = [("HOME", "/h"), ("HUGGINGFACE_HUB_CACHE", "~/models"), ("HUGGING_FACE_HUB_TOKEN", "t")];
    let hub = Hub::from_variables(|name| variables.iter().find(|one| one.0 == name).map(|one| one.1.into()));
    assert_eq!((hub.cache.to_str(), hub.token.as_deref()), (Some("/h/models"), Some("t")));
}

#[test]
fn another_revision_has_a_reference_of_its_own_in_the_cache() {
    let (hub, _, cache) = hub(Behaviour::default());
    hub.dataset_at("owner/data", "refs/convert/parquet").unwrap().file("weights.bin").unwrap();
    let has = |reference| cache.path().join("datasets--owner--data/refs").join(reference).is_file();
    assert!(has("refs/convert/parquet") && !has("main"));
}

#[test]
fn no_token_is_sent_where_implicit_tokens_are_disabled() {
    let token = |disabled: &'static str| {
        let lookup = |name: &str| match name {
            "HF_TOKEN" => Some("t".into()),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN" => Some(disabled.into()),
            _ => None,
        };
        Hub::from_variables(lookup).token
    };
    assert_eq!([token("1"), token("0")], [None, Some("t".into())]);
}

#[test]
fn an_expired_login_still_gets_a_public_model_and_is_named_for_a_gated_one() {
    let (public, _, _cache) = hub(Behaviour::default());
    assert_eq!(weights(&Hub { token: Some("expired".into()), ..public }), Ok(content()));
    let (gated, _, _cache) = hub(Behaviour { gated: true, ..Behaviour::default() });
    assert!(weights(&Hub { token: Some("expired".into()), ..gated }).unwrap_err().contains("hf auth login"));
}

#[test]
fn the_hubs_own_rate_limit_header_says_how_long_to_wait() {
    let faults = vec![("429 Slow Down", "ratelimit: \"api\";r=0;t=0\r\nretry-after: 0\r\n".into())];
    let (hub, _, _cache) = hub(Behaviour { faults, ..Behaviour::default() });
    let began = std::time::Instant::now();
    assert_eq!(weights(&hub), Ok(content()));
    assert!(began.elapsed().as_secs() >= 1);
}

#[test]
fn a_squashed_parquet_copy_is_followed_and_a_models_lost_commit_is_named() {
    let (hub, _, cache) = hub(Behaviour::default());
    let parquet = cache.path().join("datasets--owner--data/refs/refs/convert/parquet");
    for reference in [&parquet, &cache.path().join("models--owner--model/refs/main")] {
        std::fs::create_dir_all(reference.parent().unwrap()).unwrap();
        std::fs::write(reference, "squashed").unwrap();
    }
    hub.dataset_at("owner/data", "refs/convert/parquet").unwrap().file("weights.bin").unwrap();
    assert_eq!(std::fs::read_to_string(parquet).unwrap(), "c0ffee");
    assert!(weights(&hub).unwrap_err().contains("no longer has the cached commit"));
}
