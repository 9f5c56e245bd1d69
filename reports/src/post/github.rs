//! One comment on a pull request or an issue, found again by a marker that readers do not see.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use formats::pattern;
use reqwest::blocking::Client;
use reqwest::header::HeaderValue;
use reqwest::{Method, StatusCode, Url};
use serde_json::{Value, json};

use super::http::{self, Answer};
use super::{variable, within, without_secrets};

const API: &str = "https://api.github.com";
const API_VERSION: &str = "2022-11-28";
/// The limit is in characters, so as many bytes are always within it.
const MAX_COMMENT_BYTES: usize = 65_536;
/// Ten thousand comments, and the end of a list that leads back to itself.
const MAX_PAGES: usize = 100;

/// A pull request or an issue. GitHub numbers both alike, and keeps their comments in one place.
#[derive(Clone)]
pub struct Thread {
    repository: String,
    number: u64,
}

struct Api {
    root: Url,
    client: Client,
    authorization: HeaderValue,
}

impl FromStr for Thread {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = pattern!(r"^([A-Za-z0-9_-]+/[A-Za-z0-9_.-]+)#([0-9]+)$").captures(text.trim());
        let thread = found
            .and_then(|found| Some(Self { repository: found[1].into(), number: found[2].parse().ok()? }));
        let is_plain =
            |thread: &Self| !thread.repository.ends_with("/.") && !thread.repository.ends_with("/..");
        thread.filter(is_plain).ok_or("write it as OWNER/REPO#NUMBER, such as 'acme/server#12'")
    }
}

impl Thread {
    /// Updates our comment with this key, or makes it.
    pub fn comment(&self, key: &str, markdown: &str) -> Result<String> {
        self.write(key, markdown, None)
    }

    /// The same for a comparison. An edit notifies nobody, so a new alarm gets a short comment of its own too.
    pub fn comment_and_flag_alarm(&self, key: &str, markdown: &str) -> Result<String> {
        self.write(key, markdown, alarm_in(markdown))
    }

    fn write(&self, key: &str, markdown: &str, alarm: Option<&str>) -> Result<String> {
        let api = Api::from_environment()?;
        let marker = format!("<!-- servemark {} -->\n", runs::legacy::comment_id(key));
        let body = json!({"body": marker.clone() + &within(markdown, MAX_COMMENT_BYTES - marker.len())});
        let Self { repository, number } = self;
        // Each attempt looks first: one whose answer was lost may have made the comment.
        http::with_retries(|| {
            if let Some((id, before)) = self.find(&api, &marker)? {
                let answer = api.call(
                    Method::PATCH,
                    api.url(&format!("repos/{repository}/issues/comments/{id}")),
                    Some(&body),
                )?;
                // Someone may have deleted it just now.
                if answer.status != StatusCode::NOT_FOUND {
                    self.accepted(&answer)?;
                    if let Some(line) = alarm.filter(|_| alarm_in(&before).is_none()) {
                        let notice =
                            json!({"body": format!("{line}\n\nThe earlier comment has the figures.")});
                        self.accepted(&api.call(Method::POST, self.comments(&api), Some(&notice))?)?;
                    }
                    return Ok(format!("Updated the comment on {repository}#{number}."));
                }
            }
            let made = self.accepted(&api.call(Method::POST, self.comments(&api), Some(&body))?)?;
            // A client that follows a 301 turns its POST into a GET, which succeeds and posts nothing.
            ensure!(!made.is_array(), "{repository} has moved; give --github its new name");
            Ok(format!("Commented on {repository}#{number}."))
        })
    }

    fn comments(&self, api: &Api) -> Url {
        api.url(&format!("repos/{}/issues/{}/comments", self.repository, self.number))
    }

