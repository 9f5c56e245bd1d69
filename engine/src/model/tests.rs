use std::time::{Duration, Instant};

use safetensors::Dtype;
use serde_json::json;

use super::accuracy::{Case, Compare, Mode, Outcome, Reference, Step};
use super::*;
use crate::backend::Backend;
use crate::backend::cpu::{CpuBackend, Dtype as Held, Kernel, Settings, emulated_bf16};
use crate::executor::{Batch, Executor, StepResult};
use crate::fixture::{Family, TinyModel, VOCABULARY};
use crate::sampling::{Sampler, Sampling, Token};
use crate::scheduler::{Limits, Policy, Request, Scheduler};

/// The tiny model's logits span about 10. Most kernels round only the cache, to 11 bits.
const ERROR: f32 = 0.01;
/// The bf16 dot product also rounds activations, to 8 bits.
pub const BF16_ERROR: f32 = 0.1;

fn open(model: &str) -> (Shape, Checkpoint) {
    let repo = hub::Hub::from_env().model(model).unwrap();
    (Shape::new(&Config::load(&repo).unwrap()).unwrap(), Checkpoint::open(&repo).unwrap())
}

/// The plain f64 model's logits along three texts. Ours must come within twice `error` of them.
fn reference(model: &TinyModel, error: f32) -> Reference {
    let case = |length: usize| {
        let (mut tokens, mut steps) = (Vec::new(), Vec::<Step>::new());
        for position in 0..length + 20 {
            // A token whose experts are nearly tied is passed over, since rounding could send it to others.
            let candidates =
                (0..VOCABULARY).map(|skip| ((position * 97 + length + skip) % VOCABULARY) as Token);
            let mut tried =
                candidates.map(|token| (token, model.logits_and_margin(&[&tokens[..], &[token]].concat())));
            let (token, (logits, _)) = tried.find(|(_, (_, margin))| *margin > 0.1).unwrap();
            tokens.push(token);
            steps.last_mut().into_iter().for_each(|step| step.token = token);
            steps.push(Step {
                token,
                logits: logits.iter().map(|&logit| logit as f32).collect(),
                bf16_error: error,
                emulated_error: None,
                cache_error: None,
            });
        }
        Case { prompt: tokens[..length].into(), steps: steps.drain(length - 1..).take(20).collect() }
    };
    Reference { cases: [1, 14, 40].map(case).into(), searches: Vec::new() }
}

fn compare<B: Backend + ?Sized + 'static>(
    model: &str,
    reference: &Reference,
    mode: Mode,
    backends: Vec<Box<B>>,
) -> Outcome {
    let (shape, checkpoint) = open(model);
    Compare { shape: &shape, checkpoint: &checkpoint, reference, mode }.run(backends).unwrap()
}

pub fn assert_matches<B: Backend + ?Sized + 'static>(
    model: &TinyModel,
    error: f32,
    backends: impl Fn() -> Vec<Box<B>>,
) {
    let reference = reference(model, error);
    for mode in Mode::ALL {
        let outcome = compare(model.path(), &reference, mode, backends());
        assert!(outcome.passes(), "{}: {outcome}", mode.name());
    }
}

fn start(kernel: Kernel, ranks: usize) -> Vec<Box<CpuBackend>> {
    kernel.start(Settings { dtype: Held::Bf16, ranks, threads: 2 }).unwrap()
}

