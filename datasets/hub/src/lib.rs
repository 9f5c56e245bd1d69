//! Finds the files of a model or dataset, in a local folder or on the Hugging Face hub.
//!
//! Downloads show their progress, resume where they were cut, and land in the cache that Python's
//! `huggingface_hub` uses. A cached file is used without asking the hub, so a model cannot change
//! between two runs that are being compared. Every call blocks.

mod cache;
mod download;
mod remote;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use cache::{Cache, Lookup};
use remote::Remote;
pub use remote::install_tls_provider;

/// Where the hub and its cache are.
#[derive(Clone)]
pub struct Hub {
    /// The hub's URL.
    pub endpoint: String,
    /// The access token, which gated and private repositories need.
    pub token: Option<String>,
    /// The folder that holds one subfolder for each repository.
    pub cache: PathBuf,
    /// Use the cache only.
    pub offline: bool,
}

impl Hub {
    /// Reads `HF_ENDPOINT`, `HF_TOKEN`, `HF_HOME`, `HF_HUB_CACHE` and `HF_HUB_OFFLINE`.
    pub fn from_env() -> Self {
        let var = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let home = var("HF_HOME").map(PathBuf::from).unwrap_or_else(|| {
            let caches = var("XDG_CACHE_HOME").map(PathBuf::from);
            caches
                .unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"))
                .join("huggingface")
        });
        let token = var("HF_TOKEN").or_else(|| std::fs::read_to_string(home.join("token")).ok());
        Self {
            endpoint: var("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: token.map(|token| token.trim().to_owned()),
            cache: var("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from),
            offline: var("HF_HUB_OFFLINE")
                .is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "on" | "yes" | "true")),
        }
    }

    /// The model in the folder `name` if there is one, else the model of that name on the hub.
    pub fn model(&self, name: &str) -> Result<Repo> {
        if Path::new(name).is_dir() {
            return Ok(Repo { name: name.into(), place: Place::Folder });
        }
        ensure!(!Path::new(name).is_file(), "{name} is a file; name the folder that holds the model's files");
        self.repo("models", name, name)
    }

    /// The dataset of that name on the hub.
    pub fn dataset(&self, name: &str) -> Result<Repo> {
        self.repo("datasets", name, &format!("datasets/{name}"))
    }

    fn repo(&self, kind: &str, name: &str, url_path: &str) -> Result<Repo> {
        ensure!(
            name.split('/').count() <= 2 && name.split('/').all(is_plain_name),
            "{name:?} is neither a folder nor a hub name; give an existing folder, or OWNER/NAME"
        );
        let cache = Cache::new(self.cache.join(format!("{kind}--{}", name.replace('/', "--"))));
        let url = format!("{}/{url_path}", self.endpoint.trim_end_matches('/'));
        let remote = (!self.offline).then(|| Remote::new(url, self.token.clone()));
        Ok(Repo { name: name.into(), place: Place::Hub { cache, remote } })
    }
}

/// The files of one model or dataset.
pub struct Repo {
    name: String,
    place: Place,
}

enum Place {
    Folder,
    /// `remote` is `None` when offline.
    Hub {
        cache: Cache,
        remote: Option<Remote>,
    },
}

impl Repo {
    /// The local path of `file`, which is downloaded first if need be.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        let name = &self.name;
        self.optional_file(file)?.with_context(|| match self.place {
            Place::Folder => format!("the folder {name} has no {file}"),
            Place::Hub { remote: None, .. } => {
                format!("{file} of {name} is not in the cache; unset HF_HUB_OFFLINE to download it, or name a local copy")
            }
            Place::Hub { .. } => format!("the hub has no {file} in {name}; check the name"),
        })
    }

    /// Like [`Repo::file`], but a file that the repository lacks is `None`.
    pub fn optional_file(&self, file: &str) -> Result<Option<PathBuf>> {
        // File names can come from a downloaded index, and must stay inside the repository.
        if !file.split('/').all(is_plain_name) {
            bail!("{file:?} is not the name of a file inside {}", self.name);
        }
        let Place::Hub { cache, remote } = &self.place else {
            return Ok(Some(Path::new(&self.name).join(file)).filter(|path| path.is_file()));
        };
        match (cache.look_up(file), remote) {
            (Lookup::Found(path), _) => Ok(Some(path)),
            (Lookup::KnownMissing, _) | (Lookup::Unknown, None) => Ok(None),
            (Lookup::Unknown, Some(remote)) => download::fetch(remote, cache, file)
                .with_context(|| format!("cannot download {file} of {}", self.name)),
        }
    }
}

/// Whether `name` is one path component that needs no escaping in a URL.
fn is_plain_name(name: &str) -> bool {
    name.chars().any(|c| c != '.') && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
