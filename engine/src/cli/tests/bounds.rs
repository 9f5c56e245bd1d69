//! What one client does cannot take the server's memory, or hide that it is stuck.

use std::io::Read;

use serde_json::json;

use super::*;
use crate::text::Tokenizer;

#[test]
fn health_fails_while_a_step_hangs_and_not_while_the_engine_is_idle() {
    let server = Server::start("--device sim --sim-step-ms 9000000 --step-timeout 0.05");
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(server.get("/health").status(), 200);
    let _stuck = server.occupy();
    std::thread::sleep(Duration::from_millis(100));
    let health = server.get("/health");
    assert_eq!(health.status(), 503);
    assert!(health.text().unwrap().contains("--step-timeout"));
}

#[test]
fn a_stream_that_is_not_read_is_ended_with_an_error() {
    let server = Server::start(INSTANT_SIM);
    let body = json!({"prompt": "a", "max_tokens": 200_000, "logprobs": 20, "stream": true});
    let unread = server.post(COMPLETIONS, body);
    server.wait_until("generation_tokens_total", |tokens| tokens > 10_000.0);
    server.wait_for("kv_cache_usage_perc", 0.0);
    assert!(server.metric("generation_tokens_total") < 100_000.0);
    assert!(unread.text().unwrap().contains("too much of this reply is waiting"));
}

#[test]
fn half_sent_bodies_share_one_limit_and_leave_room_for_a_small_request() {
    let server = Server::start(INSTANT_SIM);
    let nearly_all = vec![b' '; 12_000_000];
    let send = |_| {
        let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        write!(socket, "POST {COMPLETIONS} HTTP/1.1\r\nHost: test\r\nContent-Length: 12000001\r\n\r\n")
            .unwrap();
        // A refusal closes the connection, perhaps in the middle of this.
        let _ = socket.write_all(&nearly_all);
        socket
    };
    let sockets: Vec<_> = (0..40).map(send).collect();
    let is_open = |mut socket: &TcpStream| {
        socket.set_nonblocking(true).unwrap();
        socket.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    // 22 of them fit in 256 MiB. The last few may still be in the kernel's buffers.
    let open = sockets.iter().filter(|socket| is_open(socket)).count();
    assert!((15..=30).contains(&open), "{open}");
    assert_eq!(server.post(COMPLETIONS, json!({"prompt": "a"})).status(), 200);
}

#[test]
fn a_huge_prompt_is_refused_from_its_start_and_one_that_fits_is_not() {
    let (tokenizer, huge) = (Tokenizer::Words(100), "a ".repeat(2 << 20));
    let cost = allocation_counter::measure(|| assert!(tokenizer.is_far_longer_than(8192, &huge).unwrap()));
    assert!(cost.bytes_total < 1 << 20, "{cost:?}");
    assert!(!tokenizer.is_far_longer_than(8192, &"extraordinarily-long ".repeat(8192)).unwrap());
    let refusal = Server::start("--device sim --max-model-len 8192")
        .post(COMPLETIONS, json!({"prompt": huge[..1 << 21]}));
    assert!(refusal.text().unwrap().contains("in the prompt alone"));
}
