//! How far each of the server's Prometheus counters rises during a run.

use std::collections::BTreeMap;
use std::time::Duration;

use runs::Run;
use runs::metrics::COMPLETED;

use super::observer::{Observer, Sending};
use crate::server::{Http, gauges};

pub struct CounterWatch<'a> {
    http: &'a Http,
    before: BTreeMap<String, f64>,
    after: BTreeMap<String, f64>,
}

impl<'a> CounterWatch<'a> {
    /// Returns `None` if the server has no counters.
    pub fn new(http: &'a Http) -> Option<Self> {
        let before = gauges::counters(&http.text("/metrics")?);
        (!before.is_empty()).then(|| Self { http, before, after: BTreeMap::new() })
    }
}

impl Observer for CounterWatch<'_> {
    /// Reads the counters as soon as the sending is over, since the reply check would raise them too.
    fn watch(&mut self, sending: &Sending) {
        while sending.continues_after(Duration::from_secs(3600)) {}
        self.after = self.http.text("/metrics").map(|text| gauges::counters(&text)).unwrap_or_default();
    }

    fn finish(self: Box<Self>, run: &mut Run) {
        // A shard sent only a part of the requests that the server counted.
        let Some(requests) = run.metric(COMPLETED).filter(|&count| count > 0.0 && run.shard.is_none()) else {
            return;
        };
        let rise = |(name, after): (String, f64)| {
            let rise = after - self.before.get(&name).unwrap_or(&0.0);
            (rise >= 0.0).then_some((name, rise / requests))
        };
        run.server.snapshot.get_or_insert_default().counters =
            self.after.into_iter().filter_map(rise).collect();
    }
}
