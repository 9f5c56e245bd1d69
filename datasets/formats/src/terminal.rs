//! Text for a terminal or a log, which may have come from a server or from a user's file.

/// `text` as one line, without the characters that could drive a terminal or turn the line round.
pub fn printable(text: &str) -> String {
    let is_directional = |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() || is_directional(c), " ")
}

/// Writes one [`printable`] line to stderr. Unlike `eprintln!`, it does not panic if stderr is closed or full, which
/// would lose the run that the line is about.
#[macro_export]
macro_rules! tell {
    ($($format:tt)*) => {{
        let line = $crate::printable(&format!($($format)*)) + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

#[test]
fn escapes_line_breaks_and_direction_marks_become_spaces() {
    assert_eq!(printable("a\x1b[2J\n::error::b\u{202e}é"), "a [2J ::error::b é");
}
