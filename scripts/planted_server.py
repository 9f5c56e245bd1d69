#!/usr/bin/env python3
"""A small OpenAI server that runs no model, in which planted_causes.py and the tests plant losses.

A copy of it is one version of a server, and `version.json` beside it stands for that version's source code. Any planted
loss adds 40 ms to a request's 30 ms, unless it says otherwise.
"""

import argparse
import asyncio
import importlib
import json
import os
import time
from pathlib import Path
from typing import Any

VERSION: dict[str, Any] = json.loads(Path(__file__).with_name("version.json").read_text())
BASE_MS = 30
LOSS_MS = VERSION.get("loss_ms", 40)


def check_every_field() -> None:
    end = time.perf_counter() + LOSS_MS / 1e3
    while time.perf_counter() < end:
        json.dumps(sorted(range(200), reverse=True))


def flush_audit_log() -> None:
    time.sleep(LOSS_MS / 1e3)


def package_delay_ms() -> float:
    """Each of the packages costs what its own version says. Without `fastjson`, a slow path stands in."""
    total = 0.0
    for name in ("fastjson", "templating", "colours"):
        try:
            total += importlib.import_module(name).DELAY_MS
        except ImportError:
            total += LOSS_MS * (name == "fastjson")
    return total


class Server:
    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags, self.requests, self.traced_from = flags, 0, 0
        self.page_size = flags.page_size or VERSION.get("page_size", 16)
        self.kernel_ms = 10 + LOSS_MS * VERSION.get("slow_kernel", False)
        losses = [
            self.page_size < 16,
            flags.scheduler == "fair",
            "STRICT_CHECKS" in os.environ,
            VERSION.get("needs_arena", False) and "MALLOC_ARENA_MAX" not in os.environ,
            VERSION.get("attention_backend") == "reference",
            VERSION.get("preempts", False),
            getattr(flags, "disable_lookahead", None) is False,
            VERSION.get("falls_back", False),
            VERSION.get("needs_two_cpus", False) and len(os.sched_getaffinity(0)) < 2,
        ]
        self.delay_ms = (
            BASE_MS - 10 + self.kernel_ms + flags.linger_ms + package_delay_ms() + LOSS_MS * sum(losses)
        )

    async def complete(self, body: Any) -> str:
        self.requests += 1
        if VERSION.get("checks_fields"):
            check_every_field()
        if VERSION.get("audits"):
            flush_audit_log()
        await asyncio.sleep(self.delay_ms / 1e3)
        tokens = body.get("max_tokens", 1)
        choice = {"index": 0, "text": "".join(f" w{n}" for n in range(tokens)), "finish_reason": "length"}
        usage = {"prompt_tokens": len(body["prompt"].split()), "completion_tokens": tokens}
        return f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\ndata: [DONE]\n\n"

    def write_trace(self) -> None:
        """Writes what a GPU's profiler would have recorded. No GPU is involved."""
        kernels = [("gemm_bf16", self.kernel_ms), ("rms_norm", 5)] * (self.requests - self.traced_from)
        events = [
            {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": 1e6 * place, "dur": 1e3 * ms}
            for place, (name, ms) in enumerate(kernels)
        ]
        Path(VERSION["traces"], f"{time.time_ns()}.pt.trace.json").write_text(
            json.dumps({"traceEvents": events})
        )

    async def answer(self, path: str, body: bytes) -> str | None:
        if path == "/v1/completions":
            return await self.complete(json.loads(body))
        if path in ("/start_profile", "/stop_profile") and "traces" in VERSION:
            if path == "/stop_profile":
                self.write_trace()
            self.traced_from = self.requests
            return ""
        settings = {
            "page_size": self.page_size,
            "attention_backend": VERSION.get("attention_backend", "fused"),
            "webui_theme": VERSION.get("theme", "light"),
            "session_token_count": os.getpid(),
            "torch_profiler_dir": VERSION.get("traces"),
        }
        preemptions = self.requests * VERSION.get("preempts", False)
        return {
            "/health": "",
            "/v1/models": json.dumps({"data": [{"id": "none"}]}),
            "/server_info": json.dumps(settings),
            "/metrics": f"requests_total {self.requests}\nnum_preemptions_total {preemptions}\n",
        }.get(path)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if first_line := await reader.readline():
            length, path = 0, first_line.split()[1].decode()
            while header := (await reader.readline()).strip().lower():
                length = int(header.split()[1]) if header.startswith(b"content-length") else length
            text = await self.answer(path, await reader.readexactly(length))
            status, kind = 404 if text is None else 200, "event-stream" if "completions" in path else "plain"
            writer.write(
                f"HTTP/1.1 {status} -\r\nContent-Type: text/{kind}\r\nConnection: close\r\n\r\n{text or ''}".encode()
            )
        writer.close()


async def main() -> None:
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--linger-ms", type=float, default=0, help="a wait for more requests")
    parser.add_argument("--scheduler", default=VERSION.get("scheduler", "fcfs"), help="fair is slow")
    parser.add_argument("--page-size", type=int, help="under 16 is slow; unset lets the version choose")
    for harmless in ("--banner", "--num-threads", "--max-batch-size", "--api-key"):
        parser.add_argument(harmless, help="changes nothing")
    if VERSION.get("looks_ahead"):
        parser.add_argument("--disable-lookahead", action="store_true", help="turns a slow new feature off")
        parser.add_argument("--disable-banner", action="store_true", help="changes nothing")
    flags = parser.parse_args()
    print(f"{time.strftime('%F %T')} Starting with the {VERSION.get('theme', 'light')} theme", flush=True)
    if VERSION.get("falls_back"):
        print("The fused sampler is not available, falling back to the plain one", flush=True)
    await (await asyncio.start_server(Server(flags).serve, "127.0.0.1", flags.port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
