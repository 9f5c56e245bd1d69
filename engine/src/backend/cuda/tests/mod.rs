//! The real host code and the real kernels' source, on a stand-in for the device. They show logic, not speed.

mod rules;
pub mod stand_in;

use safetensors::Dtype;

use super::*;
use crate::backend::conformance::{Effort, check, check_attention, check_experts, decode_steps};
use crate::fixture::{Family, TinyModel};
use crate::model::tests::{BF16_ERROR, assert_matches};

/// A fault that leaves V untransposed in attention.
pub const TRANSPOSED: [(&str, &str); 2] =
    [("STAND_IN_ORIGINAL", "load_transposed(loaded"), ("STAND_IN_FAULTY", "load_matrices(loaded")];

const SETTINGS: Settings = Settings { dtype: Element::Bf16, graphs: true, early_starts: true };

fn backend() -> Cuda {
    Cuda::new(&Gpu::open().unwrap(), SETTINGS).unwrap()
}

#[test]
fn every_operation_matches_the_reference() {
    stand_in::run(&[], || assert!(check(&mut backend(), Effort::Full).unwrap() > 50));
}

#[test]
fn every_operation_matches_the_reference_in_f16() {
    stand_in::run(&[], || {
        let mut backend =
            Cuda::new(&Gpu::open().unwrap(), Settings { dtype: Element::F16, ..SETTINGS }).unwrap();
        assert!(check(&mut backend, Effort::Quick).unwrap() + check_experts(&mut backend).unwrap() > 30);
    });
}

#[test]
fn graphs_and_early_starts_change_no_bit() {
    stand_in::run(&[("STAND_IN_CAPABILITY", "90")], || {
        let plain = Settings { graphs: false, early_starts: false, ..SETTINGS };
        let expected = decode_steps(&mut Cuda::new(&Gpu::open().unwrap(), plain).unwrap()).unwrap();
        assert_eq!(decode_steps(&mut backend()).unwrap(), expected);
        assert!(stand_in::count("graph launches") >= 4);
    });
}

fn assert_matches_on(gpus: usize, ranks: usize, family: Family) {
    stand_in::run(&[("STAND_IN_DEVICES", &gpus.to_string())], || {
        let first = Gpu::open().unwrap();
        let gpus = if gpus > 1 { connect(&first, gpus).unwrap() } else { vec![first] };
        let backends = || Cuda::ranks(&gpus, ranks, SETTINGS).unwrap().into_iter().map(Box::new).collect();
        assert_matches(&TinyModel::with(family, true, &[Dtype::BF16, Dtype::F32]), BF16_ERROR, backends);
        assert_eq!(stand_in::count("graph launches") > 50, gpus.len() == ranks);
        assert_eq!(stand_in::count("collectives") > 0, gpus.len() > 1);
    });
}

fn assert_matches_in_every_mode(family: Family) {
    assert_matches_on(1, 1, family);
}

#[test]
fn mixtral_decodes_correctly_on_one_rank() {
    assert_matches_on(1, 1, Family::Mixtral);
}

#[test]
fn mixtral_decodes_correctly_on_two_gpus() {
    assert_matches_on(2, 2, Family::Mixtral);
}

#[test]
fn qwen2s_shared_expert_decodes_correctly_on_two_ranks_of_one_gpu() {
    assert_matches_on(1, 2, Family::Qwen2Moe);
}

#[test]
fn qwen3s_mixture_decodes_correctly_on_one_rank() {
    assert_matches_on(1, 1, Family::Qwen3Moe);
}

#[test]
fn a_tiny_llama_decodes_as_a_plain_model_does_alone_batched_chunked_preempted_and_swapped() {
    assert_matches_in_every_mode(Family::Llama);
}

#[test]
fn a_model_with_biases_and_learned_positions_decodes_correctly() {
    assert_matches_in_every_mode(Family::Gpt2);
}

#[test]
fn a_model_that_normalises_after_each_block_decodes_correctly() {
    assert_matches_in_every_mode(Family::Opt350m);
}

/// The first shape of the conformance suite's attention.
fn attend() {
    let shape =
        Attention { layers: 1, heads: 3, kv_heads: 1, head_dim: 64, scale: 1.0, frequencies: vec![1.0; 32] };
    check_attention(&mut backend(), &shape, 16).unwrap();
}

fn assert_caught(fault: [(&str, &str); 2]) {
    if let Some((passed, printed)) = stand_in::attempt(&fault, attend) {
        let mismatch = printed.contains("attend (") && printed.contains(", not ");
        assert!(!passed && (mismatch || printed.contains("heap-buffer-overflow")), "{printed}");
    }
}

#[test]
fn a_wrong_index_is_caught() {
    assert_caught([("STAND_IN_ORIGINAL", "<= last_key[half]"), ("STAND_IN_FAULTY", "<= last_key[half] + 1")]);
}

#[test]
fn a_missing_barrier_is_caught() {
    assert_caught([
        ("STAND_IN_ORIGINAL", "__syncthreads();  // This stage"),
        ("STAND_IN_FAULTY", "// This stage"),
    ]);
}

#[test]
fn a_transposed_operand_is_caught() {
    assert_caught(TRANSPOSED);
}

#[test]
fn with_no_fault_the_same_check_passes_also_on_a_gpu_that_is_newer_than_the_compiler() {
    stand_in::run(&[("STAND_IN_CAPABILITY", "120")], attend);
}

#[test]
fn every_kernel_of_a_step_is_timed() {
    stand_in::run(&[], || {
        let gpu = Gpu::open().unwrap();
        let table: String = speed::measure(&gpu).unwrap().iter().map(|speed| format!("{speed}\n")).collect();
        for kernel in [
            "normalise",
            "cuBLAS",
            "gated_silu",
            "rotate_and_cache",
            "prefill",
            "decode",
            "experts_down",
            "sample",
        ] {
            assert!(table.lines().any(|line| line.starts_with(kernel) && line.contains("/s")), "{table}");
        }
        // A bus of 64 bits at 1 GHz.
        assert!(table.contains("% of 16\n"), "{table}");
    });
}
