//! What a file holds and a run does not send. The run's summary names it.

use std::collections::BTreeSet;

use formats::pattern;

use crate::draw::Collector;
use crate::files::Fields;

/// A file with more kinds of unused field than this has only the first named.
const MAX_NAMES: usize = 20;

#[derive(Default)]
pub struct LeftOut {
    fields: BTreeSet<String>,
    notes: BTreeSet<&'static str>,
}

impl LeftOut {
    /// Notes the fields of a row that its reader did not ask for.
    pub fn add_unread(&mut self, fields: &Fields) {
        for (name, _) in fields.unread() {
            if self.fields.len() < MAX_NAMES && !self.fields.contains(name) {
                self.fields.insert(name.chars().take(40).collect());
            }
        }
    }

    pub fn add_note(&mut self, note: &'static str) {
        self.notes.insert(note);
    }

    /// Whether a row that opens with `cell` sums up a spreadsheet, in which case it is noted.
    pub fn is_total_row(&mut self, cell: &str) -> bool {
        let is_total = pattern!(r"(?i)^\s*(?:(?:sub|grand )?totals?|sum|average|mean):?\s*$").is_match(cell);
        if is_total {
            self.add_note("a row of totals was left out.");
        }
        is_total
    }

    pub fn report(&self, collector: &mut Collector) {
        self.notes().for_each(|note| collector.note(note));
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let names: Vec<_> = self.fields.iter().map(|name| format!("`{name}`")).collect();
        let of_fields = (!names.is_empty())
            .then(|| format!("these fields of the file were not sent: {}.", names.join(", ")));
        of_fields.into_iter().chain(self.notes.iter().map(|&note| note.into()))
    }
}
