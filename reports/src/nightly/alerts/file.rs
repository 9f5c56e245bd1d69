//! Alerts on disk, one file for each, in a folder of the store.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use runs::Store;
use runs::metrics::Metric;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Regression;

/// The store takes no hidden folder for a label's.
pub(crate) const FOLDER: &str = ".alerts";

/// Every alert of `store`, oldest first. A damaged one is an error, since it may be open.
pub fn read_all(store: &Store) -> Result<Vec<Regression>> {
    let paths =
        fs::read_dir(store.root().join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_alert = |path: &PathBuf| {
        path.file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|name| name.starts_with("A-") && name.ends_with(".json"))
    };
    let mut alerts = paths.filter(is_alert).map(|path| read(&path)).collect::<Result<Vec<_>>>()?;
    alerts.sort_by_key(|alert| alert.number);
    Ok(alerts)
}

/// Changes the alert with this `number` as it is now, which another command may have changed since it was read.
pub fn update(store: &Store, number: u32, change: impl FnOnce(&mut Regression)) -> Result<Regression> {
    let _lock = store.lock();
    let mut alert = read(&path(store, number))?;
    change(&mut alert);
    alert.save(store).map(|()| alert)
}

impl Regression {
    /// The caller must have held the store's lock since it read the alert.
    pub(crate) fn save(&self, store: &Store) -> Result<()> {
        write_json(&path(store, self.number), self)
    }
}

fn path(store: &Store, number: u32) -> PathBuf {
    store.root().join(FOLDER).join(format!("A-{number}.json"))
}

fn read(path: &Path) -> Result<Regression> {
    let alert: Regression = read_json(path)?;
    let knows_metrics = alert.effects.iter().all(|effect| Metric::named(&effect.metric).is_some());
    ensure!(knows_metrics && !alert.effects.is_empty() && !alert.events.is_empty(), damaged(path));
    Ok(alert)
}

fn damaged(path: &Path) -> String {
    format!("{} is damaged; restore it, or delete it", path.display())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&fs::read(path).with_context(|| damaged(path))?).with_context(|| damaged(path))
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| runs::replace_json(path, value))
        .with_context(|| format!("cannot write {}; choose another --store", path.display()))
}
