//! A mixture of experts: the router's GEMM, and then the five kernels of `experts.cu`.

use anyhow::{Result, ensure};
use gpu::{Buffer, Element, Gemm, Gpu, StagingBuffer};

use super::Cuda;
use super::kernels::{EXPERT_THREADS, EXPERT_TILE, arguments, threads_for};
use super::rows::{Matrix, Rows, padded};
use crate::backend::{Activation, Routing, Tensor, Write};

pub struct Experts {
    routing: Routing,
    router: Matrix,
    gate_up: Matrix,
    down: Matrix,
}

/// What a mixture needs between its kernels. These buffers only grow.
pub struct Scratch {
    logits: Buffer,
    choices: Buffer,
    lists: Buffer,
    counts: Buffer,
    inner: Buffer,
    outputs: Buffer,
    /// How many rows are not padding, which a graph cannot hold as an argument. The last layer of a step may have
    /// dropped rows, and then uses the second, so that the step need not wait for the first to be free.
    real_rows: [StagingBuffer<u32>; 2],
    pub has_dropped_rows: bool,
}

impl Experts {
    pub fn new(
        gpu: &Gpu,
        dtype: Element,
        router: &[Tensor],
        experts: &[[Tensor; 3]],
        routing: Routing,
    ) -> Result<Self> {
        let hidden = router[0].columns;
        ensure!(
            hidden.is_multiple_of(8),
            "on a GPU, experts need a hidden size that is a multiple of 8, not {hidden}; use --device cpu"
        );
        let matrix = |parts: &[Tensor]| Matrix::new(gpu, dtype, parts, None, Activation::None);
        let (gate_up, down): (Vec<_>, Vec<_>) = experts.iter().map(|parts| parts.split_at(2)).unzip();
        Ok(Self {
            routing,
            router: matrix(router)?,
            gate_up: matrix(&gate_up.concat())?,
            down: matrix(&down.concat())?,
        })
    }
}

impl Scratch {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let empty = || Buffer::new(gpu, 0);
        Ok(Self {
            logits: empty()?,
            choices: empty()?,
            lists: empty()?,
            counts: empty()?,
            inner: empty()?,
            outputs: empty()?,
            real_rows: [StagingBuffer::new(gpu, 1)?, StagingBuffer::new(gpu, 1)?],
            has_dropped_rows: false,
        })
    }
}

impl Cuda {
    pub(super) fn mixture(
        &mut self,
        x: &Rows,
        experts: &Experts,
        write: Write,
        out: &mut Rows,
    ) -> Result<()> {
        let Experts { routing, router, gate_up, down } = experts;
        let (dtype, kernels, add) = (self.settings.dtype, self.kernels, write == Write::Add);
        let (len, hidden, width) = (x.len, router.inputs, down.inputs);
        assert!(
            x.width == hidden
                && width.is_multiple_of(8)
                && (!add || (out.len, out.element) == (len, Element::F32))
        );
        let out = out.make(len, hidden, Element::F32);
        if len == 0 {
            return Ok(());
        }
        let (rows, slots, all) = (padded(len), routing.slots(), routing.experts + routing.shared);
        let scratch = &mut self.scratch;
        let logits = scratch.logits.reserve(rows * router.rows * size_of::<f32>())?;
        let choices = scratch.choices.reserve(rows * slots * size_of::<(u32, f32)>())?;
        let (lists, counts) = (
            scratch.lists.reserve(all * rows * size_of::<u32>())?,
            scratch.counts.reserve(all * size_of::<u32>())?,
        );
        let inner = scratch.inner.reserve(rows * slots * width * dtype.bytes())?;
        let outputs = scratch.outputs.reserve(rows * slots * hidden * size_of::<f32>())?;
        let real_rows = scratch.real_rows[usize::from(scratch.has_dropped_rows)].send(&[len as u32])?;
        // Each expert that is used has at most one tile that is not full.
        let tiles = rows * slots / EXPERT_TILE + all.min(rows * slots);
        let (x, gpu, shape) = (self.converted(x, dtype), &self.gpu, [rows, hidden, router.rows]);
        // SAFETY: every buffer was just reserved for the padded rows, and a row chooses each expert at most once.
        unsafe {
            self.gemm(Gemm {
                dtype,
                x,
                weights: router.weights(),
                out: (logits, Element::F32),
                shape,
                add: false,
            });
            let arguments = arguments![
                logits,
                real_rows,
                routing.experts,
                routing.top_k,
                slots,
                usize::from(routing.renormalize),
                choices
            ];
            gpu.launch(kernels.route, [rows, 1, 1], 32, arguments);
            let threads = threads_for(rows * slots, 4).min(256);
            gpu.launch(
                kernels.group_by_expert,
                [all, 1, 1],
                threads,
                arguments![choices, rows, slots, lists, counts],
            );
            let arguments =
                arguments![lists, counts, all, rows, slots, x, gate_up.weights(), hidden, width, inner];
            gpu.launch(
                kernels.experts_gate_up,
                [tiles, (2 * width).div_ceil(EXPERT_TILE), 1],
                EXPERT_THREADS,
                arguments,
            );
            let arguments =
                arguments![lists, counts, all, rows, inner, down.weights(), hidden, width, outputs];
            gpu.launch(
                kernels.experts_down,
                [tiles, hidden.div_ceil(EXPERT_TILE), 1],
                EXPERT_THREADS,
                arguments,
            );
            self.on_rows(
                kernels.combine_experts,
                len,
                hidden,
                arguments![choices, slots, outputs, hidden, usize::from(add), out],
            );
        }
        Ok(())
    }
}
