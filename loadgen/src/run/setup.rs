//! Everything that happens between a server being ready and the clock starting.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use datasets::{Filler, Outline, Tokenizer};
use formats::tell;
use hyper::header::HeaderName;
use reports::text::count;
use runs::{Run, SCHEMA, Shard, Tool, Workload};

use super::probe::{Probed, RequestOptions, probe};
use super::prompts::{Limits, Prompts, Selection};
use super::session::Session;
use super::settle::settle;
use super::{NotTried, Runner, prefix_cache};
use crate::machine::{self, random_seed};
use crate::plan::{
    self, Adapters, BodyBuilder, BodyTemplate, Concurrency, Deadline, Plan, Planner, arrivals,
};
use crate::protocol::{self, Fields, Protocol};
use crate::send::{Ending, Sender, Timeouts};
use crate::server::{LiveServer, Warming};
use crate::spec::features::HANG_UP_EVERY;
use crate::spec::{BusyPoll, Feature, LoraAssignment, Resolved, Threads};

/// This many warm-up requests are open at once, where no cap says otherwise.
const WARM_UP_CONCURRENCY: usize = 32;
/// One thread reads this many tokens a second, or this many streams, with room to spare.
const TOKENS_FOR_A_THREAD: f64 = 20_000.0;
const STREAMS_FOR_A_THREAD: usize = 256;
const MAX_AUTO_THREADS: usize = 16;
const PROBE_PAUSE: Duration = Duration::from_millis(250);

/// A server that has been probed and warmed up, and what to send to it.
pub struct Setup<'a> {
    pub server: &'a LiveServer,
    pub sender: Sender,
    pub planner: Planner,
    pub tokenizer: Arc<Tokenizer>,
    /// Whether to say nothing while sending, since the command shows its own progress.
    pub is_quiet: bool,
    /// Whether the result file lists every request, so that a long run must keep them all in memory.
    pub needs_every_record: bool,
    /// The run as it is stored when it begins, with no records or figures.
    pub run: Run,
}

