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
}

pub fn alert_file(alert: &Regression) -> String {
    format!("alert-{}.html", alert.id())
}

pub fn night_file(night: &NightRef) -> String {
    format!("night-{}.html", night.key)
}

impl Links {
    pub fn new(site: Option<Url>, repository: Option<Url>, job: Option<Url>) -> Self {
        Self { site: site.map(|site| below(&site, [""])), repository, job }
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
