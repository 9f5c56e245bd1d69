//! Sweeps as people publish them: a table with one run to a column or a row, and one-line logs.

use anyhow::{Context, Result, ensure};
use formats::table::{Grid, candidates};
use formats::{numbers, pattern};
use runs::metrics::Metric;
use runs::metrics::*;
use runs::{Amount, Kind, Length};

use super::titles::Column;
use super::{Draft, plain};
use crate::accounts::Accounts;
use crate::text::{distinct, some_of};

/// Turning a table fills out its short rows, so a small file can make very many cells.
const MAX_TURNED_CELLS: usize = 1_000_000;

const NO_RESULT_IN_LOG: &str = "logs that are named and have no result";

struct Heading<'a> {
    heading: &'a str,
    holds: Option<Holds>,
    decimal_comma: bool,
}

/// What the cells under a heading hold.
enum Holds {
    Figure(Column),
    Rate,
    Concurrency,
}

/// `None` if `text` holds no table with a `request_rate` or `max_concurrency` heading.
pub fn table(text: &str, accounts: &mut Accounts) -> Result<Option<Vec<Draft>>> {
    if super::printed::has_summary(text) {
        return Ok(None);
    }
    let aligned = pattern!(" {2,}").replace_all(text, "\t");
    let mut grids = candidates(text).chain(candidates(&aligned).take(1));
    let Some((delimiter, rows)) =
        grids.find_map(|(delimiter, grid)| Some((delimiter, by_run(without_markdown(grid))?)))
    else {
        return Ok(None);
    };
    let mut rows = rows?;
    let headings = rows.remove(0);
    let mut columns: Vec<_> = headings
        .iter()
        .map(|heading| Heading { heading, holds: holds(heading), decimal_comma: false })
        .collect();
    // Blank lines, rules and repeated headings only lay the table out.
    rows.retain(|row| *row != headings && row.iter().any(|cell| cell.contains(char::is_alphanumeric)));
    accounts.expect(rows.len(), "rows");
    let others = rows.extract_if(.., |row| !is_run(row, &columns)).count();
    accounts.leave_out(others, "totals, remarks and lone numbers");
    choose_decimal_marks(&mut columns, &rows, delimiter);
    let mut drafts = rows.iter().map(|row| run(&columns, row)).collect::<Result<Vec<_>>>()?;
    let empty = drafts.extract_if(.., |draft| draft.run.metrics.is_empty()).count();
    accounts.leave_out(empty, "runs with no figures");
    accounts.count_used(drafts.len());
    let varies = |&(place, column): &(usize, &Heading)| {
        column.holds.is_none() && !column.heading.is_empty() && distinct(cells(&rows, place)).len() > 1
    };
    let unread: Vec<_> = columns
        .iter()
        .enumerate()
        .filter(varies)
        .map(|(_, column)| format!("{:?}", column.heading))
        .collect();
    if let Some(first) = drafts.first_mut().filter(|_| !unread.is_empty()) {
        first.warnings.push(format!(
            "The table's runs also differ in {}, which was not read. Runs at one rate count as repeats, so give each \
             version a file of its own.",
            some_of(&unread, 3)
        ));
    }
    Ok(Some(drafts))
}

fn cells(rows: &[Vec<String>], place: usize) -> impl Iterator<Item = &String> {
    rows.iter().filter_map(move |row| row.get(place))
}

/// Rules and repeated headings have no number in them, and a row of totals says so before its figures.
fn is_run(row: &[String], columns: &[Heading]) -> bool {
    let is_figure = |place: usize| columns.get(place).is_some_and(|column| column.holds.is_some());
    let has_number = |cell: &String| cell.starts_with(|letter: char| letter.is_ascii_digit());
    let mut labels =
        row.iter().enumerate().take_while(|&(place, cell)| !(is_figure(place) && has_number(cell)));
    row.iter().any(has_number)
        && row.iter().filter(|cell| !cell.is_empty()).count() > 1
        && !labels
            .any(|(_, cell)| pattern!(r"(?i)^(?:(?:sub|grand )?total|sum|average|mean)\b").is_match(cell))
}

