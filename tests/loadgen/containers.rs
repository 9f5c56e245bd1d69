//! `--image` with a real Docker engine. These tests are ignored unless they are asked for, as `.ci/run` does.

use std::process::Stdio;

use serde_json::json;

use crate::{Folder, wait_until};

const LOAD: &str =
    "--input-len 8 --output-len 1 --num-prompts 3 --num-warmups 0 --max-concurrency 1 --format json";

/// The images of one test, which are removed when it ends.
struct Images {
    folder: Folder,
    name: String,
}

impl Images {
    fn new() -> Self {
        // A registry on a port that is closed keeps a pull on this machine.
        let images = Self { folder: Folder::new(), name: format!("127.0.0.1:1/test-{}", runs::random_id()) };
        images.folder.write("base_image.sh", include_str!("base_image.sh"));
        images.folder.write("context/stack.py", include_str!("stack.py"));
        images.folder.write("context/serving.py", include_str!("../support/serving.py"));
        images.folder.ok(&format!("bash base_image.sh {}:base", images.name));
        images
    }

    /// Builds a server whose package `pace` has the version and the delay `package_ms`. Its entry point is a script.
    fn build(&self, tag: &str, variable_ms: u32, package_ms: u32) {
        let Self { folder, name } = self;
        folder.write("context/packages/pace.py", format!("EXTRA_MS = {package_ms}\n"));
        folder.write(
            "context/packages/pace.dist-info/METADATA",
            format!("Name: pace\nVersion: 1.{package_ms}\n"),
        );
        folder.write("context/packages/pace.dist-info/RECORD", "pace.py,,\npace.dist-info/METADATA,,\n");
        folder.write("context/start.sh", "python3 /app/stack.py --host 0.0.0.0 \"$@\"\nexit $?\n");
        let variable = if variable_ms > 0 { format!("EXTRA_MS={variable_ms}") } else { String::new() };
        let dockerfile = format!(
            "FROM {name}:base\nCOPY . /app\nENV PYTHONPATH=/app/packages {variable}\nENTRYPOINT [\"sh\", \"/app/start.sh\"]\n"
        );
        folder.write("context/Dockerfile", dockerfile);
        folder.ok(&format!("docker build --quiet --tag {name}:{tag} context"));
    }

    fn loadgen(&self, command: &str, versions: &str, flags: &str) -> String {
        let image = format!("--image '{}:{{version}}' --docker-args '--label {}'", self.name, self.label());
        format!("exec loadgen {command} --versions {versions} {image} {LOAD} {flags}")
    }

    fn label(&self) -> &str {
        self.name.rsplit('/').next().unwrap()
    }

    fn containers(&self) -> usize {
        self.folder
            .ok(&format!("docker ps --all --quiet --filter label={}", self.label()))
            .stdout
            .lines()
            .count()
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        self.folder.run(&format!(
            "docker rmi $(docker images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' {})",
            self.name
        ));
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_variable_and_a_package_are_proven_inside_two_images() {
    let images = Images::new();
    images.build("old", 0, 0);
    images.build("new", 100, 100);
    let line = images.loadgen("explain", "old,new", "--server-args '--ttft-ms 50' --settle-time 0");
    let result = images.folder.run(&line).exits(1).json();
    let causes = result["causes"].as_array().unwrap().iter();
    let mut causes: Vec<_> = causes.map(|cause| json!([cause["name"], cause["proven"]])).collect();
    causes.sort_by_key(ToString::to_string);
    assert_eq!(causes, [json!(["EXTRA_MS", true]), json!(["pace", true])], "{result:#}");

    let run = images.folder.runs()[0].run_with_snapshot().unwrap();
    let id =
        images.folder.ok(&format!("docker image inspect --format '{{{{.Id}}}}' {}:old", images.name)).stdout;
    assert_eq!(run.server.image.unwrap().digest, id.trim());
    assert!(run.metrics["peak_memory_mb"].is_some_and(|mb| (3.0..100.0).contains(&mb)), "{:?}", run.metrics);
    let snapshot = run.server.snapshot.unwrap();
    assert_eq!(snapshot.flags["--host"], "0.0.0.0", "the flags are those of the process that listens");
    assert!(snapshot.libraries.contains_key("libc.so") && !snapshot.log.is_empty(), "{snapshot:?}");
    assert_eq!(images.containers(), 0);
}

#[test]
#[ignore = "needs Docker"]
fn no_container_is_left_after_a_failed_start_or_a_kill() {
    let images = Images::new();
    images.build("v1", 0, 0);
    images.build("v2", 0, 0);
    images.folder.run(&images.loadgen("ab", "v0,v1", "")).exits(2).says("could not be pulled");
    let refused = images.loadgen("ab", "v1,v2", "--server-args --no-such-flag");
    images.folder.run(&refused).exits(2).says("unrecognized arguments");
    assert_eq!(images.containers(), 0);

    let line = images.loadgen("ab", "v1,v2", "--num-prompts 1000");
    let mut loadgen = images.folder.shell(&line).stderr(Stdio::null()).spawn().unwrap();
    wait_until("there is a container", || images.containers() == 1);
    loadgen.kill().and_then(|()| loadgen.wait()).unwrap();
    wait_until("it is gone", || images.containers() == 0);
}

#[test]
#[ignore = "needs Docker"]
fn the_container_of_a_script_that_detaches_is_removed_and_an_older_one_is_not() {
    let images = Images::new();
    images.build("v1", 0, 0);
    let options = format!("--pull=never --label {} {}:v1", images.label(), images.name);
    let older = images.folder.ok(&format!("docker create {options} && sleep 1")).stdout;
    let script = format!("echo {}\ndocker run -d -p 127.0.0.1:$1:8000 {options}\nsleep $2", older.trim());
    images.folder.write("serve.sh", script);
    let sides = "--base-cmd 'sh serve.sh {port} 600' --candidate-cmd 'sh serve.sh {port} 0'";
    let ran = images.folder.run(&format!("loadgen ab {sides} {LOAD} --max-pairs 1"));
    let left = images.containers();
    images.folder.ok(&format!("docker rm {older}"));
    assert_eq!(left, 1, "{}", ran.stderr);
}
