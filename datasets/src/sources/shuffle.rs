//! Visits a file's rows in a seeded random order, without holding the file in memory.
//!
//! Each row gets a random key, and a pass over the file keeps only the rows with the next few keys.
//! One pass is usually enough.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use rand::Rng;

use crate::accounts::{Accounts, LeftOut};
use crate::draw::Collector;
use crate::files::{Columns, DataFile, Row};

/// The memory limit for the rows that one pass keeps.
const MAX_KEPT_BYTES: usize = 96 << 20;

/// Hands rows to `visit` until the collector has enough, or the file has no more. The rows that it is not handed are
/// counted in `accounts`. Returns the line at which the file is truncated, if it is.
pub fn visit_rows(
    file: &DataFile,
    columns: &Columns,
    collector: &mut Collector,
    accounts: &mut Accounts,
    visit: impl FnMut(Row, &mut Collector, &mut Accounts) -> Result<()>,
) -> Result<Option<usize>> {
    let (mut rng, shuffles) = (collector.rng(), collector.draw.shuffle);
    let keys = move |_| Some(if shuffles { rng.random() } else { 0 });
    visit_in_order(file, columns, collector, accounts, keys, visit).inspect(|_| collector.repeat_to_count())
}

/// The same, in the order of the key that `keys` gives each row for its place. A row with no key has no answer.
pub fn visit_in_order(
    file: &DataFile,
    columns: &Columns,
    collector: &mut Collector,
    accounts: &mut Accounts,
    keys: impl FnMut(usize) -> Option<u64> + Clone,
    mut visit: impl FnMut(Row, &mut Collector, &mut Accounts) -> Result<()>,
) -> Result<Option<usize>> {
    let mut last_visited = None;
    let mut visited = 0;
    for pass in 0.. {
        // Some rows will fail a filter, and more of them than we thought if this is a later pass.
        let capacity = (2 * collector.wanted() + 100).saturating_mul(1 << (2 * pass).min(20));
        let (mut kept, mut kept_bytes, mut first_left_out) = (BTreeMap::new(), 0, None);
        let mut keys = keys.clone();
        let mut place = 0_usize;
        let mut with_key = 0_usize;
        let truncated_at = file.read(columns, &mut |row| {
            let key = keys(place).map(|key| (key, place));
            place += 1;
            with_key += usize::from(key.is_some());
            if let Some(key) =
                key.filter(|&key| Some(key) > last_visited && first_left_out.is_none_or(|limit| key < limit))
            {
                kept_bytes += row.size();
                kept.insert(key, row);
            }
            while (kept.len() > capacity || kept_bytes > MAX_KEPT_BYTES)
                && let Some((key, row)) = kept.pop_last()
            {
                kept_bytes -= row.size();
                first_left_out = Some(key);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        for (key, row) in kept {
            if collector.wanted() > 0 {
                visit(row, collector, accounts)?;
                visited += 1;
                last_visited = Some(key);
            }
        }
        if collector.wanted() == 0 || first_left_out.is_none() {
            accounts.skip(LeftOut::NoAnswer, place - with_key);
            accounts.skip(LeftOut::NotDrawn, with_key.saturating_sub(visited));
            return Ok(truncated_at);
        }
    }
    unreachable!("every pass visits a row, so the file runs out")
}
