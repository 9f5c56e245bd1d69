//! What a parent process may rely on from the `engine` command.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

fn engine(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
    command.args(arguments.split(' ')).env_remove("SERVEMARK_KERNEL");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `wait_with_output` closes the child's stdin first, as its parent's death would.
fn assert_exits_quietly_when_orphaned(child: Child) {
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stdout.as_slice()), (Some(0), &b""[..]));
}

#[test]
fn it_prints_one_line_when_ready_and_exits_with_its_parent_in_mid_step() {
    let (child, _, _stream) = streaming("--sim_step_ms 9000000", 1);
    assert_exits_quietly_when_orphaned(child);
}

/// Starts a simulator, and returns it with its address.
fn ready(command: &mut Command) -> (Child, String) {
    let (mut child, mut line) = (command.spawn().unwrap(), String::new());
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let address =
        line.strip_prefix(r#"{"url":"http://"#).unwrap().strip_suffix("\",\"model\":\"sim\"}\n").unwrap();
    (child, address.into())
}

fn get(address: &str, route: &str) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    write!(socket, "GET {route} HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_to_string(&mut reply).map(|_| reply).unwrap()
}

fn terminate(child: &Child) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status().unwrap().success()
    );
}

/// A simulator, its address, and a connection on which a reply of so many tokens has begun.
fn streaming(flags: &str, tokens: usize) -> (Child, String, TcpStream) {
    let (child, address) =
        ready(&mut engine(&format!("serve --port 0 --exit-with-parent --device sim {flags}")));
    let mut socket = TcpStream::connect(&address).unwrap();
    let body = format!(r#"{{"prompt":"a","stream":true,"max_tokens":{tokens}}}"#);
    write!(socket, "POST /v1/completions HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    (child, address, socket)
}

/// Sends SIGTERM, waits for the port to close, and returns the rest of the reply.
fn reply_after_sigterm(flags: &str, tokens: usize) -> String {
    let (mut child, address, mut socket) = streaming(flags, tokens);
    // Kept open, or the child would exit for that reason.
    let _stdin = child.stdin.take();
    terminate(&child);
    while TcpStream::connect(&address).is_ok() {
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
    reply
}

#[test]
fn sigterm_closes_the_port_and_lets_replies_finish_within_the_timeout() {
    let drained = reply_after_sigterm("--sim-step-ms 10", 100);
    assert_eq!((drained.matches("data: {").count(), drained.contains("[DONE]")), (100, true));
    assert!(!reply_after_sigterm("--shutdown-timeout 0.1", 100_000).contains(r#""length""#));
}

#[test]
fn the_command_lines_of_vllms_release_checks_start_the_simulator() {
    for (flags, ranks) in [
        ("--disable-log-requests -tp 8", 8),
        ("--swap-space 16 --disable-log-requests", 1),
        ("--tensor-parallel-size=4 --seed 1234 --trust-remote-code --max-log-len=100 --download-dir=hub", 4),
        ("-tp=2 -pp 1 --dtype float16 --disable-log-stats --distributed-executor-backend mp", 2),
    ] {
        let (child, address, _stream) = streaming(flags, 1);
        assert!(
            get(&address, "/server_info").contains(&format!(r#""tensor_parallel_size":{ranks}"#)),
            "{flags}"
        );
        assert_exits_quietly_when_orphaned(child);
    }
}

#[test]
fn a_half_sent_request_does_not_hold_up_sigterm() {
    let (mut child, address, _stream) = streaming("--shutdown-timeout 100000", 1);
    let halves = ["POST /v1/comp", "POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"];
    let _sockets = halves.map(|half| {
        let mut socket = TcpStream::connect(&address).unwrap();
        socket.write_all(half.as_bytes()).map(|()| socket).unwrap()
    });
    assert!(get(&address, "/health").starts_with("HTTP/1.1 200"));
    let (_stdin, start) = (child.stdin.take(), Instant::now());
    terminate(&child);
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert!(start.elapsed() < Duration::from_secs(20));
}

#[test]
fn at_the_limit_on_files_idle_connections_make_room_and_the_log_says_so() {
    let mut limited = Command::new("sh");
    let script = r#"ulimit -n 64; exec "$0" serve --port 0 --exit-with-parent --device sim"#;
    limited.args(["-c", script, env!("CARGO_BIN_EXE_engine")]);
    let (child, address) = ready(limited.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
    let _idle: Vec<_> = (0..80).map(|_| TcpStream::connect(&address).unwrap()).collect();
    assert!(get(&address, "/health").starts_with("HTTP/1.1 200"));
    assert!(String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap().contains("ulimit -n"));
}

#[test]
fn it_exits_with_its_parent_while_a_download_hangs() {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let child = engine("serve --port 0 --exit-with-parent --model some/model")
        .env_clear()
        .env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()))
        .env("HF_HOME", env!("CARGO_TARGET_TMPDIR"))
        .spawn()
        .unwrap();
    let _unanswered = hub.accept().unwrap();
    assert_exits_quietly_when_orphaned(child);
}

#[test]
fn check_accounts_for_every_kernel() {
    let output = engine("check --device cpu").output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    let (checks, choice) = report.split_once("The same GEMMs take").unwrap();
    assert!(choice.contains("on portable. The engine uses "), "{choice}");
    let kernels: Vec<_> = checks.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(kernels, ["avx512-bf16", "avx512", "avx2", "portable"]);
    assert!(output.status.success() && report.contains("portable     ok"), "{report}");
    assert_eq!(
        engine("check --device cuda").env("CUDA_VISIBLE_DEVICES", "").output().unwrap().status.code(),
        Some(2)
    );
}