fn assert_matches_in_every_mode(model: &TinyModel) {
    for kernel in Kernel::supported() {
        println!("{kernel}");
        assert_matches(model, if kernel == Kernel::Avx512Bf16 { BF16_ERROR } else { ERROR }, || {
            start(kernel, 1)
        });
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

#[test]
fn logits_match_for_each_mixture_of_experts() {
    for family in [Family::Mixtral, Family::GraniteMoe, Family::Qwen2Moe, Family::Qwen3Moe] {
        assert_matches_in_every_mode(&TinyModel::with(family, true, &[Dtype::BF16]));
    }
}

#[test]
fn logits_match_on_two_ranks_and_where_ranks_share_a_kv_head() {
    for family in Family::ALL {
        println!("{family:?}");
        assert_matches(&TinyModel::with(family, false, &[Dtype::BF16]), ERROR, || start(Kernel::Portable, 2));
    }
    assert_matches(&TinyModel::new(), ERROR, || start(Kernel::Portable, 6));
}

#[test]
fn logits_match_in_f16_and_nearly_in_int8() {
    let model = TinyModel::with(Family::Mixtral, true, &[Dtype::F16]);
    // Even weights rounded to 255 levels are off by 0.39% of their RMS, and numbers rounded to bf16 by 0.11%.
    for (dtype, error) in [(Held::F16, ERROR), (Held::Int8, 3.5 * BF16_ERROR)] {
        assert_matches(&model, error, || {
            Kernel::widest().start(Settings { dtype, ranks: 1, threads: 2 }).unwrap()
        });
    }
}

#[test]
fn logits_match_for_the_emulated_bf16_kernel() {
    for family in [
        Family::Llama,
        Family::Qwen2,
        Family::Mixtral,
        Family::GraniteMoe,
        Family::Qwen2Moe,
        Family::Qwen3Moe,
    ] {
        let model = TinyModel::with(family, true, &[Dtype::BF16]);
        let outcome =
            compare(model.path(), &reference(&model, BF16_ERROR), Mode::Batched, emulated_bf16(Held::Bf16));
        assert!(outcome.passes(), "{family:?}: {outcome}");
    }
}

#[test]
#[ignore = "needs SmolLM2, and a file from scripts/reference_logits.py in SERVEMARK_REFERENCE"]
fn the_emulated_bf16_kernel_matches_transformers() {
    let model = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let path = std::env::var("SERVEMARK_REFERENCE").unwrap();
    let reference = Reference::read(path.as_ref(), open(model).0.vocabulary).unwrap();
    let outcome = compare(model, &reference, Mode::Batched, emulated_bf16(Held::Bf16));
    assert!(outcome.passes(), "{outcome}");
}

#[test]
fn the_comparison_fails_on_wrong_logits_or_a_mode_that_did_not_happen() {
    let model = TinyModel::new();
    let reference = reference(&model, ERROR);
    let batched = || compare(model.path(), &reference, Mode::Batched, start(Kernel::Portable, 1));
    let mut outcome = batched();
    assert!(outcome.passes());
    outcome.mode = Mode::Preempted;
    assert!(!outcome.passes());

    model.configure("rope_parameters", json!({"rope_type": "default", "rope_theta": 600}));
    assert!(!batched().passes());
    model.configure("rope_parameters", json!({"rope_type": "default", "rope_theta": 500}));
    assert!(batched().passes());
}

const SMALL: Limits = Limits {
    max_num_seqs: 4,
    max_num_batched_tokens: 32,
    block_size: 16,
    num_blocks: 16,
    swap_blocks: 0,
    max_speculative_tokens: 0,
};

#[test]
fn a_rank_that_fails_ends_the_others_which_wait_for_it() {
    let model = TinyModel::new();
    let (shape, checkpoint) = open(model.path());
    let mut ranks = Ranks::load(start(Kernel::Portable, 2), &shape, &checkpoint, SMALL).unwrap();
    let (mut batch, (sender, others)) = (Batch::default(), std::sync::mpsc::channel());
    batch.push(&[1, 2], 0, &[0], None);
    let failure = ranks.on_each(move |transformer| {
        anyhow::ensure!(transformer.backend.rank().index == 0, "its memory is full");
        Ok(sender.send(transformer.execute(&batch, &mut StepResult::default()))?)
    });
    assert_eq!(format!("{:#}", failure.unwrap_err()), "rank 1 failed: its memory is full");
    assert_eq!(others.recv().unwrap().unwrap_err().to_string(), "rank 1 has stopped");
}

#[test]
fn a_rank_that_hangs_is_named() {
    let model = TinyModel::new();
    let (shape, checkpoint) = open(model.path());
    let mut ranks = Ranks::load(start(Kernel::Portable, 2), &shape, &checkpoint, SMALL).unwrap();
    let failure = ranks.on_each_within(Duration::from_secs(2), |transformer| {
        while transformer.backend.rank().index == 1 {
            std::thread::park();
        }
        Ok(())
    });
    let message = failure.unwrap_err().to_string();
    assert!(message.starts_with("rank 1 did not finish a step within 2s"), "{message}");
}

#[test]
fn mistrals_window_is_4096_if_it_is_absent_and_none_if_it_is_null() {
    let model = TinyModel::new();
    model.configure("model_type", json!("mistral"));
    model.configure("max_position_embeddings", json!(32_768));
    assert_eq!(open(model.path()).0.context, 4096);
    model.configure("sliding_window", json!(null));
    assert_eq!(open(model.path()).0.context, 32_768);
}

#[test]
fn a_warm_step_allocates_nothing() {
    let model = TinyModel::new();
    let (shape, checkpoint) = open(model.path());
    let backends = Kernel::widest().start(Settings { dtype: Held::Bf16, ranks: 1, threads: 1 }).unwrap();
    let mut executor = Ranks::load(backends, &shape, &checkpoint, SMALL).unwrap();
    let (mut scheduler, mut batch, mut sampled) =
        (Scheduler::new(SMALL, Policy::default()), Batch::default(), StepResult::default());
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
