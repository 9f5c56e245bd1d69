//! Pages and exports: what they hold, and that names in them stay text.

use std::fs::{self, File};

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use parquet::file::reader::{FileReader, SerializedFileReader};
use runs::{Amount, Slos, SuitePlace};

use crate::support::{Folder, assert_says};
use crate::{nights, run, stepped, store};

pub const HOSTILE: &str = "=cmd()|<script>alert(1)</script>@team/../../x";

/// Two versions of a sweep, in which one label and the model are [`HOSTILE`].
pub fn hostile_sweep() -> Folder {
    let folder = Folder::new();
    for (label, day, cost) in [("old", 1, 1.0), (HOSTILE, 2, 1.5)] {
        for (rate, ttft) in [(1.0, 30.0), (2.0, 35.0), (4.0, 400.0)] {
            let mut made = run(label, day, ttft * cost);
            (made.0.scenario.model, made.0.scenario.request_rate) =
                (Some(HOSTILE.into()), Some(Amount(rate)));
            made.0.metrics.insert("output_throughput".into(), Some(100.0 * rate));
            store(&folder, made);
        }
    }
    folder
}

#[test]
fn a_comparison_is_one_file_with_the_verdict_first_and_every_chart() {
    let page = hostile_sweep().report(&["diff", "old", HOSTILE, "--format", "html"]).exits(1).stdout;
    assert!(page.contains(r#"<main><p class="answer bad"><strong>SUSPECTED</strong>"#));
    let titles = [
        "TTFT by percentile",
        "Changes, with intervals",
        "TTFT against prompt length",
        "Backlog over time",
        "Latency against throughput",
        "knee",
    ];
    assert!(titles.iter().all(|title| page.contains(title)));
    assert!(!page.replace("http://www.w3.org/2000/svg", "").contains("//") && !page.contains("src="));
}

#[test]
fn the_site_shows_the_change_point_and_every_link_leads_to_a_page() {
    let folder = nights(20, stepped);
    folder.report(&["annotate", "v5", "driver 550 → 560"]).exits(0);
    folder.report(&["html", "--out", "site"]).exits(0).says("25 pages");
    let index = folder.read("site/index.html");
    for words in [
        "1 open alert on 2025-01-20 (v20)",
        "It came between v11 and v12.",
        "driver 550 → 560",
        "noise",
        "days old",
    ] {
        assert_says(&index, words);
    }
    for entry in fs::read_dir(folder.file("site")).unwrap() {
        let page = fs::read_to_string(entry.unwrap().path()).unwrap();
        let mut links =
            page.split("<a href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).peekable();
        assert!(
            links.peek().is_some() && links.all(|link| folder.file("site").join(link).is_file()),
            "{page}"
        );
    }
    Folder::new().report(&["html", "--out", "site"]).exits(2).says("no runs in");
}

#[test]
fn a_scenario_has_its_name_its_slo_and_points_that_lead_to_their_commits() {
    let folder = Folder::new();
    for day in 1..=3 {
        let mut made = run(&format!("v{day}"), day, 30.0);
        made.0.suite = Some(SuitePlace {
            night: day.to_string(),
            scenario: "chat".into(),
            require: vec!["p99_ttft_ms<45".into()],
            ..Default::default()
        });
        made.0.metadata.insert("commit".into(), format!("c0ffee{day}"));
        (made.0.scenario.request_rate, made.0.workload.slos) =
            (Some(Amount(4.0)), Some(Slos { ttft_ms: Some(50.0), ..Slos::default() }));
        store(&folder, made);
    }
    folder.report(&["html", "--out", "site", "--repo-url", "https://example.com/acme/server"]).exits(0);
    let index = folder.read("site/index.html");
    assert!(index.contains(">chat: Median TTFT (ms)<") && index.contains("SLO 50 ms"), "{index}");
    assert_says(&index, r#"<a href="https://example.com/acme/server/commit/c0ffee2"><rect"#);
    let page = folder.read(&format!(
        "site/scenario-{}",
        index.split("href=\"scenario-").nth(1).unwrap().split('"').next().unwrap()
    ));
    let charts: Vec<_> =
        page.split("<figcaption>").skip(1).map(|rest| rest.split(" (").next().unwrap()).collect();
    assert!(
        charts.contains(&"P99 TTFT") && charts.contains(&"Failure rate") && page.contains("limit 45"),
        "{charts:?}"
    );
    assert!(!charts.iter().any(|title| title.contains("throughput")), "at a fixed rate they only echo it");
    folder
        .report(&["html", "--out", "site", "--repo-url", "javascript:alert(1)"])
        .exits(2)
        .says("starts with https://");
}

#[test]
fn hostile_names_stay_text_in_pages_tables_and_paths() {
    let folder = hostile_sweep();
    folder.report(&["html", "--out", "site"]).exits(0);
    let mut pages = vec![folder.report(&["history", "--format", "html"]).stdout];
    for entry in fs::read_dir(folder.path().join("site")).unwrap().map(Result::unwrap) {
        assert!(
            entry
                .file_name()
                .to_str()
                .unwrap()
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        );
        pages.push(fs::read_to_string(entry.path()).unwrap());
    }
    assert_eq!(pages.len(), 10);
    assert!(pages.iter().all(|page| page.contains("&lt;script&gt;") && !page.contains("<sc")));
    assert!(pages[0].contains("=cmd()|&lt;sc…"), "a tick of a chart holds the label");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2, "only the store and the site were written");

    for command in ["history", "check"] {
        let markdown = folder.report(&[command, "--format", "markdown"]).stdout;
        assert!(markdown.contains(r"=cmd()\|&lt;script&gt;") && !markdown.contains("@team"));
    }
    for command in [&["history", "--format", "csv"][..], &["export"], &["export", "--requests"]] {
        let csv = folder.report(command).exits(0).stdout;
        assert!(csv.contains(",'=cmd()") && !csv.contains(",=") && !csv.contains("\"="), "{csv}");
    }
}

#[test]
fn exports_hold_the_figures_of_the_runs() {
    let folder = Folder::new();
    store(&folder, run("a", 1, 30.0));
    store(&folder, run("b", 2, 50.0));
    let csv = folder.report(&["export", "b"]).exits(0).stdout;
    let [header, row] =
        csv.lines().map(|line| line.split(',').collect()).collect::<Vec<Vec<_>>>().try_into().unwrap();
    let cell = |name| row[header.iter().position(|title| *title == name).unwrap()];
    assert_eq!([cell("label"), cell("completed"), cell("request_goodput")], ["b", "40", ""]);
    assert!((cell("median_ttft_ms").parse::<f64>().unwrap() - 50.195).abs() < 1e-9);

    folder.report(&["export", "--requests", "--out", "all.parquet"]).exits(0);
    let reader = SerializedFileReader::new(File::open(folder.path().join("all.parquet")).unwrap()).unwrap();
    let rows: Vec<_> = reader.get_row_iter(None).unwrap().map(|row| row.unwrap().to_json_value()).collect();
    assert_eq!((rows.len(), &rows[41]["label"], &rows[41]["ttft_ms"]), (80, &"b".into(), &50.01.into()));
    assert!(rows[41]["cached_tokens"].is_null());

    let log = folder.report(&["export", "--format", "hlog"]).exits(0).stdout;
    let ttfts = IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(one) if one.tag().unwrap().as_str() == "ttft" => {
            Some((one.start_timestamp().as_secs(), one.max().floor()))
        }
        _ => None,
    });
    assert_eq!(ttfts.collect::<Vec<_>>(), [(0, 30.0), (86_400, 50.0)]);
    folder.report(&["export", "c"]).exits(2).says("no run or label");
}
