//! Compares tonight with its base, with the last release and with the history, and collects the suspects.

use std::sync::Arc;

use anyhow::Result;
use formats::pattern;

use super::gap::Gap;
use super::{Check, Standing, Suspect, base};
use crate::compare::{Diff, Options, Side};
use crate::history::{NightRuns, Track};
use crate::text::distinct_by;

/// The night that each track is compared with.
type Bases<'a> = [(&'a NightRuns<'a>, &'a Track)];

/// What a check reads.
pub struct Nights<'a> {
    pub tonight: &'a NightRuns<'a>,
    pub earlier: &'a [NightRuns<'a>],
    /// Tonight's runs with their records.
    pub candidate: Side,
    pub options: &'a Options,
}

impl<'a> Nights<'a> {
    pub fn tracks(&self) -> Vec<&'a Track> {
        let tracks = self.tonight.runs.iter().filter_map(|one| self.options.history.track_of(&one.run));
        distinct_by(tracks.map(Arc::as_ref), |&track| &track.id)
    }
}

impl Check {
    /// Looks for new losses. Where an alert is open, the base is a night that has its loss.
    pub(super) fn judge(&mut self, nights: &Nights, release: Option<&str>) {
        let Nights { tonight, earlier, options, .. } = *nights;
        self.add_unreadable(&nights.candidate.unreadable);
        let (mut bases, mut without_base) = (Vec::new(), Vec::new());
        for track in nights.tracks() {
            match base::newest_usable(track, &tonight.label, earlier, options) {
                Some(night) => bases.push((night, track)),
                None => without_base.push(track),
            }
        }
        let all_runs = tonight.runs.iter().map(|one| &one.run);
        let with_base: Vec<_> =
            all_runs.filter(|run| !without_base.iter().any(|track| track.contains(run))).collect();
        self.gaps.extend(
            without_base
                .iter()
                .filter_map(|track| base::why_none(track, tonight, &with_base, earlier, options)),
        );
        self.based_since =
            bases.iter().map(|(night, _)| night.date).min().filter(|_| without_base.is_empty());

        if let Some((base, diff)) = self.against(&bases, nights) {
            let reason = match &diff {
                Ok(diff) => diff.why_incomparable().map(String::from),
                Err(error) => Some(format!("{error:#}")),
            };
            self.gaps.extend(reason.map(|reason| Gap::NotCompared { base, reason }));
            self.against_base = diff.ok();
        }
        let base_of = |track: &Track| bases.iter().find(|base| base.1.id == track.id).map(|base| base.0);
        self.add(Suspect::in_diff(self.against_base.as_ref(), &options.history, tonight, earlier, base_of));
        let earlier_alerts: Vec<_> = self
            .alerts
            .iter()
            .filter(|alert| alert.seen.key != self.night.key)
            .map(|alert| alert.number)
            .collect();
        self.add(Suspect::in_history(&options.history, tonight, &earlier_alerts));
        if let Some(release) = release.filter(|&release| release != tonight.label) {
            self.judge_release(release, &bases, nights);
        }
    }

