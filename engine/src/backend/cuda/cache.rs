//! The paged KV cache on the device, and attention over it.

use anyhow::{Result, ensure};
use gpu::{Buffer, Element, Flags, Gpu, Pinned, Pointer, StagingBuffer};

use super::kernels::{PREFILL_WARPS, Paged, Settings, arguments, padded_dim, threads_for};
use super::plan::{Place, Plan, Split, Tile, Tiling};
use super::rows::{Rows, padded};
use crate::backend::{Attention, Blocks};
use crate::executor::{Batch, BlockCopy, BlockId, Chunk};

/// A wider head would not fit a warp's registers.
const MAX_HEAD_DIM: usize = 128;
/// Twice as many decode blocks as fit in a multiprocessor's shared memory at once.
const TILES_PER_MULTIPROCESSOR: usize = 12;
/// The initial capacity of each staging buffer. Growing one forgets every graph, so the warm-up does that first.
const INITIAL_ITEMS: usize = 1 << 14;

pub fn ensure_supported(shape: &Attention) -> Result<()> {
    ensure!(
        shape.head_dim <= MAX_HEAD_DIM && shape.head_dim.is_multiple_of(2),
        "the GPU kernels take heads of an even size up to {MAX_HEAD_DIM}, not {}; use --device cpu",
        shape.head_dim
    );
    Ok(())
}

/// How much of the cache one token takes.
pub fn bytes_per_token(shape: &Attention) -> usize {
    shape.layers * 2 * shape.kv_heads * padded_dim(shape) * size_of::<u16>()
}

pub struct Cache {
    gpu: Gpu,
    kernels: Paged,
    dtype: Element,
    shape: Attention,
    blocks: Blocks,
    memory: Buffer,
    swap: Pinned,
    /// The blocks that this step has tried to write a NaN or an infinity to.
    nan_blocks: Flags,
    frequencies: Option<Buffer>,
    plan: Plan,
    staged: Staged,
    /// The queries after RoPE, in f16. Like `partials`, this buffer only grows.
    queries: Buffer,
    partials: Buffer,
    copies: Vec<[BlockId; 2]>,
}

/// The plan, and the copies, on their way to the device.
struct Staged {
    places: StagingBuffer<Place>,
    tables: StagingBuffer<BlockId>,
    prefill: StagingBuffer<Tile>,
    decode: StagingBuffer<Tile>,
    splits: StagingBuffer<Split>,
    copies: StagingBuffer<[BlockId; 2]>,
}

impl Cache {
    pub fn new(gpu: &Gpu, shape: &Attention, blocks: Blocks, settings: Settings) -> Result<Self> {
        ensure_supported(shape)?;
        let block_bytes = blocks.size * bytes_per_token(shape);
        let rotates = !shape.frequencies.is_empty();
        Ok(Self {
            kernels: Paged::load(gpu, shape, blocks.size, settings)?,
            dtype: settings.dtype,
            memory: Buffer::new(gpu, blocks.device * block_bytes)?,
            swap: Pinned::new(gpu, blocks.swap * block_bytes)?,
            nan_blocks: Flags::new(gpu, blocks.device)?,
            frequencies: rotates.then(|| Buffer::from_slice(gpu, &shape.frequencies)).transpose()?,
            staged: Staged {
                places: StagingBuffer::new(gpu, INITIAL_ITEMS)?,
                tables: StagingBuffer::new(gpu, INITIAL_ITEMS)?,
                prefill: StagingBuffer::new(gpu, INITIAL_ITEMS)?,
                decode: StagingBuffer::new(gpu, INITIAL_ITEMS)?,
                splits: StagingBuffer::new(gpu, INITIAL_ITEMS)?,
                copies: StagingBuffer::new(gpu, INITIAL_ITEMS)?,
            },
            queries: Buffer::new(gpu, 0)?,
            partials: Buffer::new(gpu, 0)?,
            plan: Plan::default(),
            copies: Vec::new(),
            gpu: gpu.clone(),
            shape: shape.clone(),
            blocks,
        })
    }

    /// The size of one block in one layer.
    fn block_bytes(&self) -> usize {
        self.blocks.size * bytes_per_token(&self.shape) / self.shape.layers
    }

    fn layer(&self, layer: usize) -> Pointer {
        let bytes = self.blocks.device * self.block_bytes();
        self.memory.pointer((layer + 1) * bytes).plus(layer * bytes)
    }

