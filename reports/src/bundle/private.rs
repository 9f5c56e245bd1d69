//! Takes out of a run what its owner would not send to strangers. The run has been through the allow-list already.

use std::borrow::Cow;

use formats::pattern;
use runs::RunData;

/// What stands in place of a file's name.
const PRIVATE: &str = "<private>";

/// Removes the names of the user's files and machines, and the user's notes.
pub fn remove_from(RunData { run, .. }: &mut RunData) {
    if let Some((kind, _)) = run.scenario.dataset.as_ref().and_then(|name| name.split_once(':')) {
        run.scenario.dataset = Some(format!("{kind}:{PRIVATE}"));
    }
    run.metadata.retain(|key, _| key == "commit");
    // Hashes still show whether two runs had one client, and whether they had one server.
    for name in [&mut run.machine.hostname, &mut run.server.url].into_iter().flatten() {
        *name = runs::short_hash(format!("{}{name}", std::process::id()));
    }
}

/// `text` with `~` for each home folder, whose path names its owner.
pub fn without_homes(text: &str) -> Cow<'_, str> {
    pattern!(r"(^|[^\w./-])/(?:home|Users)/[\w.-]+").replace_all(text, "$1~")
}
