use std::time::Instant;

use safetensors::Dtype;
use serde_json::json;

use super::accuracy::{Case, Compare, Mode, Outcome, Reference, Step};
use super::*;
use crate::backend::cpu::{Kernel, emulated_bf16};
use crate::executor::{Batch, Executor};
use crate::fixture::{Family, TinyModel, VOCABULARY};
use crate::sampling::{Sampler, Sampling, Token};
use crate::scheduler::{Limits, Policy, Request, Scheduler};

/// The tiny model's logits span about 10. Most kernels round only the cache, to 11 bits.
const ERROR: f32 = 0.01;
/// The bf16 dot product also rounds activations, to 8 bits.
pub const BF16_ERROR: f32 = 0.1;

pub fn open(model: &str) -> (Shape, Checkpoint) {
    let repo = hub::Hub::from_env().model(model).unwrap();
    (Shape::new(&Config::load(&repo).unwrap()).unwrap(), Checkpoint::open(&repo).unwrap())
}

/// Greedy continuations by the plain f64 model. Our logits must come within twice `error` of theirs.
pub fn reference(model: &TinyModel, error: f32) -> Reference {
    let case = |length: usize| {
        let prompt: Vec<_> = (0..length).map(|i| ((i * 97 + length) % VOCABULARY) as Token).collect();
        let mut tokens = prompt.clone();
        let step = |_| {
            let logits: Vec<_> = model.logits(&tokens).into_iter().map(|logit| logit as f32).collect();
            let token = (0..VOCABULARY).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as Token;
            tokens.push(token);
            Step { token, logits, bf16_error: error }
        };
        Case { steps: (0..20).map(step).collect(), prompt }
    };
    Reference { cases: [1, 14, 40].map(case).into() }
}

fn compare(model: &TinyModel, reference: &Reference, kernel: Kernel, limits: Limits) -> Outcome {
    let (shape, checkpoint) = open(model.path());
    Compare { shape: &shape, checkpoint: &checkpoint, reference, limits }
        .run(kernel.start(2).unwrap())
        .unwrap()
}

fn assert_matches_in_every_mode(model: &TinyModel) {
    for kernel in Kernel::ALL.into_iter().filter(|kernel| kernel.is_supported()) {
        let reference = reference(model, if kernel == Kernel::Avx512Bf16 { BF16_ERROR } else { ERROR });
        for (mode, limits) in reference.modes() {
            let outcome = compare(model, &reference, kernel, limits);
            assert!(outcome.passes(mode), "{kernel}, {}: {outcome}", mode.name());
        }
    }
}

#[test]
fn logits_match_a_plain_model_alone_batched_chunked_and_preempted() {
    assert_matches_in_every_mode(&TinyModel::new());
}

#[test]
fn logits_match_for_an_untied_model_in_shards_of_every_precision() {
    assert_matches_in_every_mode(&TinyModel::with(
        Family::Llama,
        false,
        &[Dtype::F32, Dtype::F16, Dtype::BF16],
    ));
}

#[test]
fn logits_match_for_qwen2() {
    assert_matches_in_every_mode(&TinyModel::with(Family::Qwen2, false, &[Dtype::BF16]));
}

#[test]
fn logits_match_for_gpt2() {
    assert_matches_in_every_mode(&TinyModel::with(Family::Gpt2, true, &[Dtype::F32]));
}

#[test]
fn logits_match_for_both_kinds_of_opt() {
    for family in [Family::Opt, Family::Opt350m] {
        assert_matches_in_every_mode(&TinyModel::with(family, true, &[Dtype::F16]));
    }
}

fn assert_matches_with_emulated_bf16(model: &str, reference: &Reference) {
    let (shape, checkpoint) = open(model);
    let [_, (batched, limits), ..] = reference.modes();
    let outcome =
        Compare { shape: &shape, checkpoint: &checkpoint, reference, limits }.run(emulated_bf16()).unwrap();
    println!("emulated avx512-bf16: {outcome}");
    assert!(outcome.passes(batched));
}

#[test]
fn logits_match_for_the_emulated_bf16_kernel() {
    for model in [TinyModel::new(), TinyModel::with(Family::Llama, false, &[Dtype::BF16])] {
        assert_matches_with_emulated_bf16(model.path(), &reference(&model, BF16_ERROR));
    }
}

#[test]
#[ignore = "needs SmolLM2, and a file from scripts/reference_logits.py in SERVEMARK_REFERENCE"]
fn the_emulated_bf16_kernel_matches_transformers() {
    let model = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let path = std::env::var("SERVEMARK_REFERENCE").unwrap();
    assert_matches_with_emulated_bf16(
        model,
        &Reference::read(path.as_ref(), open(model).0.vocabulary).unwrap(),
    );
}

#[test]
fn the_comparison_fails_on_wrong_logits_a_wrong_token_or_a_mode_that_did_not_happen() {
    let model = TinyModel::new();
    let mut reference = reference(&model, ERROR);
    let [_, (batched, limits), ..] = reference.modes();
    let passes =
        |reference: &Reference, mode| compare(&model, reference, Kernel::Portable, limits).passes(mode);
    assert!(passes(&reference, batched));
    assert!(!passes(&reference, Mode::Preempted));

    model.configure("rope_parameters", json!({"rope_type": "default", "rope_theta": 600}));
    assert!(!passes(&reference, batched));
    model.configure("rope_parameters", json!({"rope_type": "default", "rope_theta": 500}));
    assert!(passes(&reference, batched));

    reference.cases[0].steps[19].token ^= 1;
    assert!(!passes(&reference, batched));
}

#[test]
fn a_warm_step_allocates_nothing() {
    let model = TinyModel::new();
    let (shape, checkpoint) = open(model.path());
    let limits = Limits {
        max_num_seqs: 4,
        max_num_batched_tokens: 32,
        block_size: 16,
        num_blocks: 16,
        swap_blocks: 0,
    };
    let mut executor =
        Transformer::load(Kernel::best().start(1).unwrap(), &shape, &checkpoint, limits).unwrap();
    let (mut scheduler, mut batch, mut sampled) =
        (Scheduler::new(limits, Policy::default()), Batch::default(), Vec::new());
    let [cold, warm] = [(); 2].map(|()| {
        for top_p in [1.0, 0.9, 0.5] {
            let sampler = Sampler::new(Sampling { temperature: 1.0, top_k: None, top_p }, 0);
            scheduler.add(Request { sampler, ..Request::greedy(vec![7; 30], 20) }, ());
        }
        let mut step = || {
            sampled.clear();
            scheduler.schedule(Instant::now(), &mut batch);
            executor.execute(&batch, &mut sampled).unwrap();
            scheduler.commit(Instant::now(), &batch, &sampled, |(), _| {});
            !scheduler.is_idle()
        };
        // Admitting a request allocates, and the third is admitted in the second step.
        assert!(step() && step());
        allocation_counter::measure(|| while step() {})
    });
    assert!(cold.count_total > 0);
    assert_eq!(warm.count_total, 0);
}
