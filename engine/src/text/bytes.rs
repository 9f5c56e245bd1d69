//! Reads the two ways in which a vocabulary spells raw bytes.

/// The bytes of a token such as SentencePiece's `<0xE8>`, or of one in GPT-2's alphabet.
pub fn of_spelling(spelling: &str) -> Option<Vec<u8>> {
    match spelling.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>')) {
        Some(hex) => Some(vec![u8::from_str_radix(hex, 16).ok()?]),
        None => spelling.chars().map(byte_level).collect(),
    }
}

/// In GPT-2's alphabet a printable byte is its own character, and the others follow in order from U+0100.
fn byte_level(letter: char) -> Option<u8> {
    let mut unprintable = (0..=0x20).chain(0x7f..=0xa0).chain([0xad]);
    u8::try_from(letter).ok().or_else(|| unprintable.nth(letter as usize - 0x100))
}

#[cfg(test)]
mod tests {
    use super::of_spelling;

    #[test]
    fn part_of_a_character_has_its_own_bytes_in_both_spellings() {
        assert_eq!(of_spelling("<0xE8>").unwrap(), "茶".as_bytes()[..1]);
        assert_eq!(of_spelling("ĠèĮ").unwrap(), " 茶".as_bytes()[..3]);
        assert_eq!(of_spelling("▁\u{fffd}"), None);
    }
}
