//! A document goes in, and is posted: to a job's summary, as one comment on GitHub, and to Slack. A change of an
//! alert's state goes out as a notice.
//!
//! Tokens and a webhook's address come from the environment, and no message repeats them.

mod github;
mod http;
mod notices;
mod slack;

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result, bail};
use formats::tell;
use runs::redact::REDACTED;

use crate::render::{self, Block};
use crate::text::{distinct, printable};
pub use github::Thread;

/// GitHub drops a step's summary that is larger.
const MAX_SUMMARY_BYTES: usize = 1 << 20;
const SECRETS: [&str; 3] = ["GITHUB_TOKEN", "GH_TOKEN", "SLACK_WEBHOOK_URL"];

/// Where to post.
pub struct Destinations<'a> {
    pub summary: bool,
    /// The pull request or issue, and the key of our comment on it.
    pub github: Option<(&'a Thread, &'a str)>,
    pub slack: bool,
    /// The URL that gets the JSON of each notice.
    pub webhook: Option<&'a str>,
}

/// What became of the attempt to post to each place that was asked for.
type Outcomes = Vec<(&'static str, Result<String>)>;

impl Destinations<'_> {
    pub fn is_empty(&self) -> bool {
        !self.summary && self.github.is_none() && !self.slack
    }

    /// Posts a comparison. It tries every destination, whatever became of the others.
    pub fn post(&self, blocks: &[Block]) -> Result<()> {
        let mut outcomes = self.post_table(blocks, Thread::comment_and_flag_alarm);
        outcomes.extend(self.slack.then(|| ("Slack", slack::post(blocks))));
        conclude(outcomes)
    }

    /// Posts to the places where a report can stand every night without notifying anyone.
    fn post_table(&self, blocks: &[Block], comment: fn(&Thread, &str, &str) -> Result<String>) -> Outcomes {
        let markdown = render::markdown(blocks);
        let summary = self.summary.then(|| ("the job's summary", summary(&markdown)));
        summary
            .into_iter()
            .chain(self.github.map(|(thread, key)| ("GitHub", comment(thread, key, &markdown))))
            .collect()
    }
}

fn conclude(outcomes: Outcomes) -> Result<()> {
    let mut failures = Vec::new();
    for (place, outcome) in outcomes {
        match outcome {
            Ok(done) => tell!("{}", without_secrets(&done)),
            Err(error) => failures.push(format!("cannot post to {place}: {error:#}")),
        }
    }
    if !failures.is_empty() {
        bail!("{}", without_secrets(&distinct(failures).join(". Also, ")));
    }
    Ok(())
}

fn summary(markdown: &str) -> Result<String> {
    let path = variable("GITHUB_STEP_SUMMARY").context("GITHUB_STEP_SUMMARY is not set; set it to a file")?;
    let append = || {
        let mut file = File::options().create(true).append(true).open(&path)?;
        let room = MAX_SUMMARY_BYTES.saturating_sub(file.metadata()?.len() as usize + 1);
        writeln!(file, "{}", within(markdown, room))
    };
    append().with_context(|| format!("cannot write {path}; correct GITHUB_STEP_SUMMARY"))?;
    Ok("Added to the job's summary.".into())
}

/// A CI system passes a secret that was never set as an empty one.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A server's answer may quote what it was sent. Of a webhook's address, the last part is the secret.
fn without_secrets(text: &str) -> String {
    let secrets = SECRETS.into_iter().filter_map(variable);
    let parts =
        secrets.filter_map(|secret| secret.rsplit('/').find(|part| !part.is_empty()).map(String::from));
    printable(&parts.fold(text.into(), |text: String, secret| text.replace(&secret, REDACTED)))
}

/// As many whole lines of `markdown` as fit in `limit` bytes, with a note if that is not all.
fn within(markdown: &str, limit: usize) -> String {
    const FOLD_END: &str = "\n</details>\n";
    const NOTE: &str = "\n*Cut short to fit. The job's log has all of it.*\n";
    if markdown.len() <= limit {
        return markdown.into();
    }
    let room = limit.saturating_sub(FOLD_END.len() + NOTE.len());
    let end = markdown.as_bytes()[..room].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    let kept = &markdown[..end];
    let is_folded = kept.matches("<details>").count() > kept.matches("</details>").count();
    format!("{kept}{}{NOTE}", if is_folded { FOLD_END } else { "" })
}

#[cfg(test)]
mod tests {
    use super::within;

    #[test]
    fn a_long_text_is_cut_at_a_line_and_its_note_is_not_folded_away() {
        let text = format!("answer\n<details>\n{}</details>\n", "| é | row |\n".repeat(100));
        assert_eq!(within(&text, text.len()), text);
        for limit in 100..130 {
            let cut = within(&text, limit);
            assert!(cut.len() <= limit && cut.contains("row |\n\n</details>\n\n*Cut short"), "{cut}");
        }
    }
}
