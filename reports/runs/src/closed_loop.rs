//! Tells a closed loop from traffic that arrives at a rate.

use std::collections::BTreeMap;

use crate::Record;

/// Whether each request was sent only because another had ended: all were due at once, and a cap let them go in turn.
///
/// No user waits for such a request before it is sent. So a closed loop has no intended times, and no queue.
pub(crate) fn is_closed_loop(records: &[Record]) -> bool {
    // Each slice of a resident run has a start of its own.
    let mut start_of_slice = BTreeMap::new();
    let mut has_cap = false;
    for record in records.iter().filter(|record| record.turn == 0) {
        if *start_of_slice.entry(record.slice).or_insert(record.intended) != record.intended {
            return false;
        }
        has_cap |= record.released > record.intended;
    }
    has_cap
}
