#!/usr/bin/env python3
"""Replays synthetic request logs against a server that notes what arrives, and when. Linux, two cores or more.

The first log has four APIs, and must arrive whole and on time. The second is 1 GB, and must fit in 200 MB.
"""

import argparse
import json
import os
import random
import socket
import struct
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

import servers

SO_TIMESTAMPNS = 35
USAGE = {"prompt_tokens": 5, "completion_tokens": 1, "input_tokens": 5, "output_tokens": 1}
# One reply that is sound in every API.
REPLY = {
    "choices": [{"text": "a", "finish_reason": "stop"}],
    "status": "completed",
    "output": [{"type": "message", "content": [{"text": "a"}]}],
    "content": [{"text": "a"}],
    "stop_reason": "end_turn",
    "data": [{"id": "none", "embedding": [1.0]}],
    "usage": USAGE,
}
PROMPTS: dict[str, dict[str, Any]] = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "é"}], "tools": [{"any": None}]},
    "/v1/responses": {"input": "a", "reasoning": {"effort": "low"}},
    "/v1/messages": {"messages": [], "system": "a", "max_tokens": 9, "top_p": 0.123456789012345},
    "/v1/embeddings": {"input": [[1, 2], [3]], "dimensions": 8},
}
Arrival = tuple[float, str, Any]


def serve(connection: socket.socket, arrivals: list[Arrival]) -> None:
    """Answers one connection. A request's time is the kernel's, of its first bytes."""
    reply = json.dumps(REPLY).encode()
    with connection:
        while (first := connection.recvmsg(1 << 16, 64))[0]:
            head, _, body = first[0].partition(b"\r\n\r\n")
            length = int([*head.lower().partition(b"content-length:")[2].split(), b"0"][0])
            while len(body) < length:
                body += connection.recv(length - len(body))
            if b'"row"' in body[:12] and length < 1000:
                seconds, nanos = struct.unpack("qq", first[1][0][2])
                arrivals.append((seconds + nanos / 1e9, head.split()[1].decode(), json.loads(body)))
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply))


def listen(arrivals: list[Arrival]) -> str:
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)

    def accept() -> None:
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0], arrivals), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def replay(args: argparse.Namespace, url: str, log: Path) -> tuple[int, float]:
    """Returns how many requests succeeded, and the peak memory in MB."""
    flags = (
        f"serve-bench --base-url {url} --dataset-name replay --dataset-path {log} --result-filename out.json"
    )
    command = [args.bin.resolve() / "loadgen", *flags.split(), "--tokenizer", args.tokenizer]
    process = subprocess.Popen(command, cwd=log.parent, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise servers.ScriptError("loadgen failed")
    return json.loads(log.with_name("out.json").read_text())["completed"], usage.ru_maxrss * 1024 / 1e6


def run(args: argparse.Namespace) -> bool:
    arrivals: list[Arrival] = []
    url, rng = listen(arrivals), random.Random(0)
    times = sorted([0, *(round(rng.uniform(0, 20), 6) for _ in range(1999))])
    paths = [rng.choice(list(PROMPTS)) for _ in times]
    bodies = [{"row": row, **PROMPTS[path]} for row, path in enumerate(paths)]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        rows = [
            {"timestamp": time, "url": path, "body": body} for time, path, body in zip(times, paths, bodies)
        ]
        log.write_text("".join(json.dumps(row) + "\n" for row in rows))
        replay(args, url, log)
        arrivals.sort(key=lambda arrival: arrival[2]["row"])
        late = [arrival[0] - time for arrival, time in zip(arrivals, times)]
        errors = sorted(1e3 * (own - min(late)) for own in late)
        print(
            f"Lateness: {errors[len(errors) // 2]:.2f} ms at the median, {errors[-len(errors) // 100]:.2f} at P99, {errors[-1]:.2f} at most"
        )
        is_whole = [arrival[1:] for arrival in arrivals] == list(zip(paths, bodies))

        count = 10**9 // args.row_bytes
        with log.open("w") as file:
            for row in range(count):
                body = {"prompt": f"{row} " + "word " * (args.row_bytes // 5), "max_tokens": 1}
                file.write(
                    json.dumps({"timestamp": row / 2000, "url": "/v1/completions", "body": body}) + "\n"
                )
        completed, megabytes = replay(args, url, log)
        print(f"A log of {log.stat().st_size / 1e9:.2f} GB and {count} requests took {megabytes:.0f} MB")
    return servers.print_checks(
        {
            "every body arrived as it was written": is_whole,
            "each was within 5 ms of its time": errors[-1] <= 5,
            "the large log was replayed whole in under 200 MB": completed == count and megabytes < 200,
        }
    )


if __name__ == "__main__":
    flags = servers.parser(__doc__)
    flags.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--row-bytes", type=int, default=10_000, help="of each request of the large log")
    servers.main(flags, run)
