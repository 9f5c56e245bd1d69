//! Which flags each command's help shows. `-h` has the few that most users need, and `--help` all that the command takes.

use clap::Arg;

use crate::spec::BenchSpec;
use crate::spec::setting::Settings;

/// The flags of one command, by their names.
pub struct Help {
    /// Those that `-h` shows.
    common: &'static str,
    /// Those that the command refuses, although it shares their settings with other commands.
    refused: &'static [&'static str],
}

const OF_ONE_RUN: &str = "engine-args repeats shard start-at";
const OF_A_RATE: &str =
    "request-rate duration burstiness time-scale ramp-up-strategy ramp-up-start-rps ramp-up-end-rps";

pub const SERVE_BENCH: Help = Help {
    common: "base-url model dataset-name dataset-path ignore-eos num-prompts request-rate max-concurrency goodput label require",
    refused: &[],
};
pub const LATENCY: Help = Help {
    common: "batch-size num-iters base-url model random-input-len output-len label require",
    refused: &[OF_A_RATE, "steady-only"],
};
pub const THROUGHPUT: Help = Help {
    common: "base-url model random-input-len output-len num-prompts max-concurrency label require",
    refused: &[OF_A_RATE],
};
pub const SWEEP: Help = Help {
    common: "request-rates concurrencies find-capacity target-rate budget base-url dataset-path goodput label price-per-hour",
    refused: &["shard features"],
};
pub const TUNE: Help = Help {
    common: "server-cmd grid budget dataset-path num-prompts request-rate goodput",
    refused: &[OF_ONE_RUN],
};
pub const AB: Help = Help {
    common: "base-cmd candidate-cmd versions image duet budget format threshold dataset-path num-prompts request-rate \
             max-concurrency goodput",
    refused: &[OF_ONE_RUN],
};
pub const HUNT: Help = Help {
    common: "base-cmd candidate-cmd versions server-cmd image budget explain format threshold",
    refused: &[OF_ONE_RUN, "gate-on port features"],
};
pub const BISECT: Help = Help {
    common: "versions server-cmd build-cmd git image duet budget threshold num-prompts request-rate max-concurrency",
    refused: &[OF_ONE_RUN],
};
pub const SUITE: Help =
    Help { common: "label only dry-run confirm bisect against explain store", refused: &[] };

impl Help {
    pub fn apply(&self, flag: Arg) -> Arg {
        let Some(name) = flag.get_long() else { return flag };
        let is_in = |names: &str| names.split_whitespace().any(|other| other == name);
        if self.refused.iter().any(|names| is_in(names)) {
            flag.hide(true)
        } else {
            let is_common = is_in(self.common);
            flag.hide_short_help(!is_common)
        }
    }
}

/// A hunt also chooses its own data and load.
pub fn for_hunt() -> impl Fn(Arg) -> Arg {
    let mut spec = BenchSpec::default();
    let of_workload = spec.data.settings().into_iter().chain(spec.load.settings());
    let chosen: Vec<_> =
        of_workload.map(|setting| setting.key).filter(|key| !HUNT_TAKES.contains(key)).collect();
    move |flag| {
        let is_chosen = flag.get_long().is_some_and(|name| chosen.contains(&name.replace('-', "_").as_str()));
        if is_chosen { flag.hide(true) } else { HUNT.apply(flag) }
    }
}

/// The settings of the data and the load that a hunt takes.
pub const HUNT_TAKES: [&str; 3] = ["seed", "busy_poll", "client_threads"];
