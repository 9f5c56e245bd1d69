//! The manual is true: its commands run, its flags exist and its links lead somewhere.
//!
//! A page's `sh` blocks run in order, on a small load, in a folder with a few runs and a simulated server. A
//! block after `<!-- needs: … -->` cannot run here, so its flags are only parsed, as are those in `--help`.

mod page;
#[path = "../support/mod.rs"]
mod support;

use page::{Page, root};
use servemark::cli::{check, interface};
use support::{Folder, Ran};

/// Shrinks every load. Every comparison in the manual is of a slower candidate, so it must exit with 1. So must the
/// search for a capacity, which gets an SLO that nothing meets. Every other command must exit with 0.
const PRELUDE: &str = r#"set -eo pipefail
finds_loss() { command "$@" && exit 100 || test $? = 1; }
sweep() {
  case $* in
    *--find-capacity*) finds_loss loadgen "$@" --goodput ttft:1 ;;
    *) command loadgen "$@" ;;
  esac
}
loadgen() {
  case $1 in
    serve-bench | throughput) command loadgen "$@" --num-prompts 12 --output-len 4 ;;
    sweep) sweep "$@" --num-prompts 8 --output-len 4 ;;
    ab) finds_loss loadgen "$@" --num-prompts 8 --output-len 4 ;;
    *) command loadgen "$@" ;;
  esac
}
report() { if [ "$1" = diff ]; then finds_loss report "$@"; else command report "$@"; fi; }
"#;

/// The runs that the pages compare.
const RUNS: &str = "
loadgen serve-bench --request-rate 16 --label v0.4.1 --result-filename v0.4.1.json --engine-args '--device sim'
loadgen serve-bench --request-rate 16 --label v0.4.2 --result-filename v0.4.2.json \\
  --engine-args '--device sim --sim-request-ms 4.5'";

fn run(page: &Page) {
    let folder = Folder::new();
    let server = folder.engine("");
    std::os::unix::fs::symlink(root().join("ci"), folder.file("ci")).unwrap();
    for block in [RUNS.into()].into_iter().chain(page.runnable()) {
        let mut script = block.replace("8000", &server.port.to_string());
        // The simulated steps and the planted loss are made so long that a busy machine cannot hide the loss.
        if script.contains("--sim-request-ms 4.5") {
            script =
                script.replace("-ms 4.5", "-ms 600").replace("device sim", "device sim --sim-step-ms 200");
        }
        let ran = Ran::of(folder.command("bash", &["-c", &format!("{PRELUDE}{script}")]));
        assert_eq!(ran.code, 0, "{}:\n{block}\n{}{}", page.path.display(), ran.stdout, ran.stderr);
    }
}

/// Parses each of our commands in `script`, and returns how many there were.
fn parse(script: &str) -> usize {
    // These two take their values from a cluster and from the shell.
    let script = script
        .replace("\\\n", " ")
        .replace("--shard auto", "--shard 0/2")
        .replace("\"$start\"", "1000000000");
    let mut parsed = 0;
    for line in script.lines().flat_map(|line| line.split(" && ")) {
        let words = shlex::split(line).unwrap_or_default().into_iter().skip_while(|word| word.contains('='));
        let words: Vec<_> = words.take_while(|word| ![">", "|", "&"].contains(&&**word)).collect();
        let result = match words.first().map(String::as_str) {
            Some("loadgen") => check::<loadgen::cli::Cli>(&words),
            Some("report") => check::<reports::cli::Cli>(&words),
            Some("engine") => check::<engine::cli::Cli>(&words),
            _ => continue,
        };
        result.unwrap_or_else(|error| panic!("{line}\n{error}"));
        parsed += 1;
    }
    parsed
}

#[test]
fn the_commands_of_each_page_run() {
    let pages: Vec<_> = Page::all().into_iter().filter(|page| page.runnable().next().is_some()).collect();
    assert!(pages.len() >= 8);
    std::thread::scope(|scope| pages.iter().for_each(|page| drop(scope.spawn(|| run(page)))));
}

#[test]
fn every_command_in_the_pages_and_the_help_has_flags_that_exist() {
    let in_pages: usize = Page::all().iter().flat_map(Page::blocks).map(|block| parse(&block.script)).sum();
    assert!(in_pages >= 40, "only {in_pages} commands were found");
    for interface in
        [interface::<loadgen::cli::Cli>(), interface::<reports::cli::Cli>(), interface::<engine::cli::Cli>()]
    {
        let helps = interface.get_subcommands().chain([&interface]).filter_map(|one| one.get_after_help());
        assert!(helps.map(|help| parse(&help.to_string())).sum::<usize>() >= 4);
    }
}

#[test]
fn the_short_help_of_every_command_fits_fifty_lines() {
    for interface in
        [interface::<loadgen::cli::Cli>(), interface::<reports::cli::Cli>(), interface::<engine::cli::Cli>()]
    {
        let mut interface = interface.term_width(100);
        interface.build();
        let mut helps = vec![interface.render_help().to_string()];
        helps.extend(interface.get_subcommands_mut().map(|command| command.render_help().to_string()));
        for help in helps {
            assert!(help.lines().count() <= 50, "{} lines:\n{help}", help.lines().count());
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in Page::all() {
        for link in page.links().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let leads = target.exists()
                && (anchor.is_empty() || Page::read(target).anchors().any(|own| own == anchor));
            assert!(leads, "{}: {link}", page.path.display());
        }
    }
}

#[test]
fn each_command_names_its_commit_and_completes_its_flags() {
    let output = |script: &str| Ran::of(Folder::new().command("bash", &["-c", script])).stdout;
    for (name, line, completed) in [
        ("loadgen", "serve-bench --shar", "--shard"),
        ("report", "diff --thr", "--threshold"),
        ("engine", "serve --dev", "--device"),
    ] {
        let version = format!("{name} {} ({})\n", env!("CARGO_PKG_VERSION"), env!("SERVEMARK_COMMIT"));
        assert_eq!(output(&format!("{name} --version")), version);
        let tab = format!(
            "COMP_WORDS=({name} {line}); COMP_CWORD=2; _{name} {name} ${{COMP_WORDS[2]}} ${{COMP_WORDS[1]}}"
        );
        let offered = output(&format!("eval \"$({name} completions bash)\"; {tab}; echo ${{COMPREPLY[@]}}"));
        assert!(offered.split_whitespace().any(|flag| flag == completed), "{offered}");
    }
}
