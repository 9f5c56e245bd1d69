//! What the site puts first, and that each night of a long history can be opened.

use reports::nightly::SuiteRun;

use crate::made_to_order::{Night, Nights};
use crate::nights;

/// The value of the attribute `name` in the first tag of `html` that has it.
fn attribute<'a>(html: &'a str, name: &str) -> &'a str {
    html.split(&format!(" {name}=\"")).nth(1).unwrap().split('"').next().unwrap()
}

#[test]
fn each_night_of_a_long_history_has_a_strip_of_its_own_and_a_row() {
    let folder = nights(160, |day| (format!("v{day}"), 30.0));
    folder.report(&["html", "--out", "site"]).exits(0);
    let index = folder.read("site/index.html");
    let scenario = index.split("href=\"scenario-").nth(1).unwrap().split('"').next().unwrap();
    let page = folder.read(&format!("site/scenario-{scenario}"));
    assert_eq!(page.matches("<input type=\"checkbox\" aria-label=").count(), 160);

    let chart = page.split("<figure").nth(1).unwrap();
    let mut right_edge = 0.0;
    let mut strips = 0;
    for strip in chart.split("<rect class=\"spot\"").skip(1) {
        let [left, width] = ["x", "width"].map(|name| attribute(strip, name).parse::<f64>().unwrap());
        assert!(left > right_edge - 0.05 && width > 5.0, "{strip}");
        right_edge = left + width;
        strips += 1;
    }
    assert_eq!(strips, 160);
}

#[test]
fn the_index_opens_with_a_stopped_job_lists_troubled_scenarios_first_and_keeps_a_failed_job() {
    let mut store = Nights::new();
    let failed = SuiteRun {
        night: "failed".into(),
        suite: "nightly.toml".into(),
        label: "v0".into(),
        shard: None,
        is_whole_suite: true,
        started_at: "2020-01-01T00:00:00Z".parse().unwrap(),
        finished: true,
        failures: vec!["chat failed: the server did not start".into()],
    };
    failed.save(&store.store()).unwrap();
    let failure = "2020-01-01 00:00, v0: chat failed";
    for (label, slowest_ms) in [("v1", 10.0), ("v2", 20.0)] {
        for (place, name) in (0..).zip(["a", "b", "c", "zebra"]) {
            let night = Night::new(label, if name == "zebra" { slowest_ms } else { 10.0 });
            store.judge(&Night { suite: name, scenario: name, input_len: 32 + place, ..night });
        }
        if label == "v1" {
            store.folder.report(&["html", "--out", "early"]).exits(0);
            assert!(store.folder.read("early/index.html").contains(failure));
        }
    }
    store.folder.report(&["html", "--out", "site"]).exits(0);

    let index = store.folder.read("site/index.html");
    let body = index.split("<main>").nth(1).unwrap();
    assert!(body.starts_with("<p class=\"answer bad\"><strong>STOPPED"), "{body}");
    let first_row = body.split("<tbody>").nth(1).unwrap().split("</tr>").next().unwrap();
    assert!(first_row.contains("zebra") && first_row.contains("slower"), "{first_row}");
    // The index lists the jobs of its recent nights, and the page of all nights lists every job.
    assert!(!index.contains(failure));
    assert!(store.folder.read("site/nights.html").contains(failure));
}
