//! Everything that happens between a server being ready and the clock starting.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datasets::{Filler, Outline, Tokenizer};
use formats::tell;
use jiff::Timestamp;
use reports::text::count;
use runs::{NO_TOKENIZER, Run, SCHEMA, Shard, Tool, Workload, redact};
use sha2::{Digest, Sha256};

use super::Runner;
use super::probe::{Probed, RequestOptions, probe};
use super::prompts::{Limits, Prompts, Selection};
use super::session::Session;
use crate::machine::{self, random_seed};
use crate::plan::{self, BodyBuilder, BodyTemplate, Concurrency, Plan, Planner, arrivals};
use crate::send::{Ending, Sender, Timeouts};
use crate::server::LiveServer;
use crate::spec::{BusyPoll, Resolved};

/// This many warm-up requests are open at once, where no cap says otherwise.
const WARM_UP_CONCURRENCY: usize = 32;

/// A server that has been probed and warmed up, and what to send to it.
pub struct Setup<'a> {
    pub server: &'a LiveServer,
    pub sender: Sender,
    pub planner: Planner,
    pub tokenizer: Arc<Tokenizer>,
    /// The run as it is stored when it begins, with no records or figures.
    pub run: Run,
}

impl Runner {
    /// Probes the server, draws the prompts for it, and warms it up.
    pub fn set_up<'a>(&mut self, server: &'a LiveServer) -> Result<Setup<'a>> {
        let earlier_prompts = self.prompts.take();
        let (spec, options) = (&self.spec, self.request_options(server)?);
        let (protocol, model, request_fields) = (options.protocol, &options.model, &options.request_fields());
        let mut sender = self.sender(server, &options)?;
        let mut prompts = Prompts::load(&spec.server, server.tokenizer_names(model), earlier_prompts)?;
        let probed = probe(server, &sender, &options, &prompts.filler)?;
        let overhead = probed.overhead.unwrap_or_else(|| prompts.tokenizer.special_tokens());
        let limits = match (server.context_len(model), &protocol.generation) {
            (context_len, Some(_)) => Limits { context_len, max_input_len: server.max_input_len(), overhead },
            // With no reply to make room for, a prompt may fill the context.
            (context_len, None) => Limits { context_len: None, max_input_len: context_len, overhead },
        };
        let drawn = prompts.draw(&self.dataset, spec, limits)?;
        let (outlines, filler, shard) =
            (&drawn.outlines, &prompts.filler, spec.load.shard.unwrap_or(Shard::WHOLE));
        let (count, shards) = (outlines.len(), shard.count());
        ensure!(count >= shards, "{count} prompts are too few for {shards} shards; raise --num-prompts");

        let (arrivals, concurrency) = (&arrivals::for_spec(spec, outlines)?, Concurrency::for_spec(spec));
        let mut notes = self.notes(server, &prompts, &drawn, &probed);
        let mut template = probed.template;
        let salt = self.avoid_prefix_cache(server, &mut template, outlines, &mut notes);
        let builder = BodyBuilder { template: template.clone(), filler: filler.clone(), salt, overhead };
        let planner = Planner {
            outlines: outlines.clone(),
            arrivals: arrivals.clone(),
            concurrency,
            builder: builder.into(),
        };

        let conversations = outlines.iter().map(|outline| outline.write(filler));
        let parameters =
            template.fields.iter().map(|(name, value)| (name.clone(), redact::json(name, value)));
        let workload = Workload {
            description: self.dataset.description(),
            num_prompts: Some(count),
            num_warmups: Some(spec.num_warmups()),
            seed: Some(spec.load.seed),
            plan_hash: Some(plan::hash(conversations, arrivals, concurrency, protocol, request_fields)),
            start_at: spec.load.start_at,
            salt,
            tokenizer: prompts.tokenizer.name().map(String::from),
            endpoint: Some(sender.route.path.path().into()),
            parameters: parameters.collect(),
            dropped: drawn.dropped,
            slos: spec.slos(),
            notes,
        };
        let metadata =
            spec.output.metadata.iter().map(|(key, value)| (key.clone(), redact::setting(key, value)));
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
            workload,
            server: server.info.clone(),
            machine: machine::describe(),
            metadata: metadata.collect(),
            shard: spec.load.shard,
            ..Run::default()
        };
        run.complete_scenario();
        self.warm_up(&sender, outlines, filler, template)?;
        // Probes and warm-ups are sent without ids, or they would share those of measured requests.
        sender.id_prefix = spec.server.request_id_prefix.clone();
        let tokenizer = self.prompts.insert(prompts).tokenizer.clone();
        Ok(Setup { server, sender, planner, tokenizer, run })
    }

    fn request_options(&self, server: &LiveServer) -> Result<RequestOptions> {
        let (settings, address) = (&self.spec.server, &server.http.address);
        // The built-in engine is asked for its name, since --engine-args may have overruled these flags.
        let named =
            settings.served_model_name.as_ref().or(settings.model.as_ref()).filter(|_| !server.is_built_in);
        let model = named.or(server.models.first().map(|model| &model.id)).with_context(|| {
            let (url, route) = (address.public(), address.in_api("/models"));
            format!("{url} lists no model at {}; check --base-url, or name one with --model", route.path())
        })?;
        let protocol = self.spec.protocol(address, self.dataset.needs_chat())?;
        Ok(RequestOptions {
            model: model.clone(),
            protocol,
            is_streamed: self.spec.is_streamed(protocol),
            sampling: self.spec.sampling_fields(protocol, server.is_built_in),
            extra_body: self.spec.sampling.extra_body.clone(),
        })
    }

    fn sender(&self, server: &LiveServer, options: &RequestOptions) -> Result<Sender> {
        // On loopback the kernel stamps a chunk as the server sends it, so polling would gain nothing and take a
        // core from the server. A chunk from another machine is stamped late if the core has to wake first.
        let is_remote = std::net::UdpSocket::bind((server.socket.ip(), 0)).is_err();
        Ok(Sender {
            route: server.http.route(
                server.socket,
                server.http.address.endpoint(options.protocol),
                options.protocol,
            )?,
            protocol: options.protocol,
            timeouts: Timeouts::new(self.spec.server.timeout, self.budget_ends),
            busy_poll: match self.spec.load.busy_poll {
                BusyPoll::Auto => is_remote && machine::cores() > 1,
                choice => choice == BusyPoll::On,
            },
            secrets: server.http.secrets(),
            id_prefix: None,
            resent: Arc::default(),
        })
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
        // If the overhead is known, the probe has shown that each of our generated words is one token.
        let is_exact = drawn.outlines[0].is_generated() && probed.overhead.is_some();
        if prompts.tokenizer.name().is_none() && !is_exact {
            let why = prompts.tokenizer_error.as_ref().map_or(String::new(), |error| format!(" ({error})"));
            notes.push(format!(
                "{NO_TOKENIZER}{why}, so the lengths that were asked for are estimated. Name one with --tokenizer."
            ));
        }
        let (settings, models) = (&self.spec.server, server.models.len());
        if settings.model.is_none() && settings.served_model_name.is_none() && models > 1 {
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
            probed.left_out.iter().map(|field| format!("the server refuses `{field}`, so it was left out.")),
        );
        if let addresses @ 2.. = server.http.remote_addresses() {
            notes.push(format!(
                "the server's name has {addresses} addresses, and only {} was loaded.",
                server.socket.ip()
            ));
        }
        notes.extend(drawn.notes.iter().cloned());
        notes
    }

    /// Makes sure that the server's prefix cache does not hold the prompts, and returns a salt if that takes one.
    fn avoid_prefix_cache(
        &self,
        server: &LiveServer,
        template: &mut BodyTemplate,
        outlines: &[Outline],
        notes: &mut Vec<String>,
    ) -> Option<u64> {
        let settings = &self.spec.server;
        let mut is_empty = server.info.start_id.is_some();
        if settings.reset_prefix_cache && !is_empty {
            is_empty = if server.info.name.as_deref() == Some("llama.cpp") {
                template.fields.insert("cache_prompt".into(), false.into());
                true
            } else {
                server.reset_prefix_cache()
            };
            if !is_empty {
                notes.push(
                    "the server would not reset its prefix cache (vLLM needs VLLM_SERVER_DEV_MODE=1).".into(),
                );
            }
        }
        let repeats_prompts = outlines.iter().any(|outline| outline.lap > 0);
        let salt =
            ((!is_empty || repeats_prompts) && !settings.no_salt).then(|| new_salt(self.spec.load.start_at));
        if salt.is_some() && !outlines[0].is_generated() {
            let tokens = datasets::SALT_TOKENS;
            notes.push(format!(
                "each prompt began with {tokens} added tokens, new for this run, to keep it out of a prefix cache."
            ));
        }
        salt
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
            Outline::filler(&[(random_seed(), input_len.max(1))], output_len)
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

/// Shards that start together get one salt, so that a prefix which one client would share stays shared.
fn new_salt(start_at: Option<Timestamp>) -> u64 {
    let Some(start_at) = start_at else { return random_seed() };
    Sha256::digest(start_at.to_string())[..6].iter().fold(0, |salt, &byte| salt << 8 | u64::from(byte))
}
