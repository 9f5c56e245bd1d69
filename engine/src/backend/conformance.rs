//! Tests a back end's operations against the f64 reference, on seeded inputs of awkward shapes.

use anyhow::{Context, Result, ensure};
use half::bf16;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Activation, Attention, Backend, Blocks, Norm, Precision, Tensor, Write, reference};
use crate::executor::{Batch, BlockCopy, BlockId};
use crate::sampling::{Draw, MAX_TOP, Sampling};

/// Tolerances are shares of the largest expected value. Inputs are exact in bf16, so f32 sums must be close.
const F32_TOLERANCE: f64 = 1e-5;
/// Keys and values are cached in 16 bits.
const CACHE_TOLERANCE: f64 = 1e-3;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// A few milliseconds, for every start.
    Quick,
    Full,
}

/// Fails at the first mismatch, naming the operation and shape. Else returns the number of cases.
pub fn check<B: Backend + ?Sized>(backend: &mut B, effort: Effort) -> Result<usize> {
    let mut suite = Suite::new(backend);
    let upto = |quick: usize, full: usize| if effort == Effort::Quick { quick } else { full };
    // Every tile height, then shapes that cross the blocking of rows and columns.
    let products = (1..=13).map(|rows| (rows, 37, 70)).chain([(1, 1, 1), (2, 64, 128), (25, 576, 193)]);
    for shape in products.chain([(101, 1601, 67), (2, 130, 1000)]).take(upto(13, usize::MAX)) {
        suite.case("matmul", shape, Suite::matmul)?;
    }
    // A GPU uses GEMV kernels for one row, and they loop over a wide row.
    for shape in [(1, 72, 35), (1, 8264, 35)].into_iter().take(upto(1, 2)) {
        suite.case("matmul", shape, Suite::matmul)?;
    }
    for shape in [(3, 70), (1, 1), (40, 576)].into_iter().take(upto(1, 3)) {
        suite.case("embed and retain", shape, Suite::embed_and_retain)?;
        suite.case("norm", (Norm::Rms, shape), Suite::norm)?;
        suite.case("norm", (Norm::Layer, shape), Suite::norm)?;
    }
    let heads = [(3, 1, 64, 16), (9, 3, 64, 16), (2, 2, 6, 32), (18, 1, 80, 48), (4, 2, 128, 16)];
    for shape in heads.into_iter().take(upto(1, 5)) {
        suite.case("attend", (shape, upto(20, 150), true), Suite::attend)?;
    }
    suite.case("attend without rotation", ((2, 2, 64, 16), upto(20, 150), false), Suite::attend)?;
    suite.case("copy_blocks", 16, Suite::copy_blocks)?;
    for vocabulary in [37, 1, 5003].into_iter().take(upto(1, 3)) {
        suite.case("logprobs", vocabulary, Suite::logprobs)?;
    }
    let samplings =
        [(0.0, None, 1.0), (0.8, None, 1.0), (1.5, Some(5), 1.0), (1.0, None, 0.6), (2.0, Some(9), 0.8)];
    for (temperature, top_k, top_p) in samplings {
        for vocabulary in [37, 1, 1003].into_iter().take(upto(1, 3)) {
            suite.case("sample", (vocabulary, Sampling { temperature, top_k, top_p }), Suite::sample)?;
        }
    }
    Ok(suite.cases)
}

/// For a back end whose attention is compiled anew for each shape.
pub fn check_attention<B: Backend + ?Sized>(
    backend: &mut B,
    shape: &Attention,
    block_size: usize,
) -> Result<()> {
    let heads = (shape.heads, shape.kv_heads, shape.head_dim, block_size);
    Suite::new(backend).case("attend", (heads, 150, !shape.frequencies.is_empty()), Suite::attend)
}

struct Suite<'a, B: ?Sized> {
    backend: &'a mut B,
    rng: ChaCha8Rng,
    cases: usize,
}

/// Random weights, as numbers and as a checkpoint's bytes.
struct Weights {
    values: Vec<f64>,
    bytes: Vec<u8>,
    columns: usize,
}

impl Weights {
    fn tensor(&self) -> Tensor<'_> {
        let Self { values, bytes, columns } = self;
        Tensor { rows: values.len() / columns, columns: *columns, precision: Precision::Bf16, bytes }
    }
}

impl<'a, B: Backend + ?Sized> Suite<'a, B> {
    fn new(backend: &'a mut B) -> Self {
        Self { backend, rng: ChaCha8Rng::seed_from_u64(0), cases: 0 }
    }

