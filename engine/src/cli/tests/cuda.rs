//! `--device cuda`, on the stand-in.

use serde_json::json;

use super::real_model::{NGRAM, assert_only_a_nan_fails, model_with_nan};
use super::*;
use crate::backend::cuda::tests::TRANSPOSED;
use crate::backend::cuda::tests::stand_in::{self, count};

const SMALL: &str = "--max-num-seqs 4 --max-num-batched-tokens 32";

fn info(server: &Server) -> Value {
    server.get("/server_info").json().unwrap()
}

fn refusal(flags: &str) -> String {
    let model = TinyModel::new();
    format!("{:#}", Server::try_start(&format!("--model {} {SMALL} {flags}", model.path())).err().unwrap())
}

fn ten_tokens(server: &Server) -> Value {
    let request = json!({"prompt": [5, 6, 7], "max_tokens": 10, "temperature": 0, "ignore_eos": true});
    server.reply(COMPLETIONS, request)["choices"][0]["text"].take()
}

#[test]
fn a_decode_is_one_graph_that_allocates_nothing_and_brings_back_only_its_token() {
    stand_in::run(&[], || {
        let model = TinyModel::new();
        let server = Server::with_model(&model, SMALL);
        let events =
            ["allocations", "captures", "pageable copies", "graph launches", "waits", "bytes to host"];
        let before = events.map(count);
        let text = ten_tokens(&server);
        let since: Vec<_> = events.iter().zip(before).map(|(event, before)| count(event) - before).collect();
        assert_eq!(since, [0, 0, 0, 9, 10, 40]);
        assert_eq!(text, ten_tokens(&Server::with_model(&model, "--device cpu")));
    });
}

#[test]
fn the_longest_block_tables_allocate_nothing() {
    stand_in::run(&[], || {
        let model = TinyModel::new();
        let server = Server::with_model(
            &model,
            "--max-num-seqs 128 --max-num-batched-tokens 128 --block-size 1 --max-model-len 160 --num-gpu-blocks-override 600",
        );
        let before = count("allocations");
        // The 128 tables of 150 blocks are far more than the cache's blocks, since they share them.
        server.reply(COMPLETIONS, json!({"prompt": vec![5; 150], "n": 128, "max_tokens": 2}));
        assert_eq!(count("allocations"), before);
    });
}

#[test]
fn two_gpus_answer_as_one_does_and_three_ranks_need_three() {
    stand_in::run(&[("STAND_IN_DEVICES", "2")], || {
        assert!(refusal("--tensor-parallel-size 3").contains("2 are visible"));
        let model = TinyModel::new();
        let [one, two] = [1, 2].map(|ranks| {
            Server::with_model(
                &model,
                &format!("{SMALL} --tensor-parallel-size {ranks} --num-gpu-blocks-override 9"),
            )
        });
        assert_eq!((ten_tokens(&one), &info(&two)["gpu_count"]), (ten_tokens(&two), &json!(2)));
    });
}

#[test]
fn a_nan_fails_its_own_request_on_a_gpu() {
    stand_in::run(&[], || assert_only_a_nan_fails(&Server::with_model(&model_with_nan(), SMALL)));
}

#[test]
fn two_gpus_speculate_as_one_decodes() {
    stand_in::run(&[("STAND_IN_DEVICES", "2")], || {
        let model = TinyModel::new();
        let flags = format!("{SMALL} --num-gpu-blocks-override 9");
        let speculating = Server::with_model(&model, &format!("{flags} --tensor-parallel-size 2 {NGRAM}"));
        let request = json!({"prompt": (0..60).collect::<Vec<_>>(), "max_tokens": 30, "temperature": 0, "ignore_eos": true});
        let reply = speculating.reply(COMPLETIONS, request.clone());
        assert!(speculating.metric("spec_decode_num_drafts_total") > 0.0);
        assert_eq!(text(&reply), text(&Server::with_model(&model, &flags).reply(COMPLETIONS, request)));
    });
}

#[test]
fn enforce_eager_captures_no_graph() {
    stand_in::run(&[], || {
        let server = Server::with_model(&TinyModel::new(), &format!("{SMALL} --enforce-eager"));
        ten_tokens(&server);
        assert_eq!([count("captures"), count("graph launches")], [0, 0]);
    });
}

#[test]
fn the_cache_gets_what_is_left_of_the_allowed_memory_and_the_gpu_is_described() {
    stand_in::run(&[], || {
        let server = Server::with_model(&TinyModel::new(), &format!("{SMALL} --gpu-memory-utilization 0.5"));
        let info = info(&server);
        // Half of 96 MiB, less 32 for cuBLAS and 2 of staging. A block is 2 layers × 2 × 2 heads × 16 × 16 × 2 bytes.
        let cache_mib = info["num_gpu_blocks"].as_f64().unwrap() * 4096.0 / f64::from(1 << 20);
        assert!((13.0..15.0).contains(&cache_mib), "{info}");
        assert_eq!(
            ["device", "gpu", "gpu_driver", "gpu_max_clock_mhz"].map(|key| info[key].clone()),
            [json!("cuda"), json!("stand-in (emulated on the CPU)"), json!("0.0 (stand-in)"), json!(1000)]
        );
        let metrics = server.get("/metrics").text().unwrap();
        let reading = |name| metrics.lines().find(|line| line.starts_with(name)).unwrap().rsplit(' ').next();
        assert_eq!(reading("servemark_gpu_utilization_ratio"), Some("0.25"));
        assert_eq!(reading("servemark_gpu_clock_hertz"), Some("900000000.0"));
    });
}

#[test]
fn running_out_of_memory_names_the_flag_to_change() {
    stand_in::run(&[], || {
        for (flags, fix) in [
            ("--gpu-memory-utilization 0.01", "raise --gpu-memory-utilization"),
            ("--gpu-memory-utilization 1", "lower --gpu-memory-utilization"),
            ("--max-num-batched-tokens 100000", "lower --max-num-batched-tokens"),
            ("--gpu-memory-utilization 0.5 --preemption-mode swap", "lower --swap-space"),
        ] {
            let error = refusal(flags);
            assert!(error.contains(fix), "{flags}: {error}");
        }
    });
}

#[test]
fn a_gpu_that_disagrees_with_the_cpu_does_not_serve() {
    stand_in::run(&TRANSPOSED, || assert!(refusal("").contains("so it will not serve")));
}

fn assert_falls_back(setting: (&str, &str), reason: &str) {
    stand_in::run(&[setting], || {
        assert_eq!(info(&Server::with_model(&TinyModel::new(), ""))["device"], "cpu");
        let error = refusal("--device cuda");
        assert!(error.contains(reason) && error.contains("--device cpu"), "{error}");
    });
}

#[test]
fn with_no_gpu_auto_takes_the_cpu_and_cuda_says_why() {
    assert_falls_back(("CUDA_VISIBLE_DEVICES", ""), "no GPU");
}

#[test]
fn auto_takes_the_cpu_and_cuda_says_why_with_an_old_driver() {
    assert_falls_back(("STAND_IN_DRIVER", "11080"), "CUDA 11.8");
}

#[test]
fn auto_takes_the_cpu_and_cuda_says_why_with_an_old_gpu() {
    assert_falls_back(("STAND_IN_CAPABILITY", "75"), "needs Ampere");
}
