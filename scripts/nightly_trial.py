#!/usr/bin/env python3
"""Run ci/nightly.sh night after night on a simulated server that gets slower on the eighth.

    scripts/nightly_trial.py [--bin target/release] [--keep DIR]

Each night has a fresh clone of a local bare repository, and posts to a stand-in for GitHub on loopback.
After the twelfth the loss is accepted, and two more follow. Exit 1: a night did not end as it should.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, ClassVar

SCRIPT = Path(__file__).resolve().parent.parent / "ci" / "nightly.sh"
PLANTED, ACCEPTED_AFTER, NIGHTS = 8, 12, 14
SUITE = """
repeats = 3

[servers.sim]
command = "engine serve --device sim --sim-jitter 3 --port {port} $(git show {version}:flags)"

[scenarios.chat]
input_len = 256
output_len = 8
random_range_ratio = 0.5
request_rate = 10
num_prompts = 25
"""
SLOWDOWN = "--sim-request-ms 4.5"


class GitHub(BaseHTTPRequestHandler):
    comments: ClassVar[list[dict[str, Any]]] = []

    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def sent(self) -> Any:
        return json.loads(self.rfile.read(int(self.headers["content-length"])))

    def do_GET(self) -> None:
        self.answer(*((403, {}) if self.path == "/user" else (200, self.comments)))

    def do_POST(self) -> None:
        self.comments.append({"id": len(self.comments), "user": {"type": "Bot"}, **self.sent()})
        self.answer(201, self.comments[-1])

    def do_PATCH(self) -> None:
        self.comments[int(self.path.rsplit("/", 1)[1])] |= self.sent()
        self.answer(200, {})

    def log_message(self, format: str, *args: object) -> None:
        pass


def git(folder: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=trial", "-c", "user.email="]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def trial(work: Path, environment: dict[str, str]) -> bool:
    git(work, "init", "--quiet", "--bare", "--initial-branch=main", "origin.git")
    git(work, "init", "--quiet", "--initial-branch=main", "source")
    source, versions, met = work / "source", [], True
    (source / "suite.toml").write_text(SUITE)
    for night in range(1, NIGHTS + 1):
        (source / "flags").write_text(SLOWDOWN if night >= PLANTED else "")
        git(source, "add", ".")
        git(source, "commit", "--quiet", "--allow-empty", "-m", f"Day {night}")
        if night == 2:
            git(source, "tag", "v1.0")
        git(source, "push", "--quiet", "--tags", "../origin.git", "main")
        versions.append(git(source, "describe", "--tags", "--always"))
        clone = work / f"night-{night}"
        git(work, "clone", "--quiet", "origin.git", clone.name)
        if night == ACCEPTED_AFTER + 1:
            subprocess.run(
                [str(SCRIPT), "accept", versions[PLANTED - 1]], cwd=clone, env=environment, check=True
            )
        ended = subprocess.run(
            [SCRIPT], cwd=clone, env=environment, capture_output=True, text=True, check=False
        )
        answer = GitHub.comments[0]["body"].splitlines()[1] if GitHub.comments else ended.stderr
        is_slow = PLANTED <= night <= ACCEPTED_AFTER
        is_named = not is_slow or f"{versions[PLANTED - 1]} was the first" in answer
        right = ended.returncode == int(is_slow) and is_named and len(GitHub.comments) == 1
        print(f"night {night}, exit {ended.returncode}{'' if right else ', WRONG'}: {answer}", flush=True)
        met &= right
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bin", default="target/release", type=os.path.abspath, help="the commands' folder")
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is left for a look")
    flags = parser.parse_args()
    server = HTTPServer(("127.0.0.1", 0), GitHub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {
        "PATH": flags.bin + os.pathsep + os.environ["PATH"],
        "SERVEMARK_SUITE": "suite.toml",
        "SERVEMARK_COMMENT": "acme/server#1",
        "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
        "GITHUB_TOKEN": "stand-in-token",
    }
    with tempfile.TemporaryDirectory() as scratch:
        work = flags.keep or Path(scratch)
        work.mkdir(exist_ok=True)
        return 0 if trial(work.resolve(), environment) else 1


if __name__ == "__main__":
    sys.exit(main())