    pub fn copy(&mut self, copies: &[BlockCopy]) -> Result<()> {
        copies.chunks(INITIAL_ITEMS).try_for_each(|copies| self.copy_some(copies))
    }

    fn copy_some(&mut self, copies: &[BlockCopy]) -> Result<()> {
        let Blocks { device, swap, .. } = self.blocks;
        self.copies.clear();
        self.copies.extend(copies.iter().map(|copy| [copy.from, copy.to]));
        assert!(self.copies.as_flattened().iter().all(|&block| (block as usize) < device + swap));
        let list = self.staged.copies.send(&self.copies)?;
        let grid = [(self.block_bytes() / 16).div_ceil(256), self.shape.layers, 1];
        let arguments = arguments![list, copies.len(), self.layer(0), device, self.swap.pointer(), swap];
        // SAFETY: every block is in the cache or the swap space, as just asserted.
        unsafe { self.gpu.launch(self.kernels.copy_blocks, grid, 256, arguments) };
        Ok(())
    }

    pub fn plan(&mut self, batch: &Batch) -> Result<()> {
        let Self { gpu, shape, plan, staged, .. } = self;
        let enough_tiles =
            (TILES_PER_MULTIPROCESSOR * gpu.properties().multiprocessors).div_ceil(shape.kv_heads);
        plan.make(batch, Tiling { block_size: self.blocks.size, group: shape.group(), enough_tiles });
        assert!(plan.tables.iter().all(|&block| (block as usize) < self.blocks.device));
        staged.places.send(&plan.places)?;
        staged.tables.send(&plan.tables)?;
        staged.prefill.send(&plan.prefill)?;
        staged.decode.send(&plan.decode)?;
        staged.splits.send(&plan.splits)?;
        self.queries.reserve(padded(plan.rows) * shape.heads * padded_dim(shape) * size_of::<u16>())?;
        self.partials.reserve(plan.decode.len() * shape.heads * (shape.head_dim + 1) * size_of::<f32>())?;
        Ok(())
    }

    /// Whether the step wrote a NaN to a block of `chunk`, which no other chunk writes to. It clears their flags.
    ///
    /// # Safety
    /// The device must have finished the step.
    pub unsafe fn take_nan(&mut self, batch: &Batch, chunk: &Chunk) -> bool {
        let written = chunk.position / self.blocks.size..chunk.positions().end.div_ceil(self.blocks.size);
        let mut has_nan = false;
        for &block in &batch.block_table(chunk)[written] {
            // SAFETY: the caller meets this function's safety requirements.
            has_nan |= unsafe { self.nan_blocks.take(block as usize) };
        }
        has_nan
    }

    pub fn attend(&self, qkv: &Rows, layer: usize, out: &mut Rows) {
        let Self { gpu, kernels, shape, plan, staged, .. } = self;
        assert_eq!((qkv.len, qkv.width), (plan.rows, shape.qkv_width()));
        let out = out.make(plan.rows, shape.query_width(), self.dtype);
        let frequencies =
            self.frequencies.as_ref().map(|all| all.pointer(shape.head_dim / 2 * size_of::<f32>()));
        let (queries, partials, cache) =
            (self.queries.pointer(0), self.partials.pointer(0), self.layer(layer));
        let (qkv, tables, scale) = (qkv.holding(Element::F32), staged.tables.pointer(), shape.scale);
        // SAFETY: the rows are the plan's, which checked its blocks and made room for its queries and tiles.
        unsafe {
            gpu.launch(
                kernels.rotate_and_cache,
                [plan.places.len(), 1, 1],
                threads_for(shape.qkv_width(), 12),
                arguments![
                    qkv,
                    staged.places.pointer(),
                    frequencies.unwrap_or_default(),
                    queries,
                    cache,
                    self.nan_blocks.pointer()
                ],
            );
            gpu.launch(
                kernels.prefill,
                [plan.prefill.len(), shape.kv_heads, 1],
                32 * PREFILL_WARPS,
                arguments![staged.prefill.pointer(), tables, queries, cache, scale, out],
            );
            gpu.launch(
                kernels.decode,
                [plan.decode.len(), shape.kv_heads, shape.group().div_ceil(16)],
                32,
                arguments![staged.decode.pointer(), tables, queries, cache, scale, partials],
            );
            gpu.launch(
                kernels.merge,
                [plan.splits.len(), shape.heads, 1],
                threads_for(shape.head_dim, 1),
                arguments![staged.splits.pointer(), partials, out],
            );
        }
    }
}
