//! `--emulate-gpu`, on a stand-in that has vLLM's contract with its worker. `.ci/run` tries a real vLLM.

use crate::support::summary;
use crate::{Folder, assert_metric, assert_says, server};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const LOAD: &str = "--input-len 100 --output-len 2 --num-prompts 2 --max-concurrency 1 --num-warmups 0";

fn vllm(flags: &str) -> String {
    format!("python3 -B \"{ROOT}/tests/loadgen/stand_in_vllm/serve.py\" --port {{port}} {flags}")
}

fn ab(base: &str, candidate: &str, flags: &str) -> String {
    format!("loadgen ab --base-cmd '{base}' --candidate-cmd '{candidate}' {LOAD} --max-pairs 1 {flags}")
}

#[test]
fn the_hook_makes_up_sound_tokens_and_sleeps() {
    let hook = format!("{ROOT}/loadgen/src/server/emulation/hook");
    let line = format!("PYTHONPATH='{hook}' python3 -B '{ROOT}/tests/loadgen/emulation_hook.py'");
    Folder::new().ok(&line).says("Ran 6 tests");
}

#[test]
fn a_run_takes_the_stated_costs_says_so_and_never_compares_with_a_real_one() {
    let folder = Folder::new();
    folder.write("own/sitecustomize.py", "open('was-run', 'w').close()");
    let flags = "--emulate-gpu=step_ms=100,token_us=2000 --base-label old --label new --no-reply-check";
    let ran = folder.run(&format!("PYTHONPATH=own {}", ab(&vllm(""), &vllm(""), flags)));
    assert_says(ran.stdout.lines().next().unwrap_or(&ran.stderr), "[emulated GPU]");
    assert!(folder.file("was-run").exists(), "the environment's own sitecustomize still runs");

    let run = folder.runs()[0].run_with_snapshot().unwrap();
    assert_metric(&run, "median_ttft_ms", 290.0..=900.0);
    assert_metric(&run, "median_tpot_ms", 50.0..=280.0);
    assert_eq!(run.server.startup_s, None);
    assert_eq!(run.scenario.emulated_gpu.as_deref(), Some("step_ms=100,token_us=2000"));
    assert_eq!(run.server.snapshot.unwrap().variables["PYTHONPATH"], "own");
    assert_eq!(folder.run("report diff old new --format json").json()["simulated"], true);
    folder.ok("report show old").says("EMULATED GPU: step_ms=100,token_us=2000");

    folder.write("real.txt", summary(300.0, 100.0));
    for force in ["", "--force"] {
        folder.run(&format!("report diff real.txt new {force}")).exits(2).says("never compares");
    }
}

#[test]
fn a_suite_takes_the_costs_as_a_table_or_fits_them_to_a_real_run() {
    let folder = Folder::new();
    let measure = |value: &str| {
        let scenario = "input_len = 8\noutput_len = 1\nnum_prompts = 1\nnum_warmups = 0";
        let suite = format!(
            "[servers.vllm]\ncommand = '{}'\nemulate_gpu = {value}\n[scenarios.a]\n{scenario}",
            vllm("")
        );
        folder.write("suite.toml", suite);
        folder.run("loadgen suite suite.toml --label emulated")
    };
    measure("{ step_ms = 3 }").exits(0);
    assert_eq!(folder.last_run().scenario.emulated_gpu.unwrap(), "step_ms=3,token_us=47");

    // Prompts have 300 tokens, and about one request is open at a time. So 299 tokens cost 14.95 ms.
    folder.write("a100.txt", summary(18.0, 3.05));
    folder.ok("report import a100.txt --label a100");
    measure("'a100'").exits(0);
    assert_eq!(folder.last_run().scenario.emulated_gpu.unwrap(), "step_ms=3,token_us=50");
    measure("'emulated'").says("its runs are simulated themselves");
    measure("'h100'").says("has no such run");
}

#[test]
fn what_cannot_be_emulated_is_refused_by_name_and_is_no_verdict() {
    let folder = Folder::new();
    let refuses = |candidate: &str, flags: &str, reason: &str| {
        folder.run(&ab(&vllm(""), candidate, &format!("--emulate-gpu {flags}"))).exits(2).says(reason);
    };
    refuses(&vllm("--tensor-parallel-size 2"), "", "--emulate-gpu cannot emulate --tensor-parallel-size");
    refuses(&vllm("--moved"), "", "--emulate-gpu does not fit vLLM 0.99.0 (TypeError");
    refuses(&vllm(""), r#"--extra-body '{"prompt_logprobs": 1}'"#, "a request with prompt_logprobs");
    refuses(&server("0"), "", "--emulate-gpu did not take effect");
    folder.run("loadgen serve-bench --emulate-gpu").exits(2).says("needs the shell command that starts vLLM");
    folder.run("loadgen ab --emulate-gpu=steps=1").exits(2).says("there is no cost \"steps\"");
}
