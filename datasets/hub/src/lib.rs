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
    /// Reads the variables that Python's `huggingface_hub` does, under their old names too.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// The same, with each variable's value from `lookup`.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let var = |name| lookup(name).filter(|value| !value.is_empty());
        let user_home = var("HOME").map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default();
        // A Dockerfile or a unit file leaves `~` as it is.
        let path = |name| {
            var(name).map(|value| {
                Path::new(&value).strip_prefix("~").map_or((&value).into(), |rest| user_home.join(rest))
            })
        };
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let saved_token =
            || std::fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok();
        let is_on = |name| {
            var(name)
                .is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "on" | "yes" | "true"))
        };
        let token = if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
            None
        } else {
            var("HF_TOKEN").or_else(|| var("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token)
        };
        Self {
            endpoint: var("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: token.map(|token| token.trim().to_owned()),
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            offline: is_on("HF_HUB_OFFLINE"),
        }
    }

    /// The model in the folder `name` if there is one, else the model of that name on the hub.
    pub fn model(&self, name: &str) -> Result<Repo> {
        if Path::new(name).is_dir() {
            return Ok(Repo { name: name.into(), place: Place::Folder });
        }
        ensure!(!Path::new(name).is_file(), "{name} is a file; name the folder that holds the model's files");
        self.repo("models", name, name, "main")
    }

    /// The dataset of that name on the hub.
    pub fn dataset(&self, name: &str) -> Result<Repo> {
        self.dataset_at(name, "main")
    }

    /// The same, at another `revision` than `main`.
    pub fn dataset_at(&self, name: &str, revision: &'static str) -> Result<Repo> {
        self.repo("datasets", name, &format!("datasets/{name}"), revision)
    }

    fn repo(&self, kind: &str, name: &str, url_path: &str, revision: &'static str) -> Result<Repo> {
        ensure!(
            name.split('/').count() <= 2 && name.split('/').all(is_plain_name),
            "{name:?} is neither a folder nor a hub name; give an existing folder, or OWNER/NAME"
        );
        let cache = Cache::new(self.cache.join(format!("{kind}--{}", name.replace('/', "--"))), revision);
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
            Place::Hub { .. } => format!("{name} is on the hub, but has no {file}; name a repository or a folder that has one"),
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
            (Lookup::KnownMissing, _) => Ok(None),
            (Lookup::Unknown, None) => Ok(cache.in_only_snapshot(file)),
            (Lookup::Unknown, Some(remote)) => download::fetch(remote, cache, file)
                .with_context(|| format!("cannot download {file} of {}", self.name)),
        }
    }
}

/// Whether `name` is one path component that needs no escaping in a URL.
fn is_plain_name(name: &str) -> bool {
    name.chars().any(|c| c != '.') && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
