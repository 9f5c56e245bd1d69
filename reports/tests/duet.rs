//! The verdicts of duets, and those on memory.

mod common;
mod simulated_metrics;

use common::{assert_says, diff_with, in_pair, metric, run, side};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use runs::{Duet, RunData, Usage, UsageSource};
use serde_json::Value;
use servemark_reports::compare::{Options, Side};
use simulated_metrics::{COUNTS, METRICS};

const CPU: &str = "server_cpu_ms_per_request";
const GROWTH: &str = "memory_growth_kb_per_request";

/// The figures of one run.
#[derive(Clone, Copy)]
struct Figures {
    cpu_ms: f64,
    duet_ms: f64,
    ttft_ms: f64,
    busy_threads: f64,
}

const BASE: Figures = Figures { cpu_ms: 200.0, duet_ms: 200.0, ttft_ms: 100.0, busy_threads: 2.0 };

fn duet_run(figures: Figures) -> RunData {
    let mut data = run(&[
        (CPU, figures.cpu_ms),
        ("duet_latency_ms", figures.duet_ms),
        ("median_ttft_ms", figures.ttft_ms),
    ]);
    data.run.duet = Some(Duet { cores: 2, busy_threads: Some(figures.busy_threads), ..Duet::default() });
    data
}

fn pairs(name: &str, runs: impl Iterator<Item = RunData>) -> Side {
    side(name, runs.enumerate().map(|(number, data)| in_pair(data, number, 1)))
}

fn compare(base: impl Fn(usize) -> RunData, candidate: impl Fn(usize) -> RunData) -> Value {
    let options = Options::default().with_threshold(2.0);
    diff_with(&pairs("base", (0..6).map(base)), &pairs("candidate", (0..6).map(candidate)), &options)
}

/// Six duets against [`BASE`], at a threshold of 2%.
fn duet(candidate: impl Fn(usize) -> Figures) -> Value {
    compare(|_| duet_run(BASE), |pair| duet_run(candidate(pair)))
}

/// A factor that is `percent` above and below 1 in turn.
fn noise(pair: usize, percent: f64) -> f64 {
    1.0 + if pair.is_multiple_of(2) { percent } else { -percent } / 100.0
}

#[test]
fn cpu_time_decides_while_the_latency_is_too_noisy_for_the_threshold() {
    let noisy =
        |pair| Figures { cpu_ms: 200.0 * noise(pair, 0.5), ttft_ms: 100.0 * noise(pair, 20.0), ..BASE };
    let equal = duet(noisy);
    assert_eq!(equal["verdict"], "unchanged");
    assert_says(&equal["headline"], "of 2% in CPU time, nor of 5% in latency");

    let slower = duet(|pair| Figures { cpu_ms: 1.04 * noisy(pair).cpu_ms, ..noisy(pair) });
    assert_eq!(slower["verdict"], "regression");
    assert_says(&slower["headline"], "Server CPU per request is 4.0% worse");
}

/// A duet whose CPU time is `percent` higher, with noise of 2% in that time and of 5% or more in every latency.
fn noisy_run(percent: f64, random: &mut ChaCha8Rng) -> RunData {
    let mut draw =
        |noise_percent: f64| (random.sample::<f64, _>(StandardNormal) * noise_percent / 100.0).exp();
    let mut data = duet_run(Figures { cpu_ms: (200.0 + 2.0 * percent) * draw(2.0), ..BASE });
    let speeds = METRICS.map(|(name, scale)| (name, 100.0 * draw(5.0 * scale)));
    data.run.metrics.extend(speeds.into_iter().chain(COUNTS).map(|(name, value)| (name.into(), Some(value))));
    data
}

#[test]
fn a_dozen_noisy_latencies_neither_hide_a_rise_in_cpu_time_nor_raise_false_alarms() {
    let alarms_in_400 = |percent: f64| {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut is_alarm = || {
            let base = pairs("base", (0..6).map(|_| noisy_run(0.0, &mut random)));
            let candidate = pairs("candidate", (0..6).map(|_| noisy_run(percent, &mut random)));
            diff_with(&base, &candidate, &Options::default().with_threshold(3.0))["verdict"] == "regression"
        };
        (0..400).filter(|_| is_alarm()).count()
    };
    let (equal, slower) = (alarms_in_400(0.0), alarms_in_400(5.0));
    assert!(equal <= 20, "{equal}");
    assert!(slower >= 320, "{slower}");
}