    fn case<Shape: std::fmt::Debug + Copy>(
        &mut self,
        name: &str,
        shape: Shape,
        run: fn(&mut Self, Shape) -> Result<()>,
    ) -> Result<()> {
        self.cases += 1;
        run(self, shape).with_context(|| format!("{name} {shape:?}"))
    }

    fn random(&mut self, count: usize, most: f32) -> Vec<f64> {
        (0..count).map(|_| bf16::from_f32(self.rng.random_range(-most..most)).to_f64()).collect()
    }

    fn weights(&mut self, rows: usize, columns: usize) -> Weights {
        let values = self.random(rows * columns, 1.0);
        let bytes = values.iter().flat_map(|&value| bf16::from_f64(value).to_le_bytes()).collect();
        Weights { values, bytes, columns }
    }

    fn upload(&mut self, values: &[f64], width: usize) -> Result<B::Rows> {
        self.backend.upload(&narrow(values), width)
    }

    fn compare(&mut self, rows: &B::Rows, expected: &[f64], tolerance: f64) -> Result<()> {
        let actual = self.backend.download(rows)?;
        ensure!(actual.len() == expected.len(), "{} values instead of {}", actual.len(), expected.len());
        let limit = tolerance * expected.iter().fold(0.0, |most, value| value.abs().max(most));
        for (index, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
            ensure!(
                (f64::from(actual) - expected).abs() <= limit,
                "value {index} is {actual}, not {expected}"
            );
        }
        Ok(())
    }

    fn matmul(&mut self, (rows, inputs, outputs): (usize, usize, usize)) -> Result<()> {
        let (first, second) = (self.weights(outputs, inputs), self.weights(outputs, inputs));
        let values = self.random(rows * inputs, 2.0);
        let x = self.upload(&values, inputs)?;

        let both = [first.values.as_slice(), &second.values].concat();
        let products: Vec<_> = values.chunks(inputs).map(|x| reference::linear(&both, x)).collect();
        let bias = self.random(2 * outputs, 4.0);
        let layers = [
            (Activation::None, false),
            (Activation::None, true),
            (Activation::Relu, true),
            (Activation::Gelu, true),
            (Activation::GatedSilu, false),
            (Activation::GatedSilu, true),
        ];
        for (activation, biased) in layers {
            let parts = [first.tensor(), second.tensor()];
            let matrix = self.backend.matrix(&parts, biased.then(|| narrow(&bias)).as_deref(), activation)?;
            let sums =
                |product: &Vec<f64>| if biased { reference::add(product, &bias) } else { product.clone() };
            let expected: Vec<_> =
                products.iter().flat_map(|product| reference::activate(activation, &sums(product))).collect();
            let before = self.random(expected.len(), 8.0);
            let mut out = self.upload(&before, expected.len() / rows)?;
            let added =
                (activation == Activation::None).then(|| (Write::Add, reference::add(&before, &expected)));
            for (write, expected) in added.into_iter().chain([(Write::Replace, expected)]) {
                self.backend.matmul(&x, &matrix, write, &mut out);
                // Even a plain product gets a little slack, since tensor cores truncate as they add.
                let rounding =
                    self.backend.rounding() / if activation == Activation::None { 256.0 } else { 1.0 };
                self.compare(&out, &expected, F32_TOLERANCE + rounding)
                    .with_context(|| format!("{activation:?}, {write:?}, biased: {biased}"))?;
            }
        }
        Ok(())
    }

    fn embed_and_retain(&mut self, (rows, width): (usize, usize)) -> Result<()> {
        let table = self.weights(99, width);
        let tokens: Vec<u32> = (0..rows).map(|_| self.rng.random_range(0..99)).collect();
        let matrix = self.backend.matrix(&[table.tensor()], None, Activation::None)?;
        let mut out = self.backend.rows(rows, width)?;
        let row_of = |row: usize| table.values[tokens[row] as usize * width..][..width].to_vec();
        self.backend.embed(&matrix, &tokens, Write::Replace, &mut out);
        self.compare(&out, &(0..rows).flat_map(row_of).collect::<Vec<_>>(), 0.0)?;
        let keep: Vec<_> = (0..rows).filter(|row| row % 3 != 1).collect();
        self.backend.retain(&mut out, &keep);
        let kept: Vec<_> = keep.iter().copied().flat_map(row_of).collect();
        self.compare(&out, &kept, 0.0)?;
        self.backend.embed(&matrix, &tokens[..keep.len()], Write::Add, &mut out);
        let added: Vec<_> = (0..keep.len()).flat_map(row_of).collect();
        self.compare(&out, &reference::add(&kept, &added), F32_TOLERANCE)
    }