    /// Shows what the unresolved alerts of earlier nights add up to, against the last night before them.
    pub(super) fn compare_with_last_good(&mut self, nights: &Nights) {
        let before_alerts = |track: &'_ Track| {
            let unresolved =
                self.alerts.iter().filter(|alert| alert.is_unresolved() && alert.seen.key != self.night.key);
            let oldest = unresolved
                .filter(|alert| alert.touches(&track.id))
                .min_by_key(|alert| alert.last_good.date)?;
            nights.earlier.iter().find(|night| night.reference().key == oldest.last_good.key)
        };
        let tracks = nights.tracks();
        if tracks.iter().any(|track| before_alerts(track).is_some()) {
            let usual =
                |track| base::newest_usable(track, &nights.tonight.label, nights.earlier, nights.options);
            let bases: Vec<_> = tracks
                .iter()
                .filter_map(|&track| Some((before_alerts(track).or_else(|| usual(track))?, track)))
                .collect();
            self.before_alerts = self.against(&bases, nights).and_then(|(_, diff)| diff.ok());
        }
    }

    /// The comparison with `bases`, and the label of the one that names it: the oldest that an alert points to, or else
    /// the newest.
    fn against(&mut self, bases: &Bases, nights: &Nights) -> Option<(String, Result<Diff>)> {
        let is_last_good = |night: &&NightRuns| {
            self.alerts
                .iter()
                .any(|alert| alert.is_unresolved() && alert.last_good.key == night.reference().key)
        };
        let all = || bases.iter().map(|(night, _)| *night);
        let named = all()
            .filter(is_last_good)
            .min_by_key(|night| night.date)
            .or(all().max_by_key(|night| night.date))?;
        let mut base = Side { name: named.name_beside(nights.tonight), ..Side::default() };
        for (night, track) in bases {
            night.only(track).runs.into_iter().for_each(|one| base.add(one));
            base.warnings.extend(
                (night.label != named.label)
                    .then(|| format!("[{}] is compared with {}.", track.name, night.label)),
            );
        }
        Some((named.label.clone(), self.compare(base, named, nights)))
    }

    fn judge_release(&mut self, release: &str, bases: &Bases, nights: &Nights) {
        let Nights { tonight, earlier, options, .. } = *nights;
        let Some(night) = night_of_release(release, earlier) else {
            return self
                .remarks
                .push(format!("No night measured the release {release}, so it is not compared."));
        };
        if bases
            .iter()
            .map(|(base, _)| *base)
            .max_by_key(|base| base.date)
            .is_some_and(|newest| std::ptr::eq(newest, night))
        {
            return;
        }
        if night.label != release {
            self.remarks
                .push(format!("{} stands in for {release}, as the first night after it.", night.label));
        }
        // A release that ran other scenarios is no error, since suites change.
        let diff =
            self.compare(Side::read(night.name_beside(tonight), night.runs.iter().copied()), night, nights);
        self.release = diff.map_err(|error| self.remarks.push(format!("{error:#}."))).ok();
        // Whoever accepted a later version, or has an alert since, knows that the release was faster.
        let was_accepted =
            earlier.iter().chain([tonight]).any(|later| later.date > night.date && later.is_accepted());
        let has_alert = |track: &Track| {
            let mut since = self
                .alerts
                .iter()
                .filter(|alert| alert.seen.date > night.date && alert.seen.key != self.night.key);
            since.any(|alert| alert.stands() && alert.touches(&track.id))
        };
        let base_of = |track: &Track| {
            (!was_accepted && !has_alert(track) && night.only(track).client_kept_up()).then_some(night)
        };
        self.add(Suspect::in_diff(self.release.as_ref(), &options.history, tonight, earlier, base_of));
    }

    fn compare(&mut self, base: Side, night: &NightRuns, nights: &Nights) -> Result<Diff> {
        self.add_unreadable(&base.unreadable);
        let tonight = Side { name: nights.tonight.name_beside(night), ..nights.candidate.clone() };
        Diff::of(&base, &[tonight], nights.options)
    }

    /// Adds the suspects that are news: at most one for each track, and none if tonight was accepted.
    fn add(&mut self, mut suspects: Vec<Suspect>) {
        let earlier_alerts = || self.alerts.iter().filter(|alert| alert.seen.key != self.night.key);
        suspects.retain(|suspect| {
            !self.is_accepted() && !earlier_alerts().any(|alert| suspect.is_known_from(alert))
        });
        for suspect in suspects {
            match self.suspects.iter_mut().find(|known| known.track.id == suspect.track.id) {
                Some(known) if known.standing == Standing::Doubtful && suspect.standing.is_alarm() => {
                    *known = suspect
                }
                Some(_) => {}
                None => self.suspects.push(suspect),
            }
        }
    }
}

/// A job seldom runs on the very commit of a tag, but `git describe` names the later ones after it.
fn night_of_release<'a>(release: &str, nights: &'a [NightRuns<'a>]) -> Option<&'a NightRuns<'a>> {
    let follows = |night: &&NightRuns| {
        night.label.strip_prefix(release).is_some_and(|rest| pattern!(r"^-\d+-g").is_match(rest))
    };
    nights.iter().rfind(|night| night.label == release).or_else(|| nights.iter().find(follows))
}
