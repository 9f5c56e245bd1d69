//! Knows the launchers that hand a server to a daemon and end. We could not stop that server, so they are not run.

use formats::pattern;

/// Whether the last command of a shell `line` is such a launcher. One that another command follows may be part of a
/// wrapper that stays in the foreground, and that removes the server when it is stopped.
pub fn ends_by_detaching(line: &str) -> bool {
    let line = line.replace("\\\n", " ");
    let commands = pattern!(r"[;\n]|&&|\|\|").split(&line);
    let last = commands.filter(|command| !command.trim().is_empty()).last().unwrap_or_default();
    pattern!(concat!(
        // Variables and wrappers may stand before the program.
        r"^\s*(\w+=\S*\s+|(exec|env|sudo)\s+|[^|]*\|\s*)*(\S*/)?(",
        // A `-d` after the image would be the server's own flag, so only the first options count.
        r"(docker|podman)\s+(container\s+)?run(\s+-\S+)*\s+(-[it]*d[it]*|--detach)",
        r"|(docker|podman)[\s-]+compose\s(.*\s)?up\s(.*\s)?(-d|--detach|--wait)",
        r"|helm\s(.*\s)?(install|upgrade)",
        r"|kubectl\s((-\S+|-\S+\s+\S+)\s+)*(apply|create)",
        r"|systemctl\s(.*\s)?(re)?start",
        r")(\s|$)",
    ))
    .is_match(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_that_ends_is_told_from_a_command_that_stays() {
        for line in [
            "docker run -d -p {port}:8000 image",
            "cd app && sudo docker run --rm \\\n -itd image >/dev/null\n",
            "TAG=v1 PORT={port} docker compose -p bench up --detach",
            "docker-compose up -d",
            "helm -n bench install bench ./chart",
            "sed s/TAG/v1/ server.yaml | kubectl -n bench apply -f -",
            "systemctl --user start vllm",
        ] {
            assert!(ends_by_detaching(line), "{line}");
        }
        for line in [
            "docker run --rm -p {port}:8000 image -d",
            "docker run -d --name x image; trap 'docker rm -f x' TERM; docker logs -f x & wait",
            "docker compose up",
            "kubectl apply -f server.yaml && kubectl port-forward deployment/bench {port}:8000",
            "server --port {port} --note 'helm install'",
        ] {
            assert!(!ends_by_detaching(line), "{line}");
        }
    }
}
