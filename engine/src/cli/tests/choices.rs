use serde_json::json;

use super::*;
use crate::backend::reference;
use crate::sampling::Token;

const PROMPT: [Token; 20] = [9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0];

fn ask(server: &Server, fields: Value) -> Value {
    let mut body =
        json!({"prompt": PROMPT, "max_tokens": 6, "seed": 3, "ignore_eos": true, "return_token_ids": true});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    server.reply(COMPLETIONS, body)
}

fn token_ids(reply: &Value) -> Vec<Vec<Token>> {
    let ids = |choice: &Value| serde_json::from_value(choice["token_ids"].clone()).unwrap();
    reply["choices"].as_array().unwrap().iter().map(ids).collect()
}

/// Of every token that could follow `reply`, by the plain model.
fn logprobs(model: &TinyModel, reply: &[Token]) -> Vec<f64> {
    reference::logprobs(&model.logits(&[&PROMPT, reply].concat()))
}

fn score(model: &TinyModel, reply: &[Token]) -> f64 {
    (0..reply.len()).map(|at| logprobs(model, &reply[..at])[reply[at] as usize]).sum()
}

#[test]
fn n_choices_differ_start_with_the_lone_one_and_stream_under_their_indices() {
    let model = TinyModel::new();
    let server = Server::with_model(&model, "");
    let reply = ask(&server, json!({"n": 3}));
    let choices = token_ids(&reply);
    assert_eq!(choices[0], token_ids(&ask(&server, json!({})))[0]);
    assert!(choices[0] != choices[1] && choices[1] != choices[2]);
    assert_eq!(reply["usage"], json!({"prompt_tokens": 20, "completion_tokens": 18, "total_tokens": 38}));

    let body = json!({"prompt": PROMPT, "max_tokens": 6, "seed": 3, "ignore_eos": true, "n": 3, "return_token_ids": true});
    let mut streamed = vec![Vec::new(); 3];
    for chunk in server.stream(COMPLETIONS, body) {
        streamed[chunk["choices"][0]["index"].as_u64().unwrap() as usize].extend(token_ids(&chunk).remove(0));
    }
    assert_eq!(streamed, choices);
}

#[test]
fn best_of_gives_the_likeliest_of_its_samples() {
    let model = TinyModel::new();
    let server = Server::with_model(&model, "");
    let mut all = token_ids(&ask(&server, json!({"n": 5})));
    let unsorted = all.clone();
    all.sort_by(|a, b| score(&model, b).total_cmp(&score(&model, a)));
    assert_ne!(all[..2], unsorted[..2], "this seed would not show a missing sort");
    let reply = ask(&server, json!({"n": 2, "best_of": 5}));
    assert_eq!(token_ids(&reply), all[..2]);
    assert_eq!(
        (&reply["usage"]["completion_tokens"], &reply["choices"][0]["logprobs"]),
        (&json!(12), &Value::Null)
    );
}

#[test]
fn beam_search_finds_what_a_plain_one_does_on_the_plain_model() {
    let model = TinyModel::new();
    let mut beams = vec![(0.0, Vec::new())];
    for _ in 0..6 {
        let extend = |(score, reply): (f64, Vec<Token>)| {
            let next = (0..).zip(logprobs(&model, &reply));
            next.map(move |(token, logprob)| (score + logprob, [&reply[..], &[token]].concat()))
        };
        beams = beams.into_iter().flat_map(extend).collect();
        beams.sort_by(|a, b| b.0.total_cmp(&a.0));
        beams.truncate(4);
    }
    // The other kernels round more, or differently, and could break a near tie the other way.
    let server = Server::with_model(&model, "--kernel portable --max-num-batched-tokens 3");
    let reply = ask(&server, json!({"n": 2, "best_of": 4, "use_beam_search": true}));
    assert_eq!(token_ids(&reply), [beams[0].1.clone(), beams[1].1.clone()]);
}

#[test]
fn logprobs_are_the_models_own_in_either_api() {
    let model = TinyModel::new();
    let server = Server::with_model(&model, "--kernel portable");
    let reply = ask(&server, json!({"logprobs": 2, "temperature": 2}));
    let (tokens, listed) = (token_ids(&reply).remove(0), &reply["choices"][0]["logprobs"]);
    for at in 0..tokens.len() {
        let expected = logprobs(&model, &tokens[..at]);
        assert!(
            (listed["token_logprobs"][at].as_f64().unwrap() - expected[tokens[at] as usize]).abs() < 0.02
        );
        let likeliest = listed["top_logprobs"][at].as_object().unwrap().values().next().unwrap();
        assert!((likeliest.as_f64().unwrap() - expected[reference::ranking(&expected)[0]]).abs() < 0.02);
    }

    let chat = json!({"messages": [{"role": "user", "content": "a"}], "max_tokens": 2, "logprobs": true, "top_logprobs": 3});
    let chunks = Server::start(INSTANT_SIM).stream(CHAT, chat);
    let entry = &chunks[1]["choices"][0]["logprobs"]["content"][0];
    assert_eq!(entry["token"], chunks[1]["choices"][0]["delta"]["content"]);
    assert_eq!(entry["bytes"], json!(entry["token"].as_str().unwrap().as_bytes()));
    let chance = |entry: &Value| (entry["logprob"].as_f64().unwrap().exp() * 1000.0).round();
    assert_eq!(
        entry["top_logprobs"].as_array().unwrap().iter().map(chance).collect::<Vec<_>>(),
        [500.0, 250.0, 125.0]
    );
}

#[test]
fn a_stop_string_ends_only_the_choice_that_has_it() {
    let model = TinyModel::new();
    let server = Server::with_model(&model, "");
    let full = ask(&server, json!({"n": 2, "max_tokens": 30}));
    let [first, second] = [0, 1].map(|index| full["choices"][index]["text"].as_str().unwrap());
    let (at, stop) = first.char_indices().find(|&(_, c)| c.is_ascii() && !second.contains(c)).unwrap();
    let cut = ask(&server, json!({"n": 2, "max_tokens": 30, "stop": stop}));
    assert_eq!((text(&cut), finish_reason(&cut)), (&first[..at], Some("stop")));
    assert_eq!(cut["choices"][1], full["choices"][1]);
}
