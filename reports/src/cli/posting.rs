//! The flags that say where to post, and what a post can link to.

use clap::Args;
use reqwest::Url;

use crate::post::{Destinations, Thread};
use crate::render::{Caller, Links};

#[derive(Args)]
#[command(next_help_heading = "Posting")]
pub struct PostFlags {
    /// Add the result to the job's summary, the file that GITHUB_STEP_SUMMARY names
    #[arg(long)]
    summary: bool,
    /// Create or update one comment on this pull request or issue, with GITHUB_TOKEN
    #[arg(long, value_name = "OWNER/REPO#N")]
    github: Option<Thread>,
    /// Tells this comment from those of other jobs on the same pull request
    #[arg(long, value_name = "NAME", default_value = "servemark")]
    comment_key: String,
    /// Send the result, or of a night only its news, to the incoming webhook that SLACK_WEBHOOK_URL names
    #[arg(long)]
    slack: bool,
}

impl PostFlags {
    pub fn destinations(&self) -> Destinations<'_> {
        let github = self.github.as_ref().map(|thread| (thread, self.comment_key.as_str()));
        Destinations { summary: self.summary, github, slack: self.slack, webhook: None }
    }
}

/// Where the news of alerts goes.
#[derive(Args)]
#[command(next_help_heading = "Posting")]
pub struct NoticeFlags {
    #[command(flatten)]
    posting: PostFlags,
    /// Post the JSON of each change of state to this URL
    #[arg(long, value_name = "URL", env = "SERVEMARK_WEBHOOK_URL", hide_env_values = true)]
    webhook: Option<String>,
    #[command(flatten)]
    pub links: LinkFlags,
}

impl NoticeFlags {
    pub fn destinations(&self) -> Destinations<'_> {
        Destinations {
            webhook: self.webhook.as_deref().filter(|url| !url.is_empty()),
            ..self.posting.destinations()
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Links")]
pub struct LinkFlags {
    /// Where the site is published, so that a notice can link to its page
    #[arg(long, value_name = "URL", env = "SERVEMARK_SITE_URL", value_parser = web_address)]
    site_url: Option<WebAddress>,
    /// The repository's web address, so that commits become links
    #[arg(long, value_name = "URL", env = "SERVEMARK_REPO_URL", value_parser = web_address)]
    repo_url: Option<WebAddress>,
    /// The web address of this job's log
    #[arg(long, value_name = "URL", env = "SERVEMARK_JOB_URL", value_parser = web_address)]
    job_url: Option<WebAddress>,
    /// The path of the nightly script that runs this command, or "action". The script sets it
    #[arg(long, env = "SERVEMARK_CALLER", hide = true)]
    caller: Option<String>,
}

/// An empty one is none, since a CI system passes a variable that was never set as an empty one.
#[derive(Clone)]
struct WebAddress(Option<Url>);

impl LinkFlags {
    pub fn links(&self) -> Links {
        let [site, repository, job] =
            [&self.site_url, &self.repo_url, &self.job_url].map(|given| given.clone()?.0);
        let caller = match self.caller.as_deref() {
            None | Some("") => Caller::User,
            Some("action") => Caller::Action,
            Some(path) => Caller::Script(path.into()),
        };
        Links::new(site, repository, job, caller)
    }
}

fn web_address(text: &str) -> Result<WebAddress, &'static str> {
    let is_public = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
    };
    match Url::parse(text).ok().filter(is_public) {
        None if !text.is_empty() => Err("give an address that starts with https:// and holds no password"),
        url => Ok(WebAddress(url)),
    }
}
