//! The classes of traffic that a file's rows name, such as `chat` and `summary`.

use std::collections::BTreeSet;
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

pub fn of_row(fields: &Fields) -> Option<Arc<str>> {
    fields.text(&["class"]).map(|text| class_name(&text).into())
}

/// Gives every conversation a class, or none of them. If they name too many, it says so in the `notes`.
pub fn settle(classes: Vec<&mut Option<Arc<str>>>, notes: &mut Vec<String>) {
    let (unnamed, mut names) = (Arc::<str>::from(UNNAMED), BTreeSet::new());
    names.extend(classes.iter().map(|class| class.as_ref().unwrap_or(&unnamed).clone()));
    if names.len() > MAX_CLASSES {
        notes.push(format!("the rows name over {MAX_CLASSES} classes, so no class has figures of its own."));
    }
    let are_kept = (2..=MAX_CLASSES).contains(&names.len());
    for class in classes {
        *class = names.get(class.as_deref().unwrap_or(UNNAMED)).filter(|_| are_kept).cloned();
    }
}