impl Runner {
    /// Probes the server, draws the prompts for it, and warms it up.
    pub fn set_up<'a>(&mut self, server: &'a LiveServer) -> Result<Setup<'a>> {
        self.set_up_with(server, server.warming.filter(|_| !server.has_served.load(Relaxed)))
    }

    /// `warming` is given if the server has just started.
    fn set_up_with<'a>(&mut self, server: &'a LiveServer, mut warming: Option<Warming>) -> Result<Setup<'a>> {
        let earlier_prompts = self.prompts.take();
        let (spec, options) = (&self.spec, self.request_options(server)?);
        let (protocol, model) = (options.protocol, &options.model);
        let mut sender = self.sender(server, &options)?;
        let mut prompts = Prompts::load(&spec.server, server.tokenizer_names(model), earlier_prompts)?;
        let began = Instant::now();
        let probed = probe(server, &sender, &options, &prompts.filler);
        server.check_emulation()?;
        let mut probed = probed?;
        // A router that we started is healthy before its workers are.
        while let Some(warming) = &mut warming
            && probed.is_unavailable
            && began.elapsed() < warming.time_left
        {
            warming.may_have_workers = true;
            std::thread::sleep(PROBE_PAUSE);
            probed = probe(server, &sender, &options, &prompts.filler)?;
        }
        if let Some(reason) = probed.refusal.clone().filter(|_| !self.sends_refused) {
            self.prompts = Some(prompts);
            bail!(NotTried { features: spec.active_features, reason });
        }
        let overhead = probed.overhead.unwrap_or_else(|| prompts.tokenizer.special_tokens());
        let context_len = server
            .context_len(model)
            .map(|tokens| tokens.saturating_sub(spec.active_features.added_tokens()));
        let limits = match (context_len, &protocol.generation) {
            (context_len, Some(_)) => Limits { context_len, max_input_len: server.max_input_len(), overhead },
            // With no reply to make room for, a prompt may fill the context.
            (context_len, None) => Limits { context_len: None, max_input_len: context_len, overhead },
        };
        let drawn = prompts.draw(&self.dataset, spec, limits)?;
        let (filler, shard) = (&prompts.filler, spec.load.shard.unwrap_or(Shard::WHOLE));
        let mut notes = self.notes(server, &prompts, &drawn, &probed);
        let lengths_are_estimates = self.lengths_are_estimates(&prompts, &drawn, &probed);
        let (arrivals, concurrency) =
            (arrivals::for_spec(spec, &drawn.outlines)?, Concurrency::for_spec(spec));
        let (count, shards, mut outlines) = (arrivals.len(), shard.count(), drawn.outlines);
        ensure!(count >= shards, "{count} prompts are too few for {shards} shards; raise --num-prompts");
        if count < outlines.len() {
            notes.push(format!("--duration took in {count} of the {} recorded arrivals.", outlines.len()));
            outlines = outlines[..count].to_vec().into();
        }
        let repeats = spec.num_prompts().is_none() && !spec.dataset()?.is_verbatim();
        let deadline = match spec.soak() {
            Some(soak) => Some(Deadline { at: soak.duration, repeats: true, lap: soak.lap }),
            None => spec.deadline(&arrivals)?.map(|at| Deadline { at, repeats, lap: Duration::ZERO }),
        };

        let (template, is_logged) = (probed.template, self.dataset.logged().is_some());
        let overrides = if is_logged { spec.log_overrides() } else { Fields::new() };
        let request_fields = &if is_logged { overrides.clone() } else { options.request_fields() };
        let mut builder = BodyBuilder {
            overhead,
            overrides,
            adapters: self.adapters(server)?,
            features: spec.active_features,
            ..BodyBuilder::plain(template.clone(), filler)
        };
        let repeats_prompts =
            (deadline.is_some() && repeats) || outlines.iter().any(|outline| outline.lap > 0);
        notes.extend(prefix_cache::avoid(spec, server, &mut builder, repeats_prompts, &outlines));
        let planner =
            Planner { outlines, arrivals: arrivals.into(), concurrency, deadline, builder: builder.into() };
        let Planner { outlines, arrivals, builder, .. } = &planner;
        sender.threads = threads(spec.load.client_threads, &planner, server);

        let conversations = outlines.iter().map(|outline| outline.write(filler));
        let parameters = template.fields.iter().filter(|_| !is_logged).chain(&builder.overrides);
        let parameters = parameters
            .filter(|(name, _)| *name != "cache_salt")
            .map(|(name, value)| (name.clone(), value.clone()));
        let workload = Workload {
            description: self.dataset.description(),
            num_prompts: Some(count),
            num_warmups: Some(spec.num_warmups()),
            seed: Some(spec.load.seed),
            plan_hash: Some(plan::hash(conversations, arrivals, concurrency, protocol, request_fields)),
            start_at: spec.load.start_at,
            salt: builder.salt,
            tokenizer: prompts.tokenizer.name().map(String::from),
            endpoint: Some(sender.route(protocol).path.path().into()),
            parameters: parameters.collect(),
            dropped: drawn.dropped,
            slos: spec.slos(),
            features: (!spec.active_features.is_plain()).then(|| spec.active_features.to_string()),
            deadline_s: deadline.map(|deadline| deadline.at.as_secs_f64()),
            price_per_hour: spec.output.price_per_hour,
            target_rate: None,
            steady_only: spec.load.steady_only,
            notes,
        };
        let mut stored_spec = spec.stored();
        // The default of this setting depends on the command, so a run stores what it came to.
        if protocol.generation.is_some() && !is_logged {
            stored_spec.set("ignore_eos", options.sampling.contains_key("ignore_eos"));
        }
        let mut run = Run {
            schema: SCHEMA,
            id: runs::random_id(),
            label: spec.output.label_for(server.info.version.as_deref()),
            tool: Tool { name: "servemark".into(), version: Some(env!("CARGO_PKG_VERSION").into()) },
            scenario: spec.scenario(&Resolved {
                model,
                protocol,
                request_fields,
                dataset: &self.dataset,
                arrivals,
            })?,
            spec: Some(stored_spec),
            workload,
            server: server.info.clone(),
            machine: machine::describe(),
            metadata: spec.output.metadata.iter().cloned().collect(),
            shard: spec.load.shard,
            ..Run::default()
        };
        if lengths_are_estimates {
            run.scenario.mark_lengths_as_estimates();
        }
        run.redact();
        if let Some(warming) =
            warming.filter(|warming| !warming.steady_for().is_zero() && !probed.is_unavailable)
        {
            let warming = Warming { time_left: warming.time_left.saturating_sub(began.elapsed()), ..warming };
            match settle(warming, &sender, &outlines[0], concurrency, filler, &template)? {
                Some(note) => run.workload.notes.push(note),
                // A probe may have gone to a worker that was not up yet.
                None if probed.overhead.is_none() => {
                    self.prompts = Some(prompts);
                    return self.set_up_with(server, None);
                }
                None => {}
            }
        }
        // A start counts once, however many scenarios it serves. One on an emulated GPU loads and compiles no model,
        // which is most of a real start.
        if server.has_served.swap(true, Relaxed) || spec.server.emulate_gpu.is_some() {
            run.server.startup_s = None;
        }
        let warmed = self.warm_up(&sender, outlines, filler, template);
        server.check_emulation()?;
        warmed?;
        // Probes and warm-ups are sent without ids, or they would share those of measured requests.
        sender.id_prefix = spec.server.request_id_prefix.clone();
        let session_header = spec.server.session_header.as_ref().map(HeaderName::try_from).transpose()?;
        sender.session_header = session_header.map(|name| (name, run.id.clone()));
        let tokenizer = self.prompts.insert(prompts).tokenizer.clone();
        let needs_every_record = spec.output.save_detailed;
        Ok(Setup { server, sender, planner, tokenizer, is_quiet: self.is_quiet, needs_every_record, run })
    }

    fn request_options(&self, server: &LiveServer) -> Result<RequestOptions> {
        let (settings, address) = (&self.spec.server, &server.http.address);
        // The built-in engine is asked for its name, since --engine-args may have overruled these flags.
        let named =
            settings.served_model_name.as_ref().or(settings.model.as_ref()).filter(|_| !server.is_built_in);
        let logged = self.dataset.logged();
        let logged_model = logged
            .and_then(|log| log.model.as_ref())
            .filter(|_| settings.served_model_name.is_none() && settings.lora_modules.is_empty());
        let model =
            logged_model.or(named).or(server.models.first().map(|model| &model.id)).with_context(|| {
                let (url, route) = (address.public(), address.in_api("/models"));
                format!(
                    "{url} lists no model at {}; check --base-url, or name one with --model",
                    route.path()
                )
            })?;
        let protocol = self.spec.protocol_for(address, &self.dataset)?;
        let protocol = logged.and_then(|log| Protocol::for_path(log.path)).unwrap_or(protocol);
        let features = self.spec.active_features;
        Ok(RequestOptions {
            model: model.clone(),
            model_flag: if logged.is_some() { "--served-model-name" } else { "--model" },
            protocol,
            is_streamed: self.spec.is_streamed(protocol),
            sampling: self.spec.sampling_fields(protocol, server.is_built_in),
            extra_body: self.spec.sampling.extra_body.clone(),
            features: (!features.is_plain()).then(|| features.fields(protocol.takes_messages)),
        })
    }

    fn sender(&self, server: &LiveServer, options: &RequestOptions) -> Result<Sender> {
        let route = |&protocol: &&'static Protocol| {
            let address = &server.http.address;
            let is_own = protocol == options.protocol
                && address.protocol().is_none_or(|own| own == protocol)
                && self.dataset.logged().is_none();
            let url = if is_own { address.endpoint(protocol) } else { address.in_api(protocol.path) };
            Ok((protocol, server.http.route(server.socket, url, protocol)?))
        };
        Ok(Sender {
            routes: protocol::ALL.iter().map(route).collect::<Result<_>>()?,
            threads: 1,
            session_header: None,
            timeouts: Timeouts::new(self.spec.server.timeout, self.budget_ends),
            // On loopback the kernel stamps a chunk as the server sends it, so polling would gain nothing and take a
            // core from the server. A chunk from another machine is stamped late if the core has to wake first.
            busy_poll: match self.spec.load.busy_poll {
                BusyPoll::Auto => is_remote(server) && machine::cores() > 1,
                choice => choice == BusyPoll::On,
            },
            secrets: server.http.secrets(),
            id_prefix: None,
            resent: Arc::default(),
        })
    }

    fn lengths_are_estimates(&self, prompts: &Prompts, drawn: &Selection, probed: &Probed) -> bool {
        // If the overhead is known, the probe has shown that each of our generated words is one token.
        let is_counted_by_words = drawn.outlines[0].is_generated() && probed.overhead.is_some();
        prompts.tokenizer.name().is_none() && self.dataset.logged().is_none() && !is_counted_by_words
    }

    /// Says where the requests differ from what the user would assume.
    fn notes(
        &self,
        server: &LiveServer,
        prompts: &Prompts,
        drawn: &Selection,
        probed: &Probed,
    ) -> Vec<String> {
        let mut notes = Vec::new();
        let is_logged = self.dataset.logged().is_some();
        if self.lengths_are_estimates(prompts, drawn, probed) {
            let why = prompts.tokenizer_error.as_ref().map_or(String::new(), |error| format!(" ({error})"));
            notes.push(format!(
                "no tokenizer was found{why}, so the lengths that were asked for are estimated. Name one with --tokenizer."
            ));
        }
        let (settings, models) = (&self.spec.server, server.models.len());
        if settings.model.is_none()
            && settings.served_model_name.is_none()
            && models > 1
            && !is_logged
            && settings.lora_modules.is_empty()
        {
            notes.push(format!(
                "the server has {models} models, and the first was used. Choose with --model."
            ));
        }
        if let n @ 2.. = probed.template.choices() {
            notes.push(format!(
                "each request had {n} replies, whose chunks are mixed, so there is no TPOT or ITL."
            ));
        }
        notes.extend(
            probed
                .left_out
                .iter()
                .filter(|_| !is_logged)
                .map(|field| format!("the server refuses `{field}`, so it was left out.")),
        );
        if let addresses @ 2.. = server.http.remote_addresses() {
            notes.push(format!(
                "the server's name has {addresses} addresses, and only {} was loaded.",
                server.socket.ip()
            ));
        }
        if server.info.name.as_deref() == Some("sglang") && probed.template.protocol.name() == "anthropic" {
            notes.push(
                "SGLang ends an aborted request with `end_turn` on this API, so an abort counts as a short reply. \
                 Use --backend openai-chat to count it as a failure."
                    .into(),
            );
        }
        if self.spec.active_features.has(Feature::HangUp) {
            notes.push(format!(
                "one client in {HANG_UP_EVERY} hung up after its first token, and is in no figure."
            ));
        }
        notes.extend(drawn.notes.iter().cloned());
        notes
    }

    /// The adapters of `--lora-modules`, once it is sure that the server has them.
    fn adapters(&self, server: &LiveServer) -> Result<Adapters> {
        let (names, served) = (self.spec.server.lora_modules.clone(), &server.models);
        if let Some(name) =
            names.iter().find(|&name| !served.is_empty() && served.iter().all(|model| model.id != *name))
        {
            bail!("the server lists no adapter {name:?}; start it with --lora-modules {name}=PATH");
        }
        let is_random = self.spec.server.lora_assignment == LoraAssignment::Random && !names.is_empty();
        let names = names.iter().map(|name| server.name_in_requests(name)).collect();
        Ok(Adapters { names, seed: is_random.then_some(self.spec.load.seed) })
    }

    /// Sends requests as long as the measured ones but with new text, so that they leave nothing useful in a
    /// prefix cache.
    fn warm_up(
        &self,
        sender: &Sender,
        measured: &[Outline],
        filler: &Filler,
        template: BodyTemplate,
    ) -> Result<()> {
        let shard = self.spec.load.shard.unwrap_or(Shard::WHOLE);
        let requests @ 1.. = shard.share(self.spec.num_warmups()) else { return Ok(()) };
        tell!("Warming up with {}", count(requests, "request"));
        let outlines = measured.iter().cycle().take(requests).map(|outline| {
            let (input_len, output_len) = outline.lengths()[0];
            Outline::filler(&[(random_seed(), input_len.max(1))], output_len.max(1))
        });
        let concurrency = match Concurrency::for_spec(&self.spec) {
            Concurrency::Unlimited => Concurrency::Cap(WARM_UP_CONCURRENCY),
            limited => limited.share(shard),
        };
        let session = Session::unmeasured(sender);
        let (sent, _) =
            session.send(Plan::at_once(outlines.collect(), concurrency, filler, template), &mut [])?;
        ensure!(
            sent.ending != Ending::ServerLost,
            "the server went down or fell silent during the warm-up; see its log"
        );
        Ok(())
    }
}

/// Whether the server is on another machine.
fn is_remote(server: &LiveServer) -> bool {
    std::net::UdpSocket::bind((server.socket.ip(), 0)).is_err()
}

/// How many threads should send the plan. A server on this machine keeps most of the cores.
fn threads(asked: Threads, planner: &Planner, server: &LiveServer) -> usize {
    if let Threads::Exactly(count) = asked {
        return count;
    }
    let (count, span) = (planner.arrivals.len(), planner.arrivals.last().map_or(0.0, Duration::as_secs_f64));
    let tokens: f64 =
        planner.outlines.iter().flat_map(Outline::lengths).map(|(_, output_len)| f64::from(output_len)).sum();
    let needed = match planner.concurrency {
        Concurrency::Cap(open) | Concurrency::Batches(open) => open.div_ceil(STREAMS_FOR_A_THREAD),
        Concurrency::Unlimited if span > 0.0 => (tokens / span / TOKENS_FOR_A_THREAD).ceil() as usize,
        Concurrency::Unlimited => count.div_ceil(STREAMS_FOR_A_THREAD),
    };
    needed.min(machine::cores() / if is_remote(server) { 2 } else { 4 }).clamp(1, MAX_AUTO_THREADS)
}
