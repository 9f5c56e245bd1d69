#!/usr/bin/env python3
"""Overload an engine of our own for ten minutes, with disconnects and malformed requests. Linux only.

More clients keep sending than the queue can hold. Afterwards the engine must be idle with every block free,
hold no more files than before, and give a fixed request the reply that it gave at the start. Its resident
memory in the last third of the run may be at most 5% above the middle third's. Exit 1: one of those is not so.
"""

import argparse
import asyncio
import contextlib
import json
import random
import re
import shlex
import time
from collections import Counter
from pathlib import Path
from typing import Any

import servers

ENGINE = "--device sim --sim-step-ms 20 --async-output-proc"
CROWDED = """--max-num-queued-reqs 64 --max-num-seqs 32 --num-gpu-blocks-override 256 --max-model-len 1024
    --enable-prefix-caching --preemption-mode swap --swap-space 0.05 --scheduler-policy reorder"""
CLIENTS = 100
GROWTH = 1.05
PROBE = {"prompt": list(range(1, 40)), "max_tokens": 30, "temperature": 0, "return_token_ids": True}
SEARCHES: list[dict[str, Any]] = [
    *({}, {}, {"logprobs": 3}, {"stop": "e"}),
    *({"n": 3}, {"best_of": 3}, {"best_of": 3, "use_beam_search": True}),
]
MISTAKES: list[dict[str, Any]] = [{"prompt": [1] * 5000}, {"prompt": [2**31]}, {"n": -1}, {"top_p": "x"}]


def post(body: bytes, missing: int = 0) -> bytes:
    head = f"POST /v1/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body) + missing}"
    return head.encode() + b"\r\n\r\n" + body


def draw_request(draws: random.Random) -> tuple[str, bytes, float]:
    """A kind of request, its bytes, and how many seconds its client waits."""
    prompt = [7] * draws.choice([0, 64]) + draws.choices(range(1, 200), k=draws.randint(1, 300))
    fields = {"prompt": prompt, "max_tokens": draws.randint(1, 200), "stream": draws.random() < 0.7}
    body = json.dumps(fields | draws.choice(SEARCHES)).encode()
    kinds = [
        ("patient", post(body), 600.0),
        ("impatient", post(body), draws.expovariate(1 / 5)),
        ("half sent", post(body, missing=99), 0.2),
        ("bad field", post(json.dumps(fields | draws.choice(MISTAKES)).encode()), 60.0),
        ("bad JSON", post(body[: draws.randrange(len(body))]), 60.0),
        ("not HTTP", b"\0" + draws.randbytes(200), 60.0),
    ]
    return draws.choices(kinds, weights=[3, 5, 1, 1, 1, 1])[0]


async def client(port: int, seed: int, until: float, outcomes: Counter[tuple[str, str]]) -> None:
    draws = random.Random(seed)
    while time.monotonic() < until:
        kind, request, patience = draw_request(draws)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        outcome = "left"
        with contextlib.suppress(asyncio.TimeoutError):
            reply = await asyncio.wait_for(reader.read(), patience)
            whole = b"finish_reason" in reply and b'"error"' not in reply
            outcome = "cut short" if reply[9:12] == b"200" and not whole else reply[9:12].decode()
        writer.transport.abort()
        outcomes[kind, outcome] += 1
        await asyncio.sleep(draws.random())


async def overload(server: servers.Server, seconds: float) -> tuple[Counter[tuple[str, str]], list[float]]:
    outcomes: Counter[tuple[str, str]] = Counter()
    until, megabytes = time.monotonic() + seconds, []
    clients = asyncio.gather(*(client(server.port, seed, until, outcomes) for seed in range(CLIENTS)))
    while time.monotonic() < until:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        megabytes.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6)
        await asyncio.sleep(seconds / 120)
    await clients
    return outcomes, megabytes


def run(args: argparse.Namespace) -> bool:
    command = [args.bin / "engine", "serve", *CROWDED.split(), *shlex.split(args.engine_args)]
    with servers.serving(command) as server:

        def state() -> tuple[Any, int]:
            reply = server.complete(PROBE)["choices"]
            time.sleep(2)
            return reply, len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))

        before = state()
        outcomes, megabytes = asyncio.run(overload(server, args.seconds))
        after = state()
        metrics = dict(re.findall(r"^vllm:(\w+)\S* (\S+)$", server.get("/metrics"), re.MULTILINE))

    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{kind:10} {outcome:9} {count:6}")
    third = len(megabytes) // 3
    first, middle, last = max(megabytes[:third]), max(megabytes[third:-third]), max(megabytes[-third:])
    print(f"{metrics['num_preemptions_total']} preemptions")
    print(f"peak MB by third: {first:.1f}, {middle:.1f}, {last:.1f}")
    gauges = [value for name, value in metrics.items() if re.search("^num_requests|_perc$", name)]
    served = {outcome for kind, outcome in outcomes if kind == "patient"}
    refused = {outcome for kind, outcome in outcomes if kind.startswith(("bad", "not"))}
    checks = {
        "it was overloaded, and every patient client got a whole reply or a 503": served == {"200", "503"},
        "every malformed request was refused": refused <= {"400", "503"},
        "memory stayed flat": last <= middle * GROWTH,
        "nothing is left running, and every block is free": not any(map(float, gauges)),
        "it answers as before, and holds no more files": after == before,
    }
    return servers.print_checks(checks)


if __name__ == "__main__":
    flags = servers.parser(__doc__)
    flags.add_argument("--seconds", type=float, default=600)
    flags.add_argument("--engine-args", default=ENGINE, help="default: %(default)s")
    servers.main(flags, run)
