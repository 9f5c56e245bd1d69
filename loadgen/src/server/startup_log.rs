//! A server's start-up log, in a form that is the same for two starts and safe to store.

use formats::pattern;
use runs::redact;

use super::secrets::Secrets;

const MAX_LINES: usize = 500;
/// A longer line is a dump of settings, which are stored one by one.
const MAX_LINE_BYTES: usize = 400;

/// The distinct lines before the first request, fit to be stored, with masks for whatever differs at each start.
pub fn lines(log: &[u8], secrets: &Secrets) -> Vec<String> {
    let log = String::from_utf8_lossy(log);
    let log = pattern!(r"\x1b\[[0-9;?]*[A-Za-z]").replace_all(&log, "");
    // From the first request on, a log may hold prompts and replies.
    let of_request =
        pattern!(r#"(?i)\bPOST /|\b(received?|added|new)\W+request\b|\bprompts?["']?\s*[:=]\s*["'\[]"#);
    let is_poll = |line: &&str| line.contains("GET /");
    let before_requests =
        log.split(['\n', '\r']).filter(|line| line.len() <= MAX_LINE_BYTES || of_request.is_match(line));
    let before_requests =
        before_requests.take_while(|line| !of_request.is_match(line) || line.contains("Route: "));
    let mut lines = Vec::new();
    for line in before_requests.filter(|line| !is_poll(line)) {
        let line = redact::log_line(&masked(&secrets.remove_from(line)));
        if lines.len() < MAX_LINES && line.contains(char::is_alphabetic) && !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

fn masked(line: &str) -> String {
    let masks = [
        // Loggers put a process, a time and a place in the source before each message.
        (pattern!(r"\([\w-]+ pid=\d+\)|\[[\w./]+:\d+\]|^\[[IWEF]\d{4} [^\]]*\]|^[\d.]+ [IWED] "), ""),
        (pattern!(r"\[?(\d{4}[-/])?(\d\d[-/]\d\d[ T])?\d\d:\d\d:\d\d([.,]\d+)?Z?\]?"), ""),
        (pattern!(r"\d+%.*\|.*"), "…"),
        (pattern!(r"(^|[\s'\x22=(])(/[\w.+@-]+)+/"), "$1…/"),
        (pattern!(r"(\d+\.\d+\.\d+\.\d+|localhost|\])(:\d+)"), "$1:…"),
        (pattern!(r"(?i)\b(port|pid|process|seed)(\W{1,4})\d+"), "$1$2…"),
        (pattern!(r"\b0x[0-9a-fA-F]+|[0-9a-f]{12,}|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-"), "…"),
        (pattern!(r"[\d.]+ ?(ms|us|s|secs?|seconds|it/s|s/it|[KMG]i?B/s)\b"), "… $1"),
        (pattern!(r"\s+"), " "),
    ];
    masks
        .into_iter()
        .fold(line.to_owned(), |line, (what, mask)| what.replace_all(&line, mask).into())
        .trim()
        .into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn two_starts_give_the_same_lines_and_no_key_or_prompt() {
        let log = |pid: u32, second: u32| {
            format!(
                "(Engine pid={pid}) INFO 03-01 12:00:{second} [core.py:{pid}] KV cache size: 93,184 tokens\n\
                 Loading /env{pid}/models/smol.gguf took 1.{second} seconds at 0x7f{pid}\n\
                 2026-03-01T12:00:{second}.5Z listening on 127.0.0.1:{pid} with swordfish\n\
                 GET /health 200\nReceived request 1: prompt: 'my diary'\nthe reply was: dear diary\n"
            )
        };
        let lines = |log: String| {
            super::lines(log.as_bytes(), &super::Secrets::new(None, "", vec!["swordfish".into()]))
        };
        let expected = [
            "INFO KV cache size: 93,184 tokens",
            "Loading …/smol.gguf took … seconds at …",
            "listening on 127.0.0.1:… with <redacted>",
        ];
        assert_eq!([lines(log(4100, 10)), lines(log(4257, 38))], [expected; 2]);
    }
}
