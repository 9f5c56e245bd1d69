//! Everything that happens before the clock starts.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use datasets::{Outline, Source};
use runs::{Amount, Kind, Run, Shard, Workload, redact};
use sha2::{Digest, Sha256};

use super::prompts::{Limits, Prompts};
use super::{Bench, describe, new_seed};
use crate::cli::flags::BusyPoll;
use crate::machine;
use crate::plan::{self, Plan, Wording, arrivals};
use crate::send::{Gate, Sender};
use crate::target::{Asked, Dialect, Target, probe};

/// Warm-up requests that are open at once, where no cap says otherwise.
const WARM_UP_CONCURRENCY: usize = 32;

pub struct Setup {
    pub sender: Sender,
    pub warm_up: Option<Plan>,
    pub plan: Plan,
    /// With no records or figures yet.
    pub run: Run,
}

impl Bench {
    pub(super) fn set_up(&mut self, target: &Target) -> Result<Setup> {
        let asked = self.asked(target)?;
        let sender = self.sender(target, asked.chat)?;
        let mut prompts =
            Prompts::load(&self.flags.target, target.tokenizer_names(&asked.model), self.prompts.take())?;
        let mut dialect = probe(target, &sender, &asked, &prompts.filler)?;
        let overhead = dialect.overhead.unwrap_or_else(|| prompts.tokenizer.special_tokens());
        let limits = Limits { context: target.context(&asked.model), overhead };
        prompts.draw(&self.dataset, &self.source, &self.flags, limits)?;
        let (outlines, filler) = (&prompts.drawn().outlines, &prompts.filler);
        let (arrivals, shard) = (self.arrivals(outlines)?, self.shard());
        ensure!(
            outlines.len() >= shard.count(),
            "{} prompts are too few for {} shards; raise --num-prompts",
            outlines.len(),
            shard.count()
        );

        let mut notes = describe::notes(&prompts, &dialect, &asked, target, &self.flags);
        let salt = self.salt(target, &mut dialect, outlines, &mut notes);
        let wording = Wording { filler: filler.clone(), salt, template: dialect.template.clone(), overhead };
        let plan = Plan::new(outlines.clone(), &arrivals, self.gate(), shard, wording);

        let conversations = outlines.iter().map(|outline| outline.write(filler));
        let mut sampling = asked.sampling.clone();
        sampling.extend(asked.extra.clone());
        let workload = Workload {
            description: self.dataset.description(),
            num_prompts: Some(outlines.len()),
            num_warmups: Some(self.flags.load.num_warmups),
            seed: Some(self.flags.load.seed),
            plan_hash: Some(plan::hash(conversations, &arrivals, self.gate(), asked.chat, &sampling)),
            start_at: self.flags.load.start_at,
            salt,
            tokenizer: prompts.tokenizer.name().map(String::from),
            endpoint: Some(sender.route.path.path().into()),
            parameters: dialect
                .template
                .fields
                .iter()
                .map(|(name, value)| (name.clone(), redact::json(name, value)))
                .collect(),
            dropped: prompts.drawn().dropped,
            slos: self.flags.load.slos(),
            notes,
        };
        let run = self.announcement(target, self.scenario(&asked, &arrivals), workload);
        let warm_up = self.warm_up(&prompts, &dialect);
        self.prompts = Some(prompts);
        Ok(Setup { sender, warm_up, plan, run })
    }

    fn asked(&self, target: &Target) -> Result<Asked> {
        let flags = &self.flags.target;
        let listed = target.models.first().map(|model| &model.id);
        // The built-in engine has been given these names, and --engine-args may have overruled them.
        let named =
            flags.served_model_name.as_ref().or(flags.model.as_ref()).filter(|_| !target.is_built_in());
        let model = named.or(listed).with_context(|| {
            let models = target.http.address.in_api("/models");
            format!(
                "{} lists no model at {}; check --base-url, or name one with --model",
                target.http.address.public(),
                models.path()
            )
        })?;
        Ok(Asked {
            model: model.clone(),
            chat: flags.is_chat(target.http.address.is_chat(), self.dataset.needs_chat())?,
            sampling: self.flags.data.sampling(target.is_built_in() || self.kind != Kind::Serving),
            extra: flags.extra_body.clone().unwrap_or_default(),
        })
    }

