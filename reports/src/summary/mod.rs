//! One run as text, laid out as `vllm bench serve` prints it, with our own findings below.

mod notices;

use std::fmt::{self, Display, Formatter};

use runs::analysis::{Analysis, Backlog};
use runs::metrics::{
    self, BAD_REPLY_RATE, CLIENT_LAG, CONNECT, FAILED, ITL, Metric, Printed, SEND_LAG, Statistic, TOTALS,
    TTFT_PER_TOKEN,
};
use runs::{Amount, Gauges, Kind, Run, Status};

pub use notices::{marks, notes, notices};

use crate::compare::BROKEN_REPLIES;
use crate::text::{self, number, printable, span};

const WIDTH: usize = 50;

/// Displays a run's summary.
pub struct Summary<'a> {
    /// The run.
    pub run: &'a Run,
    /// The percentiles to print beside each latency's mean and median.
    pub percentiles: &'a [f64],
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let run = self.run;
        let kind = match run.scenario.kind {
            Kind::Serving => "Serving",
            Kind::Latency => "Latency",
            Kind::Throughput => "Throughput",
            Kind::Capacity => "Capacity",
        };
        context(run, f)?;
        writeln!(f, "{:=^WIDTH$}", format!(" {kind} Benchmark Result "))?;
        self.figures(f)?;
        run.classes().try_for_each(|class| self.class(class, f))?;
        if let Some(analysis) = &run.analysis {
            by_prompt_length(run, analysis, f)?;
            // Requests that were cut off or refused leave no backlog, which would look steady.
            if run.scenario.kind != Kind::Latency && run.status != Status::Partial {
                backlog(&analysis.backlog, run.scenario.streaming != Some(false), f)?;
            }
        }
        server_gauges(&run.server.samples, f)?;
        client(run, f)?;
        writeln!(f, "{:=^WIDTH$}", "")?;
        notices(run).iter().try_for_each(|notice| writeln!(f, "{}", printable(notice)))
    }
}

impl Summary<'_> {
    fn figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut heading = None;
        for metric in self.metrics_of(None) {
            let Some(value) = self.run.metric(&metric.name).filter(|&value| self.shows(&metric, value))
            else {
                continue;
            };
            let own_heading = metric.of_latency.map(|(latency, _)| latency.heading);
            if own_heading != heading {
                heading = own_heading;
                rule(heading.unwrap_or(""), f)?;
            }
            row(&metric.title, metric.unit, value, f)?;
            if metric == FAILED.metric() {
                self.configured_load(f)?;
            }
        }
        Ok(())
    }

    fn class(&self, class: &str, f: &mut Formatter<'_>) -> fmt::Result {
        rule(&format!("Class {class}"), f)?;
        for metric in self.metrics_of(Some(class)) {
            let whole = Metric::named(metric.base_name()).expect("a class has only the table's metrics");
            let is_brief = whole
                .of_latency
                .is_none_or(|(latency, statistic)| latency != ITL && statistic != Statistic::Mean);
            if let Some(value) =
                self.run.metric(&metric).filter(|&value| is_brief && self.shows(&whole, value))
            {
                row(&whole.title, whole.unit, value, f)?;
            }
        }
        Ok(())
    }

    fn metrics_of(&self, class: Option<&str>) -> impl Iterator<Item = Metric> {
        let all = metrics::in_order(self.run.metrics.keys().map(String::as_str));
        all.into_iter().filter(move |metric| metric.class.as_deref() == class)
    }

    fn shows(&self, metric: &Metric, value: f64) -> bool {
        // A healthy small model loops on generated text, so loops alone have only their own row and a note.
        if *metric == BAD_REPLY_RATE.metric() {
            return BROKEN_REPLIES.iter().any(|&fault| self.run.metric(fault) > Some(0.0));
        }
        let Some((latency, statistic)) = metric.of_latency else {
            return value != 0.0
                || TOTALS.iter().any(|total| total.printed_at_zero && total.metric() == *metric);
        };
        let wanted = match latency.printed {
            Printed::Always => true,
            Printed::IfSentLate => notices::was_sent_late(self.run),
            Printed::Never => false,
        };
        wanted
            && match statistic {
                Statistic::Mean | Statistic::Median => true,
                Statistic::Std => false,
                Statistic::Percentile(percent) => self.percentiles.contains(&percent),
            }
    }

    fn configured_load(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let scenario = &self.run.scenario;
        if let Some(cap) = scenario.max_concurrency.and_then(Amount::finite) {
            let title =
                if scenario.kind == Kind::Latency { "Batch size" } else { "Maximum request concurrency" };
            row(title, "", cap, f)?;
        }
        let rate = scenario.request_rate.and_then(Amount::finite);
        rate.map_or(Ok(()), |rate| row("Request rate configured", "RPS", rate, f))
    }
}

