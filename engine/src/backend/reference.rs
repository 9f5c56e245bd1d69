//! The reference implementation of each operation, in plain f64.

use std::f64::consts::FRAC_2_PI;

use super::{Activation, Attention, Norm, Routing};
use crate::sampling::Sampling;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `weights` is row-major, with one row for each output.
pub fn linear(weights: &[f64], x: &[f64]) -> Vec<f64> {
    weights.chunks(x.len()).map(|row| dot(row, x)).collect()
}

/// Applies `activation` to a layer's `sums`, which already include any bias.
pub fn activate(activation: Activation, sums: &[f64]) -> Vec<f64> {
    let gelu = |x: f64| 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    match activation {
        Activation::None => sums.to_vec(),
        Activation::Relu => sums.iter().map(|sum| sum.max(0.0)).collect(),
        Activation::Gelu => sums.iter().copied().map(gelu).collect(),
        Activation::GatedSilu => {
            let (gate, up) = sums.split_at(sums.len() / 2);
            gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect()
        }
    }
}

pub fn add(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

/// `weights` holds the scales, and then any shifts.
pub fn norm(kind: Norm, x: &[f64], weights: &[f64], epsilon: f64) -> Vec<f64> {
    let (width, centres) = (x.len(), kind == Norm::Layer);
    let mean = if centres { x.iter().sum::<f64>() / width as f64 } else { 0.0 };
    let x: Vec<_> = x.iter().map(|x| x - mean).collect();
    let rms = (dot(&x, &x) / width as f64 + epsilon).sqrt();
    (0..width).map(|i| x[i] / rms * weights[i] + if centres { weights[width + i] } else { 0.0 }).collect()
}

pub fn logprobs(logits: &[f64]) -> Vec<f64> {
    softmax(logits).into_iter().map(f64::ln).collect()
}

/// Tokens from the likeliest down. Ties go to the lowest token id.
pub fn ranking(logits: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    order
}

fn softmax(scores: &[f64]) -> Vec<f64> {
    let max = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - max).exp()).sum();
    scores.iter().map(|score| (score - max).exp() / total).collect()
}

fn rotate(head: &[f64], position: usize, frequencies: &[f32]) -> Vec<f64> {
    let (mut turned, half) = (head.to_vec(), frequencies.len());
    for (i, &frequency) in frequencies.iter().enumerate() {
        let (sin, cos) = (position as f64 * f64::from(frequency)).sin_cos();
        turned[i] = head[i] * cos - head[half + i] * sin;
        turned[half + i] = head[half + i] * cos + head[i] * sin;
    }
    turned
}

/// The experts that a token with these router `logits` goes to, each with its weight.
pub fn route(routing: Routing, logits: &[f64]) -> Vec<(usize, f64)> {
    let chances = softmax(&logits[..routing.experts]);
    let chosen = &ranking(&chances)[..routing.top_k];
    let total = if routing.renormalize { chosen.iter().map(|&expert| chances[expert]).sum() } else { 1.0 };
    let shared = (0..routing.shared)
        .map(|index| (routing.experts + index, 1.0 / (1.0 + (-logits[routing.experts]).exp())));
    chosen.iter().map(|&expert| (expert, chances[expert] / total)).chain(shared).collect()
}

/// Causal attention over one whole sequence, given each token's queries, keys and values in a row. The result
/// begins at position `first`.
pub fn attend(shape: &Attention, qkv: &[Vec<f64>], first: usize) -> Vec<Vec<f64>> {
    let head_of = |position: usize, head: usize| &qkv[position][head * shape.head_dim..][..shape.head_dim];
    let turned = |position, head| rotate(head_of(position, head), position, &shape.frequencies);
    let mut out = vec![Vec::new(); qkv.len() - first];
    for head in 0..shape.heads {
        let key_head = shape.heads + head / shape.group();
        let keys: Vec<_> = (0..qkv.len()).map(|position| turned(position, key_head)).collect();
        for (position, out) in (first..).zip(&mut out) {
            let query = turned(position, head);
            let score = |key: &Vec<f64>| dot(&query, key) * f64::from(shape.scale);
            let weights = softmax(&keys[..=position].iter().map(score).collect::<Vec<_>>());
            let value = |at: usize, i: usize| head_of(at, key_head + shape.kv_heads)[i];
            let mix = |i| weights.iter().enumerate().map(|(at, weight)| weight * value(at, i)).sum::<f64>();
            out.extend((0..shape.head_dim).map(mix));
        }
    }
    out
}

/// The probability of each token under `sampling`.
pub fn distribution(logits: &[f64], sampling: Sampling) -> Vec<f64> {
    let mut order = ranking(logits);
    if sampling.is_greedy() {
        return (0..logits.len()).map(|token| f64::from(token == order[0])).collect();
    }
    let kth = logits[order[sampling.top_k.map_or(order.len(), |k| k.min(order.len())) - 1]];
    order.retain(|&token| logits[token] >= kth);
    let sorted = softmax(
        &order.iter().map(|&token| logits[token] / f64::from(sampling.temperature)).collect::<Vec<_>>(),
    );
    let (mut chances, mut kept, mut last) = (vec![0.0; logits.len()], 0.0, 0.0);
    for (token, chance) in order.into_iter().zip(sorted) {
        if kept < sampling.top_p.into() || chance == last {
            (chances[token], kept, last) = (chance, kept + chance, chance);
        }
    }
    chances.iter().map(|chance| chance / kept).collect()
}
