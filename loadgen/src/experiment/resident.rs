//! One pair of runs in which both servers stay up, and take the load in alternating slices. A duet then
//! sends the load again, to both at once.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use reports::compare::SideId::{self, Base, Candidate};
use reports::text::count;
use runs::{Cut, Duet, Pair, RunData};

use super::duet::{ThreadWatch, UnsharedFiles};
use super::idle::IdleWatch;
use super::pairs::{PairMaker, PairRuns, went_down};
use crate::run::{ActiveRun, Setup};
use crate::server::LiveServer;

impl PairMaker<'_> {
    /// Starts both sides in `order`, and has them take turns at each slice of every scenario.
    pub fn side_by_side(&mut self, pair: &Pair, order: [SideId; 2]) -> Result<PairRuns> {
        let mut runs = PairRuns::default();
        // This is declared before the servers, so that they have stopped when it is dropped.
        let mut _unshared_files = UnsharedFiles::default();
        let mut running = None;
        for side in SideId::BOTH {
            self.prepare(side)?;
        }
        for features in self.scenarios.clone() {
            let began = Instant::now();
            let servers = match running.take() {
                Some(servers) => servers,
                None => self.start_both(order)?,
            };
            if let Some(base) = self.set_up(Base, &servers[Base], pair, features)?
                && let Some(candidate) = self.set_up(Candidate, &servers[Candidate], pair, features)?
            {
                let [base, candidate] = self.in_slices(pair, order, [base, candidate], began)?;
                runs[Base].push(base);
                runs[Candidate].push(candidate);
            }
            if self.experiment.pairs.duet {
                _unshared_files = UnsharedFiles::of(servers.each_ref());
            }
            if !went_down(&runs[Base]) && !went_down(&runs[Candidate]) {
                running = Some(servers);
            }
        }
        Ok(runs)
    }

    fn start_both(&mut self, [first, second]: [SideId; 2]) -> Result<[LiveServer; 2]> {
        if self.experiment.pairs.duet {
            self.experiment.set_duet_variables();
        }
        let started = self.start_in_order(first, second);
        self.experiment.clear_duet_variables();
        let (earlier, later) = started?;
        Ok(if first == Base { [earlier, later] } else { [later, earlier] })
    }

    fn start_in_order(&self, first: SideId, second: SideId) -> Result<(LiveServer, LiveServer)> {
        let Some([of_first, of_second]) =
            self.experiment.try_at_once([&self.arms[first], &self.arms[second]])
        else {
            return Ok((self.start(first)?, self.start(second)?));
        };
        let server = |side: SideId, tried| {
            self.experiment.retry_if_failed(&self.arms[side], tried).context(self.on(side))
        };
        Ok((server(first, of_first)?, server(second, of_second)?))
    }

    fn in_slices(
        &mut self,
        pair: &Pair,
        mut order: [SideId; 2],
        setups: [Setup; 2],
        began: Instant,
    ) -> Result<[RunData; 2]> {
        ensure!(
            setups[Base].planner.arrivals == setups[Candidate].planner.arrivals,
            "different prompts fit the two servers' contexts, so they cannot share slices; give both one context length"
        );
        let servers = setups.each_ref().map(|setup| setup.server);
        let threads = if self.experiment.pairs.duet { Some(ThreadWatch::begin(servers)?) } else { None };
        let slices = setups[Base].planner.slices();
        let scenario = &setups[Base].run.scenario;
        self.experiment.say(format!("Sending {} to each side: {scenario}", count(slices.len(), "slice")));

        let mut idle = servers.map(IdleWatch::new);
        let store = self.experiment.store();
        let [base, candidate] = setups;
        let mut active = [ActiveRun::begin(base, &store)?, ActiveRun::begin(candidate, &store)?];
        for (index, range) in (0..).zip(slices) {
            for side in order {
                let other = &mut idle[side.other()];
                if active[side].cut.is_none() {
                    other.during(|| active[side].send_slice(index, range.clone())).context(self.on(side))?;
                }
                if active[side].cut == Some(Cut::Interrupted) || other.disturbs() {
                    active[Base].cut = Some(Cut::Interrupted);
                    active[Candidate].cut = Some(Cut::Interrupted);
                }
            }
            order.reverse();
        }

        let took = began.elapsed() / 2;
        let mut duet = Ok(());
        if let Some(threads) = &threads {
            for run in &mut active {
                run.setup.run.duet = Some(Duet::default());
            }
            if active.iter().all(|run| run.cut.is_none()) {
                duet = self.experiment.add_duet(&mut active, threads);
            }
        }
        let [base, candidate] = active;
        let base = self.finish(Base, pair, base, took)?;
        let candidate = self.finish(Candidate, pair, candidate, took)?;
        duet?;
        for side in SideId::BOTH {
            self.note_idle_cpu(side, &idle[side])?;
        }
        Ok([self.accept(Base, pair, base)?, self.accept(Candidate, pair, candidate)?])
    }

    fn note_idle_cpu(&mut self, side: SideId, watch: &IdleWatch) -> Result<()> {
        let Some(cores) = watch.cores_burnt() else { return Ok(()) };
        if watch.disturbs() {
            bail!(
                "{} uses {:.0}% of a core while it is idle, which would slow the other side; leave out {}",
                self.arms[side].name,
                100.0 * cores,
                self.experiment.pairs.side_by_side_flag().unwrap_or_default()
            );
        }
        let most = self.idle_cores[side].get_or_insert(cores);
        *most = most.max(cores);
        Ok(())
    }
}
