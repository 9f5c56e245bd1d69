//! What each operation means, in plain f64 with no thought for speed.

use super::Attention;
use crate::sampling::Sampling;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `weights` is row-major, with one row for each output.
pub fn linear(weights: &[f64], x: &[f64]) -> Vec<f64> {
    weights.chunks(x.len()).map(|row| dot(row, x)).collect()
}

pub fn gated(gate: &[f64], up: &[f64], x: &[f64]) -> Vec<f64> {
    linear(gate, x).iter().zip(linear(up, x)).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect()
}

pub fn rms_norm(x: &[f64], weight: &[f64], epsilon: f64) -> Vec<f64> {
    let rms = (dot(x, x) / x.len() as f64 + epsilon).sqrt();
    x.iter().zip(weight).map(|(x, weight)| x / rms * weight).collect()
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

/// Causal attention over one whole sequence, given each token's queries, keys and values in a row.
pub fn attend(shape: &Attention, qkv: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let head_of = |position: usize, head: usize| &qkv[position][head * shape.head_dim..][..shape.head_dim];
    let turned = |position, head| rotate(head_of(position, head), position, &shape.frequencies);
    let mut out = vec![Vec::new(); qkv.len()];
    for head in 0..shape.heads {
        let key_head = shape.heads + head / shape.group();
        let keys: Vec<_> = (0..qkv.len()).map(|position| turned(position, key_head)).collect();
        for (position, out) in out.iter_mut().enumerate() {
            let query = turned(position, head);
            let score = |key: &Vec<f64>| dot(&query, key) / (shape.head_dim as f64).sqrt();
            let weights = softmax(&keys[..=position].iter().map(score).collect::<Vec<_>>());
            let value = |at: usize, i: usize| head_of(at, key_head + shape.kv_heads)[i];
            let mix = |i| weights.iter().enumerate().map(|(at, weight)| weight * value(at, i)).sum::<f64>();
            out.extend((0..shape.head_dim).map(mix));
        }
    }
    out
}

/// The chance of each token.
pub fn distribution(logits: &[f64], sampling: Sampling) -> Vec<f64> {
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    order.truncate(if sampling.is_greedy() { 1 } else { sampling.top_k.unwrap_or(usize::MAX) });
    let temperature = if sampling.is_greedy() { 1.0 } else { sampling.temperature.into() };
    let sorted = softmax(&order.iter().map(|&token| logits[token] / temperature).collect::<Vec<_>>());
    let (mut chances, mut kept) = (vec![0.0; logits.len()], 0.0);
    for (token, chance) in order.into_iter().zip(sorted) {
        if kept < sampling.top_p.into() {
            chances[token] = chance;
            kept += chance;
        }
    }
    chances.iter().map(|chance| chance / kept).collect()
}