    fn norm(&mut self, (kind, (rows, width)): (Norm, (usize, usize))) -> Result<()> {
        // The mean is not 0, so that RMSNorm and LayerNorm differ by more than their shifts.
        let values: Vec<_> = self.random(rows * width, 3.0).iter().map(|value| value.abs()).collect();
        let factors = self.random(if kind == Norm::Layer { 2 * width } else { width }, 2.0);
        let (x, weights) = (self.upload(&values, width)?, self.upload(&factors, width)?);
        let mut out = self.backend.rows(rows, width)?;
        self.backend.norm(&x, kind, &weights, 0.25, &mut out);
        let expected = values.chunks(width).flat_map(|x| reference::norm(kind, x, &factors, 0.25));
        self.compare(&out, &expected.collect::<Vec<_>>(), F32_TOLERANCE + self.backend.rounding())
    }

    /// Three sequences advance side by side, in chunks of mixed sizes, through shuffled blocks.
    fn attend(
        &mut self,
        (heads, longest, rotary): ((usize, usize, usize, usize), usize, bool),
    ) -> Result<()> {
        let (heads, kv_heads, head_dim, block_size) = heads;
        let shape = attention(heads, kv_heads, head_dim, rotary);
        let lengths = [longest, 1, longest / 2];
        let mut blocks: Vec<BlockId> = (0..3 * longest.div_ceil(block_size) as BlockId).collect();
        blocks.shuffle(&mut self.rng);
        let mut cache =
            self.backend.cache(&shape, Blocks { size: block_size, device: blocks.len(), swap: 0 })?;
        let mut sequence =
            |length| (0..length).map(|_| self.random(shape.qkv_width(), 2.0)).collect::<Vec<_>>();
        let inputs = [lengths.map(&mut sequence), lengths.map(&mut sequence)];
        let expected =
            inputs.each_ref().map(|layer| layer.each_ref().map(|qkv| reference::attend(&shape, qkv)));

        let mut spans = [0..0, 0..0, 0..0];
        let mut sizes = [1, 7, 2, 1, 33, 3, 70, 5, 1, 1, 4, 26, 6, 1, 1].into_iter().cycle();
        while spans[0].end < longest {
            let mut batch = Batch::default();
            for ((span, length), table) in spans.iter_mut().zip(lengths).zip(blocks.chunks(blocks.len() / 3))
            {
                *span = span.end..length.min(span.end + sizes.next().unwrap_or(1));
                if span.start < span.end {
                    batch.push(&vec![0; span.len()], span.start, table, None);
                }
            }
            self.backend.plan(&batch, &mut cache);
            let in_batch = |all: &[Vec<Vec<f64>>; 3]| -> Vec<f64> {
                all.iter().zip(&spans).flat_map(|(rows, span)| rows[span.clone()].concat()).collect()
            };
            for layer in 0..shape.layers {
                let mut qkv = self.upload(&in_batch(&inputs[layer]), shape.qkv_width())?;
                let mut out = self.backend.rows(batch.tokens.len(), shape.query_width())?;
                self.backend.attend(&mut qkv, &mut cache, layer, &mut out);
                self.compare(&out, &in_batch(&expected[layer]), CACHE_TOLERANCE + self.backend.rounding())?;
            }
        }
        Ok(())
    }

    /// A sequence of a block and a half goes out to the swap space and back, with its blocks exchanged.
    /// Then it forks: two continuations share its first block, and each has a copy of the second.
    fn copy_blocks(&mut self, size: usize) -> Result<()> {
        let (shape, length) = (attention(4, 2, 64, true), size * 3 / 2);
        let mut cache = self.backend.cache(&shape, Blocks { size, device: 3, swap: 2 })?;
        let mut tokens = |count| (0..count).map(|_| self.random(shape.qkv_width(), 2.0)).collect::<Vec<_>>();
        let layers = [(); 2].map(|()| (tokens(length), tokens(2)));
        let mut out = self.backend.rows(length, shape.query_width())?;

        let mut batch = Batch::default();
        batch.push(&vec![0; length], 0, &[0, 1], None);
        self.backend.plan(&batch, &mut cache);
        for (layer, (prompt, _)) in layers.iter().enumerate() {
            let mut qkv = self.upload(&prompt.concat(), shape.qkv_width())?;
            self.backend.attend(&mut qkv, &mut cache, layer, &mut out);
        }
        let copies = [(0, 4), (1, 3), (4, 1), (3, 0), (0, 2)].map(|(from, to)| BlockCopy { from, to });
        self.backend.copy_blocks(&mut cache, &copies);

        batch.clear();
        batch.push(&[0], length, &[1, 0], None);
        batch.push(&[0], length, &[1, 2], None);
        self.backend.plan(&batch, &mut cache);
        for (layer, (prompt, ends)) in layers.iter().enumerate() {
            let mut qkv = self.upload(&ends.concat(), shape.qkv_width())?;
            self.backend.attend(&mut qkv, &mut cache, layer, &mut out);
            let last =
                |end| reference::attend(&shape, &[prompt, std::slice::from_ref(end)].concat()).remove(length);
            self.compare(
                &out,
                &ends.iter().flat_map(last).collect::<Vec<_>>(),
                CACHE_TOLERANCE + self.backend.rounding(),
            )?;
        }
        Ok(())
    }

