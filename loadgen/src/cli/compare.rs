//! `loadgen ab`, `loadgen explain` and `loadgen hunt`, which compare two servers.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use formats::tell;
use reports::cli::{ExitFlag, RequireFlag, VerdictFlags};
use reports::compare::Options;
use reports::render::{Format, print};
use reports::text::printable;
use runs::Kind;

use super::flags::Flags;
use super::help::HUNT_TAKES;
use super::progress::{self, advise_if_interrupted};
use super::sides::{SideSettings, Sides, VersionSettings};
use crate::experiment::{Experiment, PairSettings};
use crate::interrupt::{Deferred, Interrupted};
use crate::search::explain::compare_and_explain;
use crate::search::hunt::Hunter;
use crate::spec::setting::Settings;
use crate::spec::{BenchSpec, LimitSettings};

// The flags that `ab` and `explain` share.
#[derive(Args)]
pub struct AbFlags {
    #[command(flatten)]
    sides: Flags<SideSettings>,
    #[command(flatten)]
    versions: Flags<VersionSettings>,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    exit: ExitFlag,
    #[command(flatten)]
    limits: RequireFlag,
    /// Forget the pairs and runs of an earlier attempt
    #[arg(long, help_heading = "Pairs")]
    restart: bool,
}

#[derive(Args)]
pub struct HuntFlags {
    #[command(flatten)]
    sides: Flags<SideSettings>,
    #[command(flatten)]
    versions: Flags<VersionSettings>,
    #[command(flatten)]
    pairs: Flags<PairSettings>,
    /// Go on to the cause of each finding, as explain does
    #[arg(long, help_heading = "Pairs")]
    explain: bool,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    spec: Flags<BenchSpec>,
}

// The flags that `ab` and `bisect` share.
#[derive(Args)]
pub struct ComparisonFlags {
    /// Which benchmark each run is. For latency, --max-concurrency is the batch size
    #[arg(long, value_enum, default_value = "serving", help_heading = "Pairs")]
    benchmark: Benchmark,
    #[command(flatten)]
    pub pairs: Flags<PairSettings>,
    #[command(flatten)]
    pub verdict: VerdictFlags,
    #[command(flatten)]
    spec: Flags<BenchSpec>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Serving,
    Latency,
    Throughput,
}

impl ComparisonFlags {
    pub fn spec(&self) -> BenchSpec {
        self.spec.0.clone().with_kind(match self.benchmark {
            Benchmark::Serving => Kind::Serving,
            Benchmark::Latency => Kind::Latency,
            Benchmark::Throughput => Kind::Throughput,
        })
    }
}

/// With `explains`, a regression is followed to its cause.
pub fn ab(flags: &AbFlags, explains: bool) -> Result<ExitCode> {
    let ComparisonFlags { pairs: Flags(pairs), verdict, .. } = &flags.comparison;
    let mut spec = flags.comparison.spec();
    let limits = LimitSettings { require: flags.limits.require.clone() };
    limits.add_percentiles(&mut spec);
    let arms = Sides { sides: &flags.sides.0, versions: &flags.versions.0, pairs, spec: &spec }.arms()?;
    let mut experiment = Experiment::for_comparisons(spec, pairs, progress::show)?;
    let options = Options { require: limits.require, ..verdict.options() };
    let comparison = if explains {
        let explained = compare_and_explain(&mut experiment, &arms, &options, flags.restart);
        advise_if_interrupted(explained, "Run the same command to go on.")?
    } else {
        let labels = arms.each_ref().map(|arm| arm.label.as_deref().unwrap_or_default()).join(" ");
        let advice =
            format!("Run the same command to go on. To judge the pairs that had ended: report diff {labels}");
        advise_if_interrupted(experiment.compare_or_resume(&arms, &options, flags.restart), &advice)?
    };
    // The runs of a command that was resumed have the labels of its first attempt.
    let first_runs = comparison.sides.iter().filter_map(|side| side.runs.first());
    let labels: Vec<_> = first_runs.map(|data| data.run.label.as_str()).collect();
    tell!("To see this again: {}", printable(&format!("report diff {}", labels.join(" "))));
    verdict.conclude(&comparison.diff, &flags.exit)
}

pub fn hunt(flags: &HuntFlags) -> Result<ExitCode> {
    let HuntFlags { pairs: Flags(pairs), spec: Flags(spec), verdict, .. } = flags;
    let options = verdict.options();
    check_hunt(spec, &options, verdict.format)?;
    let sides = Sides { sides: &flags.sides.0, versions: &flags.versions.0, pairs, spec };
    let mut experiment = Experiment::for_comparisons(spec.clone(), pairs, progress::show)?;
    let hunter = Hunter {
        arms: &sides.arms()?,
        servers: sides.public_values(),
        options: &options,
        explains: flags.explain,
        is_for_page: matches!(verdict.format, Format::Html | Format::Markdown),
    };

    // An interrupted hunt still shows what it has found.
    let _deferred = Deferred::begin();
    let (hunt, decision) = hunter.run(&mut experiment)?;
    print(&verdict.format.hunt(&hunt)?)?;
    if hunt.interrupted {
        bail!(Interrupted);
    }
    Ok(decision.into())
}

fn check_hunt(spec: &BenchSpec, options: &Options, format: Format) -> Result<()> {
    ensure!(format != Format::Csv, "a hunt is more than one table; use --format json");
    ensure!(
        options.gate_on.is_empty(),
        "a hunt watches TTFT, TPOT, latency, throughput and failures; remove --gate-on"
    );
    ensure!(
        spec.server.port.is_none(),
        "a hunt runs two servers at once; put {{port}} in their commands, and leave out --port"
    );
    let mut given = spec.data.values();
    given.extend(spec.load.values());
    if let Some(key) = given.keys().find(|key| !HUNT_TAKES.contains(&key.as_str())) {
        bail!("a hunt chooses its own workloads; remove --{}", key.replace('_', "-"));
    }
    spec.check_featureless("a hunt tries every feature, and")?;
    Ok(spec.check_features(&spec.dataset()?)?)
}