    /// The id and the text of the first comment that opens with `marker` and is ours. Anyone can type the marker.
    fn find(&self, api: &Api, marker: &str) -> Result<Option<(u64, String)>> {
        let mut url = self.comments(api);
        url.set_query(Some("per_page=100"));
        for _ in 0..MAX_PAGES {
            let answer = api.call(Method::GET, url, None)?;
            let page = self.accepted(&answer)?;
            let comments =
                page.as_array().context("its answer is no list of comments; check GITHUB_API_URL")?;
            for comment in comments {
                let is_marked =
                    comment["body"].as_str().is_some_and(|body| body.starts_with(marker.trim_end()));
                if is_marked && api.wrote(comment)? {
                    return Ok(comment["id"].as_u64().zip(comment["body"].as_str().map(String::from)));
                }
            }
            let link = answer
                .header("link")
                .and_then(|links| pattern!(r#"<([^>]+)>\s*;\s*rel="next""#).captures(links));
            let Some(next) = link.and_then(|link| api.root.join(&link[1]).ok()) else { return Ok(None) };
            ensure!(
                next.origin() == api.root.origin(),
                "its next page is on another host, which gets no token; check GITHUB_API_URL"
            );
            url = next;
        }
        bail!("it has over {MAX_PAGES} pages of comments; choose another issue")
    }

    fn accepted(&self, answer: &Answer) -> Result<Value> {
        let json: Value = serde_json::from_str(&answer.body).unwrap_or_default();
        let fix = match answer.status {
            status if status.is_success() => return Ok(json),
            StatusCode::UNAUTHORIZED => "set GITHUB_TOKEN to a token that is valid",
            StatusCode::FORBIDDEN => {
                "give the token `pull-requests: write` or `issues: write`; a fork's pull request gets neither, so use --summary there"
            }
            StatusCode::NOT_FOUND => "check --github, and that the token can see the repository",
            StatusCode::GONE => "the issue was deleted, or issues are off; choose another",
            _ => "check --github and GITHUB_API_URL",
        };
        let said = without_secrets(json["message"].as_str().unwrap_or("no reason given"));
        bail!("{}#{} answered {} ({said:.200}); {fix}", self.repository, self.number, answer.status)
    }
}

/// The answer that opens a comment, if it is an alarm.
fn alarm_in(markdown: &str) -> Option<&str> {
    let answer = markdown.lines().find(|line| line.starts_with("**"))?;
    ["**REGRESSION", "**SUSPECTED"].iter().any(|word| answer.starts_with(word)).then_some(answer)
}

impl Api {
    fn from_environment() -> Result<Self> {
        let token = variable("GITHUB_TOKEN").or_else(|| variable("GH_TOKEN"));
        let token = token.context("GITHUB_TOKEN is not set; in a workflow, set it to ${{ github.token }}")?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}"))
            .context("GITHUB_TOKEN holds a character that no token has; set it again")?;
        authorization.set_sensitive(true);
        let root = variable("GITHUB_API_URL").unwrap_or_else(|| API.into());
        let root = Url::parse(&root).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let root = root.with_context(|| format!("GITHUB_API_URL is no URL; write it like {API}"))?;
        Ok(Self { client: http::client(&root)?, root, authorization })
    }

    /// GitHub Enterprise Server has its API under a path.
    fn url(&self, path: &str) -> Url {
        let mut url = self.root.clone();
        url.set_path(&format!("{}/{path}", self.root.path().trim_end_matches('/')));
        url
    }

    fn call(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Answer> {
        let request = (self.client.request(method, url))
            .header("authorization", self.authorization.clone())
            .header("accept", "application/vnd.github+json")
            .header("x-github-api-version", API_VERSION);
        http::send(if let Some(body) = body { request.json(body) } else { request })
    }

    /// A workflow's token may not ask who it is, and its comments are a bot's.
    fn wrote(&self, comment: &Value) -> Result<bool> {
        let answer = self.call(Method::GET, self.url("user"), None)?;
        let me: Value = serde_json::from_str(&answer.body).unwrap_or_default();
        Ok(match me["login"].as_str().filter(|_| answer.status.is_success()) {
            Some(login) => comment["user"]["login"] == login,
            None => comment["user"]["type"] != "User",
        })
    }
}
