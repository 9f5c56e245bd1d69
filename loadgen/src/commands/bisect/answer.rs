//! What a search found, in each format.

use anyhow::Result;
use reports::compare::Diff;
use reports::render::Format;
use serde_json::{Value, json};

use super::journal::Journal;
use super::search::{self, Finding};

pub struct Answer<'a> {
    pub versions: &'a [String],
    pub journal: &'a Journal,
    /// The last good version against the first bad one or, with no loss, the ends of the range.
    pub diff: Option<Diff>,
    pub out_of_time: bool,
}

impl Answer<'_> {
    /// The last good version, and the versions of which one brought the loss.
    fn suspects(&self) -> Option<(&String, &[String])> {
        let (good, bad) = search::bounds(&self.journal.findings(self.versions))?;
        Some((&self.versions[good], &self.versions[good + 1..=bad]))
    }

    pub fn first_bad(&self) -> Option<&String> {
        self.suspects().and_then(|(_, suspects)| suspects.first().filter(|_| suspects.len() == 1))
    }

    /// Whether the first bad version raised an alarm against the last good one too.
    fn confirmed(&self) -> bool {
        self.suspects().is_some() && self.diff.as_ref().is_some_and(|diff| diff.verdict().is_alarm())
    }

    /// Says what was compared, since that may not have been the two ends of the range.
    fn why_not_found(&self) -> String {
        let findings = self.versions.iter().zip(self.journal.findings(self.versions));
        let (skipped, started): (Vec<_>, Vec<_>) =
            findings.partition(|(_, found)| *found == Some(Finding::Skipped));
        let [(oldest, _), .., (newest, finding)] = started[..] else {
            return "fewer than two versions start".into();
        };
        let compared = match finding {
            Some(Finding::Undecided) => format!("{newest} against {oldest} was inconclusive"),
            _ => format!("{newest} raised no alarm against {oldest}"),
        };
        if skipped.is_empty() {
            return compared;
        }
        let skipped: Vec<_> = skipped.into_iter().map(|(version, _)| version.as_str()).collect();
        format!("{} did not start, so a loss there would go unseen; {compared}", skipped.join(", "))
    }

    fn sentence(&self) -> (&'static str, String) {
        let resume = "the budget ended; run the command again to go on";
        match self.suspects() {
            None if self.out_of_time => ("UNFINISHED", resume.into()),
            None => ("NOT FOUND", self.why_not_found()),
            Some((_, [bad])) if self.confirmed() => ("FIRST BAD", bad.clone()),
            Some((good, [bad])) if self.out_of_time => {
                ("FIRST BAD", format!("{bad}, not yet confirmed against {good}: {resume}"))
            }
            Some((good, [bad])) => (
                "FIRST BAD",
                format!(
                    "{bad}, though against {good} alone it raised no alarm: the loss may have built up over several versions"
                ),
            ),
            Some((good, suspects)) => {
                let why = if self.out_of_time { resume } else { "those between were skipped or undecided" };
                let last = &suspects[suspects.len() - 1];
                (
                    "NARROWED",
                    format!("one of the {} versions after {good} up to {last}; {why}", suspects.len()),
                )
            }
        }
    }

    pub fn render(&self, format: Format) -> Result<String> {
        let (word, sentence) = self.sentence();
        if format == Format::Json {
            let diff = self.diff.as_ref().map(|diff| format.render(diff)).transpose()?;
            let diff = diff.map(|diff| serde_json::from_str::<Value>(&diff)).transpose()?;
            let answer = json!({
                "first_bad": self.first_bad(),
                "last_good": self.suspects().map(|(good, _)| good),
                "suspects": self.suspects().map_or(&[][..], |(_, suspects)| suspects),
                "confirmed": self.confirmed(),
                "finished": !self.out_of_time,
                "metric": self.journal.loss.as_ref().map(|(metric, _)| metric),
                "headline": format!("{word}: {sentence}"),
                "steps": self.journal.steps,
                "causes": diff.as_ref().map_or(&json!([]), |diff| &diff["causes"]),
                "diff": diff,
            });
            return Ok(format!("{answer:#}\n"));
        }
        let steps = self
            .versions
            .iter()
            .filter_map(|version| self.journal.steps.iter().find(|step| step.version == *version));
        let rows = steps.map(|step| {
            vec![step.version.clone(), format!("{:?}", step.finding).to_lowercase(), step.headline.clone()]
        });
        let table = (&["Version", "Finding", "Against the oldest"][..], rows.collect());
        format.listing((word, &sentence), table, self.diff.as_ref())
    }
}
