//! Plain text: each line that is not blank is a row.

use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use anyhow::Result;

use super::row::{Content, Place, Row};
use super::{Findings, MAX_ROW_BYTES, Visit, check_size};

pub fn read(mut content: impl BufRead, visit: Visit) -> Result<Findings> {
    let mut findings = Findings::default();
    for number in 1.. {
        let mut bytes = Vec::new();
        if content.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        check_size(bytes.len(), number)?;
        let text = findings.decode(bytes);
        for line in text.split(['\r', '\x1a']).map(str::trim).filter(|line| !line.is_empty()) {
            if let ControlFlow::Break(()) =
                visit(Row { place: Place::Line(number), content: Content::Parsed(line.into()) })?
            {
                return Ok(findings);
            }
        }
    }
    Ok(findings)
}
