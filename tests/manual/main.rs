//! The manual is true: its commands run, its flags exist and its links lead somewhere.
//!
//! A page's `sh` blocks run in order, on a small load, in a folder with a few runs and a simulated server. A
//! block after `<!-- needs: … -->` cannot run here, so its flags are only parsed, as are those in `--help`.

mod page;

use std::path::Path;
use std::process::{Child, Command, Stdio};

use page::{Page, root};

/// Shrinks every load, and lets a verdict be whatever so few requests make it.
const PRELUDE: &str = r#"set -eo pipefail
loadgen() {
  case $1 in
    serve-bench | throughput) command loadgen "$@" --num-prompts 12 --output-len 4 ;;
    sweep) command loadgen "$@" --num-prompts 8 --output-len 4 ;;
    ab) command loadgen "$@" --num-prompts 8 --output-len 4 --max-pairs 3 || test $? = 1 ;;
    *) command loadgen "$@" ;;
  esac
}
report() { command report "$@" || test $? = 1; }
"#;

const RUNS: &str = "for label in v0.4.1 v0.4.2; do
  loadgen serve-bench --engine-args '--device sim' --label $label --result-filename $label.json
done";

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn shell(folder: &Path, script: &str) -> Command {
    let binaries = Path::new(env!("CARGO_BIN_EXE_loadgen")).parent().unwrap();
    let mut command = Command::new("bash");
    command.args(["-c", script]).current_dir(folder).env_clear();
    command
        .env("PATH", format!("{}:/usr/bin:/bin", binaries.display()))
        .env("HOME", folder)
        .env("HF_HUB_OFFLINE", "1");
    command
}

fn run(page: &Page) {
    let folder = tempfile::tempdir().unwrap();
    let serve = "exec engine serve --device sim --port 0";
    let mut server =
        Server(shell(folder.path(), serve).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut said = serde_json::Deserializer::from_reader(server.0.stdout.take().unwrap()).into_iter();
    let ready: serde_json::Value = said.next().unwrap().unwrap();
    let port = ready["url"].as_str().unwrap().rsplit(':').next().unwrap();
    std::os::unix::fs::symlink(root().join("ci"), folder.path().join("ci")).unwrap();
    for block in [RUNS.into()].into_iter().chain(page.runnable()) {
        let script = PRELUDE.to_owned()
            + &block.replace(":8000", &format!(":{port}")).replace("--port 8000", &format!("--port {port}"));
        let ran = shell(folder.path(), &script).output().unwrap();
        assert!(
            ran.status.success(),
            "{}:\n{block}\n{}",
            page.path.display(),
            String::from_utf8_lossy(&ran.stderr)
        );
    }
}

fn interfaces() -> [clap::Command; 3] {
    use servemark::interface;
    [interface::<loadgen::cli::Cli>(), interface::<reports::cli::Cli>(), interface::<engine::cli::Cli>()]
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
        let Some(interface) =
            interfaces().into_iter().find(|one| words.first().is_some_and(|name| name == one.get_name()))
        else {
            continue;
        };
        match interface.try_get_matches_from(&words) {
            Err(error) if error.use_stderr() => panic!("{line}\n{error}"),
            _ => parsed += 1,
        }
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
    for interface in interfaces() {
        let helps = interface.get_subcommands().chain([&interface]).filter_map(clap::Command::get_after_help);
        assert!(helps.map(|help| parse(&help.to_string())).sum::<usize>() >= 4);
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
    let output = |script: &str| String::from_utf8(shell(root(), script).output().unwrap().stdout).unwrap();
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
