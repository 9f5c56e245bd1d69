//! Runs a model's ranks in step. Each has a thread of its own, unless there is only one.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Shape, Transformer, Weights};
use crate::backend::{Backend, conformance};
use crate::executor::{Batch, Executor};
use crate::sampling::Sample;
use crate::scheduler::Limits;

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
        checked.context("the ranks cannot exchange their results").map(|()| ranks)
    }

    /// Does `work` on every rank at once, and returns what the first rank gave. The first failure ends all ranks.
    pub fn on_each<T: Send + 'static>(
        &mut self,
        work: impl Fn(&mut Transformer<B>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let workers = match self {
            Self::One(transformer) => return work(transformer),
            Self::Many(workers) => workers,
        };
        ensure!(!workers.is_empty(), "a rank has failed");
        let (work, (sender, results)) = (Arc::new(work), channel());
        for (index, (tasks, _)) in workers.iter().enumerate() {
            let (work, sender) = (work.clone(), sender.clone());
            let _ = tasks.send(Box::new(move |transformer| {
                let result = catch_unwind(AssertUnwindSafe(|| work(transformer)))
                    .unwrap_or_else(|_| Err(anyhow!("it panicked")));
                let is_sound = result.is_ok();
                sender.send((index, result)).is_ok() && is_sound
            }));
        }
        drop(sender);
        let mut first = None;
        for (index, result) in results {
            // The others may be waiting on their devices for the failed one, so they are not joined.
            let value =
                result.inspect_err(|_| workers.clear()).with_context(|| format!("rank {index} failed"))?;
            first = first.or((index == 0).then_some(value));
        }
        first.context("rank 0 has stopped")
    }
}

impl<B: Backend + ?Sized + 'static> Executor for Ranks<B> {
    fn execute(&mut self, batch: &Batch, sampled: &mut Vec<Sample>) -> Result<()> {
        if let Self::One(transformer) = self {
            return transformer.execute(batch, sampled);
        }
        let batch = batch.clone();
        sampled.extend(self.on_each(move |transformer| {
            let mut sampled = Vec::new();
            transformer.execute(&batch, &mut sampled).map(|()| sampled)
        })?);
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
