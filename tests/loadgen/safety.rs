//! Secrets, hostile text, closed pipes, limits and two writers.

use std::process::Stdio;

use serde_json::json;

use crate::mock::{Mock, bench, json};
use crate::{Folder, wait_until};

#[test]
fn a_key_that_the_cut_of_an_error_message_splits_is_still_redacted() {
    let said = json!({"error": format!("{}hunter2-and-more", "x".repeat(280))});
    let (mock, folder) =
        (Mock::start(move |request| request.is_load().then(|| json(500, said.clone()))), Folder::new());
    let ran = folder.run(&format!("OPENAI_API_KEY=hunter2-and-more {}; cat runs/*/*/*", bench(&mock)));
    assert!(!ran.says("Sending the key in OPENAI_API_KEY to 127.0.0.1").stdout.contains("hunter2"));
}

#[test]
fn the_usual_self_signed_certificate_works_when_it_is_given() {
    let ((mock, certificate), (_, other), folder) =
        (Mock::self_signed(true), Mock::self_signed(true), Folder::new());
    folder.write("server.pem", certificate);
    folder.write("other.pem", other);
    folder.ok(&format!("{} --ca-cert server.pem", bench(&mock)));
    folder.run(&format!("{} --ca-cert other.pem", bench(&mock))).exits(2).says("certificate");
}

#[test]
fn a_servers_text_stays_text_in_a_terminal() {
    let models = json!({"data": [{"id": "m\u{1b}[2J\n::error::\u{202e}x"}]});
    let mock = Mock::start(move |request| (request.path == "/v1/models").then(|| json(200, models.clone())));
    let line = format!(
        "{0} --label a; {0} --label b; report list; report show a; report diff a b; report history",
        bench(&mock)
    );
    let ran = Folder::new().run(&line);
    let printed = ran.stdout + &ran.stderr;
    assert!(
        printed.contains("::error::")
            && !printed.contains(['\u{1b}', '\u{202e}'])
            && !printed.contains("\n::"),
        "{printed}"
    );
}

#[test]
fn a_version_or_a_folder_that_a_shell_would_act_on_is_refused() {
    let (folder, bisect) =
        (Folder::new(), "loadgen bisect --server-cmd '{dir}/serve {version} {port}' --versions");
    folder.run(&format!("{bisect} 'a,b;touch x'")).exits(2).says("not safe in a shell command");
    folder.run(&format!("mkdir 'a b'; TMPDIR=\"$PWD/a b\" {bisect} a,b")).exits(2).says("set TMPDIR");
    assert!(!folder.file("x").exists());
}

#[test]
fn a_signal_during_a_build_leaves_no_folder() {
    let folder = Folder::new();
    let commands = "--build-cmd 'touch {dir}/x building; sleep 100' --server-cmd '{dir}/{version} {port}'";
    let line = format!("mkdir tmp; TMPDIR=$PWD/tmp exec loadgen bisect --versions a,b {commands}");
    let mut loadgen = folder.shell(&line).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the build has begun", || folder.file("building").exists());
    folder.ok(&format!("kill {}", loadgen.id()));
    assert_eq!(loadgen.wait().unwrap().code(), Some(130));
    wait_until("the folder is gone", || folder.file("tmp").read_dir().unwrap().next().is_none());
}

#[test]
fn a_closed_stderr_loses_neither_the_run_nor_the_exit_code() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    for (line, code) in [(bench(&mock), 0), ("report show nothing".into(), 2)] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(folder.shell(&line).stderr(closed).output().unwrap().status.code(), Some(code));
    }
    assert_eq!(folder.last_run().cut_short, None);
}

#[test]
fn input_with_no_end_is_refused_by_its_limit() {
    let folder = Folder::new();
    folder.run("loadgen suite /dev/zero --dry-run").exits(2).says("limit of 1 MiB");
    folder.run("report import /dev/zero --label a").exits(2).says("limit of 512 MiB");
}

#[test]
fn a_failed_write_leaves_a_result_file_as_it_was() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    let old = "{}\n".repeat(10_900);
    folder.write("r.json", &old);
    // The limit of 32 KiB on a file's size falls within the new line.
    let line =
        format!("trap '' XFSZ; ulimit -f 64; {} --append-result --result-filename r.json", bench(&mock));
    folder.run(&line).exits(2).says("cannot write r.json");
    assert!(folder.read("r.json") == old);
}

#[test]
fn two_writers_at_once_both_hold() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    folder.ok(&format!("{} --result-filename r.json", bench(&mock)));
    let id = folder.last_run().id;
    for round in 0..8 {
        folder.ok(&format!("report exclude {id} --reason {round} & report relabel {id} v{round}; wait"));
        let notes = folder.runs().pop().unwrap().notes;
        assert_eq!((notes.label, notes.excluded), (Some(format!("v{round}")), Some(round.to_string())));
        let import = format!("report import r.json --label v{round} --store other");
        assert_eq!(folder.ok(&format!("{import} & {import}; wait")).stdout.matches("already in").count(), 1);
    }
}

#[test]
fn a_runs_folder_can_be_shown_and_imported_and_a_copy_or_a_loss_is_named() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    folder.ok(&format!("{} --label a", bench(&mock)));
    folder.ok("report show runs/a/* --store none").says("Successful requests");
    folder
        .ok("report import runs/a/* --store other; report import runs/a --store other")
        .says("already in a");
    assert_eq!(folder.ok("report export --requests --store other").stdout.lines().count(), 1 + 4);

    assert_eq!(folder.ok("cp -r runs/a runs/b; report list").says("is a copy").stdout.lines().count(), 1 + 1);
    folder.ok("rm -r runs/b; for file in runs/a/*/requests.jsonl; do : > $file; done");
    for command in ["list", "show a", "export"] {
        folder.ok(&format!("report {command}")).says("has 0 records, not 4");
    }
    folder.run("report export --requests").exits(2).says("has 0 records, not 4");
}
