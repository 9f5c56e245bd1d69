//! A linear layer: a cuBLAS GEMM, or our GEMV for a batch of one, and then a kernel for bias and activation.

use anyhow::Result;
use gpu::{Element, Gemm, Pointer};

use super::Cuda;
use super::kernels::{GEMV_ROWS, GEMV_THREADS, arguments};
use super::rows::{Matrix, Rows, padded};
use crate::backend::{Activation, Write};

impl Cuda {
    pub(super) fn layer(&mut self, x: &Rows, matrix: &Matrix, write: Write, out: &mut Rows) -> Result<()> {
        let (add, outputs, bias, kernels) =
            (write == Write::Add, matrix.outputs(), matrix.bias(), self.kernels);
        let dtype = self.settings.dtype;
        assert_eq!(x.width, matrix.inputs);
        if add {
            assert_eq!((matrix.activation, out.len), (Activation::None, x.len));
            self.converted(out, Element::F32);
        }
        let element = if matrix.activation == Activation::None { Element::F32 } else { dtype };
        let (len, out) = (x.len, out.make(x.len, outputs, element));
        if len == 0 {
            return Ok(());
        }
        let (x, shape) = (self.converted(x, dtype), [padded(len), matrix.inputs, matrix.rows]);
        let into =
            |out, element| Gemm { dtype, x, weights: matrix.weights(), out: (out, element), shape, add };
        let sums = padded(len) * matrix.rows;
        // SAFETY: all the rows were checked or reserved for this shape, padding included.
        unsafe {
            match (matrix.activation, bias) {
                (Activation::None, _) => {
                    self.gemm(into(out, Element::F32));
                    if let Some(bias) = bias {
                        self.on_rows(kernels.add_bias, len, outputs, arguments![bias, outputs, out]);
                    }
                }
                (Activation::GatedSilu, None) if fits_gemv(shape) => {
                    let arguments = arguments![x, matrix.weights(), matrix.inputs / 8, outputs, out];
                    self.gpu.launch(kernels.gemv_gated_silu, gemv_grid(shape), GEMV_THREADS, arguments);
                }
                (Activation::GatedSilu, None) if outputs.is_multiple_of(8) => {
                    let sums = self.sums.reserve(sums * dtype.bytes())?;
                    self.gpu.gemm(into(sums, dtype));
                    self.on_rows(kernels.gated_silu, len, outputs / 8, arguments![sums, outputs / 8, out]);
                }
                (activation, bias) => {
                    let sums = self.sums.reserve(sums * Element::F32.bytes())?;
                    self.gemm(into(sums, Element::F32));
                    let arguments =
                        arguments![sums, bias.unwrap_or_default(), activation as usize, outputs, out];
                    self.on_rows(kernels.activate, len, outputs, arguments);
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`gpu::Gpu::gemm`]. The output must be f32.
    pub(super) unsafe fn gemm(&self, gemm: Gemm) {
        let Gemm { x, weights, out: (out, _), shape: shape @ [_, inputs, outputs], add, .. } = gemm;
        let arguments = arguments![x, weights, inputs / 8, outputs, usize::from(add), out];
        // SAFETY: the caller meets this function's safety requirements.
        unsafe {
            match fits_gemv(shape) {
                true => self.gpu.launch(self.kernels.gemv, gemv_grid(shape), GEMV_THREADS, arguments),
                false => self.gpu.gemm(gemm),
            }
        }
    }

    /// Converts rows to `element`. Only a post-norm model needs any conversion.
    pub(super) fn converted(&self, rows: &Rows, element: Element) -> Pointer {
        if rows.element != element {
            let kernel = if element == Element::F32 { self.kernels.widen } else { self.kernels.narrow };
            let arguments = arguments![rows.room(rows.element), rows.width, rows.room(element)];
            // SAFETY: there is room for the padded rows in both types.
            unsafe { self.on_rows(kernel, rows.len, rows.width, arguments) };
        }
        rows.room(element)
    }
}

/// Whether `gemv.cu` can take a product of this shape. It reads eight numbers at a time.
fn fits_gemv([rows, inputs, _]: [usize; 3]) -> bool {
    rows == 1 && inputs.is_multiple_of(8)
}

fn gemv_grid([_, _, outputs]: [usize; 3]) -> [usize; 3] {
    [outputs.div_ceil(GEMV_ROWS), 1, 1]
}
