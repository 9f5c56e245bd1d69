//! What a frame's name says: which part of it is the same in every build and start, and whether the frame only waits.

use std::borrow::Cow;

use formats::pattern;

/// `name` without what differs at each build or start. Otherwise an unchanged function would look new.
pub fn stable(name: &str) -> Cow<'_, str> {
    let varying = pattern!(concat!(
        // Rust's hashes, in both of its manglings.
        r"::h[0-9a-f]{16}\b|\[[0-9a-f]{14,16}\]",
        // The copies of a function that a compiler makes, and nvcc's anonymous namespaces.
        r"|\.(?:llvm|isra|constprop|part|lto_priv|cold)(?:\.\d+)?\b|_GLOBAL__N__[0-9a-f]{8}_\w*",
        // Addresses and offsets.
        r"|(?: at |\+)?\b0x[0-9a-fA-F]+\b",
        // Inductor's cache folder, the hashes of its graphs, and the numbers of its kernels.
        r"|[^\s(]*/(?:torchinductor_\w+|torch_compile_cache|inductor_cache)/(?:[\w.-]+/)*|\b[cf][a-z0-9]{51}\b",
        r"|(?<kernel>\btriton_(?:poi|red|per|tem|for|spl)_\w*?)_\d+\b",
        // The numbers of steps, compiled regions and threads.
        r"|(?<numbered>^ProfilerStep|^Torch-Compiled Region|^thread|<eval_with_key>)[#:. ]+\(?\d[\d/]*\)?",
    ));
    varying.replace_all(name, "${kernel}${numbered}")
}

/// Whether a thread with this frame at its top is blocked or spinning, until another thread or the GPU has done its work.
pub fn is_waiting(name: &str) -> bool {
    pattern!(concat!(
        r"\(([\w./]*/)?(selectors|threading|queue|socket|socketserver|connection|runners|thread|poll|shm_broadcast|resource_tracker)\.py\)$",
        r"|^<built-in (method|function) (acquire|poll|select|sched_yield|wait|get|recv\w*) ?",
        r"|^(gomp_\w*barrier\w*|__kmp_\w*(wait|barrier)\w*|ggml_barrier)$|^_*sched_yield\b",
        // The host waits for the GPU, also when it reads a result back.
        r"|^(cuda|cu|hip|ze)\w*(Synchronize|WaitEvent|EventQuery)\w*$|^(cuda|hip)Memcpy\w*$|^cuMemcpyDtoH\w*$",
        r"|^(<built-in (method|function) )?(_cuda_|_accelerator_)?synchronize\w*\b|^(Stream|Event|Context) Sync$",
        // The host waits for an emulated GPU.
        r"|^wait_until \((servemark_gpu/)?device\.py\)$",
    ))
    .is_match(name)
}

/// Whether this is a collective, such as an all-reduce. Its time is mostly that of waiting for the slowest rank.
pub fn is_collective(name: &str) -> bool {
    pattern!(r"(?i)^(void )?(nccl|rccl|gloo:|c10d::)|all_?(reduce|gather)|reduce_?scatter|all_?to_?all|cross_device_reduce|deep_ep::.*(dispatch|combine)|barrier_kernel")
        .is_match(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_differs_at_each_build_or_start_is_no_part_of_a_name() {
        let graph = "a1".repeat(25);
        for (written, name) in [
            ("srv::step::h1a2b3c4d5e6f7a8b", "srv::step"),
            ("srv[1a2b3c4d5e6f7a8b]::step", "srv::step"),
            ("ggml_vec_dot.isra.3", "ggml_vec_dot"),
            ("memcpy+0x1f", "memcpy"),
            ("triton_poi_fused_add_mul_12", "triton_poi_fused_add_mul"),
            (&format!("call (/tmp/torchinductor_me/ab/cb{graph}.py)"), "call (.py)"),
            ("ProfilerStep#41", "ProfilerStep"),
            ("sm90_xmma_gemm_bf16_tilesize128x128x64", "sm90_xmma_gemm_bf16_tilesize128x128x64"),
        ] {
            assert_eq!(stable(written), name);
        }
    }
}
