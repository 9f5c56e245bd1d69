//! Request logs.

use serde_json::{Value, json};

use crate::mock::{Mock, json, lines};
use crate::{Folder, apis, assert_metric};

fn server() -> Mock {
    Mock::start(|request| match request.path.as_str() {
        "/v1/responses" => Some(apis::responses(request)),
        "/v1/messages" => Some(apis::anthropic(request)),
        "/v1/embeddings" => {
            Some(json(200, json!({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 7}})))
        }
        _ if request.body["model"] == "gone" => Some(json(404, json!({"error": "no such model"}))),
        _ => None,
    })
}

fn replay(folder: &Folder, mock: &Mock, rows: &[Value], flags: &str) -> crate::Ran {
    folder.write("log.jsonl", lines(rows));
    folder.run(&format!(
        "loadgen serve-bench --base-url {} --dataset-name replay --dataset-path log.jsonl {flags}",
        mock.url
    ))
}

fn logged(mock: &Mock) -> Vec<(String, Value)> {
    let all = mock.all().into_iter().filter(|request| request.body.get("user").is_some());
    all.map(|request| (request.path, request.body)).collect()
}

#[test]
fn a_log_of_four_apis_goes_out_as_it_was_written_in_order_of_time() {
    let chat = json!({"model": "mock", "user": "a", "messages": [{"role": "user", "content": "one two"}], "max_tokens": 3, "stream": true, "seed": 7, "tools": [{"x": null}]});
    let rows = [
        json!({"timestamp": "2026-01-01T00:00:00Z", "url": "https://elsewhere.example/v1/chat/completions?key=k", "body": chat}),
        json!({"timestamp": "2026-01-01T00:00:03Z", "url": "/v1/embeddings", "body": {"user": "d", "input": ["x", "y"]}}),
        json!({"timestamp": "2026-01-01T00:00:01Z", "url": "/v1/responses", "body": {"user": "b", "input": "x"}}),
        json!({"timestamp": "2026-01-01T00:00:02Z", "url": "/v1/messages", "body": {"user": "c", "max_tokens": 3, "stream": true}, "status": 200}),
        json!({"timestamp": "2026-01-01T00:00:02Z", "url": "/health"}),
    ];
    let (folder, mock) = (Folder::new(), server());
    replay(&folder, &mock, &rows, "--time-scale 0.25")
        .exits(0)
        .says("left out 1 of the file's 5 rows: requests that no API here can time")
        .says("`status`");
    let paths = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/embeddings"];
    let expected =
        paths.into_iter().zip([0, 2, 3, 1]).map(|(path, row)| (path.to_owned(), rows[row]["body"].clone()));
    assert_eq!(logged(&mock), expected.collect::<Vec<_>>());
    let (run, records) = (folder.last_run(), folder.runs()[0].records().unwrap());
    assert_eq!(
        records.iter().map(|record| record.intended.as_millis()).collect::<Vec<_>>(),
        [0, 250, 500, 750]
    );
    assert_eq!(records.iter().map(|record| record.pooling).collect::<Vec<_>>(), [false, false, false, true]);
    assert!(records[0].tokens.estimated && (2..6).contains(&records[0].tokens.input), "{:?}", records[0]);
    assert_metric(&run, "completed", 4.0..=4.0);
    assert_metric(&run, "bad_reply_rate", 0.0..=0.0);
    assert_metric(&run, "median_ttft_ms@anthropic", 200.0..=1e4);
    assert_eq!(run.metric("median_ttft_ms@openai-embeddings"), None);
}

#[test]
fn only_the_users_flags_change_a_logged_body() {
    let rows =
        [json!({"body": {"model": "gone", "user": "a", "prompt": "x", "max_tokens": 3, "stream": true}})];
    let (folder, mock) = (Folder::new(), server());
    replay(&folder, &mock, &rows, "").exits(2).says("give --served-model-name one that it serves: mock");
    replay(&folder, &mock, &rows, "--output-len 5").exits(2).says("as they were written");
    replay(&folder, &mock, &rows, "--served-model-name mock --ignore-eos").exits(0).says("sent unchanged");
    let body = json!({"model": "mock", "user": "a", "prompt": "x", "max_tokens": 3, "stream": true, "ignore_eos": true});
    assert_eq!(logged(&mock), [("/v1/completions".into(), body)]);
}

#[test]
fn a_row_that_cannot_be_sent_is_named_before_anything_is() {
    let (folder, mock) = (Folder::new(), server());
    let good = json!({"timestamp": 0.5, "url": "/v1/completions", "body": {"prompt": "x"}});
    for (row, message) in [
        (
            json!({"timestamp": 1, "url": "/v1/completions", "body": "x"}),
            "line 2: the body is missing, or is no JSON object",
        ),
        (json!({"url": "/v1/completions", "body": {}}), "line 2: only some rows have a timestamp"),
        (json!({"timestamp": 1, "body": {"input": "x"}}), "line 2: the row has no url"),
    ] {
        replay(&folder, &mock, &[good.clone(), row], "").exits(2).says(message);
    }
    assert!(mock.all().is_empty());
}
