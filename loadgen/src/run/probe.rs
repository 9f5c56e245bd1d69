//! Finds out what a server accepts, with a few tiny requests before the clock starts.
//!
//! Old versions matter most, since they are the baseline, and they reject fields that they do not know.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail};
use datasets::{Filler, Outline};
use reports::text::span;
use runs::sample::ms;
use runs::{Cause, Outcome, redact};

use crate::interrupt::{self, Interrupted};
use crate::plan::{BodyTemplate, Concurrency, Plan};
use crate::protocol::{self, Fields, Protocol};
use crate::send::{EndedRequest, Sender};
use crate::server::{LiveServer, is_unavailable};

/// A server may compile its kernels for its first request. Later, a tiny request has no such excuse.
const FIRST_TIMEOUT: Duration = Duration::from_secs(600);
const LATER_TIMEOUT: Duration = Duration::from_secs(30);
/// It takes prompts of two lengths to tell what the server adds to a prompt from how it counts our words.
const PROMPT_LENS: [u32; 2] = [5, 12];
const OUTPUT_LEN: u32 = 2;
/// OpenAI's newer models, and gateways in front of them, refuse a smaller cap than this.
const GATEWAY_MIN_OUTPUT_LEN: u32 = 16;

/// What every request is to say, if the server accepts it.
#[derive(Clone)]
pub struct RequestOptions {
    pub model: String,
    /// The flag that would change it.
    pub model_flag: &'static str,
    pub protocol: &'static Protocol,
    pub is_streamed: bool,
    /// The temperature and the like. Those among the protocol's optional fields may be left out.
    pub sampling: Fields,
    /// The user's own fields, which are never left out.
    pub extra_body: Fields,
    /// The fields of the request's features, if it has any features. A server may lack them.
    pub features: Option<Fields>,
}

/// What the probe learned about a server.
pub struct Probed {
    pub template: BodyTemplate,
    /// The tokens that the server adds to a prompt, if it added as many to both of ours.
    pub overhead: Option<u32>,
    /// The optional fields that the server rejected.
    pub left_out: Vec<&'static str>,
    /// The server's error, if the request has features and failed.
    pub refusal: Option<String>,
    /// Whether a gateway said that nothing behind it answers.
    pub is_unavailable: bool,
}

pub fn probe(
    server: &LiveServer,
    sender: &Sender,
    options: &RequestOptions,
    filler: &Filler,
) -> Result<Probed> {
    let options = &RequestOptions { model: server.name_in_requests(&options.model), ..options.clone() };
    let output_len = Cell::new(OUTPUT_LEN);
    let attempt = |rejected: &[&str], prompt_len| {
        let send = || {
            send_tiny(
                sender,
                FIRST_TIMEOUT,
                filler,
                options.template(rejected),
                [prompt_len, output_len.get()],
            )
        };
        let ended = send()?;
        let names_minimum =
            body_error(&ended).is_some_and(|message| message.contains(&GATEWAY_MIN_OUTPUT_LEN.to_string()));
        if names_minimum && output_len.replace(GATEWAY_MIN_OUTPUT_LEN) == OUTPUT_LEN {
            send()
        } else {
            Ok(ended)
        }
    };
    let first = attempt(&[], PROMPT_LENS[0])?;
    if interrupt::requested() {
        bail!(Interrupted);
    }
    let is_unavailable = first.status.is_some_and(is_unavailable);
    let (mut rejected, mut last) = (Vec::new(), first.clone());
    while let Some(field) = body_error(&last).and_then(|message| options.suspect(message, &rejected)) {
        rejected.push(field);
        last = attempt(&rejected, PROMPT_LENS[0])?;
    }
    let telling = if body_error(&last).is_some() { &first } else { &last };
    if let Some((_, message)) =
        telling.record.failure().filter(|(cause, _)| options.features.is_some() && *cause != Cause::Connect)
    {
        // The lengths must be counted as on a server that has the features, or the runs would be two scenarios.
        let plain = RequestOptions { features: None, is_streamed: true, ..options.clone() };
        let overhead = probe(server, sender, &plain, filler).ok().and_then(|probed| probed.overhead);
        let refusal = Some(redact::text(message));
        return Ok(Probed {
            template: options.template(&[]),
            overhead,
            left_out: Vec::new(),
            refusal,
            is_unavailable,
        });
    }
    explain_refusal(telling, server, options)?;
    // Only the last dropped field is known to be rejected, so try the others again.
    for field in rejected.clone().iter().rev().skip(1) {
        let fewer: Vec<_> = rejected.iter().copied().filter(|other| other != field).collect();
        let again = attempt(&fewer, PROMPT_LENS[0])?;
        if again.record.completed() {
            (rejected, last) = (fewer, again);
        }
    }
    let added = |EndedRequest { record, .. }: &EndedRequest, len| {
        record.tokens.input.checked_sub(len).filter(|_| record.completed() && !record.tokens.estimated)
    };
    let overhead = match added(&last, PROMPT_LENS[0]) {
        Some(short) => {
            added(&attempt(&rejected, PROMPT_LENS[1])?, PROMPT_LENS[1]).filter(|&long| long == short)
        }
        None => None,
    };
    let template = options.template(&rejected);
    rejected
        .retain(|&field| options.protocol.generation.as_ref().is_none_or(|own| field != own.length_field));
    Ok(Probed { template, overhead, left_out: rejected, refusal: None, is_unavailable })
}

