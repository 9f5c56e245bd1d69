//! GEMMs, by cuBLAS.

use std::ffi::{c_int, c_void};
use std::ptr;

use anyhow::{Context, Result, ensure};
use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t, cublasStatus_t,
    cudaDataType,
};
use cudarc::driver::sys::CUstream;

use crate::Pointer;
use crate::library::{LibrarySpec, functions};

const CUBLAS: LibrarySpec = LibrarySpec {
    name: "cublas",
    own_version: None,
    companion: Some("libcublasLt.so"),
    package: "nvidia-cublas",
};

/// What NVIDIA recommends for Hopper, and more than older GPUs need.
pub const WORKSPACE_BYTES: usize = 32 << 20;

functions!(Api -> c_int {
    cublasCreate_v2(*mut cublasHandle_t);
    cublasDestroy_v2(cublasHandle_t);
    cublasSetStream_v2(cublasHandle_t, CUstream);
    cublasSetWorkspace_v2(cublasHandle_t, Pointer, usize);
    cublasSetMathMode(cublasHandle_t, cublasMath_t);
    cublasGemmEx(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int,
        *const c_void, Pointer, cudaDataType, c_int, Pointer, cudaDataType, c_int,
        *const c_void, Pointer, cudaDataType, c_int, cublasComputeType_t, cublasGemmAlgo_t
    );
});

/// A type of number in device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// The upper half of an f32.
    Bf16,
    /// Half precision.
    F16,
    /// Single precision.
    F32,
}

impl Element {
    /// Its size.
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}

/// `out = x · weightsᵀ`, summed in f32. All three are row-major, with no gaps between rows.
#[derive(Clone, Copy, PartialEq)]
pub struct Gemm {
    /// The type of `x` and `weights`.
    pub dtype: Element,
    /// `rows` × `inputs`.
    pub x: Pointer,
    /// `outputs` × `inputs`.
    pub weights: Pointer,
    /// `rows` × `outputs`.
    pub out: (Pointer, Element),
    /// `[rows, inputs, outputs]`.
    pub shape: [usize; 3],
    /// Whether to add to `out`, which costs no pass of its own.
    pub add: bool,
}

pub struct Blas {
    api: Api,
    handle: cublasHandle_t,
}

impl Blas {
    /// # Safety
    /// The current context's `stream`, and `workspace` of [`WORKSPACE_BYTES`], must outlive it.
    pub unsafe fn new(cuda_major: i32, stream: CUstream, workspace: Pointer) -> Result<Self> {
        let (api, mut handle) = (Api::new(&CUBLAS.load(cuda_major)?)?, ptr::null_mut());
        // SAFETY: the caller guarantees the rest, and the handle is used only once it is made.
        unsafe {
            check((api.cublasCreate_v2)(&mut handle))
                .context("cannot start cuBLAS; is the GPU's memory full?")?;
            let blas = Self { api, handle };
            // In this order, since setting the stream drops the workspace. With none of ours, cuBLAS
            // would allocate inside graphs.
            check((blas.api.cublasSetStream_v2)(handle, stream))?;
            check((blas.api.cublasSetWorkspace_v2)(handle, workspace, WORKSPACE_BYTES))?;
            let sum_in_f32 = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            check((blas.api.cublasSetMathMode)(handle, sum_in_f32))?;
            Ok(blas)
        }
    }

    /// cuBLAS is column-major, and sees each matrix transposed. So it is asked for `outᵀ = weights · xᵀ`,
    /// where `xᵀ` and `outᵀ` are as it sees them, and only `weights` must be turned back.
    ///
    /// # Safety
    /// The matrices must be as large as the shape says, until the stream has done the work.
    pub unsafe fn gemm(&self, gemm: &Gemm) -> Result<()> {
        use cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        use cudaDataType::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};

        let Gemm { dtype, x, weights, out: (out, element), shape, add } = *gemm;
        let [rows, inputs, outputs] = shape.map(|size| size as c_int);
        let (alpha, beta) = (1.0_f32, f32::from(add));
        let [in_type, out_type] = [dtype, element].map(|element| match element {
            Element::Bf16 => CUDA_R_16BF,
            Element::F16 => CUDA_R_16F,
            Element::F32 => CUDA_R_32F,
        });
        // SAFETY: the caller guarantees the matrices' sizes, and alpha and beta are read during the call.
        #[rustfmt::skip]
        let status = unsafe {
            (self.api.cublasGemmEx)(
                self.handle, CUBLAS_OP_T, CUBLAS_OP_N, outputs, rows, inputs,
                (&raw const alpha).cast(), weights, in_type, inputs, x, in_type, inputs,
                (&raw const beta).cast(), out, out_type, outputs,
                cublasComputeType_t::CUBLAS_COMPUTE_32F, cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        check(status).with_context(|| format!("a GEMM of shape {shape:?}"))
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { (self.api.cublasDestroy_v2)(self.handle) };
    }
}

fn check(status: c_int) -> Result<()> {
    ensure!(status == cublasStatus_t::CUBLAS_STATUS_SUCCESS as c_int, "cuBLAS failed with status {status}");
    Ok(())
}
