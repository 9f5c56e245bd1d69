//! Sends one load to two servers at once, on the same cores, and measures the CPU time and the latency of each.
//!
//! The kernel switches between the two every few milliseconds, so both meet the same speed of each core. Each
//! slows the other, so their latencies in this pass mean something only as a ratio.

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use runs::sample::{Sample, ms};
use runs::{Duet, Record, Run, Shard};

use super::session::Session;
use super::setup::Setup;
use super::{Runner, prefix_cache, replies};
use crate::interrupt::{self, Interrupted};
use crate::plan::BodyBuilder;
use crate::server::{LiveServer, Meter, ProcessTree, ThreadTimes};

/// The sides did the same work if their counts of output tokens differ by at most this share.
const SAME_TOKENS_WITHIN: f64 = 0.01;
/// One more round costs far less than one more pair of starts, so the load is sent up to this many times.
const MAX_ROUNDS: usize = 5;
/// The kernel shares the cores unevenly between servers of several threads. So rounds go on while the ratio of the
/// latencies has a larger standard error than this, until the time below has passed.
const LATENCY_ERROR: f64 = 0.02;
const MAX_TIME_FOR_NOISE: Duration = Duration::from_secs(20);

/// What one side did in a duet.
#[derive(Default)]
pub struct DuetPart {
    pub duet: Duet,
    /// This is `None` if the sides did not do the same work.
    pub cpu_ms_per_request: Option<f64>,
    /// The records of the first round.
    pub records: Vec<Record>,
}

