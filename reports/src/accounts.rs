//! The accounting that the readers of results and traces go through: each row of a file is used, or is named as left out.

use std::collections::BTreeMap;

/// What became of a file's rows. A reader counts them apart from reading them, so a row that it forgets still shows.
#[derive(Default)]
pub struct Accounts {
    /// What the rows are called, in the plural.
    row_name: &'static str,
    in_file: usize,
    used: usize,
    /// The others, by a reason that completes "Left out 2 of the 9 rows:".
    left_out: BTreeMap<String, usize>,
}

impl Accounts {
    /// Counts so many more `rows` of the file.
    pub fn expect(&mut self, rows: usize, row_name: &'static str) {
        if rows > 0 {
            self.in_file += rows;
            self.row_name = row_name;
        }
    }

    pub fn count_used(&mut self, rows: usize) {
        self.used += rows;
    }

    pub fn leave_out(&mut self, rows: usize, reason: &str) {
        if rows > 0 {
            *self.left_out.entry(reason.into()).or_default() += rows;
        }
    }

    /// One sentence for each reason.
    pub fn warnings(mut self, file: &str) -> Vec<String> {
        let explained = self.used + self.left_out.values().sum::<usize>();
        debug_assert_eq!(explained, self.in_file, "a reader has lost count of its {}", self.row_name);
        self.leave_out(self.in_file.saturating_sub(explained), "those that could not be read");
        let all = format!("the {} {} in {file}", self.in_file, self.row_name);
        self.left_out.iter().map(|(reason, rows)| format!("Left out {rows} of {all}: {reason}.")).collect()
    }
}
