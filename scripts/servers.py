"""What the scripts share: starting a server on loopback, running our commands, and printing results."""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

STARTUP_SECONDS = 600
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

ALARMS = ("regression", "suspected")
CPU = "server_cpu_ms_per_request"


class ScriptError(Exception):
    """The script could not do its job, as opposed to having found a fault."""


@dataclass(frozen=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def get(self, route: str) -> str:
        with DIRECT.open(self.url + route, timeout=10) as response:
            return str(response.read().decode())

    def complete(self, body: Mapping[str, Any]) -> Any:
        request = urllib.request.Request(f"{self.url}/v1/completions", json.dumps(body).encode())
        with DIRECT.open(request, timeout=600) as response:
            return json.load(response)

    def answers(self, route: str) -> bool:
        try:
            self.get(route)
        except OSError:
            return False
        return True


@contextmanager
def serving(
    command: Sequence[str | Path],
    address_flags: str = "--host 127.0.0.1 --port {port}",
    ready_route: str = "/health",
) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*command, *address_flags.format(port=port).split()]
    deadline = time.monotonic() + STARTUP_SECONDS
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        server = Server(port, process)
        try:
            while not server.answers(ready_route):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise ScriptError(f"{command[0]} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield server
        finally:
            # SIGTERM comes first, so that the server can stop its own children.
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def output_of(command: Sequence[str | Path], exit_codes: Sequence[int] = (0,)) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # Our commands exit with 2 both for an error and for "could not tell", and only the latter prints a result.
    if done.returncode not in exit_codes or (done.returncode == 2 and not done.stdout):
        raise ScriptError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def loadgen(folder: Path, flags: Sequence[str | Path], store: Path | None = None) -> dict[str, Any]:
    """Runs the loadgen in `folder`, and returns its detailed result. No request may fail."""
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.json")
        output: list[str | Path] = [
            "--store",
            store or scratch,
            "--save-detailed",
            "--result-filename",
            result,
        ]
        summary = output_of([folder / "loadgen", *flags, *output])
        figures: dict[str, Any] = json.loads(result.read_text())
    if figures["failed"]:
        raise ScriptError(f"not every request completed:\n{summary}")
    return figures


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_checks(checks: Mapping[str, bool]) -> bool:
    """Prints whether each claim holds, and returns whether all do."""
    for claim, holds in checks.items():
        print("ok  " if holds else "FAIL", claim)
    return all(checks.values())


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    built = Path(__file__).resolve().parent.parent / "target/release"
    flags.add_argument("--bin", type=Path, default=built, help="where our binaries are (target/release)")
    return flags


def main(flags: argparse.ArgumentParser, run: Callable[[argparse.Namespace], bool]) -> None:
    """Exits 0 if `run` passes, 1 if it does not, and 2 if it cannot tell."""
    args = flags.parse_args()
    try:
        if not (args.bin / "engine").is_file():
            raise ScriptError(f"{args.bin} has no engine; run `cargo build --release`, or give --bin")
        sys.exit(0 if run(args) else 1)
    except (ScriptError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