/// What one side did when the load was sent once.
struct Round {
    cpu_time: Option<Duration>,
    /// Whether the server stayed busy after its last reply.
    spins: bool,
    records: Vec<Record>,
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
        setups: [&mut Setup; 2],
        cores: usize,
        worked: &[ThreadTimes; 2],
    ) -> Result<[DuetPart; 2]> {
        let trees = [process_tree(setups[0].server)?, process_tree(setups[1].server)?];
        let cpus = shared_cpus(&trees, cores)?;
        let busy = worked[0].busy_count().max(worked[1].busy_count());
        let _pinned = [trees[0].pin(&cpus, &worked[0], busy)?, trees[1].pin(&cpus, &worked[1], busy)?];

        let rounds = self.send_rounds(setups)?;
        let is_fair = rounds.iter().all(did_the_same_work);
        let latencies = latencies_of(&rounds);
        let (base, candidate): (Vec<_>, Vec<_>) = rounds.into_iter().map(Into::into).unzip();
        let mut parts = [base, candidate].map(DuetPart::from_rounds);
        for (side, part) in parts.iter_mut().enumerate() {
            part.duet.cores = cpus.len();
            if is_fair {
                part.duet.latency_ms =
                    Sample::new(latencies.iter().map(|pair| pair[side])).map(|own| own.mean());
            } else {
                part.cpu_ms_per_request = None;
            }
        }
        Ok(parts)
    }

    /// Sends the load to both servers once or several times, and stops at a round in which their work differs.
    fn send_rounds(&self, mut setups: [&mut Setup; 2]) -> Result<Vec<[Round; 2]>> {
        let start_s = |setup: &Setup| setup.server.info.startup_s.unwrap_or(0.0);
        let quicker_start_s = start_s(setups[0]).min(start_s(setups[1]));
        let began = Instant::now();
        let mut rounds = Vec::new();
        for sent in 1..=MAX_ROUNDS {
            self.salt_alike(&mut setups);
            let round = send_to_both([setups[0], setups[1]])?;
            let is_fair = did_the_same_work(&round);
            rounds.push(round);
            // A server that batches does other work in each round, so rounds also go on for as long as a start takes.
            let next_end_s = began.elapsed().as_secs_f64() * (sent + 1) as f64 / sent as f64;
            let is_cheap = next_end_s <= quicker_start_s;
            let is_needed = is_noisy(&latencies_of(&rounds)) && began.elapsed() < MAX_TIME_FOR_NOISE;
            if !is_fair || !(is_cheap || is_needed) {
                break;
            }
        }
        Ok(rounds)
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
    fn from_rounds(mut rounds: Vec<Round>) -> Self {
        let completed =
            rounds.iter().flat_map(|round| &round.records).filter(|record| record.completed()).count();
        let cpu_time: Option<Duration> = rounds.iter().map(|round| round.cpu_time).sum();
        Self {
            duet: Duet { spins: rounds.iter().any(|round| round.spins), ..Duet::default() },
            cpu_ms_per_request: cpu_time.filter(|_| completed > 0).map(|time| ms(time) / completed as f64),
            records: rounds.swap_remove(0).records,
        }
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

fn send_to_both([base, candidate]: [&Setup; 2]) -> Result<[Round; 2]> {
    let base_tree = process_tree(base.server)?;
    let candidate_tree = process_tree(candidate.server)?;
    let start = &Barrier::new(2);
    let (base, candidate) = std::thread::scope(|scope| {
        let of_base = scope.spawn(move || play(base, base_tree, start));
        let of_candidate = play(candidate, candidate_tree, start);
        (of_base.join().expect("sending does not panic"), of_candidate)
    });
    if interrupt::requested() {
        bail!(Interrupted);
    }
    Ok([base?, candidate?])
}

/// Sends one side its whole load as soon as the other is ready too.
fn play(setup: &Setup, mut tree: ProcessTree, start: &Barrier) -> Result<Round> {
    let session = Session {
        to_record: &|ended| replies::inspect(ended, &setup.tokenizer),
        shows_progress: false,
        ..Session::unmeasured(&setup.sender)
    };
    let plan = setup.planner.share(Shard::WHOLE);
    let before = tree.cpu_time();
    start.wait();
    let records = session.send(plan, &mut [])?.1.records;
    let after = tree.cpu_time_after_work();
    Ok(Round {
        cpu_time: after.as_ref().zip(before).and_then(|(after, before)| after.time.checked_sub(before)),
        spins: after.is_some_and(|after| after.spins),
        records,
    })
}

fn latencies_of(rounds: &[[Round; 2]]) -> Vec<[f64; 2]> {
    rounds.iter().flat_map(latencies_while_both_worked).collect()
}

/// Both sides' latencies for each request, in milliseconds. The slower side's last requests have the cores to
/// themselves, which would hide half of the difference, so they are left out on both sides unless no others remain.
fn latencies_while_both_worked([base, candidate]: &[Round; 2]) -> Vec<[f64; 2]> {
    let end = |round: &Round| round.records.iter().map(Record::ended).max().unwrap_or_default();
    let first_end = end(base).min(end(candidate));
    let mut pairs: Vec<_> = base.records.iter().zip(&candidate.records).map(|(a, b)| [a, b]).collect();
    let is_shared = |pair: &[&Record; 2]| pair.iter().all(|record| record.ended() <= first_end);
    if pairs.iter().any(is_shared) {
        pairs.retain(is_shared);
    }
    pairs.into_iter().filter_map(|[a, b]| Some([ms(a.e2el()?), ms(b.e2el()?)])).collect()
}

/// This looks only at the spread of the ratios, and not at their mean, so it favours no verdict.
fn is_noisy(latencies: &[[f64; 2]]) -> bool {
    let ratios = Sample::new(latencies.iter().map(|[base, candidate]| (candidate / base).ln()));
    ratios.is_some_and(|ratios| ratios.std() / (latencies.len() as f64).sqrt() > LATENCY_ERROR)
}

fn did_the_same_work([base, candidate]: &[Round; 2]) -> bool {
    let work = |round: &Round| {
        let completed = || round.records.iter().filter(|record| record.completed());
        (completed().count(), completed().map(|record| f64::from(record.tokens.output)).sum::<f64>())
    };
    let (base_requests, base_tokens) = work(base);
    let (requests, tokens) = work(candidate);
    requests == base_requests && (tokens - base_tokens).abs() <= SAME_TOKENS_WITHIN * base_tokens
}

#[test]
fn latencies_are_noisy_by_their_spread_and_not_by_their_difference() {
    assert!(!is_noisy(&[[100.0, 150.0], [200.0, 301.0], [100.0, 149.0]]));
    assert!(is_noisy(&[[100.0, 110.0], [100.0, 90.0], [100.0, 100.0]]));
    assert!(!is_noisy(&[[100.0, 110.0], [100.0, 90.0]].repeat(20)));
}
