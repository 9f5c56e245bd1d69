//! Tables whose cells are separated by tabs, semicolons, bars or commas.

use std::io::Read;

/// Rows of trimmed cells. The rows may differ in length.
pub type Grid = Vec<Vec<String>>;

/// A CSV reader that treats no row as a header, and accepts rows of any length.
pub fn reader<R: Read>(content: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(content)
}

/// Splits `text` by each delimiter that it contains, and last by commas. The caller picks the grid
/// that has the headings it knows.
pub fn candidates(text: &str) -> impl Iterator<Item = (u8, Grid)> {
    let present = b"\t;|".iter().filter(|delimiter| text.as_bytes().contains(delimiter));
    present.chain(b",").map(|&delimiter| {
        let rows = reader(text.as_bytes(), delimiter).into_records().flatten();
        (delimiter, rows.map(|row| row.iter().map(|cell| cell.trim().to_owned()).collect()).collect())
    })
}
