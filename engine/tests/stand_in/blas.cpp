// The calls of cuBLAS that we use, after its manual: column-major, with 16-bit inputs and f32 sums.
#include <algorithm>
#include <array>
#include <cstdio>
#include <set>

#include "driver.h"
#include "machine.h"

namespace {

enum Status { OK = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum { OP_N = 0, OP_T = 1, R_32F = 0, R_16F = 2, R_16BF = 14, COMPUTE_32F = 68, GEMM_DEFAULT = -1 };

struct Handle {
    Stream* stream = nullptr;
    bool has_workspace = false;
};

// The real library loads a kernel when a product first needs it. Here each device and shape has a kernel of its own.
std::set<std::array<int, 7>> loaded_kernels;

// A matrix as it is stored.
struct Matrix {
    const void* start;
    size_t rows, columns, leading, element_bytes;
    int type;

    bool is_valid() const { return leading >= std::max<size_t>(1, rows) && (uintptr_t)start % element_bytes == 0; }
    bool is_in_bounds() const { return is_on_device(start, ((columns - 1) * leading + rows) * element_bytes); }

    float at(size_t row, size_t column) const {
        const size_t index = column * leading + row;
        if (type == R_32F) return ((const float*)start)[index];
        return (type == R_16F ? machine::from_f16 : machine::from_bf16)(((const uint16_t*)start)[index]);
    }
};

// The rows of `matrix`, or of its transpose, one after another.
std::vector<float> rows_of(const Matrix& matrix, bool transposed) {
    std::vector<float> all;
    for (size_t i = 0; i < (transposed ? matrix.columns : matrix.rows); i++)
        for (size_t j = 0; j < (transposed ? matrix.rows : matrix.columns); j++)
            all.push_back(transposed ? matrix.at(j, i) : matrix.at(i, j));
    return all;
}

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** out) { return has_context() ? (*out = new Handle, OK) : NOT_INITIALIZED; }
int cublasDestroy_v2(Handle* handle) { return delete handle, OK; }
int cublasSetMathMode(Handle*, int mode) { return (mode & ~16) <= 3 ? OK : INVALID_VALUE; }

// It also resets the workspace.
int cublasSetStream_v2(Handle* handle, Stream* stream) { return *handle = Handle{stream}, OK; }

int cublasSetWorkspace_v2(Handle* handle, void* workspace, size_t bytes) {
    if ((uintptr_t)workspace % 256 || !is_on_device(workspace, bytes)) return INVALID_VALUE;
    return handle->has_workspace = true, OK;
}

int cublasGemmEx(Handle* handle, int op_a, int op_b, int m, int n, int k, const float* alpha_on_host, const void* a_start,
                 int a_type, int lda, const void* b_start, int b_type, int ldb, const float* beta_on_host, void* c_start,
                 int c_type, int ldc, int compute_type, int algorithm) {
    LOCKED;
    if (!has_context() || !is_stream(handle->stream)) return NOT_INITIALIZED;
    if (m < 0 || n < 0 || k < 0 || unsigned(op_a) > OP_T || unsigned(op_b) > OP_T) return INVALID_VALUE;
    if ((a_type != R_16BF && a_type != R_16F) || b_type != a_type || (c_type != a_type && c_type != R_32F)) return NOT_SUPPORTED;
    if (compute_type != COMPUTE_32F || algorithm != GEMM_DEFAULT) return NOT_SUPPORTED;
    // The real library would put an allocation into the graph, which we never want.
    if (handle->stream->capturing && !handle->has_workspace) return NOT_SUPPORTED;
    const auto stored = [](const void* start, int op, size_t rows, size_t columns, size_t leading, int type) {
        return Matrix{start, op == OP_N ? rows : columns, op == OP_N ? columns : rows, leading, type == R_32F ? 4u : 2u, type};
    };
    const Matrix a = stored(a_start, op_a, m, k, lda, a_type), b = stored(b_start, op_b, k, n, ldb, b_type),
                 c = stored(c_start, OP_N, m, n, ldc, c_type);
    if (!a.is_valid() || !b.is_valid() || !c.is_valid()) return INVALID_VALUE;
    if (m == 0 || n == 0) return OK;
    if (!a.is_in_bounds() || !b.is_in_bounds() || !c.is_in_bounds()) return EXECUTION_FAILED;
    const bool loads_kernel = loaded_kernels.insert({current_device(), m, n, k, a_type, c_type, *beta_on_host != 0}).second;
    if (loads_kernel && has_pending_collective()) {
        fprintf(stderr, "stand-in: cuBLAS would load a kernel while a collective is pending\n");
        return EXECUTION_FAILED;
    }
    handle->stream->push([=, alpha = *alpha_on_host, beta = *beta_on_host] {
        const std::vector<float> left = rows_of(a, op_a == OP_T), right = rows_of(b, op_b == OP_N);
        for (size_t column = 0; column < c.columns; column++) {
            for (size_t row = 0; row < c.rows; row++) {
                float sum = 0;
                for (int i = 0; i < k; i++) sum += left[row * k + i] * right[column * k + i];
                const float result = alpha * sum + (beta == 0 ? 0 : beta * c.at(row, column));
                if (c_type == R_32F) ((float*)c_start)[column * ldc + row] = result;
                else ((uint16_t*)c_start)[column * ldc + row] = (c_type == R_16F ? machine::round_to_f16 : machine::round_to_bf16)(result);
            }
        }
    });
    return OK;
}
}
