//! Embeddings and reranks are held against the base's.

use serde_json::{Value, json};

use crate::mock::{Answer, Mock, Request, Step, json};
use crate::{Folder, Ran};

/// A number from -1 to 1 that depends on the text and the place alone.
fn component(text: &str, place: usize) -> f64 {
    let sum: usize = text.bytes().map(usize::from).sum();
    ((sum * (place + 1)) as f64).sin()
}

fn texts(field: &Value) -> Vec<&str> {
    match field.as_array() {
        Some(texts) => texts.iter().filter_map(Value::as_str).collect(),
        None => field.as_str().into_iter().collect(),
    }
}

/// A server that answers after 200 ms, with the vector or the score that `value` gives each text.
fn serving(dimensions: usize, value: fn(&str, usize) -> f64) -> Mock {
    let reply = move |request: &Request| match request.path.as_str() {
        "/v1/embeddings" => {
            let vector = |text| Vec::from_iter((0..dimensions).map(|place| value(text, place)));
            let texts = texts(&request.body["input"]).into_iter().enumerate();
            let data = texts.map(|(index, text)| json!({"index": index, "embedding": vector(text)}));
            Some(json!({"data": Vec::from_iter(data)}))
        }
        "/v1/rerank" => {
            let texts = texts(&request.body["documents"]).into_iter().enumerate();
            let results =
                texts.map(|(index, text)| json!({"index": index, "relevance_score": value(text, 0)}));
            Some(json!({"results": Vec::from_iter(results)}))
        }
        _ => None,
    };
    Mock::start(move |request| {
        let Answer(status, mut steps) = json(200, reply(request)?);
        steps.insert(0, Step::Pause(200));
        Some(Answer(status, steps))
    })
}

fn ab(backend: &str, candidate: &Mock) -> Ran {
    let base = serving(64, component);
    let sides = format!("--base-url {} --candidate-url {}", base.url, candidate.url);
    let load = format!("--backend {backend} --input-len 16 --num-prompts 5");
    Folder::new().run(&format!("loadgen ab {sides} {load} --threshold 50"))
}

#[test]
fn rounding_passes() {
    let rounded = serving(64, |text, place| (component(text, place) * 1e3).round() / 1e3);
    ab("openai-embeddings", &rounded).exits(0);
    ab("vllm-rerank", &rounded).exits(0);
}

#[test]
fn constant_or_short_vectors_are_a_regression() {
    ab("openai-embeddings", &serving(64, |_, _| 0.5)).exits(1).says("Reply agreement");
    ab("openai-embeddings", &serving(32, component)).exits(1).says("Reply agreement");
}

#[test]
fn equal_or_reversed_scores_are_a_regression() {
    ab("vllm-rerank", &serving(64, |_, _| 0.5)).exits(1).says("Reply agreement");
    ab("vllm-rerank", &serving(64, |text, place| -component(text, place))).exits(1).says("Reply agreement");
}
