//! The cases in which operations follow each other with no wait between, as they do in a model.

use anyhow::{Context, Result};

use super::attention::attention;
use super::{F32_TOLERANCE, Suite};
use crate::backend::{Activation, Backend, Blocks, Norm, Routing, Write, reference};
use crate::executor::Batch;
use crate::sampling::{Draw, Sampling};

const HIDDEN: usize = 64;
const VOCABULARY: usize = 50;

/// Decodes with a model of one layer, and returns all its logits. Each size of batch comes several times, so a GPU
/// captures a graph and replays it, and the sizes 3 and 4 share one.
pub fn decode_steps<B: Backend + ?Sized>(backend: &mut B) -> Result<Vec<f32>> {
    let (mut suite, shape) = (Suite::new(backend), attention(4, 2, 16, true));
    let sizes = [(VOCABULARY, 1.0), (shape.qkv_width(), 0.5), (HIDDEN, 0.25), (HIDDEN, 0.25)];
    let weights = sizes.map(|(rows, most)| suite.weights(rows, HIDDEN, most));
    // Every expert is chosen, so that rounding cannot change the choice.
    let mixture = suite.mixture(HIDDEN, 24, Routing { experts: 2, top_k: 2, renormalize: true, shared: 1 });
    let [table, qkv, gate, up] = &weights;
    let expected = |tokens: &[u32]| {
        let norm = |x: &[f64]| reference::norm(Norm::Rms, x, &[1.0; HIDDEN], 1e-5);
        let embedded: Vec<_> =
            tokens.iter().map(|&token| &table.values[token as usize * HIDDEN..][..HIDDEN]).collect();
        let projected: Vec<_> = embedded.iter().map(|x| reference::linear(&qkv.values, &norm(x))).collect();
        let attended = reference::attend(&shape, &projected, tokens.len() - 1).remove(0);
        let both = [gate, up].map(|part| reference::linear(&part.values, &attended)).concat();
        let mixed = mixture.apply(&reference::activate(Activation::GatedSilu, &both));
        reference::linear(&table.values, &norm(&reference::add(embedded[tokens.len() - 1], &mixed)))
    };

    let backend = &mut *suite.backend;
    let (experts, ones) = (mixture.load(backend)?, backend.upload(&[1.0; HIDDEN], HIDDEN)?);
    let gate_up = backend.matrix(&[gate.tensor(), up.tensor()], None, Activation::GatedSilu)?;
    let [table, qkv] = [table, qkv].map(|part| backend.matrix(&[part.tensor()], None, Activation::None));
    let (table, qkv, mut cache) =
        (table?, qkv?, backend.cache(&shape, Blocks { size: 16, device: 4, swap: 0 })?);
    let mut rows = |width| backend.rows(4, width);
    let [mut residual, mut normed, mut attended, mut inner] =
        [rows(HIDDEN)?, rows(HIDDEN)?, rows(HIDDEN)?, rows(HIDDEN)?];
    let [mut projected, mut logits] = [rows(shape.qkv_width())?, rows(VOCABULARY)?];

    let (mut sequences, mut all_logits) = (vec![Vec::new(); 4], Vec::new());
    for (step, count) in [4, 4, 3, 4, 1, 1, 1, 3].into_iter().enumerate() {
        let (mut batch, backend) = (Batch::default(), &mut *suite.backend);
        for (block, tokens) in (0..).zip(&mut sequences[..count]) {
            let (token, draw) = (
                (7 * step as u32 + 11 * block) % VOCABULARY as u32,
                Draw { sampling: Sampling::GREEDY, uniform: 0.0, logprobs: None },
            );
            batch.push(&[token], tokens.len(), &[block], Some(draw));
            tokens.push(token);
        }
        backend.plan(&batch, &mut cache);
        backend.embed(&table, &batch.tokens, 1.0, Write::Replace, &mut residual);
        backend.norm(&residual, Norm::Rms, &ones, 1e-5, &mut normed);
        backend.matmul(&normed, &qkv, Write::Replace, &mut projected);
        backend.attend(&mut projected, &mut cache, 0, &mut attended);
        backend.matmul(&attended, &gate_up, Write::Replace, &mut inner);
        backend.mix_experts(&inner, &experts, Write::Add, &mut residual);
        backend.norm(&residual, Norm::Rms, &ones, 1e-5, &mut normed);
        backend.matmul(&normed, &table, Write::Replace, &mut logits);
        // Eight operations each add their rounding, and that of the KV cache passes through six of them.
        let (due, floor) = (
            sequences[..count].iter().flat_map(|tokens| expected(tokens)),
            3e-3 + 8.0 * backend.rounding().gemm_inputs,
        );
        suite
            .compare(&logits, &due.collect::<Vec<_>>(), floor, |_| 0.0)
            .with_context(|| format!("step {step}"))?;
        all_logits.extend(suite.backend.download(&logits)?);
    }
    Ok(all_logits)
}

/// Tests the all-reduce and the all-gather. Every rank must call it at once.
pub fn check_ranks<B: Backend + ?Sized>(backend: &mut B) -> Result<()> {
    const ROWS: usize = 3;
    let (rank, mut suite) = (backend.rank(), Suite::new(backend));
    let parts: Vec<_> = (0..rank.count).map(|_| suite.random(ROWS * 70, 2.0)).collect();
    let (mut own, width) = (suite.upload(&parts[rank.index], 70)?, rank.count * 70 - 1);
    let mut gathered = suite.backend.rows(ROWS, width)?;
    suite.backend.all_gather(&own, &mut gathered);
    suite.backend.all_reduce(&mut own);
    let row = |row: usize| parts.iter().flat_map(move |part| &part[row * 70..][..70]).copied().take(width);
    suite
        .compare(&gathered, &(0..ROWS).flat_map(row).collect::<Vec<_>>(), 0.0, |_| 0.0)
        .context("all_gather")?;
    let sum = parts.iter().fold(vec![0.0; ROWS * 70], |sum, part| reference::add(&sum, part));
    suite.compare(&own, &sum, F32_TOLERANCE, |_| 0.0).context("all_reduce")
}