/// A column's own cells decide how to read `27,125`, or else the other columns of figures do. Failing that, semicolons
/// between the cells show that the comma is the decimal mark.
fn choose_decimal_marks(columns: &mut [Heading], rows: &[Vec<String>], delimiter: u8) {
    let shown_by = |cell: &String| match [false, true].map(|comma| numbers::parse(cell, comma).is_some()) {
        [point, comma] if point != comma => Some(comma),
        _ => None,
    };
    let own = |(place, column): (usize, &Heading)| {
        column.holds.as_ref().and_then(|_| cells(rows, place).find_map(shown_by))
    };
    let own: Vec<_> = columns.iter().enumerate().map(own).collect();
    let has_commas = |place| cells(rows, place).any(|cell| cell.contains(','));
    for (place, column) in columns.iter_mut().enumerate() {
        let of_table = own.iter().flatten().next().copied();
        column.decimal_comma = own[place].or(of_table).unwrap_or(delimiter == b';' && has_commas(place));
    }
}

fn without_markdown(mut grid: Grid) -> Grid {
    grid.iter_mut().flatten().for_each(|cell| *cell = cell.trim_matches(['*', '`', '"']).to_owned());
    grid
}

fn is_axis(cell: &str) -> bool {
    pattern!(r"(?i)^(?:request[ _-]?rate|qps|(?:max[ _-]?)?concurrency)\s*(?:\(.*\))?:?$").is_match(cell)
}

fn holds(heading: &str) -> Option<Holds> {
    let axis =
        || if heading.to_lowercase().contains("concurrency") { Holds::Concurrency } else { Holds::Rate };
    Column::heading(heading).map(Holds::Figure).or_else(|| is_axis(heading).then(axis))
}

/// The table turned so that its first row is the headings, and each other a run.
fn by_run(grid: Grid) -> Option<Result<Grid>> {
    let (top, left) = grid
        .iter()
        .enumerate()
        .find_map(|(top, row)| Some((top, row.iter().position(|cell| is_axis(cell))?)))?;
    let has_figures = |headings: &[String]| headings.iter().any(|cell| Column::heading(cell).is_some());
    if grid.len() - top > 1 && has_figures(&grid[top]) {
        return Some(Ok(grid[top..].to_vec()));
    }
    let column = |place: usize| -> Vec<_> {
        grid.iter().map(|row| row.get(place).cloned().unwrap_or_default()).collect()
    };
    let (columns, rows) = (left..grid[top].len(), grid.len());
    (columns.len() > 1 && has_figures(&column(left))).then(|| {
        ensure!(
            columns.len().saturating_mul(rows) <= MAX_TURNED_CELLS,
            "its table has {} columns and {rows} rows; remove what is not the sweep, or give each run a row",
            columns.len()
        );
        Ok(columns.map(column).collect())
    })
}

fn run(columns: &[Heading], row: &[String]) -> Result<Draft> {
    let mut draft = Draft::new("vllm", Kind::Serving);
    let filled = columns.iter().zip(row).filter(|(_, cell)| !numbers::is_missing(cell));
    for (Heading { heading, holds, decimal_comma }, cell) in filled {
        let number = |cell: &str| numbers::parse(cell, *decimal_comma);
        let unreadable =
            || format!("{cell:?} under {heading:?} is not a number; correct it or leave the cell empty");
        if let Some(Holds::Figure(Column { metric, factor })) = holds {
            // A cell may repeat its column's unit.
            let unit = Metric::named(metric).filter(|_| *factor == 1.0).map_or("", |metric| metric.unit);
            let figure = number(cell.strip_suffix(unit).unwrap_or(cell).trim_end());
            draft.set(metric, Some(figure.with_context(unreadable)? * factor));
        } else if let Some(axis) = holds {
            let (amount, remark) = cell.split_once('(').unwrap_or((cell, ""));
            let amount = number(amount).filter(|&amount| amount > 0.0).with_context(unreadable)?;
            let scenario = &mut draft.run.scenario;
            let is_cap = matches!(axis, Holds::Concurrency);
            *(if is_cap { &mut scenario.max_concurrency } else { &mut scenario.request_rate }) =
                Some(Amount(amount));
            if !remark.is_empty() {
                draft.run.metadata.insert("remark".into(), remark.trim_end_matches(')').into());
            }
        }
    }
    let scenario = &draft.run.scenario;
    ensure!(
        scenario.request_rate.or(scenario.max_concurrency).is_some(),
        "a run in its table has no rate; fill it in"
    );
    Ok(draft)
}

