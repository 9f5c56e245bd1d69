//! Plain text: each line that is not blank is a row.

use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use anyhow::Result;
use formats::Encoding;

use super::row::{Content, Place, Row};
use super::{MAX_ROW_BYTES, Visit, check_size, check_text};

pub fn read(mut content: impl BufRead, encoding: Encoding, visit: Visit) -> Result<()> {
    for number in 1.. {
        let mut bytes = Vec::new();
        if content.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        check_size(bytes.len(), number)?;
        let text = check_text(bytes, encoding, number)?;
        for line in text.split(['\r', '\x1a']).map(str::trim).filter(|line| !line.is_empty()) {
            if let ControlFlow::Break(()) =
                visit(Row::new(Place::Line(number), Content::Parsed(line.into())))?
            {
                return Ok(());
            }
        }
    }
    Ok(())
}
