//! Chooses the deciding metrics, in which a regression must be ruled out before a comparison is `unchanged`.

use runs::metrics::{self, E2EL, Metric, REPLY_AGREEMENT, SESSION, TTFT};

use super::change::Change;

/// The `named` metrics decide, or else one from each list of [`metrics::deciding`], or else all. Failures and
/// bad replies always do. Agreement does not, since more runs would tell no more about it.
pub fn choose(changes: &mut [Change], named: &[String], is_streamed: bool) {
    let gated: Vec<_> =
        changes.iter().filter(|change| change.gated).map(|change| change.metric.name.clone()).collect();
    let chosen = if named.is_empty() { by_default(&gated, is_streamed) } else { named.to_vec() };
    for change in changes.iter_mut().filter(|change| change.gated) {
        let metric = &change.metric;
        // Each class must clear the same latencies as the whole scenario.
        let is_chosen = chosen.iter().any(|name| *name == metric.name || name == metric.base_name());
        let decides_anyway =
            if metric.is_counted() { *metric != REPLY_AGREEMENT.metric() } else { chosen.is_empty() };
        change.decides = is_chosen || decides_anyway || is_latency_of_unstreamed_class(metric, &gated);
    }
}

/// The first `gated` metric of each list.
fn by_default(gated: &[String], is_streamed: bool) -> Vec<String> {
    let mut lists = Vec::from_iter(metrics::deciding());
    // At a fixed rate, throughput says nothing of how long a whole reply takes.
    if !is_streamed {
        lists.push(vec![E2EL.median()]);
    }
    lists.push(vec![SESSION.median()]);
    let first_gated =
        |list: Vec<Metric>| list.into_iter().map(|metric| metric.name).find(|name| gated.contains(name));
    lists.into_iter().filter_map(first_gated).collect()
}

/// A class that has no TTFT must clear the time of its whole replies.
fn is_latency_of_unstreamed_class(metric: &Metric, gated: &[String]) -> bool {
    let Some(class) = &metric.class else { return false };
    metric.base_name() == E2EL.median().name && !gated.contains(&TTFT.median().of_class(class).name)
}
