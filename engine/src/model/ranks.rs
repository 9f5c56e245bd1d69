//! Runs a model's ranks in step. Each has a thread of its own, unless there is only one.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Shape, Transformer, Weights};
use crate::backend::{Backend, conformance};
use crate::executor::{Batch, Executor, StepResult};
use crate::scheduler::Limits;

/// How long a rank may take over a task. This is what ends a wait for a GPU that hangs.
const TASK_LIMIT: Duration = Duration::from_secs(600);

/// Work for one rank, which returns whether the rank is still sound.
type Task<B> = Box<dyn FnOnce(&mut Transformer<B>) -> bool + Send>;

pub enum Ranks<B: Backend + ?Sized> {
    One(Box<Transformer<B>>),
    /// It is empty once a rank has failed.
    Many(Vec<(Sender<Task<B>>, JoinHandle<()>)>),
}

impl<B: Backend + ?Sized + 'static> Ranks<B> {
    /// Loads each rank's share of the weights onto its back end, all at once.
    pub fn load(backends: Vec<Box<B>>, shape: &Shape, weights: &dyn Weights, limits: Limits) -> Result<Self> {
        let mut loaded = thread::scope(|scope| {
            let load = |backend| scope.spawn(move || Transformer::load(backend, shape, weights, limits));
            let threads: Vec<_> = backends.into_iter().map(load).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .collect::<Result<Vec<_>>>()
        })?;
        if loaded.len() == 1 {
            return Ok(Self::One(Box::new(loaded.remove(0))));
        }
        let start = |mut transformer: Transformer<B>| {
            let (sender, tasks) = channel::<Task<B>>();
            let serve = move || _ = tasks.iter().all(|task| task(&mut transformer));
            Ok((sender, thread::Builder::new().name("rank".into()).spawn(serve)?))
        };
        let mut ranks = Self::Many(loaded.into_iter().map(start).collect::<Result<_>>()?);
        let checked = ranks.on_each(|transformer| conformance::check_ranks(&mut *transformer.backend));
        checked.context("the ranks cannot exchange their results").map(|_| ranks)
    }

    /// Does `work` on every rank at once, and returns what each gave. The first failure ends all ranks.
    pub fn on_each<T: Send + 'static>(
        &mut self,
        work: impl Fn(&mut Transformer<B>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        self.on_each_within(TASK_LIMIT, work)
    }

    pub(super) fn on_each_within<T: Send + 'static>(
        &mut self,
        time_limit: Duration,
        work: impl Fn(&mut Transformer<B>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let workers = match self {
            Self::One(transformer) => return Ok(vec![work(transformer)?]),
            Self::Many(workers) => workers,
        };
        ensure!(!workers.is_empty(), "a rank has failed");
        let work = Arc::new(work);
        let (sender, results) = channel();
        for (index, (tasks, _)) in workers.iter().enumerate() {
            let work = work.clone();
            let sender = sender.clone();
            let _ = tasks.send(Box::new(move |transformer| {
                let result = catch_unwind(AssertUnwindSafe(|| work(transformer)))
                    .unwrap_or_else(|_| Err(anyhow!("it panicked")));
                let is_sound = result.is_ok();
                sender.send((index, result)).is_ok() && is_sound
            }));
        }
        // After a failure, the others may be waiting on their devices for the failed rank, so they are not joined.
        collect(&results, workers.len(), time_limit).inspect_err(|_| workers.clear())
    }
}

/// Waits for a result from each of `count` ranks, and puts them in the order of the ranks.
fn collect<T>(results: &Receiver<(usize, Result<T>)>, count: usize, time_limit: Duration) -> Result<Vec<T>> {
    let mut values = BTreeMap::new();
    while values.len() < count {
        let Ok((index, result)) = results.recv_timeout(time_limit) else {
            let late = (0..count).filter(|index| !values.contains_key(index));
            let late: Vec<_> = late.map(|index| format!("rank {index}")).collect();
            bail!(
                "{} did not finish a step within {time_limit:?}; on GPUs, set NCCL_DEBUG=INFO to see why, and on a \
                 CPU, lower --max-num-batched-tokens",
                late.join(" and ")
            );
        };
        values.insert(index, result.with_context(|| format!("rank {index} failed"))?);
    }
    Ok(values.into_values().collect())
}

impl<B: Backend + ?Sized + 'static> Executor for Ranks<B> {
    fn execute(&mut self, batch: &Batch, result: &mut StepResult) -> Result<()> {
        if let Self::One(transformer) = self {
            return transformer.execute(batch, result);
        }
        let batch = batch.clone();
        let mut results = self.on_each(move |transformer| {
            let mut result = StepResult::default();
            transformer.execute(&batch, &mut result).map(|()| result)
        })?;
        // All ranks sample the same tokens, but each sees only the NaNs of its own heads.
        result.samples.append(&mut results[0].samples);
        result.nan_chunks.extend(results.into_iter().flat_map(|own| own.nan_chunks));
        Ok(())
    }
}

impl<B: Backend + ?Sized> Drop for Ranks<B> {
    fn drop(&mut self) {
        if let Self::Many(workers) = self {
            let threads: Vec<_> = workers.drain(..).map(|(_, thread)| thread).collect();
            threads.into_iter().for_each(|thread| _ = thread.join());
        }
    }
}
