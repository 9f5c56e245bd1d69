//! Times each kernel on one layer of a model, and compares its speed with the device's peak.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use gpu::{Element, Gpu, Properties};
use half::bf16;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Cuda, Settings, cache_bytes_per_token};
use crate::backend::{Activation, Attention, Backend, Blocks, Norm, Routing, Tensor, Write};
use crate::executor::{Batch, BlockCopy, BlockId};
use crate::sampling::{Draw, Sampling};

use Cost::{Bytes, Flops};

pub const BLOCK_SIZE: usize = 16;

/// A layer, and the steps that it is timed in.
#[derive(Clone, Copy)]
pub struct Workload {
    heads: usize,
    head_dim: usize,
    inner: usize,
    vocabulary: usize,
    /// The tokens of a prompt, and of each context in a decode.
    tokens: usize,
    sequences: usize,
}

pub const LLAMA_3_8B: Workload =
    Workload { heads: 32, head_dim: 128, inner: 14_336, vocabulary: 128_256, tokens: 4096, sequences: 64 };
/// A small layer, for a device with too little memory for Llama 3 8B's.
const MINIATURE: Workload =
    Workload { heads: 4, head_dim: 16, inner: 32, vocabulary: 64, tokens: 16, sequences: 2 };

/// The least that a kernel must do: a byte counts once, however often it is read.
#[derive(Clone, Copy)]
enum Cost {
    Bytes(usize),
    Flops(usize),
}

pub struct Speed<'a> {
    device: &'a Properties,
    case: String,
    time: Duration,
    cost: Cost,
}

impl Workload {
    pub fn attention(&self) -> Attention {
        let Self { heads, head_dim, .. } = *self;
        let (scale, frequencies) = ((head_dim as f32).powf(-0.5), vec![0.01; head_dim / 2]);
        Attention { layers: 1, heads, kv_heads: heads / 4, head_dim, scale, frequencies }
    }
}

/// On Llama 3 8B's shapes, if the device has 8 GiB.
pub fn measure(gpu: &Gpu) -> Result<Vec<Speed<'_>>> {
    let workload = if gpu.properties().memory_bytes >= 8 << 30 { LLAMA_3_8B } else { MINIATURE };
    let settings = Settings { dtype: Element::Bf16, graphs: false, early_starts: true };
    let mut bench = Bench { gpu, cuda: Cuda::new(gpu, settings)?, speeds: Vec::new() };
    bench.layers(workload)?;
    bench.experts(workload)?;
    bench.attention(workload)?;
    bench.sampling(workload)?;
    Ok(bench.speeds)
}

struct Bench<'a> {
    gpu: &'a Gpu,
    cuda: Cuda,
    speeds: Vec<Speed<'a>>,
}

/// Zeros would draw less power, and so run at a higher clock.
fn noise(count: usize) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    (0..count).map(|_| rng.random_range(-1.0..1.0)).collect()
}

