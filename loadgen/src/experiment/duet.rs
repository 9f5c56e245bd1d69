//! What an experiment does to keep a duet fair: equal starts, as few cores as the servers fill, and fresh file pages.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use reports::compare::SideId::{self, Base, Candidate};
use runs::Run;

use super::Experiment;
use crate::machine::random_seed;
use crate::run::{ActiveRun, duet_process_tree};
use crate::server::{LiveServer, ProcessTree, ThreadTimes, evict_from_page_cache};

/// A server computes, and does not mostly wait, if one of its threads wants a core for this share of the server's turns.
const MIN_DEMAND: f64 = 0.25;

/// Watches how many threads each of two servers keeps busy while it works alone.
pub struct ThreadWatch {
    trees: [ProcessTree; 2],
    before: [ThreadTimes; 2],
    began: Instant,
}

/// The files that one of two servers maps, and the other does not.
///
/// Where a file's pages lie in memory changes the CPU time by up to a percent, and the page cache keeps them there from
/// start to start. Dropping this evicts them, so that each pair gets a layout of its own and the bias becomes noise.
#[derive(Default)]
pub struct UnsharedFiles(Vec<PathBuf>);

impl Experiment {
    /// Gives the servers that start from now on the variables of one duet.
    pub(super) fn set_duet_variables(&mut self) {
        let variables = [
            // OpenMP's threads spin while they wait, and a wait is long when the other side has the core. With no spin at
            // all, waking them at each barrier would take as much CPU time as their work.
            ("GOMP_SPINCOUNT", "10000".into()),
            ("KMP_BLOCKTIME", "1".into()),
            // The seed changes the speed of every dictionary. Both sides get one seed, and each pair another.
            ("PYTHONHASHSEED", (random_seed() % 10_000).to_string()),
        ];
        self.runner.set_default_variables(variables.map(|(name, value)| (name.into(), value)).into());
    }

    pub(super) fn clear_duet_variables(&mut self) {
        self.runner.set_default_variables(BTreeMap::new());
    }

    /// Sends two runs' load again, to both servers at once, and gives each run its CPU time from that.
    pub(super) fn add_duet(&self, active: &mut [ActiveRun; 2], watch: &ThreadWatch) -> Result<()> {
        let worked = watch.worked();
        // Each side has had about half of the time.
        let least_demand = watch.began.elapsed().mul_f64(MIN_DEMAND / 2.0);
        let busy_threads = worked.each_ref().map(|times| times.parallelism(least_demand));
        let cores = worked[Base].cores_needed(least_demand).max(worked[Candidate].cores_needed(least_demand));
        self.say("Sending the load to both sides at once");
        let [base, candidate] = active;
        let parts = self.runner.duet([&mut base.setup, &mut candidate.setup], cores, &worked)?;
        for (side, mut part) in SideId::BOTH.into_iter().zip(parts) {
            part.duet.busy_threads = busy_threads[side];
            active[side].duet = Some(part);
        }
        Ok(())
    }

    /// Makes one duet on so many `cores`, which is not stored. Of its runs' figures, only the counts and the duet's own hold.
    pub fn duet_trial(
        &mut self,
        cores: usize,
        start: impl Fn(&Self, SideId) -> Result<LiveServer>,
    ) -> Result<[Run; 2]> {
        // This is declared before the servers, so that they have stopped when it is dropped.
        let _unshared_files;
        self.set_duet_variables();
        let started = start(self, Base).and_then(|base| Ok([base, start(self, Candidate)?]));
        self.clear_duet_variables();
        let servers = started?;
        _unshared_files = UnsharedFiles::of(servers.each_ref());
        // The probes show which threads are the busy ones.
        let watch = ThreadWatch::begin(servers.each_ref())?;
        let mut base = self.runner.set_up(&servers[Base])?;
        let mut candidate = self.runner.set_up(&servers[Candidate])?;
        let parts = self.runner.duet([&mut base, &mut candidate], cores, &watch.worked())?;
        let mut runs = [base.run, candidate.run];
        for (run, part) in runs.iter_mut().zip(parts) {
            part.add_to(run);
            run.sum_up(&part.records, &[]);
        }
        Ok(runs)
    }
}

impl ThreadWatch {
    /// Fails if a server cannot take part in a duet.
    pub fn begin(servers: [&LiveServer; 2]) -> Result<Self> {
        let [base_policy, candidate_policy] =
            servers.map(|server| server.launch.as_ref()?.variables.get("OMP_WAIT_POLICY"));
        ensure!(
            base_policy == candidate_policy,
            "the servers differ in OMP_WAIT_POLICY, and --duet would hide that by setting their spin; use --resident"
        );
        let trees = [duet_process_tree(servers[Base])?, duet_process_tree(servers[Candidate])?];
        Ok(Self { before: trees.each_ref().map(ProcessTree::thread_times), trees, began: Instant::now() })
    }

    fn worked(&self) -> [ThreadTimes; 2] {
        SideId::BOTH.map(|side| self.trees[side].thread_times().since(&self.before[side]))
    }
}

impl UnsharedFiles {
    pub fn of(servers: [&LiveServer; 2]) -> Self {
        let [base, candidate] = servers.map(files_by_inode);
        let inodes = |files: &BTreeMap<_, _>| files.keys().copied().collect::<BTreeSet<_>>();
        let unshared = &inodes(&base) ^ &inodes(&candidate);
        let files = base.into_iter().chain(candidate).filter(|(inode, _)| unshared.contains(inode));
        Self(files.map(|(_, path)| path).collect())
    }
}

impl Drop for UnsharedFiles {
    fn drop(&mut self) {
        for path in &self.0 {
            // A file that is gone has no pages, and the intervals' floor allows for one that keeps its own.
            let _ = evict_from_page_cache(path);
        }
    }
}

/// The regular files that a server maps, by their device and their inode, since two environments may link to one file.
fn files_by_inode(server: &LiveServer) -> BTreeMap<(u64, u64), PathBuf> {
    let mut files = BTreeMap::new();
    for path in server.process_tree().map(|tree| tree.mapped_files()).unwrap_or_default() {
        if let Ok(file) = path.metadata()
            && file.is_file()
        {
            files.insert((file.dev(), file.ino()), path);
        }
    }
    files
}