#[test]
fn pairs_that_agree_exactly_still_have_the_floor_in_their_interval() {
    let diff = duet(|_| Figures { cpu_ms: 200.2, ..BASE });
    let interval = &metric(&diff, CPU)["interval_percent"];
    assert!(interval[0].as_f64() < Some(-0.2) && interval[1].as_f64() > Some(0.4), "{interval}");
}

#[test]
fn equal_cpu_time_does_not_pass_a_slower_latency_or_other_threads() {
    assert_eq!(duet(|_| Figures { duet_ms: 240.0, ..BASE })["verdict"], "regression");
    assert_eq!(duet(|_| Figures { ttft_ms: 120.0, ..BASE })["verdict"], "regression");

    let unsure = duet(|pair| Figures { ttft_ms: 120.0 * noise(pair, 20.0), ..BASE });
    assert_eq!(unsure["gaps"][0]["rule"], "no_large_regression");

    // One thread needs no barriers, so it takes less CPU time than two, although it is slower on a quiet machine.
    for (busy_threads, cpu_ms) in [(1.0, 140.0), (4.0, 280.0)] {
        let unlike = duet(|_| Figures { busy_threads, cpu_ms, ..BASE });
        assert_eq!(unlike["verdict"], "inconclusive");
        assert_says(&unlike["gaps"], "unlike numbers of threads");
    }
}

#[test]
fn a_duet_that_gave_no_cpu_time_does_not_pass() {
    let diff = compare(
        |_| duet_run(BASE),
        |pair| {
            let mut data = duet_run(BASE);
            data.run.metrics.retain(|name, _| name != CPU || pair > 0);
            data
        },
    );
    assert_eq!(diff["gaps"][0]["rule"], "equal_work");
}

#[test]
fn noisy_pairs_are_sent_to_a_duet_only_if_their_servers_work_on_the_cpu() {
    let advice = |cpu_ms: f64, uses_gpu: bool| {
        let made = |ttft_ms: f64| {
            let speeds = [("median_ttft_ms", ttft_ms), ("median_e2el_ms", 100.0)];
            let mut data = run(&[&speeds[..], &[("completed", 10.0), ("duration", 1.0)]].concat());
            data.run.server.environment.insert("command".into(), "serve {port}".into());
            let source = Some(UsageSource::Processes);
            data.run.server.usage =
                Some(Usage { source, uses_gpu, cpu_ms_per_request: Some(cpu_ms), ..Usage::default() });
            data
        };
        compare(|_| made(100.0), |pair| made(100.0 * noise(pair, 8.0)))["comparisons"][0]["advice"]
            .to_string()
    };
    let for_a_cpu = advice(90.0, false);
    assert!(for_a_cpu.contains("--duet") && for_a_cpu.contains("--threshold 2"), "{for_a_cpu}");
    assert!(!advice(90.0, true).contains("--duet"));
    assert!(!advice(5.0, false).contains("--duet"));
}

#[test]
fn a_new_or_much_faster_leak_is_a_regression_and_one_with_no_base_does_not_pass() {
    let growing = |rate: Option<f64>| {
        move |_| {
            let mut data = run(&[("median_ttft_ms", 100.0)]);
            data.run.metrics.insert(GROWTH.into(), rate);
            data
        }
    };
    let between = |base, candidate| compare(growing(base), growing(Some(candidate)));
    assert_eq!(between(Some(0.0), 0.0)["verdict"], "unchanged");
    assert_eq!(between(Some(0.0), 20.0)["verdict"], "regression");
    assert_eq!(between(Some(20.0), 24.0)["verdict"], "unchanged");
    assert_eq!(between(Some(20.0), 60.0)["verdict"], "regression");
    assert_says(&between(None, 20.0)["gaps"], "leaks memory");
    assert_eq!(between(None, 0.0)["verdict"], "unchanged");
}
