//! Reads how the server in a container was launched.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::docker::{Container, is_remote};
use super::launch::{Launch, Origin, split};
use super::packages;
use super::procfs::{Pid, Processes, parse_cpus, with_descendants};
use crate::spec::Image;

const SCRIPT: &str = include_str!("listener.sh");

/// The launch of the process that listens on `port` in a `container` of `image`, and the libraries that it has loaded.
/// Of an image with no shell, only the entry point can be read, and no library.
pub fn read(container: &Container, image: &Image, port: u16) -> Result<(Launch, BTreeMap<String, String>)> {
    let inspected = container.inspect()?;
    let configured = variables(texts(&inspected["Config"]["Env"]));
    let mut words = Vec::from_iter(inspected["Path"].as_str());
    words.extend(texts(&inspected["Args"]));
    let mut launch = Launch {
        variables: configured.clone(),
        folder: inspected["Config"]["WorkingDir"]
            .as_str()
            .filter(|path| !path.is_empty())
            .unwrap_or("/")
            .into(),
        cpus: parse_cpus(inspected["HostConfig"]["CpusetCpus"].as_str().unwrap_or("")),
        ..Launch::default()
    };
    let mut libraries = BTreeMap::new();

    let end = format!("end-{}", container.name);
    let printed = container.exec(&[], &["sh", "-c", SCRIPT, "sh", &format!("{port:04X}"), &end]);
    let printed = String::from_utf8_lossy(&printed.unwrap_or_default()).into_owned();
    if let [command, environment, folder, cpus, listing, _] =
        printed.split(&format!("{end}\n")).collect::<Vec<_>>()[..]
    {
        // A process that has set its own title has lost its command line, and often its environment.
        let own_words: Vec<_> = command.split_terminator('\0').collect();
        if own_words.first().is_some_and(|first| !first.contains([' ', ':'])) {
            words = own_words;
            launch.variables = variables(environment.split('\0'));
        }
        launch.folder = folder.trim_end().into();
        launch.cpus = parse_cpus(cpus);
        libraries = listing.lines().filter_map(library).collect();
    }
    // Each container has a name of its own.
    launch.variables.remove("HOSTNAME");
    (launch.program, launch.flags) = split(words.into_iter().map(String::from).collect());
    launch.origin = Some(Origin {
        image: Image { container_port: port, ..image.clone() },
        configured,
        python_path: launch.variables.get("PYTHONPATH").cloned().unwrap_or_default(),
    });
    Ok((launch, libraries))
}

/// The processes of the server that listens on `port` in `container`, if Docker runs it on this machine's kernel.
pub fn processes(container: &Container, port: u16) -> Option<Processes> {
    let inspected = container.inspect().ok()?;
    let first = Pid(inspected["State"]["Pid"].as_u64()?.try_into().ok()?);
    if is_remote() || !first.is_in_container(inspected["Id"].as_str()?) {
        return None;
    }
    let all = with_descendants(&[first]);
    Some(Processes { main: all.iter().copied().find(|pid| pid.listens_on(port)).unwrap_or(first), all })
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn variables<'a>(entries: impl Iterator<Item = &'a str>) -> BTreeMap<String, String> {
    entries
        .filter_map(|entry| entry.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// Reads a line of `ls -l`.
fn library(line: &str) -> Option<(String, String)> {
    let bytes = line.split_whitespace().nth(4)?.parse().ok()?;
    packages::library(Path::new(&line[line.find('/')?..]), bytes)
}
