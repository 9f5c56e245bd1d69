//! The classes of traffic that a file's rows name, such as `chat` and `summary`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Outline;
use crate::files::Fields;

/// The most classes that a run may have. A column with more values is a label of some other kind.
pub const MAX_CLASSES: usize = 16;
const MAX_NAME_CHARS: usize = 40;
/// The class of the rows that name none, where others do.
const UNNAMED: &str = "other";

/// `text` as it stands in a metric's name: in lower case, with only letters, digits, `-` and `_`.
pub fn class_name(text: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || c == '-' { c } else { '_' };
    text.trim().to_lowercase().chars().take(MAX_NAME_CHARS).map(plain).collect()
}

/// The class as the row names it. [`settle`] gives it the name that metrics have.
pub fn of_row(fields: &Fields) -> Option<Arc<str>> {
    fields.text(&["class"]).map(|text| text.trim().to_lowercase().into())
}

/// Gives every conversation a class, or none of them. If they name too many, it says so in the `notes`.
pub fn settle(outlines: &mut [Outline], notes: &mut Vec<String>) {
    // `collect` would first copy every name into a list, which is large for a large draw.
    let mut written = BTreeSet::new();
    written.extend(outlines.iter().map(written_class));
    if written.len() > MAX_CLASSES {
        notes.push(format!("the rows name over {MAX_CLASSES} classes, so no class has figures of its own."));
    }
    let mut names = BTreeMap::new();
    if (2..=MAX_CLASSES).contains(&written.len()) {
        names = distinct_names(&written, notes);
    }
    for outline in outlines {
        let name = names.get(written_class(outline));
        if name != outline.origin().class.as_ref() {
            outline.origin_mut().class = name.cloned();
        }
    }
}

fn written_class(outline: &Outline) -> &str {
    outline.origin().class.as_deref().unwrap_or(UNNAMED)
}

/// A name for each class. Classes such as `<1k` and `>1k`, which would share one, are numbered.
fn distinct_names(written: &BTreeSet<&str>, notes: &mut Vec<String>) -> BTreeMap<String, Arc<str>> {
    let mut taken: Vec<_> = written.iter().map(|class| class_name(class)).collect();
    let mut names = BTreeMap::new();
    for &class in written {
        let mut name = class_name(class);
        let is_shared = written.iter().any(|&other| other != class && class_name(other) == name);
        if is_shared && name != class {
            let mut numbered = (1..).map(|number| format!("{name}-{number}"));
            name = numbered.find(|name| !taken.contains(name)).expect("some number is free");
            taken.push(name.clone());
            notes.push(format!("the class `{class:.MAX_NAME_CHARS$}` has its figures under `{name}`."));
        }
        names.insert(class.to_owned(), name.into());
    }
    names
}

#[test]
fn classes_that_differ_only_in_their_signs_stay_apart() {
    let mut outlines = ["<1k", ">1k", "_1k-1", "long chat"].map(|class| {
        let mut outline = Outline::filler(&[(0, 8)], 8);
        outline.origin_mut().class = Some(class.into());
        outline
    });
    settle(&mut outlines, &mut Vec::new());
    assert_eq!(outlines.each_ref().map(written_class), ["_1k-2", "_1k-3", "_1k-1", "long_chat"]);
}
