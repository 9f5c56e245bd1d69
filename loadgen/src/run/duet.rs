//! Sends one load to two servers at once, on the same cores, and counts the CPU time of each.
//!
//! The kernel switches between the two every few milliseconds, so both meet the same speed of each core. Their
//! latencies in this pass mean nothing, and are not kept.

use std::collections::BTreeSet;
use std::sync::Barrier;

use anyhow::{Context, Result, bail, ensure};
use runs::{Duet, Record, Run, Shard};

use super::session::Session;
use super::setup::Setup;
use super::{Runner, prefix_cache, replies};
use crate::interrupt::{self, Interrupted};
use crate::plan::{BodyBuilder, Plan};
use crate::server::{LiveServer, Meter, ProcessTree};

/// The sides did the same work if their counts of output tokens differ by at most this share.
const SAME_TOKENS_WITHIN: f64 = 0.01;

/// What one side did in a duet.
#[derive(Default)]
pub struct DuetPart {
    pub duet: Duet,
    /// This is `None` if the sides did not do the same work.
    pub cpu_ms_per_request: Option<f64>,
    pub records: Vec<Record>,
}

/// The processes of a server that can take part in a duet. The error says why it cannot.
pub fn process_tree(server: &LiveServer) -> Result<ProcessTree> {
    let tree = server.process_tree().context(
        "--duet counts the CPU time of the server's processes, and they cannot be seen here; give a command that \
         runs the server on this Linux machine, or use --resident",
    )?;
    ensure!(
        !tree.uses_gpu(),
        "the server has a GPU open, and --duet would judge only its CPU time; use --resident, or hide the GPU from \
         a server that does not need it"
    );
    Ok(tree)
}

impl Runner {
    /// Sends both `setups` their whole load, with prompts that are new to them, on so many shared `cores`.
    pub fn duet(&self, mut setups: [&mut Setup; 2], cores: usize) -> Result<[DuetPart; 2]> {
        self.salt_alike(&mut setups);
        let trees = [process_tree(setups[0].server)?, process_tree(setups[1].server)?];
        let cpus = shared_cpus(&trees, cores)?;
        let _pinned = [trees[0].pin(&cpus)?, trees[1].pin(&cpus)?];

        let start = &Barrier::new(2);
        let [base_tree, candidate_tree] = trees;
        let [base_plan, candidate_plan] = setups.each_ref().map(|setup| setup.planner.share(Shard::WHOLE));
        let [base, candidate] = setups.map(|setup| &*setup);
        let (base, candidate) = std::thread::scope(|scope| {
            let of_base = scope.spawn(move || play(base, base_plan, base_tree, start));
            let of_candidate = play(candidate, candidate_plan, candidate_tree, start);
            (of_base.join().expect("sending does not panic"), of_candidate)
        });
        if interrupt::requested() {
            bail!(Interrupted);
        }

        let mut parts = [base?, candidate?];
        let is_fair = did_the_same_work(&parts);
        for part in &mut parts {
            part.duet.cores = cpus.len();
            part.cpu_ms_per_request = part.cpu_ms_per_request.filter(|_| is_fair);
        }
        Ok(parts)
    }

    fn salt_alike(&self, setups: &mut [&mut Setup; 2]) {
        let mut first_salt = None;
        for setup in setups {
            let mut builder = BodyBuilder::clone(&setup.planner.builder);
            prefix_cache::salt_anew(&self.spec, setup.server, &mut builder);
            builder.salt = *first_salt.get_or_insert(builder.salt);
            setup.planner.builder = builder.into();
        }
    }
}

impl DuetPart {
    /// Puts its CPU time in the place of the one that `run` had alone.
    pub fn add_to(&self, run: &mut Run) {
        run.duet = Some(self.duet);
        run.server.usage.get_or_insert_default().cpu_ms_per_request = self.cpu_ms_per_request;
    }
}

/// At most `count` of the cores that both servers may use. With a core to spare, each would get one of its own, and
/// meet another speed.
fn shared_cpus([base, candidate]: &[ProcessTree; 2], count: usize) -> Result<BTreeSet<u32>> {
    let allowed = &base.cpus() & &candidate.cpus();
    ensure!(
        !allowed.is_empty(),
        "--duet runs both servers on the same cores, and these two share none; unpin them"
    );
    // The first core takes most interrupts.
    Ok(allowed.into_iter().rev().take(count).collect())
}

/// Sends one side its `plan` as soon as the other is ready too.
fn play(setup: &Setup, plan: Plan, mut tree: ProcessTree, start: &Barrier) -> Result<DuetPart> {
    let session = Session {
        to_record: &|ended| replies::inspect(ended, &setup.tokenizer),
        shows_progress: false,
        ..Session::unmeasured(&setup.sender)
    };
    let before = tree.cpu_time();
    start.wait();
    let records = session.send(plan, &mut [])?.1.records;
    let after = tree.cpu_time_after_work();

    let used = after.as_ref().zip(before).and_then(|(after, before)| after.time.checked_sub(before));
    let completed = records.iter().filter(|record| record.completed()).count();
    Ok(DuetPart {
        duet: Duet { spins: after.is_some_and(|after| after.spins), ..Duet::default() },
        cpu_ms_per_request: used
            .filter(|_| completed > 0)
            .map(|time| runs::sample::ms(time) / completed as f64),
        records,
    })
}

fn did_the_same_work(parts: &[DuetPart; 2]) -> bool {
    let work = |part: &DuetPart| {
        let completed = || part.records.iter().filter(|record| record.completed());
        (completed().count(), completed().map(|record| f64::from(record.tokens.output)).sum::<f64>())
    };
    let (base_requests, base_tokens) = work(&parts[0]);
    let (requests, tokens) = work(&parts[1]);
    requests == base_requests && (tokens - base_tokens).abs() <= SAME_TOKENS_WITHIN * base_tokens
}
