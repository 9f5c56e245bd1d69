//! Holds a back end's operations against the f64 reference, on seeded inputs of awkward shapes.

use anyhow::{Context, Result, ensure};
use half::bf16;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Attention, Backend, Precision, Tensor, WithBackend, Write, reference};
use crate::executor::{Batch, BlockId};
use crate::sampling::{Draw, Sampling};

/// Each is a share of the largest expected value. Inputs are exact in bf16, so f32 sums must be close.
const F32_TOLERANCE: f64 = 1e-5;
/// Keys and values are cached in 16 bits.
const CACHE_TOLERANCE: f64 = 1e-3;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// A few milliseconds, for every start.
    Quick,
    Full,
}

impl WithBackend for Effort {
    type Output = usize;

    fn with<B: Backend>(self, mut backend: B) -> Result<usize> {
        check(&mut backend, self)
    }
}

/// Fails at the first mismatch, naming the operation and shape. Else returns the number of cases.
pub fn check<B: Backend>(backend: &mut B, effort: Effort) -> Result<usize> {
    let mut suite = Suite { backend, rng: ChaCha8Rng::seed_from_u64(0), cases: 0 };
    let upto = |quick: usize, full: usize| if effort == Effort::Quick { quick } else { full };
    // Every tile height, then shapes that cross the blocking of rows and columns.
    let products = (1..=13).map(|rows| (rows, 37, 70)).chain([(1, 1, 1), (2, 64, 128), (25, 576, 193)]);
    for shape in products.chain([(101, 1601, 67), (2, 130, 1000)]).take(upto(13, usize::MAX)) {
        suite.case("matmul", shape, Suite::matmul)?;
    }
    for shape in [(3, 70), (1, 1), (40, 576)].into_iter().take(upto(1, 3)) {
        suite.case("embed and retain", shape, Suite::embed_and_retain)?;
        suite.case("rms_norm", shape, Suite::rms_norm)?;
    }
    let heads = [(3, 1, 64, 16), (9, 3, 64, 16), (2, 2, 6, 32), (14, 1, 80, 48), (4, 2, 128, 16)];
    for shape in heads.into_iter().take(upto(1, 5)) {
        suite.case("attend", (shape, upto(20, 150)), Suite::attend)?;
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

struct Suite<'a, B> {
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

impl<B: Backend> Suite<'_, B> {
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
        self.backend.upload(&values.iter().map(|&value| value as f32).collect::<Vec<_>>(), width)
    }

    fn compare(&mut self, rows: &B::Rows, expected: &[f64], tolerance: f64) -> Result<()> {
        let actual = self.backend.download(rows);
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

        let stacked = self.backend.matrix(&[first.tensor(), second.tensor()])?;
        let both = [first.values.as_slice(), &second.values].concat();
        let product: Vec<_> = values.chunks(inputs).flat_map(|x| reference::linear(&both, x)).collect();
        let before = self.random(product.len(), 8.0);
        let sum: Vec<_> = before.iter().zip(&product).map(|(before, product)| before + product).collect();
        let mut out = self.upload(&before, 2 * outputs)?;
        for (write, expected) in [(Write::Add, sum), (Write::Replace, product)] {
            self.backend.matmul(&x, &stacked, write, &mut out);
            self.compare(&out, &expected, F32_TOLERANCE).with_context(|| format!("{write:?}"))?;
        }

        let gated = self.backend.gated_matrix(first.tensor(), second.tensor())?;
        let mut out = self.backend.rows(rows, outputs)?;
        self.backend.matmul(&x, &gated, Write::Replace, &mut out);
        let expected = values.chunks(inputs).flat_map(|x| reference::gated(&first.values, &second.values, x));
        self.compare(&out, &expected.collect::<Vec<_>>(), F32_TOLERANCE).context("gated")
    }

    fn embed_and_retain(&mut self, (rows, width): (usize, usize)) -> Result<()> {
        let table = self.weights(99, width);
        let tokens: Vec<u32> = (0..rows).map(|_| self.rng.random_range(0..99)).collect();
        let matrix = self.backend.matrix(&[table.tensor()])?;
        let mut out = self.backend.rows(rows, width)?;
        let row_of = |row: usize| table.values[tokens[row] as usize * width..][..width].to_vec();
        self.backend.embed(&matrix, &tokens, &mut out);
        self.compare(&out, &(0..rows).flat_map(row_of).collect::<Vec<_>>(), 0.0)?;
        let keep: Vec<_> = (0..rows).filter(|row| row % 3 != 1).collect();
        self.backend.retain(&mut out, &keep);
        self.compare(&out, &keep.into_iter().flat_map(row_of).collect::<Vec<_>>(), 0.0)
    }

    fn rms_norm(&mut self, (rows, width): (usize, usize)) -> Result<()> {
        let (values, scales) = (self.random(rows * width, 3.0), self.random(width, 2.0));
        let (x, weight) = (self.upload(&values, width)?, self.upload(&scales, width)?);
        let mut out = self.backend.rows(rows, width)?;
        self.backend.rms_norm(&x, &weight, 0.25, &mut out);
        let expected = values.chunks(width).flat_map(|x| reference::rms_norm(x, &scales, 0.25));
        self.compare(&out, &expected.collect::<Vec<_>>(), F32_TOLERANCE)
    }

    /// Three sequences advance side by side, in chunks of mixed sizes, through shuffled blocks.
    fn attend(&mut self, (heads, longest): ((usize, usize, usize, usize), usize)) -> Result<()> {
        let (heads, kv_heads, head_dim, block_size) = heads;
        let frequencies = (0..head_dim / 2).map(|i| 0.7f32.powi(i as i32)).collect();
        let shape = Attention { layers: 2, heads, kv_heads, head_dim, frequencies };
        let lengths = [longest, 1, longest / 2];
        let mut blocks: Vec<BlockId> = (0..3 * longest.div_ceil(block_size) as BlockId).collect();
        blocks.shuffle(&mut self.rng);
        let mut cache = self.backend.cache(&shape, blocks.len(), block_size)?;
        let mut sequence =
            |length| (0..length).map(|_| self.random(shape.qkv_width(), 2.0)).collect::<Vec<_>>();
        let inputs = [lengths.map(&mut sequence), lengths.map(&mut sequence)];
        let expected =
            inputs.each_ref().map(|layer| layer.each_ref().map(|qkv| reference::attend(&shape, qkv)));

        let mut spans = [0..0, 0..0, 0..0];
        let mut sizes = [1, 7, 2, 1, 33, 3, 1, 5, 4, 70, 6].into_iter().cycle();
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
                self.compare(&out, &in_batch(&expected[layer]), CACHE_TOLERANCE)?;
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
        let draws = (0..DRAWS).map(|i| Draw { sampling, uniform: (i as f32 + 0.5) / DRAWS as f32 });
        let mut rows = self.upload(&logits.repeat(DRAWS), vocabulary)?;
        let mut tokens = Vec::new();
        self.backend.sample(&mut rows, &draws.collect::<Vec<_>>(), &mut tokens);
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
