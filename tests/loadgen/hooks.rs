//! Deployments by hooks, routers, and starts that fail or are interrupted. The deployments are processes that detach.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use crate::{Folder, wait_until};

const LOAD: &str =
    "--input-len 8 --output-len 1 --num-prompts 3 --num-warmups 0 --max-concurrency 2 --format json";
/// The version is the worker's TTFT. Each start and each teardown leaves a line in `events`.
const UP: &str =
    "echo up >> events; python3 stack.py --port {port} --ttft-ms {version} & echo $! > pid-{port}";
const DOWN: &str = "kill $(cat pid-{port}); echo down >> events";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("stack.py", include_str!("stack.py"));
    folder.write("serving.py", include_str!("../support/serving.py"));
    folder
}

fn ab(versions: &str, up: &str, down: &str, flags: &str) -> String {
    format!(
        "exec loadgen ab --versions {versions} --up-cmd '{up}' --down-cmd '{down}' --settle-time 0 {LOAD} {flags}"
    )
}

fn events(folder: &Folder, name: &str) -> usize {
    folder.read("events").lines().filter(|line| *line == name).count()
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A server that a test starts by itself. It ends when its stdin closes, so also when the test's process is killed.
struct Standing(Child);

impl Standing {
    fn start(folder: &Folder, flags: &str) -> Self {
        let mut shell = folder
            .shell(&format!("trap 'kill $!' EXIT; trap exit INT TERM; python3 stack.py {flags} & read -r _"));
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Standing {
    /// Waiting closes its stdin.
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

#[test]
fn a_deployment_that_detaches_is_judged_in_four_starts_of_several_runs() {
    let folder = folder();
    let ran =
        folder.run(&ab("100,400", UP, DOWN, "--runs-per-start 2")).exits(1).says("for a clear regression");
    assert_eq!(folder.read("events"), "up\ndown\n".repeat(4));
    assert_eq!(folder.runs().len(), 8);
    assert_eq!(folder.run("report diff 100 400 --format json").exits(1).json(), ran.json());
    let advice = folder.run("report diff 100 400").stdout;
    assert!(!advice.contains("--base-cmd"), "as a plain command, --up-cmd would have no teardown: {advice}");
}

#[test]
fn the_teardown_gets_its_time_after_a_kill_an_interruption_and_an_error() {
    let slow_down = format!("sleep 1; {DOWN}");
    for signal in ["KILL", "INT"] {
        let folder = folder();
        let line = ab("100,400", UP, &slow_down, "--num-prompts 1000");
        let mut loadgen = folder.shell(&line).stderr(Stdio::null()).spawn().unwrap();
        wait_until("it is being deployed", || events(&folder, "up") == 1);
        folder.ok(&format!("kill -s {signal} {}", loadgen.id()));
        if loadgen.wait().unwrap().code() == Some(130) {
            assert_eq!(events(&folder, "down"), 1, "Ctrl-C waits for the teardown");
        }
        wait_until("it has been removed", || events(&folder, "down") == 1);
    }
    let folder = folder();
    folder.run(&ab("100,400", &format!("{UP}; echo no GPU; exit 3"), DOWN, "")).exits(2).says("| no GPU");
    assert_eq!(folder.read("events"), "up\ndown\n".repeat(2));
}

#[test]
fn a_teardown_that_fails_is_named_and_nothing_more_is_deployed() {
    for (down, flags, cause) in
        [("echo locked; false", "", "| locked"), ("sleep 100", "--stop-timeout 1", "within 1 s")]
    {
        let folder = folder();
        folder
            .run(&ab("100,400", UP, down, flags))
            .exits(2)
            .says(cause)
            .says(&format!("To remove it, run: {down}"));
        assert_eq!(events(&folder, "up"), 1);
    }
}

#[test]
fn a_server_that_needs_longer_than_its_stop_timeout_is_killed_with_a_warning() {
    let stubborn = "trap \"\" TERM; python3 stack.py --port {port}";
    let line = format!(
        "loadgen ab --base-cmd '{stubborn}' --candidate-cmd 'false {{port}}' --stop-timeout 1 {LOAD}"
    );
    folder().run(&line).exits(2).says("killed, 1 s after SIGTERM");
}

#[test]
fn a_command_that_detaches_is_refused_or_else_run_only_once() {
    let folder = folder();
    let ab = |command: &str| format!("loadgen ab --base-cmd '{command}' --candidate-cmd '{command}' {LOAD}");
    folder
        .run(&ab("echo up >> events; PATH=. helm install bench --set port={port}"))
        .exits(2)
        .says("--up-cmd");
    assert_eq!(events(&folder, "up"), 0);
    folder.run(&ab("echo up >> events; echo {port}")).exits(2).says("is still up");
    assert_eq!(events(&folder, "up"), 1);
}

#[test]
fn behind_a_standing_url_only_the_version_that_was_deployed_is_measured() {
    let folder = folder();
    let [ingress, worker] = [free_port(), free_port()];
    let _ingress = Standing::start(&folder, &format!("--port {ingress} --route 127.0.0.1:{worker}"));
    let url = format!("--url 127.0.0.1:{ingress}");
    // The old worker goes on answering for a second after its teardown has returned.
    let up = format!(
        "python3 stack.py --port {worker} --ttft-ms {{version}} --version {{version}} & echo $! > pid"
    );
    let down = "echo down >> events; sh -c \"sleep 1; kill $(cat pid)\" &";
    let up = up.replace("python3", "env -i PATH=$PATH setsid python3");
    folder.run(&ab("100,400", &up, down, &url)).exits(1);
    assert!(folder.runs().iter().all(|stored| stored.run.server.version.as_ref() == Some(&stored.run.label)));

    let stuck = up.replace("--version {version}", "--version 400");
    folder.run(&ab("100,400", &stuck, down, &url)).exits(2).says("the server says that it is 400");

    let _foreign = Standing::start(&folder, &format!("--port {worker}"));
    wait_until("another's server is up", || std::net::TcpStream::connect(("127.0.0.1", worker)).is_ok());
    let teardowns = events(&folder, "down");
    folder.run(&ab("100,400", &up, down, &url)).exits(2).says("a server already replies");
    assert_eq!(events(&folder, "down"), teardowns);
}

#[test]
fn a_router_is_measured_only_once_its_late_worker_serves() {
    let folder = folder();
    let [first, second] = [free_port(), free_port()];
    let stack = format!(
        "python3 stack.py --port {first} --late 1 & python3 stack.py --port {second} --late 3 & \
         python3 stack.py --port {{port}} --route 127.0.0.1:{first} 127.0.0.1:{second}"
    );
    folder.ok(&format!("loadgen ab --base-cmd '{stack}' --candidate-cmd '{stack}' --settle-time 1 --max-pairs 1 {LOAD} --threshold 100"));
    let failed: Vec<_> = folder.runs().iter().map(|stored| stored.run.metric("failed")).collect();
    assert_eq!(failed, [Some(0.0); 2]);
    assert!(!folder.last_run().scenario.to_string().contains("estimated"), "both probes reached a worker");
}

#[test]
fn the_ready_command_is_repeated_until_it_passes_and_hooks_are_keys_of_a_suite() {
    let folder = folder();
    let ready = "echo check >> events; test $(grep -c check events) = 3";
    let server = format!(
        "[servers.stack]\nup_cmd = '{UP}'\nready_cmd = '{ready}'\ndown_cmd = '{DOWN}'\nsettle_time = 0\n"
    );
    let scenario = "[scenarios.chat]\nnum_prompts = 3\ninput_len = 8\noutput_len = 1\nrepeats = 1\n";
    folder.write("suite.toml", format!("{server}{scenario}"));
    folder.ok("loadgen suite suite.toml --label 50");
    assert_eq!(folder.read("events"), "up\ncheck\ncheck\ncheck\ndown\n");
    folder.write("suite.toml", format!("[servers.stack]\nup_cmd = '{UP}'\n{scenario}"));
    folder.run("loadgen suite suite.toml --label 50").exits(2).says("`up_cmd` needs `down_cmd`");
}

#[test]
fn a_failed_start_is_tried_again_and_a_comparison_goes_on_from_its_last_whole_pair() {
    let folder = folder();
    // The fourth start, which is the candidate's second, fails in all three tries. In the next attempt, one try fails.
    let up = format!("{UP}; case $(grep -c up events) in 4|5|6|7) exit 1;; esac");
    let line = ab("100,400", &up, DOWN, "");
    folder.run(&line).exits(2).says("Run the same command to go on");
    let ran = folder.run(&line).exits(1).says("Resuming after 1 pair").says("100 failed 1 of its 3 starts");
    assert_eq!([events(&folder, "up"), events(&folder, "down")], [9, 9]);
    let stored = folder.run("report diff 100 400 --format json").exits(1).json();
    assert_eq!(stored["metrics"], ran.json()["metrics"]);
}

#[test]
fn an_undecided_comparison_is_given_more_pairs_unless_a_server_has_changed() {
    let folder = folder();
    let up =
        format!("{} --version $(cat *.release) & echo $! > pid-{{port}}", UP.split(" & ").next().unwrap());
    for (release, max_pairs, starts) in [("1.0", 1, 2), ("1.0", 2, 4)] {
        folder.write("server.release", release);
        folder.run(&ab(
            "100,101",
            &up,
            DOWN,
            &format!("--max-pairs {max_pairs} --threshold 0.0001 --gate-on median_ttft_ms"),
        ));
        assert_eq!(events(&folder, "up"), starts);
    }
    folder.run(&ab("100,102", &up, DOWN, "--max-pairs 1"));
    folder.write("server.release", "2.0");
    folder.run(&ab("100,102", &up, DOWN, "--max-pairs 2")).says("begins anew");
    assert_eq!(events(&folder, "up"), 4 + 2 + 2 + 4);
}