fn context(run: &Run, f: &mut Formatter<'_>) -> fmt::Result {
    let joined = |parts: &[Option<String>]| parts.iter().flatten().cloned().collect::<Vec<_>>().join(" ");
    let (server, machine) = (&run.server, &run.machine);
    let lines = [
        ("Run", format!("{} ({}), {}", run.label, run.id, run.started_at.strftime("%Y-%m-%d %H:%M:%S UTC"))),
        (
            "Server",
            joined(&[
                server.name.clone(),
                server.version.clone(),
                server.url.as_ref().map(|url| format!("at {url}")),
                server.simulated().words().map(|words| format!("({words})")),
            ]),
        ),
        ("Model", joined(std::slice::from_ref(&run.scenario.model))),
        ("Dataset", run.workload.description.clone()),
        ("SLOs", run.workload.slos.map(|slos| slos.to_string()).unwrap_or_default()),
        ("Traffic", joined(std::slice::from_ref(&run.scenario.traffic))),
        (
            "Shards",
            if run.merged_from.is_empty() { String::new() } else { text::some_of(&run.merged_from, 8) },
        ),
        (
            "Machine",
            joined(&[machine.cpu.clone(), machine.cores.map(|n| format!("({})", text::count(n, "core")))]),
        ),
    ];
    for (name, value) in lines.iter().filter(|(_, value)| !value.is_empty()) {
        writeln!(f, "{:<9}{}", format!("{name}:"), printable(value))?;
    }
    Ok(())
}

fn by_prompt_length(run: &Run, analysis: &Analysis, f: &mut Formatter<'_>) -> fmt::Result {
    let Some(per_token) = run.metric(TTFT_PER_TOKEN.median()) else { return Ok(()) };
    // Behind a queue, TTFT says little about the time that a prompt token takes.
    let is_queued = run.is_overloaded() || analysis.backlog.is_burst();
    let has_bands = analysis.ttft_by_prompt_length.len() > 1;
    if has_bands || !is_queued {
        rule("TTFT by Prompt Length", f)?;
    }
    if has_bands {
        writeln!(f, "{:<15}{:>9}{:>13}{:>13}", "Prompt tokens", "Requests", "Median (ms)", "P99 (ms)")?;
        for band in &analysis.ttft_by_prompt_length {
            let lengths = format!("{}-{}", band.min_tokens, band.max_tokens);
            writeln!(
                f,
                "{lengths:<15}{:>9}{:>13.2}{:>13.2}",
                band.requests, band.median_ttft_ms, band.p99_ttft_ms
            )?;
        }
    }
    if is_queued { Ok(()) } else { row("Median TTFT per prompt token", "ms", per_token, f) }
}

/// Only a stream shows when a request stops waiting.
fn backlog(backlog: &Backlog, is_streamed: bool, f: &mut Formatter<'_>) -> fmt::Result {
    if backlog.open.is_empty() {
        return Ok(());
    }
    rule("Backlog over Time", f)?;
    for (name, series) in
        [("Open", &backlog.open)].into_iter().chain(is_streamed.then_some(("Waiting", &backlog.waiting)))
    {
        let peak = series.iter().copied().fold(0.0, f64::max);
        writeln!(f, "{name:<9}{} up to {peak:.1}", text::sparkline(series))?;
    }
    let (sending, whole) = (backlog.sending_s * 1e3, backlog.slice_s * backlog.open.len() as f64 * 1e3);
    let state = if backlog.steady { "reached" } else { "not reached" };
    writeln!(f, "Steady state {state}; sending took {} of {}", span(sending), span(whole))
}

fn server_gauges(samples: &[Gauges], f: &mut Formatter<'_>) -> fmt::Result {
    let peak = |gauge: fn(&Gauges) -> Option<f64>| samples.iter().filter_map(gauge).reduce(f64::max);
    let typical = |gauge: fn(&Gauges) -> Option<f64>| runs::sample::median(samples.iter().filter_map(gauge));
    let rows = [
        ("Peak queue", "", peak(|gauges| gauges.waiting)),
        ("Peak batch size", "", peak(|gauges| gauges.running)),
        ("Peak KV cache use", "%", peak(|gauges| Some(gauges.kv_usage? * 100.0))),
        ("Preemptions", "", peak(|gauges| gauges.preemptions)),
        ("Median GPU utilisation", "%", typical(|gauges| Some(gauges.gpu_utilization? * 100.0))),
        ("Median GPU clock", "MHz", typical(|gauges| gauges.gpu_clock_mhz)),
    ];
    section("Server's Own Metrics (sampled)", &rows, f)
}

fn client(run: &Run, f: &mut Formatter<'_>) -> fmt::Result {
    let Some(client) = &run.client else { return Ok(()) };
    // A closed loop has no intended times, so its only lag is the client's own.
    let lag = if run.metric(SEND_LAG.median()).is_some() { SEND_LAG } else { CLIENT_LAG };
    let rows = [
        ("Median send lag", "ms", run.metric(lag.median())),
        ("P99 send lag", "ms", run.metric(lag.metric(Statistic::Percentile(99.0)))),
        ("Median connect time", "ms", run.metric(CONNECT.median())),
        ("Sending threads", "", client.threads.map(|threads| threads as f64)),
        ("CPU headroom", "%", Some(client.cpu_headroom * 100.0)),
    ];
    section("Client", &rows, f)
}

/// A heading and those of its rows that were measured, or nothing if none was.
fn section(heading: &str, rows: &[(&str, &str, Option<f64>)], f: &mut Formatter<'_>) -> fmt::Result {
    if rows.iter().any(|(_, _, value)| value.is_some()) {
        rule(heading, f)?;
    }
    rows.iter().try_for_each(|&(title, unit, value)| value.map_or(Ok(()), |value| row(title, unit, value, f)))
}

fn rule(heading: &str, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "{heading:-^WIDTH$}")
}

fn row(title: &str, unit: &str, value: f64, f: &mut Formatter<'_>) -> fmt::Result {
    let title = if unit.is_empty() { format!("{title}:") } else { format!("{title} ({unit}):") };
    writeln!(f, "{title:<40} {}", number(value, unit))
}
