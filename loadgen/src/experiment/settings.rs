//! The limits of an interleaved comparison.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::spec::setting::{settings, switch, value};
use crate::spec::{BenchSpec, Patience, ServerCommand, parse};

settings! {
    /// The limits of an interleaved comparison, which `ab`, `bisect` and suites share.
    pub struct PairSettings under "Pairs" {
        /// Keep both servers up, and have them take the load in short alternating slices
        resident: bool = switch(),
        /// As --resident, and then run both servers at once on the same cores and judge their CPU time. It decides on a noisy machine
        duet: bool = switch(),
        /// Give up on a comparison after this many pairs
        max_pairs: usize = value("N", |text| parse::whole(text, 1..=1000)).or(12),
        /// Start no pair that would end after this long, such as 90s, 20m or 1h30m
        budget: Option<Duration> = value("DURATION", parse::duration),
        /// How long a server may take to answer, in seconds or with units
        startup_timeout: Duration = value("DURATION", parse::duration).or(Duration::from_secs(600)),
        /// Warm a fresh server up until its speed has been steady for this many seconds [default: 30 behind hooks or a
        /// router]
        settle_time: Option<Duration> = value("S", |text| parse::seconds(text).or_else(|_| parse::duration(text))),
        /// How long a server may take to stop [default: 10m for a teardown, and 1m after SIGTERM]
        stop_timeout: Option<Duration> = value("DURATION", parse::duration),
        /// Make this many runs on each start, and decide from the fourth start on [default: up to 5 where starts are slow]
        runs_per_start: Option<usize> = value("N", |text| parse::whole(text, 1..=100)),
    }
}

impl PairSettings {
    pub fn server_command(&self, line: &str) -> ServerCommand {
        ServerCommand { patience: self.patience(), ..ServerCommand::new(line, self.startup_timeout) }
    }

    pub fn patience(&self) -> Patience {
        Patience {
            startup_timeout: self.startup_timeout,
            settle_time: self.settle_time,
            stop_timeout: self.stop_timeout,
        }
    }

    /// The flag that keeps both servers up, if one does.
    pub fn side_by_side_flag(&self) -> Option<&'static str> {
        if self.duet {
            Some("--duet")
        } else if self.resident {
            Some("--resident")
        } else {
            None
        }
    }

    /// Refuses a spec that cannot be measured in pairs.
    pub(super) fn check(&self, spec: &BenchSpec) -> Result<()> {
        spec.check_unsharded("a comparison")?;
        ensure!(
            spec.output.repeats == 1,
            "the number of runs follows the evidence; use --max-pairs or --runs-per-start, not --repeats"
        );
        ensure!(
            spec.server.engine_args.is_none(),
            "--engine-args does not apply; put its flags in the server's command"
        );
        let Some(flag) = self.side_by_side_flag() else { return Ok(()) };
        ensure!(
            self.runs_per_start.is_none(),
            "a start of both sides at once makes one run; leave out --runs-per-start"
        );
        ensure!(
            spec.server.port.is_none(),
            "{flag} runs two servers at once; put {{port}} in their commands, and leave out --port"
        );
        ensure!(
            !spec.load.steady_only,
            "{flag} sends short slices, which have no steady window; leave out --steady-only"
        );
        let has_deadline = matches!(spec.deadline(&[]), Ok(Some(_))) || spec.soak().is_some();
        ensure!(
            !has_deadline || spec.dataset()?.is_recording(),
            "{flag} gives both sides the same slices of a count; give --num-prompts in place of --duration"
        );
        Ok(())
    }
}