impl Bench<'_> {
    fn time(&mut self, case: &str, costs: &[(&str, Cost)], work: impl FnOnce(&mut Cuda)) -> Result<()> {
        let times = self.gpu.time(|| {
            work(&mut self.cuda);
            Ok(())
        })?;
        for &(kernel, cost) in costs {
            let (_, time) = *times
                .iter()
                .find(|time| time.0 == kernel)
                .with_context(|| format!("{kernel} did not run"))?;
            self.speeds.push(Speed {
                device: self.gpu.properties(),
                case: format!("{kernel}: {case}"),
                time,
                cost,
            });
        }
        Ok(())
    }

    fn layers(&mut self, Workload { heads, head_dim, inner, tokens, sequences, .. }: Workload) -> Result<()> {
        let (cuda, hidden) = (&mut self.cuda, heads * head_dim);
        let values: Vec<_> = noise(inner * hidden).into_iter().map(bf16::from_f32).collect();
        let part = Tensor::from_bf16(&values, hidden);
        let gated = cuda.matrix(&[part.clone(), part.clone()], None, Activation::GatedSilu)?;
        let gelu = cuda.matrix(std::slice::from_ref(&part), Some(&noise(inner)), Activation::Gelu)?;
        let biased = cuda.matrix(&[part], Some(&noise(inner)), Activation::None)?;
        let scales = cuda.upload(&noise(hidden), hidden)?;
        let (mut x, mut normed, mut out) =
            (cuda.rows(tokens, hidden)?, cuda.rows(tokens, hidden)?, cuda.rows(tokens, inner)?);

        let (ids, prompt) = (Vec::from_iter(0..tokens as u32), format!("{tokens} rows"));
        let (narrow, wide, weights) = (tokens * hidden, tokens * inner, 2 * inner * hidden);
        let costs = [
            ("embed", Bytes(6 * narrow)),
            ("normalise", Bytes(6 * narrow)),
            ("cuBLAS", Flops(2 * tokens * weights)),
            ("gated_silu", Bytes(6 * wide)),
            ("activate", Bytes(6 * wide)),
            ("add_bias", Bytes(8 * wide)),
        ];
        self.time(&prompt, &costs, |cuda| {
            cuda.embed(&biased, &ids, 1.0, Write::Replace, &mut x);
            cuda.norm(&x, Norm::Rms, &scales, 1e-5, &mut normed);
            for matrix in [&gated, &gelu, &biased] {
                cuda.matmul(&normed, matrix, Write::Replace, &mut out);
            }
        })?;
        let decodes = [(sequences, "cuBLAS", &gated), (1, "gemv_gated_silu", &gated), (1, "gemv", &biased)];
        for (rows, kernel, matrix) in decodes {
            normed.len = rows;
            let work = |cuda: &mut Cuda| cuda.matmul(&normed, matrix, Write::Replace, &mut out);
            self.time(&format!("a batch of {rows}"), &[(kernel, Bytes(2 * matrix.rows * hidden))], work)?;
        }
        Ok(())
    }

    /// Mixtral has 8 such layers, of which a token uses 2.
    fn experts(&mut self, Workload { heads, head_dim, inner, tokens, .. }: Workload) -> Result<()> {
        let (cuda, hidden) = (&mut self.cuda, heads * head_dim);
        let values: Vec<_> = noise(inner * hidden).into_iter().map(bf16::from_f32).collect();
        let parts = [hidden, hidden, inner].map(|columns| Tensor::from_bf16(&values, columns));
        let routing = Routing { experts: 8, top_k: 2, renormalize: true, shared: 0 };
        let experts = cuda.experts(&[parts[0].take_rows(0..8)], &vec![parts.clone(); 8], routing)?;
        let (mut x, mut out) = (cuda.upload(&noise(tokens * hidden), hidden)?, cuda.rows(tokens, hidden)?);
        let weights = inner * hidden;
        for (rows, up, down) in [
            (tokens, Flops(8 * tokens * weights), Flops(4 * tokens * weights)),
            (1, Bytes(8 * weights), Bytes(4 * weights)),
        ] {
            x.len = rows;
            let work = |cuda: &mut Cuda| cuda.mix_experts(&x, &experts, Write::Replace, &mut out);
            self.time(
                &format!("a batch of {rows}"),
                &[("experts_gate_up", up), ("experts_down", down)],
                work,
            )?;
        }
        Ok(())
    }

    fn attention(&mut self, workload @ Workload { tokens, sequences, .. }: Workload) -> Result<()> {
        let (cuda, shape, each) = (&mut self.cuda, workload.attention(), tokens / BLOCK_SIZE);
        let mut cache = cuda.cache(&shape, Blocks { size: BLOCK_SIZE, device: sequences * each, swap: 0 })?;
        let mut qkv = cuda.upload(&noise(tokens * shape.qkv_width()), shape.qkv_width())?;
        let mut out = cuda.rows(tokens, shape.query_width())?;
        let (blocks, context) =
            (Vec::from_iter(0..(sequences * each) as BlockId), tokens * cache_bytes_per_token(&shape));

        let mut batch = Batch::default();
        batch.push(&vec![0; tokens], 0, &blocks[..each], None);
        let costs = [
            ("rotate_and_cache", Bytes(6 * tokens * shape.qkv_width())),
            ("prefill", Flops(2 * tokens * (tokens + 1) * shape.query_width())),
        ];
        self.time(&format!("{tokens} tokens"), &costs, |cuda| {
            cuda.plan(&batch, &mut cache);
            cuda.attend(&mut qkv, &mut cache, 0, &mut out);
        })?;

        let copies: Vec<_> =
            blocks[each..].iter().map(|&to| BlockCopy { from: to - each as BlockId, to }).collect();
        let costs = [("copy_blocks", Bytes(sequences * context))];
        self.time(&format!("{} blocks", copies.len()), &costs, |cuda| cuda.copy_blocks(&mut cache, &copies))?;

        batch.clear();
        blocks.chunks(each).for_each(|table| batch.push(&[0], tokens - 1, table, None));
        qkv.len = sequences;
        let costs =
            [("decode", Bytes(sequences * context)), ("merge", Bytes(6 * sequences * shape.query_width()))];
        self.time(&format!("{sequences} contexts of {tokens}"), &costs, |cuda| {
            cuda.plan(&batch, &mut cache);
            cuda.attend(&mut qkv, &mut cache, 0, &mut out);
        })
    }

    fn sampling(&mut self, Workload { vocabulary, sequences, .. }: Workload) -> Result<()> {
        let rows = 4 * sequences;
        let mut logits = self.cuda.upload(&noise(rows * vocabulary), vocabulary)?;
        let nucleus = Sampling { temperature: 0.1, top_k: None, top_p: 0.9 };
        let cases = [
            ("sample", "greedy", Sampling::GREEDY, None),
            ("sample", "top-p", nucleus, None),
            ("logprobs", "top 5", Sampling::GREEDY, Some(5)),
        ];
        for (kernel, case, sampling, logprobs) in cases {
            let draws = vec![Draw { sampling, uniform: 0.5, logprobs }; rows];
            self.time(&format!("{rows} rows, {case}"), &[(kernel, Bytes(4 * rows * vocabulary))], |cuda| {
                cuda.or_defer(|cuda| cuda.sample(&mut logits, &draws, &mut Vec::new()));
            })?;
        }
        Ok(())
    }
}

impl fmt::Display for Speed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (amount, peak, unit, name) = match self.cost {
            Bytes(bytes) => (bytes, Some(self.device.peak_bandwidth()), 1e9, "GB/s"),
            Flops(flops) => (flops, self.device.peak_flops(), 1e12, "TFLOP/s"),
        };
        let (seconds, case) = (self.time.as_secs_f64(), &self.case);
        let rate = amount as f64 / seconds;
        write!(f, "{case:36} {:10.1} µs {:9.1} {name:8}", 1e6 * seconds, rate / unit)?;
        match peak {
            Some(peak) => write!(f, "{:3.0}% of {:.0}", 100.0 * rate / peak, peak / unit),
            None => write!(f, "the peak is unknown"),
        }
    }
}