    fn sender(&self, target: &Target, chat: bool) -> Result<Sender> {
        // On loopback the kernel stamps a chunk as the server sends it, so polling would gain nothing
        // and take a core from the server. From another machine, an idle core's waking delays the stamp.
        let is_elsewhere = std::net::UdpSocket::bind((target.socket.ip(), 0)).is_err();
        let busy_poll = match self.flags.load.busy_poll {
            BusyPoll::Auto => is_elsewhere && machine::cores() > 1,
            choice => choice == BusyPoll::On,
        };
        let route = target.http.route(target.socket, chat)?;
        Ok(Sender {
            route,
            timeout: self.flags.target.timeout,
            busy_poll,
            secrets: target.http.secrets(),
            id_prefix: None,
        })
    }

    /// Keeps the server from having seen the prompts before, and returns the salt if that takes one.
    fn salt(
        &self,
        target: &Target,
        dialect: &mut Dialect,
        outlines: &[Outline],
        notes: &mut Vec<String>,
    ) -> Option<u64> {
        let flags = &self.flags.target;
        let mut is_clean = target.server.start_id.is_some();
        if flags.reset_prefix_cache && !is_clean {
            is_clean = if target.server.name.as_deref() == Some("llama.cpp") {
                dialect.template.fields.insert("cache_prompt".into(), false.into());
                true
            } else {
                target.reset_prefix_cache()
            };
            if !is_clean {
                notes.push(
                    "the server would not reset its prefix cache (vLLM needs VLLM_SERVER_DEV_MODE=1).".into(),
                );
            }
        }
        let repeats_itself = outlines.iter().any(|outline| outline.lap > 0);
        let salt = ((!is_clean || repeats_itself) && !flags.no_salt).then(|| self.new_salt());
        if salt.is_some() && !outlines[0].is_generated() {
            let tokens = datasets::SALT_TOKENS;
            notes.push(format!("each prompt began with {tokens} added tokens, new for this run, to keep it out of a prefix cache."));
        }
        salt
    }

    /// Shards that start together get one salt, so that a prefix which one client would share stays shared.
    fn new_salt(&self) -> u64 {
        let Some(start_at) = self.flags.load.start_at else { return new_seed() };
        let hash = Sha256::digest(start_at.to_string());
        hash[..6].iter().fold(0, |salt, &byte| salt << 8 | u64::from(byte))
    }

    fn shard(&self) -> Shard {
        self.flags.load.shard.unwrap_or(Shard::WHOLE)
    }

    fn gate(&self) -> Gate {
        match self.flags.load.max_concurrency {
            Some(size) if self.kind == Kind::Latency => Gate::Batches(size),
            cap => cap.map_or(Gate::Open, Gate::Cap),
        }
    }

    fn arrivals(&self, outlines: &[Outline]) -> Result<Vec<Duration>> {
        let load = &self.flags.load;
        if self.kind != Kind::Serving || !matches!(self.source, Source::Trace(_)) {
            let rate = load.request_rate.unwrap_or(Amount::INFINITE);
            return arrivals::random(outlines.len(), rate, load.burstiness, load.seed);
        }
        let recorded: Vec<_> =
            outlines.iter().map(|outline| outline.recorded_at.unwrap_or_default().as_secs_f64()).collect();
        match load.request_rate {
            Some(rate) => arrivals::at_rate(&recorded, rate),
            None => arrivals::scaled(&recorded, load.time_scale.unwrap_or(1.0)),
        }
    }

    /// Requests as long as the measured ones, with text that is new, so that they leave nothing useful
    /// in a prefix cache.
    fn warm_up(&self, prompts: &Prompts, dialect: &Dialect) -> Option<Plan> {
        let count = Some(self.shard().share(self.flags.load.num_warmups)).filter(|&count| count > 0)?;
        let alike = prompts.drawn().outlines.iter().cycle().take(count).map(|outline| {
            let (input_len, output_len) = outline.lengths()[0];
            Outline::filler(&[(new_seed(), input_len.max(1))], output_len)
        });
        let gate = match self.gate() {
            Gate::Open => Gate::Cap(WARM_UP_CONCURRENCY),
            Gate::Cap(cap) => Gate::Cap(self.shard().share(cap)),
            batches => batches,
        };
        Some(Plan::at_once(alike.collect(), gate, &prompts.filler, dialect.template.clone()))
    }
}
