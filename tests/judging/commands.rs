//! How each command is asked about the candidate of a scene, and what counts as its pass.

use super::faults::{BASE, Fault, LOAD, SERVER, Scene, THRESHOLD};
use crate::Ran;

pub struct Outcome {
    pub passed: bool,
    pub ran: Ran,
}

impl From<Ran> for Outcome {
    #[track_caller]
    fn from(ran: Ran) -> Self {
        assert!(!ran.stderr.contains("Usage:") && !ran.stderr.contains("panicked"), "{}", ran.stderr);
        Self { passed: ran.code == 0, ran }
    }
}

pub fn diff(scene: &Scene) -> Outcome {
    let candidate = scene.second_night();
    scene.folder.run(&format!("report diff {BASE} {candidate}")).into()
}

pub fn post(scene: &Scene) -> Outcome {
    let candidate = scene.second_night();
    scene
        .folder
        .run(&format!("GITHUB_STEP_SUMMARY=summary.md report post {BASE} {candidate} --summary"))
        .into()
}

pub fn check(scene: &Scene) -> Outcome {
    scene.folder.run("report check").into()
}

pub fn history(scene: &Scene) -> Outcome {
    scene.folder.run("report history --fail-on-loss").into()
}

pub fn ab(scene: &Scene) -> Outcome {
    compare(scene, "ab").into()
}

pub fn ab_resident(scene: &Scene) -> Outcome {
    compare(scene, "ab --resident").into()
}

pub fn explain(scene: &Scene) -> Outcome {
    compare(scene, "explain").into()
}

/// A bisection exits 0 when it names a culprit. Its pass is the answer that the range has none.
pub fn bisect(scene: &Scene) -> Outcome {
    let Outcome { ran, .. } = compare(scene, "bisect").into();
    Outcome { passed: ran.stdout.starts_with("NOT FOUND"), ran }
}

pub fn hunt(scene: &Scene) -> Outcome {
    let budget = if scene.fault == Fault::ShortBudget { "1ms" } else { "50s" };
    let line =
        format!("loadgen hunt {} --threshold {THRESHOLD} --max-pairs 4 --budget {budget}", scene.versions());
    scene.folder.run(&line).into()
}

/// The candidate passes if it wins against a sound setting that is slower than a healthy one.
pub fn tune(scene: &Scene) -> Outcome {
    let candidate = scene.candidate();
    let grid = format!("--server-cmd '{SERVER}' --grid version=mediocre,{candidate}");
    let line = format!("loadgen tune {grid} {LOAD} --goodput ttft:400 tpot:55 --budget {}", scene.budget());
    let Outcome { passed, ran } = scene.folder.run(&line).into();
    Outcome { passed: passed && ran.stdout.starts_with(&format!("BEST: version={candidate} ")), ran }
}

/// A suite alone has no base, so it judges by its limits.
pub fn suite(scene: &Scene) -> Outcome {
    scene.write_suite("slo = { ttft = 400, tpot = 55 }\nslo_attainment = 80", SERVER);
    scene.night(scene.candidate()).into()
}

pub fn suite_confirm(scene: &Scene) -> Outcome {
    scene.folder.run("loadgen suite suite.toml --confirm").into()
}

pub fn suite_against(scene: &Scene) -> Outcome {
    let keys = format!("threshold = '{THRESHOLD}'\nmax_pairs = 4\nbudget = '{}'", scene.budget());
    scene.write_suite(&keys, &SERVER.replace("{version}", "$(cat version)"));
    scene.folder.git("init --quiet");
    for version in [BASE, scene.candidate()] {
        scene.folder.write("version", version);
        scene.folder.git("add version suite.toml");
        scene.folder.git("commit --quiet --message 'Set the version'");
    }
    scene.folder.run("loadgen suite suite.toml --against HEAD~1 --only short").into()
}

fn compare(scene: &Scene, command: &str) -> Ran {
    let gate = format!("--threshold {THRESHOLD} --max-pairs 4 --budget {}", scene.budget());
    scene.folder.run(&format!("loadgen {command} {} {LOAD} {gate}", scene.versions()))
}
