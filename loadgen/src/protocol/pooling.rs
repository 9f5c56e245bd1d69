//! The reply check of the pooling APIs: one request that holds several texts, and how to read its answer.

use runs::{Embedding, PoolingAnswer};
use serde_json::{Value, json};

use super::{Protocol, embeddings, rerank};

/// The first passage of the reply check answers this best.
const QUERY_WORDS: usize = 12;

pub struct PoolingProbe {
    pub api: &'static Protocol,
    /// Makes the fields that hold the texts.
    pub fields: fn(&[&str]) -> Value,
    /// Reads the reply, which is null if the request failed.
    pub answer: fn(&Value) -> PoolingAnswer,
}

pub const POOLING_PROBES: [PoolingProbe; 2] = [
    PoolingProbe { api: &embeddings::API, fields: embedding_fields, answer: embeddings },
    PoolingProbe { api: &rerank::API, fields: rerank_fields, answer: scores },
];

fn embedding_fields(texts: &[&str]) -> Value {
    json!({"input": texts, "encoding_format": "float"})
}

fn rerank_fields(texts: &[&str]) -> Value {
    let query: Vec<_> = texts[0].split(' ').take(QUERY_WORDS).collect();
    json!({"query": query.join(" "), "documents": texts, "top_n": texts.len()})
}

fn embeddings(reply: &Value) -> PoolingAnswer {
    let embedding = |item: &Value| {
        let components = item["embedding"].as_array()?.iter().map(Value::as_f64);
        Some(Embedding::new(&components.collect::<Option<Vec<_>>>()?))
    };
    PoolingAnswer::Embeddings(in_order(&reply["data"]).into_iter().map_while(embedding).collect())
}

/// TEI and SGLang answer with a bare list, and call the score `score`.
fn scores(reply: &Value) -> PoolingAnswer {
    let results = if reply.is_array() { reply } else { &reply["results"] };
    let score = |item: &Value| item["relevance_score"].as_f64().or(item["score"].as_f64());
    PoolingAnswer::Scores(in_order(results).into_iter().map_while(score).collect())
}

/// A reranker sorts its results by score, and gives each one the index of its text.
fn in_order(items: &Value) -> Vec<&Value> {
    let mut items: Vec<_> = items.as_array().into_iter().flatten().collect();
    items.sort_by_key(|item| item["index"].as_u64());
    items
}
