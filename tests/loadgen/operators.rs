//! Start-up time, the workers' counters, energy, cost, and tuning.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use crate::mock::{Answer, Mock, Step, bench};
use crate::{Folder, SMALL_COMPARISON, assert_metric, server};

fn exporter(text: impl Fn() -> String + Send + Sync + 'static) -> Mock {
    Mock::start(move |request| (request.path == "/metrics").then(|| Answer(200, vec![Step::Send(text())])))
}

/// A worker whose counters rise by the same amounts for each request that the router has `served`.
fn worker(served: &Arc<AtomicU32>, hits: u32, accepted: u32) -> Mock {
    let served = served.clone();
    exporter(move || {
        let n = served.load(Relaxed);
        let counters = [
            ("prefix_cache_hits", hits),
            ("prefix_cache_queries", 10),
            ("spec_decode_num_accepted_tokens", accepted),
            ("spec_decode_num_draft_tokens", 10),
        ];
        counters
            .map(|(name, rise)| format!("vllm:{name}_total{{engine=\"0\"}} {}\n", 1000 + n * rise))
            .concat()
            + "vllm:num_requests_running{engine=\"0\"} 3\n"
    })
}

#[test]
fn workers_and_gpus_behind_a_router_add_up_and_get_no_key() {
    let folder = Folder::new();
    let served = Arc::new(AtomicU32::new(0));
    let workers = [worker(&served, 2, 9), worker(&served, 6, 5)];
    let router = Mock::start(move |request| {
        request.is_load().then(|| {
            served.fetch_add(1, Relaxed);
            request.stream(1500)
        })
    });
    let began = Instant::now();
    let series = move |gpu, mig| {
        format!(
            "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{{UUID=\"{gpu}\",GPU_I_ID=\"{mig}\"}} {}\n",
            100 * began.elapsed().as_millis()
        )
    };
    let gpus = exporter(move || series("a", 1) + &series("a", 2) + &series("b", 1));
    let urls = format!("{},{}/metrics,{}", workers[0].url, workers[1].url, gpus.url);
    folder.ok(&format!(
        "OPENAI_API_KEY=secret-one {} --header X-Key=secret-two --metrics-url {urls} --price-per-hour 3.6",
        bench(&router)
    ));
    let run = folder.last_run();
    assert_metric(&run, "prefix_cache_hit_rate", 39.9..=40.1);
    assert_metric(&run, "spec_acceptance_rate", 69.9..=70.1);
    assert_eq!(run.server.samples[0].running, Some(6.0));
    let seconds_a_token = run.metric("duration").unwrap() / 12.0;
    assert_metric(&run, "joules_per_output_token", 150.0 * seconds_a_token..=260.0 * seconds_a_token);
    assert_metric(&run, "cost_per_million_output_tokens", 999.0 * seconds_a_token..=1001.0 * seconds_a_token);
    assert!(
        workers.iter().chain([&gpus]).flat_map(Mock::all).all(|request| !request.headers.contains("secret"))
    );
}

#[test]
fn a_stale_count_of_energy_gives_no_figure() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let gpus = exporter(|| "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{gpu=\"0\"} 5000\n".into());
    folder.ok(&format!("{} --metrics-url {}", bench(&mock), gpus.url)).says("too seldom");
    assert_eq!(
        ["joules_per_output_token", "startup_s"].map(|name| folder.last_run().metric(name)),
        [None; 2]
    );
    folder.run(&format!("{} --metrics-url {}", bench(&mock), mock.url)).exits(2).says("gives no metrics");
}

#[test]
fn a_start_that_takes_twice_as_long_is_a_regression() {
    let [base, candidate] = ["0.6", "1.3"].map(|seconds| format!("sleep {seconds}; {}", server("400")));
    let command = format!(
        "loadgen ab --base-cmd '{base}' --candidate-cmd '{candidate}' {SMALL_COMPARISON} --no-reply-check"
    );
    let diff = Folder::new().run(&command).exits(1).json();
    assert_eq!(diff["verdict"], "regression", "{diff:#}");
    assert!(diff["headline"].as_str().unwrap().to_lowercase().contains("start-up time is"), "{diff:#}");
}

#[test]
fn tune_confirms_the_best_setting_and_goes_past_those_that_fail() {
    let server = "engine serve --device sim --port {port} --sim-step-ms 0.1 --sim-request-ms {ms} {more}";
    let load = "--input-len 16 --output-len 1 --num-prompts 4 --format json";
    let tune = |slo| {
        format!(
            "loadgen tune --server-cmd '{server}' --grid ms=900,100,700 --grid more=,--unknown {load} --goodput {slo}"
        )
    };
    let folder = Folder::new();
    let answer = folder.ok(&tune("ttft:500")).json();
    assert_eq!(
        (&answer["best"]["settings"]["ms"], &answer["starts"]),
        (&"100".into(), &8.into()),
        "{answer:#}"
    );
    let statuses = answer["tried"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["status"].as_str().unwrap().split(':').next().unwrap());
    assert_eq!(
        statuses.collect::<Vec<_>>(),
        ["best", "behind in one run", "did not start", "did not start", "skipped", "did not start"]
    );
    assert!(
        folder.runs().iter().all(|stored| stored.run.pair.is_some()),
        "its runs must stay out of histories"
    );
    folder.run(&tune("ttft:1").replace("900,100,700", "5")).exits(1).says("no setting was confirmed");
}
