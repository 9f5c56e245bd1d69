//! Regressions on disk, one file for each, in a folder of the store.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use runs::Store;
use runs::metrics::Metric;

use super::regression::Regression;
use crate::store::{damaged, json_files, read_json, write_json};

/// The folder is hidden, so that the store does not take it for a label's.
pub const ALERTS_FOLDER: &str = ".alerts";

/// Reads every alert of `store`, oldest first. A damaged one is an error, since it may be open.
pub fn read_alerts(store: &Store) -> Result<Vec<Regression>> {
    let mut alerts = Vec::new();
    for path in json_files(&store.root().join(ALERTS_FOLDER))? {
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"A-")) {
            alerts.push(read(&path)?);
        }
    }
    alerts.sort_by_key(|alert| alert.number);
    Ok(alerts)
}

/// Changes the alert with this `number` as it is now, which another command may have changed since it was read.
pub fn update_alert(store: &Store, number: u32, change: impl FnOnce(&mut Regression)) -> Result<Regression> {
    let _lock = store.lock();
    let mut alert = read(&path(store, number))?;
    change(&mut alert);
    save(store, &alert)?;
    Ok(alert)
}

/// The caller must have held the store's lock since it read the alert.
pub fn save(store: &Store, alert: &Regression) -> Result<()> {
    write_json(&path(store, alert.number), alert)
}

/// Writes every alert again, with only what is fit to be stored. The caller must hold the store's lock.
pub fn redact_alerts(store: &Store) -> Result<()> {
    read_alerts(store)?.iter().try_for_each(|alert| save(store, alert))
}

fn path(store: &Store, number: u32) -> PathBuf {
    store.root().join(ALERTS_FOLDER).join(format!("A-{number}.json"))
}

fn read(path: &Path) -> Result<Regression> {
    let mut alert: Regression = read_json(path)?;
    let knows_metrics = alert.effects.iter().all(|effect| Metric::named(&effect.metric).is_some());
    ensure!(knows_metrics && !alert.effects.is_empty() && !alert.events.is_empty(), damaged(path));
    alert.redact();
    Ok(alert)
}
