//! The cases for attention and the KV cache.

use anyhow::Result;
use rand::seq::SliceRandom;

use super::Suite;
use crate::backend::{Attention, Backend, Blocks, reference};
use crate::executor::{Batch, BlockCopy, BlockId};

/// Keys and values are cached in 16 bits. This is a share of the largest expected value.
const CACHE_TOLERANCE: f64 = 1e-3;

/// Query heads, KV heads, their size, and the tokens in a block.
pub type Heads = (usize, usize, usize, usize);

impl<B: Backend + ?Sized> Suite<'_, B> {
    /// Three sequences advance side by side, in chunks of mixed sizes, through shuffled blocks.
    pub(super) fn attend(&mut self, (heads, longest, rotary): (Heads, usize, bool)) -> Result<()> {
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
            inputs.each_ref().map(|layer| layer.each_ref().map(|qkv| reference::attend(&shape, qkv, 0)));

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
                self.compare_attended(&out, &in_batch(&expected[layer]))?;
            }
        }
        Ok(())
    }

    /// A sequence of a block and a half goes out to the swap space and back, with its blocks exchanged.
    /// Then it forks: two continuations share its first block, and each has a copy of the second.
    pub(super) fn copy_blocks(&mut self, size: usize) -> Result<()> {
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
            let last = |end| {
                reference::attend(&shape, &[prompt, std::slice::from_ref(end)].concat(), length).remove(0)
            };
            self.compare_attended(&out, &ends.iter().flat_map(last).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Qwen2's keys have such sizes, which make scores far too large for an exponential.
    pub(super) fn attend_to_large_keys(
        &mut self,
        (heads, kv_heads, head_dim, block_size): Heads,
    ) -> Result<()> {
        let shape = attention(heads, kv_heads, head_dim, false);
        let parts = [(shape.query_width(), 2.0), (shape.kv_width(), 400.0), (shape.kv_width(), 2.0)];
        let qkv: Vec<_> =
            (0..150).map(|_| parts.map(|(width, most)| self.random(width, most)).concat()).collect();
        self.attend_at_the_end(&shape, block_size, &qkv, 140)
    }

    pub(super) fn attend_to_a_long_context(&mut self, (heads, length): (Heads, usize)) -> Result<()> {
        let shape = attention(heads.0, heads.1, heads.2, true);
        let qkv: Vec<_> = (0..length).map(|_| self.random(shape.qkv_width(), 2.0)).collect();
        self.attend_at_the_end(&shape, heads.3, &qkv, 40)
    }

    /// Fills the cache with one chunk, and checks the last `count` tokens: a second chunk, and then two decodes.
    fn attend_at_the_end(
        &mut self,
        shape: &Attention,
        size: usize,
        qkv: &[Vec<f64>],
        count: usize,
    ) -> Result<()> {
        let (end, first) = (qkv.len(), qkv.len() - count);
        let blocks: Vec<BlockId> = (0..end.div_ceil(size) as BlockId).rev().collect();
        let mut cache = self.backend.cache(shape, Blocks { size, device: blocks.len(), swap: 0 })?;
        let (expected, mut out) =
            (reference::attend(shape, qkv, first), self.backend.rows(end, shape.query_width())?);
        for span in [0..first, first..end - 2, end - 2..end - 1, end - 1..end] {
            let (mut batch, mut rows) =
                (Batch::default(), self.upload(&qkv[span.clone()].concat(), shape.qkv_width())?);
            batch.push(&vec![0; span.len()], span.start, &blocks, None);
            self.backend.plan(&batch, &mut cache);
            self.backend.attend(&mut rows, &mut cache, 0, &mut out);
            if span.start >= first {
                self.compare_attended(&out, &expected[span.start - first..span.end - first].concat())?;
            }
        }
        Ok(())
    }

    /// A back end that rounds its outputs has its queries and its softmax's weights in 16 bits too.
    fn compare_attended(&mut self, out: &B::Rows, expected: &[f64]) -> Result<()> {
        self.compare(out, expected, CACHE_TOLERANCE + self.backend.rounding().outputs / 4.0, |_| 1.0)
    }
}

/// Its scale is not the usual one, which a kernel might assume.
pub fn attention(heads: usize, kv_heads: usize, head_dim: usize, rotary: bool) -> Attention {
    let frequencies = (0..if rotary { head_dim / 2 } else { 0 }).map(|i| 0.7f32.powi(i as i32)).collect();
    Attention { layers: 2, heads, kv_heads, head_dim, scale: 0.9 / (head_dim as f32).sqrt(), frequencies }
}
