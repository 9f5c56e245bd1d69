//! Sends one load to two servers at once, on the same cores, and measures the CPU time and the latency of each.
//!
//! The kernel switches between the two every few milliseconds, so both meet the same speed of each core. Each
//! slows the other, so their latencies in this pass mean something only as a ratio.

use std::collections::BTreeSet;
use std::sync::Barrier;

use anyhow::{Context, Result, bail, ensure};
use runs::sample::{Sample, ms};
use runs::{Duet, Record, Run, Shard};

use super::session::Session;
use super::setup::Setup;
use super::{Runner, prefix_cache, replies};
use crate::interrupt::{self, Interrupted};
use crate::plan::{BodyBuilder, Plan};
use crate::server::{LiveServer, Meter, ProcessTree, ThreadTimes};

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
    /// Sends both `setups` their whole load, with prompts that are new to them, on so many shared `cores`. `worked`
    /// tells which threads of each server are the busy ones.
    pub fn duet(
        &self,
        mut setups: [&mut Setup; 2],
        cores: usize,
        worked: &[ThreadTimes; 2],
    ) -> Result<[DuetPart; 2]> {
        self.salt_alike(&mut setups);
        let trees = [process_tree(setups[0].server)?, process_tree(setups[1].server)?];
        let cpus = shared_cpus(&trees, cores)?;
        let _pinned = [trees[0].pin(&cpus, &worked[0])?, trees[1].pin(&cpus, &worked[1])?];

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
        let latencies = latencies_while_both_worked(&parts);
        for (part, latency_ms) in parts.iter_mut().zip(latencies) {
            part.duet.cores = cpus.len();
            part.duet.latency_ms = latency_ms.filter(|_| is_fair);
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
    /// The means of one or more `passes`, with the records of the last. A figure that one of them lacks has no mean.
    pub fn mean(mut passes: Vec<Self>) -> Self {
        let mean_of = |figure: fn(&Self) -> Option<f64>| {
            Some(passes.iter().map(figure).sum::<Option<f64>>()? / passes.len() as f64)
        };
        let cpu_ms_per_request = mean_of(|pass| pass.cpu_ms_per_request);
        let latency_ms = mean_of(|pass| pass.duet.latency_ms);
        let last = passes.pop().expect("a duet has a pass");
        Self { duet: Duet { latency_ms, ..last.duet }, cpu_ms_per_request, records: last.records }
    }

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
        cpu_ms_per_request: used.filter(|_| completed > 0).map(|time| ms(time) / completed as f64),
        records,
    })
}

/// Each side's mean latency. The slower side's last requests have the cores to themselves, which would hide half of
/// the difference, so they are left out on both sides unless no others remain.
fn latencies_while_both_worked(parts: &[DuetPart; 2]) -> [Option<f64>; 2] {
    let ends = parts.each_ref().map(|part| part.records.iter().map(Record::ended).max().unwrap_or_default());
    let first_end = ends[0].min(ends[1]);
    let mut pairs: Vec<_> = parts[0].records.iter().zip(&parts[1].records).map(|(a, b)| [a, b]).collect();
    let is_shared = |pair: &[&Record; 2]| pair.iter().all(|record| record.ended() <= first_end);
    if pairs.iter().any(is_shared) {
        pairs.retain(is_shared);
    }
    [0, 1].map(|side| Some(Sample::new(pairs.iter().filter_map(|pair| pair[side].e2el()).map(ms))?.mean()))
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