    /// Log-probabilities are the model's own, whatever the temperature. The logits have many ties.
    fn logprobs(&mut self, vocabulary: usize) -> Result<()> {
        let asked = [Some(3), None, Some(0), Some(MAX_TOP), Some(1)];
        let logits: Vec<_> = self.random(asked.len() * vocabulary, 6.0).iter().map(|x| x - 7.0).collect();
        let sampling = |row| Sampling { temperature: (row % 2) as f32 * 3.0, ..Sampling::GREEDY };
        let draws: Vec<_> = (0..)
            .zip(asked)
            .map(|(row, logprobs)| Draw { sampling: sampling(row), uniform: 0.6, logprobs })
            .collect();
        let (mut rows, mut samples) = (self.upload(&logits, vocabulary)?, Vec::new());
        self.backend.sample(&mut rows, &draws, &mut samples)?;
        ensure!(samples.len() == asked.len());
        for ((sample, logits), asked) in samples.iter().zip(logits.chunks(vocabulary)).zip(asked) {
            let Some(count) = asked else { continue };
            let (expected, mut likeliest) = (reference::logprobs(logits), reference::ranking(logits));
            likeliest.truncate(count);
            let top: Vec<_> = sample.top().iter().map(|candidate| candidate.token as usize).collect();
            ensure!(top == likeliest, "the likeliest tokens are {top:?}, not {likeliest:?}");
            for candidate in sample.top().iter().chain([&sample.chosen]) {
                let due = *expected.get(candidate.token as usize).context("a token is out of range")?;
                ensure!((f64::from(candidate.logprob) - due).abs() < 1e-4, "{candidate:?} should have {due}");
            }
        }
        Ok(())
    }

    /// Evenly spaced draws must pick each token as often as its chance says, to within one pick.
    fn sample(&mut self, (vocabulary, sampling): (usize, Sampling)) -> Result<()> {
        const DRAWS: usize = 400;
        // All are negative, so that a kernel that reads zeros past the row's end would pick them.
        let logits: Vec<f64> =
            (0..vocabulary).map(|_| -1.0 - 9.0 * self.rng.random::<f64>().sqrt()).collect();
        let draws =
            (0..DRAWS).map(|i| Draw { sampling, uniform: (i as f32 + 0.5) / DRAWS as f32, logprobs: None });
        let mut rows = self.upload(&logits.repeat(DRAWS), vocabulary)?;
        let mut samples = Vec::new();
        self.backend.sample(&mut rows, &draws.collect::<Vec<_>>(), &mut samples)?;
        let tokens: Vec<_> = samples.iter().map(|sample| sample.chosen.token).collect();
        ensure!(tokens.len() == DRAWS && tokens.iter().all(|&token| (token as usize) < vocabulary));
        for (token, chance) in reference::distribution(&logits, sampling).into_iter().enumerate() {
            let picks = tokens.iter().filter(|&&picked| picked as usize == token).count();
            let (due, slack) = (chance * DRAWS as f64, if chance == 0.0 { 0.0 } else { 1.01 });
            ensure!(
                (picks as f64 - due).abs() <= slack,
                "token {token} was picked {picks} times, not {due:.1}"
            );
        }
        Ok(())
    }
}

fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

/// Its scale is not the usual one, which a kernel might assume.
fn attention(heads: usize, kv_heads: usize, head_dim: usize, rotary: bool) -> Attention {
    let frequencies = (0..if rotary { head_dim / 2 } else { 0 }).map(|i| 0.7f32.powi(i as i32)).collect();
    Attention { layers: 2, heads, kv_heads, head_dim, scale: 0.9 / (head_dim as f32).sqrt(), frequencies }
}
