//! Decides whether one word, such as `flash_attn`, `Q8_0` or `0.85`, is known to be harmless.
//!
//! `words.txt` lists the words in the flags, settings and start-up logs of vLLM, SGLang and llama.cpp, and in our own
//! errors. A word that is missing from it is only stored as a digest.

use std::collections::HashSet;
use std::sync::LazyLock;

use formats::pattern;

static WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("words.txt").split_whitespace().collect());

const ENDINGS: [&str; 5] = ["s", "es", "d", "ed", "ing"];
/// A longer number could be a key or an account's, unless it is a round size.
const MAX_NUMBER_DIGITS: usize = 9;
/// A date with its time has this many digits. A card's number has more.
const MAX_DIGITS_IN_A_WORD: usize = 14;
/// `fp8e4m3` has this many runs of letters and of digits, and a random key has more.
const MAX_RUNS: usize = 6;
/// An unknown word in the name of a flag or a setting may be this long.
const MAX_NEW_WORD_LETTERS: usize = 10;

/// Where a word stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// It names a flag, a variable or a setting. Each release has new names, so those need only look like words.
    Name,
    Value,
}

pub fn is_harmless(word: &str, place: Place) -> bool {
    // These are a short commit, and our own temporary folder.
    if is_number(word) || pattern!(r"^[0-9a-f]{7}$|^servemark-(suite|bisect)-\w{6}$").is_match(word) {
        return true;
    }
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    let mut parts = word.split(|letter: char| !letter.is_alphanumeric());
    digits <= MAX_DIGITS_IN_A_WORD && parts.all(|part| is_harmless_part(part, place))
}

fn is_number(word: &str) -> bool {
    let Some(found) = pattern!(r"^[-+]?([0-9]+)(\.[0-9]{0,18})?([eE][-+]?[0-9]{1,3})?$").captures(word)
    else {
        return false;
    };
    let whole = &found[1];
    // The last case is a limit such as 4294967295.
    let is_round =
        |number: u128| number.is_multiple_of(10_000) || number.is_multiple_of(4096) || number % 4096 == 4095;
    whole.len() <= MAX_NUMBER_DIGITS || whole.parse().is_ok_and(is_round)
}

/// `part` holds only letters and digits.
fn is_harmless_part(part: &str, place: Place) -> bool {
    let runs: Vec<_> = pattern!(r"[0-9]+|[^0-9]+").find_iter(part).map(|run| run.as_str()).collect();
    if let [only] = runs[..]
        && place == Place::Name
        && (looks_like_a_word(only) || is_compound(only))
    {
        return true;
    }
    let is_long = part.len() > 7 && runs.len() > 3;
    if runs.len() > MAX_RUNS || is_long {
        return false;
    }
    runs.iter().all(|run| is_number(run) || is_known(run) || is_known_in_camel_case(run))
}

fn looks_like_a_word(letters: &str) -> bool {
    letters.len() <= MAX_NEW_WORD_LETTERS && pattern!("^([A-Z]?[a-z]+|[A-Z]+)$").is_match(letters)
}

/// Whether `letters` are known words with nothing between them, as in `PYTHONHASHSEED`.
fn is_compound(letters: &str) -> bool {
    const MIN_WORD_LETTERS: usize = 4;
    const MAX_LETTERS: usize = 32;
    if !letters.is_ascii() || letters.len() > MAX_LETTERS {
        return false;
    }
    let splits_at =
        |end: usize| is_known(&letters[..end]) && (end == letters.len() || is_compound(&letters[end..]));
    (MIN_WORD_LETTERS..=letters.len()).any(splits_at)
}

fn is_known(letters: &str) -> bool {
    let word = letters.to_ascii_lowercase();
    let is_known_stem = |stem: &str| stem.len() >= 3 && WORDS.contains(stem);
    WORDS.contains(word.as_str())
        || ENDINGS.iter().filter_map(|ending| word.strip_suffix(ending)).any(is_known_stem)
}

/// Such as `CompilationConfig`, `CUDAGraphMode` or `MiB`.
fn is_known_in_camel_case(letters: &str) -> bool {
    if pattern!("^[KMGT]iB$").is_match(letters) {
        return true;
    }
    let Some(found) = pattern!("^([A-Z]{2,}|[a-z]{3,})?((?:[A-Z][a-z]{2,})+)$").captures(letters) else {
        return false;
    };
    let humps = pattern!("[A-Z][a-z]+").find_iter(&found[2]);
    found.get(1).into_iter().chain(humps).all(|hump| is_known(hump.as_str()))
}
