//! The classes of traffic that a file's rows name, such as `chat` and `summary`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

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
pub fn settle(classes: Vec<&mut Option<Arc<str>>>, notes: &mut Vec<String>) {
    let written: BTreeSet<_> = classes.iter().map(|class| class.as_deref().unwrap_or(UNNAMED)).collect();
    if written.len() > MAX_CLASSES {
        notes.push(format!("the rows name over {MAX_CLASSES} classes, so no class has figures of its own."));
    }
    let mut names = BTreeMap::new();
    if (2..=MAX_CLASSES).contains(&written.len()) {
        names = distinct_names(&written, notes);
    }
    for class in classes {
        *class = names.get(class.as_deref().unwrap_or(UNNAMED)).cloned();
    }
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
    let mut classes = ["<1k", ">1k", "_1k-1", "long chat"].map(|class| Some(Arc::from(class)));
    settle(classes.iter_mut().collect(), &mut Vec::new());
    assert_eq!(classes, ["_1k-2", "_1k-3", "_1k-1", "long_chat"].map(|class| Some(Arc::from(class))));
}