/// Whether a server that has let requests time out still answers a tiny one.
pub fn still_answers(sender: &Sender, filler: &Filler, template: BodyTemplate) -> Result<bool> {
    let request = send_tiny(sender, LATER_TIMEOUT, filler, template, [PROMPT_LENS[0], OUTPUT_LEN])?;
    Ok(!got_no_answer(&request))
}

fn got_no_answer(EndedRequest { record, .. }: &EndedRequest) -> bool {
    matches!(record.outcome, Outcome::Failed { cause: Cause::Timeout, .. } | Outcome::Interrupted)
}

fn send_tiny(
    sender: &Sender,
    timeout: Duration,
    filler: &Filler,
    template: BodyTemplate,
    [prompt_len, output_len]: [u32; 2],
) -> Result<EndedRequest> {
    let sender = Sender { timeouts: sender.timeouts.at_most(timeout), ..sender.clone() };
    let outline = Outline::filler(&[(crate::machine::random_seed(), prompt_len)], output_len);
    let plan = Plan::at_once(vec![outline], Concurrency::Unlimited, filler, template);
    Ok(sender.ask(plan)?.pop().unwrap_or_default())
}

impl RequestOptions {
    /// The fields that change the work, as they were asked for.
    pub fn request_fields(&self) -> Fields {
        self.sampling.clone().into_iter().chain(self.required()).collect()
    }

    /// The fields that are never left out.
    fn required(&self) -> Fields {
        self.extra_body.clone().into_iter().chain(self.features.clone().unwrap_or_default()).collect()
    }

    /// The body without the `rejected` fields. A rejected length field gets its other name.
    fn template(&self, rejected: &[&str]) -> BodyTemplate {
        let protocol = self.protocol;
        let mut fields = Fields::from_iter([("model".into(), self.model.clone().into())]);
        let generation = protocol.generation.as_ref();
        fields.extend(
            generation.filter(|_| self.is_streamed).into_iter().flat_map(|own| (own.stream_fields)()),
        );
        fields.extend(self.sampling.clone());
        fields.retain(|field, _| !rejected.contains(&field.as_str()));
        fields.extend(self.required());
        let length_field = generation.map(|own| {
            own.alternative_length_field
                .filter(|_| rejected.contains(&own.length_field))
                .unwrap_or(own.length_field)
        });
        BodyTemplate { protocol, length_field, fields }
    }

    /// The field to give up next: one that the server's error `message` names, or else any optional one.
    fn suspect(&self, message: &str, rejected: &[&str]) -> Option<&'static str> {
        let (generation, sent) = (self.protocol.generation.as_ref()?, self.template(rejected));
        // A server may ignore a length field that it does not know, so that field is never renamed on a guess.
        let asks_for_other_name = generation
            .alternative_length_field
            .is_some_and(|name| Some(name) != sent.length_field && message.contains(name));
        let can_drop =
            |field: &&str| sent.fields.contains_key(*field) && !self.required().contains_key(*field);
        let mut optional = generation.optional_fields.iter().copied().filter(can_drop);
        let named = optional.clone().find(|field| message.contains(field));
        named.or(asks_for_other_name.then_some(generation.length_field)).or(optional.next())
    }
}

/// The server's message, if it rejected the request's body. TGI does that with an error event under HTTP 200.
fn body_error(request: &EndedRequest) -> Option<&str> {
    let (cause, message) = request.record.failure()?;
    (matches!(request.status, Some(400 | 422)) || is_refusal_in_stream(cause, message)).then_some(message)
}

fn is_refusal_in_stream(cause: Cause, message: &str) -> bool {
    cause == Cause::StreamError && message.contains("validation error")
}

/// Fails if every request would fail for a reason that the user can put right. A busy or broken server is no
/// such reason: its failures are what the run should count. A silent one would only make the run wait.
fn explain_refusal(request: &EndedRequest, server: &LiveServer, options: &RequestOptions) -> Result<()> {
    if got_no_answer(request) {
        let (address, waited) = (server.http.address.public(), span(ms(request.record.closed)));
        bail!(
            "{address} did not finish a test request in {waited}; see its log, or raise --timeout or --budget"
        );
    }
    let is_refusal = |&(cause, message): &(Cause, &str)| {
        matches!(cause, Cause::Rejected | Cause::Connect) || is_refusal_in_stream(cause, message)
    };
    let Some((cause, message)) = request.record.failure().filter(is_refusal) else { return Ok(()) };
    let served: Vec<_> = server.models.iter().map(|model| model.id.as_str()).collect();
    let fix = match request.status {
        _ if cause == Cause::Connect => "check --base-url".into(),
        Some(300..=399) => {
            "a redirect would be timed too, so give --base-url the address that it leads to".into()
        }
        Some(401 | 403) => server.http.key_advice().into(),
        _ if !served.is_empty() && !served.contains(&options.model.as_str()) => {
            format!(
                "give {} one that it serves: {}",
                options.model_flag,
                served[..served.len().min(8)].join(", ")
            )
        }
        Some(404 | 405) => {
            let is_alike =
                |other: &Protocol| other.generation.is_some() == options.protocol.generation.is_some();
            let others = protocol::ALL.iter().filter(|&&other| other != options.protocol && is_alike(other));
            let names: Vec<_> = others.map(|other| other.name()).collect();
            format!("check --base-url and --endpoint, or try --backend {}", names.join(" or "))
        }
        _ => "check --backend, --extra-body and the sampling flags".into(),
    };
    let address = &server.http.address;
    let endpoint = address.endpoint(options.protocol);
    bail!("{} refused a test request to {} ({message}); {fix}", address.public(), endpoint.path())
}
