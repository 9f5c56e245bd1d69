//! The JSON of a regression's record.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::causes::Cause;
use crate::nightly::{Commit, Confidence, Effect, Event, Regression, State};

/// What `report alerts` prints.
#[derive(Serialize)]
pub struct AlertsJson<'a> {
    pub alerts: Vec<AlertJson<'a>>,
}

/// One regression.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Alert")]
pub struct AlertJson<'a> {
    /// Such as `A-7`.
    id: String,
    /// Where it stands.
    state: State,
    /// Its scenarios and its leading effect.
    headline: String,
    /// The label of the first night that has it.
    first_bad: &'a str,
    /// The label of the last night that does not.
    last_good: &'a str,
    /// When the first bad night began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    since: Timestamp,
    /// How sure it is.
    proof: Confidence,
    /// The id of the commit that brought it, once that is known.
    commit: Option<&'a str>,
    /// Each commit that may have brought it.
    commits: &'a [Commit],
    /// What `loadgen explain` found.
    causes: &'a [Cause],
    /// The server's flags, variables and packages that changed with it.
    differences: &'a [Cause],
    /// Each metric that got worse, in each scenario.
    effects: Vec<EffectJson<'a>>,
    /// Each change of its state.
    events: Vec<EventJson<'a>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Effect")]
struct EffectJson<'a> {
    /// The scenario's name in its suite, or else its title.
    scenario: &'a str,
    /// The metric's name.
    metric: &'a str,
    /// The signed change, which a base of zero does not have.
    change_percent: Option<f64>,
    /// The metric's value without the regression.
    before: f64,
    /// Its value with the regression.
    after: f64,
    /// Whether this effect is gone.
    recovered: bool,
    /// Whether the server was our simulated engine.
    simulated: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Event")]
pub struct EventJson<'a> {
    /// The state that it led to.
    state: State,
    /// When it was recorded.
    #[schemars(with = "String", extend("format" = "date-time"))]
    at: Timestamp,
    /// The night whose check made the change, or whose label was accepted.
    label: Option<&'a str>,
    /// Who made the change, unless a check did.
    by: Option<&'a str>,
    /// Why it was made.
    reason: Option<&'a str>,
}

impl<'a> AlertJson<'a> {
    pub fn new(alert: &'a Regression) -> Self {
        Self {
            id: alert.id(),
            state: alert.state(),
            headline: alert.headline(),
            first_bad: &alert.first_bad.label,
            last_good: &alert.last_good.label,
            since: alert.first_bad.date,
            proof: alert.confidence,
            commit: alert.commit().map(|commit| commit.id.as_str()),
            commits: &alert.search.suspects,
            causes: alert.explanation.as_ref().map_or(&[], |explanation| &explanation.causes),
            differences: &alert.differences,
            effects: alert.effects.iter().map(EffectJson::new).collect(),
            events: alert.events.iter().map(EventJson::new).collect(),
        }
    }
}

impl<'a> EffectJson<'a> {
    fn new(effect: &'a Effect) -> Self {
        Self {
            scenario: &effect.scenario,
            metric: &effect.metric,
            change_percent: effect.change_percent(),
            before: effect.before,
            after: effect.after,
            recovered: effect.recovered_at.is_some(),
            simulated: effect.simulated,
        }
    }
}

impl<'a> EventJson<'a> {
    pub fn new(event: &'a Event) -> Self {
        Self {
            state: event.state,
            at: event.at,
            label: event.night.as_ref().map(|night| night.label.as_str()),
            by: event.by.as_deref(),
            reason: event.reason.as_deref(),
        }
    }
}