/// The one-line results of the continuous-batching benchmark scripts, each under its log file's name.
pub fn log(text: &str, accounts: &mut Accounts) -> Vec<Draft> {
    if !text.contains("dur_s") {
        return Vec::new();
    }
    let median_e2el = E2EL.median();
    let figures = [
        (DURATION.as_ref(), "dur_s", 1.0),
        (TOTAL_THROUGHPUT.as_ref(), "tokens_per_s", 1.0),
        (REQUEST_THROUGHPUT.as_ref(), "qps", 1.0),
        (COMPLETED.as_ref(), "successful_responses", 1.0),
        (INPUT_TOKENS.as_ref(), "prompt_token_count", 1.0),
        (OUTPUT_TOKENS.as_ref(), "response_token_count", 1.0),
        (median_e2el.as_ref(), "median_e2e_latency", 1e3),
    ];
    let (mut drafts, mut name) = (Vec::new(), "");
    for line in text.lines() {
        if pattern!(r"\S\.log:").is_match(line) {
            accounts.expect(1, "results");
            accounts.leave_out(usize::from(!name.is_empty()), NO_RESULT_IN_LOG);
            name = line;
        }
        let Some(backend) = pattern!(r"\bbackend\s+(\S+)\s+dur_s\s").captures(line) else { continue };
        accounts.expect(usize::from(name.is_empty()), "results");
        accounts.count_used(1);
        let mut draft = named_by_file(std::mem::take(&mut name));
        draft.run.server.name = Some(backend[1].to_lowercase());
        for found in pattern!(r"\b([a-z][a-z_2]+)(?:\s+|=)(\d(?:[\d.,]*\d)?)").captures_iter(line) {
            if let Some((metric, _, factor)) = figures.iter().find(|figure| figure.1 == &found[1]) {
                let value = numbers::parse_alone(&found[2]);
                draft.set(metric, value.map(|value| value * factor));
            }
        }
        draft.note("its median_token_latency is not TPOT, since it includes the wait for a first token, and was left out.");
        drafts.push(draft);
    }
    accounts.leave_out(usize::from(!name.is_empty()), NO_RESULT_IN_LOG);
    drafts
}

/// The scripts put the load in the name, as in `vllm_qps_4_numprompts_5000_range_1536_DATE.log`.
fn named_by_file(name: &str) -> Draft {
    let mut draft = Draft::new("continuous-batching-benchmarks", Kind::Serving);
    for found in pattern!(r"(qps|numprompts|range)_(\d+(?:\.\d+)?)").captures_iter(name) {
        match &found[1] {
            "qps" => draft.run.scenario.request_rate = found[2].parse().ok(),
            "numprompts" => draft.run.workload.num_prompts = found[2].parse().ok(),
            _ => draft.run.scenario.output_len = Some(Length::Varied(format!("range {}", &found[2]))),
        }
    }
    draft.date =
        pattern!(r"\d{4}-\d\d-\d\d_\d\d:\d\d:\d\d").find(name).and_then(|date| plain::date(date.as_str()));
    draft
}
