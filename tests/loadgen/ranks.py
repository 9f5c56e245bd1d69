"""Emulates a server of eight ranks with dependent launch, and the traces that PyTorch would write of it. No GPU runs.

ranks.py PORT GEMM_MS
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

GEMM_US = 1000 * int(sys.argv[2])
requests = 0
folder = Path()


def event(category: str, name: str, start: float, length: float) -> dict[str, Any]:
    return {"ph": "X", "cat": category, "name": name, "pid": category, "tid": 1, "ts": start, "dur": length}


def step(start: int, rank: int) -> list[dict[str, Any]]:
    """Each kernel is launched just after the GEMM, and waits for it. The ranks then meet in an all-reduce."""
    gemm = GEMM_US * (1 - rank / 100)
    return [
        event("kernel", "moe_gemm", start, gemm),
        event("kernel", "rms_norm", start + 10, gemm + 990),
        event("kernel", "ncclDevKernel_AllReduce_Sum", start + 20, GEMM_US + 1980),
        event("python_function", "worker.py(7): execute_model", start, GEMM_US + 2100),
        event(
            "python_function",
            "<built-in method tolist of Tensor object at 0x7f00>",
            start + 50,
            GEMM_US + 2000,
        ),
    ]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass

    def answer(self, status: int, text: str) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        known: dict[str, Any] = {
            "/health": {},
            "/v1/models": {"data": [{"id": "emulated", "owned_by": "sglang"}]},
        }
        self.answer(200 if self.path in known else 404, json.dumps(known.get(self.path)))

    def do_POST(self) -> None:
        global requests, folder
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.path == "/start_profile":
            requests = 0
            folder = Path(body["output_dir"])
        elif self.path == "/stop_profile":
            for rank in range(8):
                events = [found for number in range(requests) for found in step(number * 10**6, rank)]
                (folder / f"{os.getpid()}.5-TP-{rank}.trace.json").write_text(
                    json.dumps({"traceEvents": events})
                )
        else:
            requests += 1
            time.sleep(0 if body["max_tokens"] == 2 else (GEMM_US + 2000) / 1e6)
            chunk = {"choices": [{"text": " word", "finish_reason": "length"}]}
            return self.answer(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
        self.answer(200, "")


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
