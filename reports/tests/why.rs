//! What records add: an interval from single runs, and the shape of a regression that was planted.

mod common;

use std::time::Duration;

use common::{assert_says, changed, diff, metric, repeats, side};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use runs::metrics::{self, Measured};
use runs::{Gauges, Outcome, Record, Tokens};
use serde_json::json;
use servemark_reports::compare::Side;

/// A server that prefills one prompt at a time. Times are in milliseconds.
#[derive(Clone, Copy)]
struct Server {
    /// Before a request joins the queue.
    delay: f64,
    per_token: f64,
    /// After a prefill, before the next can start.
    pause: f64,
    /// For every twentieth request, outside the queue.
    stall: f64,
    gap: f64,
}

const HEALTHY: Server = Server { delay: 20.0, per_token: 0.02, pause: 0.0, stall: 0.0, gap: 10.0 };

fn measure(server: Server, seed: u64) -> Side {
    let (mut plan, mut noise) = (ChaCha8Rng::seed_from_u64(1), ChaCha8Rng::seed_from_u64(seed));
    let (mut now, mut free) = (0.0, 0.0_f64);
    let ms = |ms: f64| Duration::from_secs_f64(ms / 1e3);
    let record = |index| {
        now += -100.0 * plan.random::<f64>().ln();
        let input = plan.random_range(10..1000);
        let prefilled = free.max(now + server.delay) + server.per_token * f64::from(input);
        free = prefilled + server.pause;
        let ttft = prefilled - now + noise.random::<f64>() + if index % 20 == 0 { server.stall } else { 0.0 };
        Record {
            index,
            sent: ms(now),
            chunks: (0..4).map(|token| ms(ttft + server.gap * f64::from(token))).collect(),
            closed: ms(ttft + 3.0 * server.gap),
            tokens: Tokens { input, output: 4, ..Tokens::default() },
            outcome: Outcome::Completed { finish_reason: "length".into() },
            ..Record::default()
        }
    };
    let mut data = common::run(&[]);
    data.records = (0..400).map(record).collect();
    data.run.metrics = metrics::compute(Measured::serving(&data.records), &[]);
    data.run.workload.plan_hash = Some("plan".into());
    side("side", [data])
}

#[test]
fn each_planted_loss_is_named_by_its_shape() {
    for (server, shape, planted_ms) in [
        (Server { delay: 25.0, ..HEALTHY }, "A fixed cost on each request", Some(5.0)),
        (Server { per_token: 0.03, ..HEALTHY }, "A cost that grows with prompt length", Some(10.0)),
        (Server { pause: 40.0, ..HEALTHY }, "Queueing", None),
        // Overloaded, so that even the quick requests waited. That is no fixed cost.
        (Server { pause: 120.0, ..HEALTHY }, "Queueing", None),
        (Server { stall: 100.0, ..HEALTHY }, "The tail only", None),
        (Server { gap: 12.0, ..HEALTHY }, "Slower decoding", Some(2.0)),
    ] {
        let diff = diff(&measure(HEALTHY, 2), &measure(server, 3));
        assert_eq!(diff["verdict"], "suspected", "one run a side can be no more");
        let why = &diff["scenarios"][0]["why"][0];
        assert_says(why, shape);
        let size: f64 = why.as_str().unwrap().split(' ').find_map(|word| word.parse().ok()).unwrap();
        assert!(planted_ms.is_none_or(|planted: f64| (size / planted - 1.0).abs() < 0.05), "{why}");
    }
}

#[test]
fn pairing_by_plan_narrows_the_interval_around_the_truth() {
    let (base, candidate) = (measure(HEALTHY, 2), measure(Server { delay: 22.0, ..HEALTHY }, 3));
    let truth = 100.0 * 2.0 / base.runs[0].run.metric("mean_ttft_ms").unwrap();
    let interval = |candidate: &Side| {
        [0, 1].map(|end| {
            metric(&diff(&base, candidate), "mean_ttft_ms")["interval_percent"][end].as_f64().unwrap()
        })
    };
    let [low, high] = interval(&candidate);
    assert!(low < truth && truth < high && high - low < 0.6, "{truth} and {low} to {high}");
    let [wide_low, wide_high] = interval(&changed(candidate, |run| run.workload.plan_hash = None));
    assert!(wide_high - wide_low > 5.0 * (high - low));
}

#[test]
fn records_alone_never_prove_that_nothing_changed() {
    let diff = diff(&measure(HEALTHY, 2), &measure(HEALTHY, 3));
    assert_eq!(
        (&diff["verdict"], &diff["headline"]),
        (&json!("inconclusive"), &json!("no regression seen; one run a side"))
    );
    assert_eq!(diff["scenarios"][0]["why"], json!([]));
}

#[test]
fn differences_and_the_servers_own_metrics_are_listed() {
    let of = |ttft, blocks: &str, preemptions| {
        changed(repeats("side", "median_ttft_ms", &[ttft]), |run| {
            let config = format!("model='m', cache=Cache(blocks={blocks}, dtype=auto), port={blocks}");
            run.server.settings.insert("vllm_config".into(), config);
            run.server.samples =
                vec![Gauges { preemptions: Some(preemptions), waiting: Some(1.0), ..Gauges::default() }];
        })
    };
    let diff = diff(&of(20.0, "900", 0.0), &of(40.0, "300", 120.0));
    assert_eq!(diff["differences"], json!([{"key": "cache.blocks", "base": "900", "candidate": "300"}]));
    assert_eq!(diff["scenarios"][0]["why"], json!(["The server's own metrics: preemptions 0 → 120 a run."]));
}

#[test]
fn what_an_imported_file_does_not_say_is_no_difference() {
    let with = |settings: &[(&str, &str)], file: Option<&str>| {
        changed(repeats("side", "median_ttft_ms", &[20.0]), |run| {
            run.server.settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
            run.imported_from = file.map(Into::into);
            runs::legacy::upgrade(run);
        })
    };
    let file = with(&[("backend", "openai"), ("dtype", "fp8")], Some("result.json"));
    let live = with(&[("block_size", "16"), ("dtype", "bf16")], None);
    assert_eq!(
        diff(&file, &live)["differences"],
        json!([{"key": "dtype", "base": "fp8", "candidate": "bf16"}])
    );
}

#[test]
fn what_varies_between_starts_is_no_difference_unless_it_is_a_size_that_moved() {
    let of = |starts: [[u32; 3]; 2], theme: &str| {
        let mut side = repeats("side", "median_ttft_ms", &[20.0, 20.0]);
        for (data, [blocks, free_mb, seed]) in side.runs.iter_mut().zip(starts) {
            let numbers = [("num_gpu_blocks", blocks), ("free_mb", free_mb), ("seed", seed)];
            data.run.server.settings = numbers.map(|(key, value)| (key.into(), value.to_string())).into();
            data.run.server.settings.insert("a_webui_theme".into(), theme.into());
        }
        side
    };
    let diff = diff(
        &of([[2001, 500, 17], [2003, 501, 94]], "light"),
        &of([[900, 502, 8812], [901, 504, 5100]], "dark"),
    );
    let keys: Vec<_> = diff["differences"].as_array().unwrap().iter().map(|found| &found["key"]).collect();
    assert_eq!(keys, ["num_gpu_blocks", "a_webui_theme"]);
}
