//! Where the site, the repository and the job are, so that posts and pages can link to them.

use reqwest::Url;

use super::blocks::Link;
use crate::nightly::{NightRef, Regression};

pub const INDEX: &str = "index.html";

/// Whatever is not known gets no link.
#[derive(Clone, Default)]
pub struct Links {
    /// What goes before the name of a page, which is nothing within the site itself.
    site: Option<String>,
    repository: Option<Url>,
    job: Option<Url>,
    pub caller: Caller,
}

/// What ran the command. A nightly job keeps its store on a branch, so advice must name the job's way to reach it.
#[derive(Clone, Default)]
pub enum Caller {
    /// Somebody who has the store.
    #[default]
    User,
    /// The nightly script at this path.
    Script(String),
    /// The GitHub action.
    Action,
}

impl Caller {
    /// How to `accept` or `acknowledge` an alert or a version, such as "run report accept A-1 --reason TEXT".
    pub fn how_to(&self, verb: &str, name: &str) -> String {
        match self {
            Self::User => format!("run report {verb} {name} --reason TEXT"),
            Self::Script(path) => format!("run {path} {verb} {name} REASON"),
            Self::Action => format!("run the workflow by hand, with its input \"{verb}\" set to {name}"),
        }
    }
}

pub fn alert_file(alert: &Regression) -> String {
    format!("alert-{}.html", alert.id())
}

pub fn night_file(night: &NightRef) -> String {
    format!("night-{}.html", night.key)
}

impl Links {
    pub fn new(site: Option<Url>, repository: Option<Url>, job: Option<Url>, caller: Caller) -> Self {
        Self { site: site.map(|site| below(&site, [""])), repository, job, caller }
    }

    /// The links that the site's own pages use. A page outlasts the job that wrote it.
    pub fn within_site(&self) -> Self {
        Self { site: Some(String::new()), job: None, ..self.clone() }
    }

    /// The links of a page that need not lead to itself.
    pub fn without_site(&self) -> Self {
        Self { site: None, ..self.clone() }
    }

    pub fn page(&self, file: &str) -> Option<Link> {
        let site = self.site.as_ref()?;
        Some(Link::new(if site.is_empty() { "details" } else { "page" }, format!("{site}{file}")))
    }

    pub fn job(&self) -> Option<Link> {
        Some(Link::new("job", self.job.as_ref()?.as_str()))
    }

    /// GitHub, GitLab and Gitea all answer at this address and the next.
    pub fn commit(&self, id: &str) -> Option<Link> {
        Some(Link::new("commit", below(self.repository.as_ref()?, ["commit", id])))
    }

    pub fn range(&self, alert: &Regression) -> Option<Link> {
        let range = format!("{}...{}", alert.last_good.commit.as_ref()?, alert.first_bad.commit.as_ref()?);
        Some(Link::new("compare", below(self.repository.as_ref()?, ["compare", &range])))
    }
}

/// `url` with more parts to its path, each of them escaped.
fn below<const N: usize>(url: &Url, parts: [&str; N]) -> String {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(parts);
    }
    url.into()
}
