//! Flags make a spec, and a spec makes the flags that repeat it.

use super::*;
use crate::spec::ServerSource;
use crate::spec::setting::Settings;

fn spec(line: &str) -> BenchSpec {
    match Cli::try_parse_from(shlex::split(line).unwrap()).unwrap().command {
        Command::ServeBench(bench) => bench.spec.0,
        Command::Latency { batches, bench } => batches.0.apply_to(bench.spec.0).unwrap(),
        _ => panic!("{line} makes no single spec"),
    }
}

fn command_line(spec: &BenchSpec) -> String {
    let spec = spec.public();
    spec.command_line(spec.benchmark_command())
}

#[test]
fn a_spec_prints_the_command_line_that_makes_it() {
    let line = "loadgen serve-bench '--engine-args=--device sim' --backend openai-chat --header 'X-Team=a b' \
        --timeout 1.5 --no-salt --dataset-name random --random-input-len 7 --no-ignore-eos '--presence-penalty=-1' \
        --extra-body '{\"n\":2}' --request-rate inf --busy-poll on --goodput ttft:200 --goodput tpot:0.5 \
        --start-at 2020-01-01T00:00:00Z --label \"it's\" --metric-percentiles 50 --metric-percentiles 99.9";
    assert_eq!(shlex::split(&command_line(&spec(line))), shlex::split(line));
    assert_eq!(
        command_line(&spec("loadgen serve-bench --seed 0 --trust-remote-code")),
        "loadgen serve-bench"
    );
}

#[test]
fn batches_are_counted_in_requests() {
    let sizes = |spec: &BenchSpec| (spec.max_concurrency(), spec.num_prompts(), spec.num_warmups());
    assert_eq!(sizes(&spec("loadgen latency")), (Some(1), Some(100), 30));
    let batched = spec("loadgen latency --batch-size 8 --num-iters 3");
    assert_eq!(sizes(&batched), (Some(8), Some(24), 240));
    assert_eq!(sizes(&spec(&command_line(&batched))), sizes(&batched));
}

#[test]
fn no_secret_reaches_the_command_line_or_the_fingerprint() {
    let with = |key: &str| {
        spec(&format!(
            "loadgen serve-bench --base-url http://me:{key}@h --header X-Api-Key={key} --metadata hf_token={key} \
             --extra-body '{{\"api_key\": \"{key}\"}}'"
        ))
    };
    assert!(!command_line(&with("hunter22")).contains("hunter22"));
    assert_eq!(with("hunter22").fingerprint(), with("swordfish").fingerprint());
}

#[test]
fn the_fingerprint_follows_the_work_and_not_where_it_is_kept() {
    let fingerprint = |flags: &str| spec(&format!("loadgen serve-bench {flags}")).fingerprint();
    assert_eq!(fingerprint(""), fingerprint("--label v2 --store elsewhere"));
    assert_ne!(fingerprint(""), fingerprint("--top-k 5"));
}

#[test]
fn the_last_of_two_opposite_flags_counts() {
    let ignore_eos = |flags: &str| spec(&format!("loadgen serve-bench {flags}")).sampling.ignore_eos;
    assert_eq!(ignore_eos("--ignore-eos --no-ignore-eos"), Some(false));
    assert_eq!(ignore_eos("--no-ignore-eos --ignore-eos"), Some(true));
    assert_eq!(ignore_eos(""), None);
}

#[test]
fn every_visible_setting_has_help() {
    assert!(
        BenchSpec::default().settings().iter().all(|setting| setting.form.hidden || !setting.help.is_empty())
    );
}

#[test]
fn a_command_pasted_from_vllm_never_measures_the_built_in_engine() {
    let source = |flags: &str| spec(&format!("loadgen serve-bench {flags}")).server.source().unwrap();
    for flags in ["--model m", "--backend vllm", "--endpoint /v1/completions"] {
        assert_eq!(source(flags), ServerSource::DefaultUrl("127.0.0.1:8000".into()));
    }
    assert_eq!(source("--model m --host ::1"), ServerSource::Url("[::1]:8000".into()));
    assert_eq!(source(""), ServerSource::BuiltIn(Vec::new()));
    let arguments = ["--model", "m", "--threads", "2"].map(String::from);
    assert_eq!(source("--model m --engine-args '--threads 2'"), ServerSource::BuiltIn(arguments.into()));
}

#[test]
fn each_short_help_fits_a_screen_and_no_help_offers_what_its_command_refuses() {
    let mut interface = <Cli as clap::CommandFactory>::command().term_width(100);
    interface.build();
    for command in interface.get_subcommands_mut() {
        let help = command.render_help().to_string();
        assert!(help.lines().count() <= 50, "{} lines:\n{help}", help.lines().count());
    }
    let mut offers = |name: &str, flag: &str| {
        let help = interface.find_subcommand_mut(name).unwrap().render_long_help().to_string();
        help.contains(&format!("      {flag} <"))
    };
    assert!(offers("serve-bench", "--repeats") && offers("hunt", "--seed"));
    assert!(
        !offers("ab", "--repeats")
            && !offers("hunt", "--num-prompts")
            && !offers("latency", "--request-rate")
    );
}
