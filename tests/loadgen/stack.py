"""A worker, or a router in front of workers.

    stack.py --port N [--ttft-ms MS] [--late S] [--slots N] [--version V]
    stack.py --port N --route ADDRESS... [--skip-down]

A router is healthy at once. It takes its workers in turn, and answers 502 for one that is down, unless it skips those.
A worker is slower by $EXTRA_MS, and by the EXTRA_MS of the package `pace` if it has that.
"""

import argparse
import itertools
import os
import socket
import threading
import time

import serving
from serving import WORDS

try:
    from pace import EXTRA_MS
except ImportError:
    EXTRA_MS = 0

parser = argparse.ArgumentParser()
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--ttft-ms", type=float, default=100)
parser.add_argument("--late", type=float, default=0)
parser.add_argument("--slots", type=int, default=64)
parser.add_argument("--version")
parser.add_argument("--route", nargs="+")
parser.add_argument("--skip-down", action="store_true")
ARGS = parser.parse_args()
TTFT_S = (ARGS.ttft_ms + EXTRA_MS + float(os.environ.get("EXTRA_MS", "0"))) / 1000
# Tokens that came all at once would have a TPOT that is nothing but noise, and no two stacks would compare as equal.
TPOT_S = 0.02
SLOTS = threading.Semaphore(ARGS.slots)
turns = itertools.count()


class Handler(serving.Handler):
    def route(self, path, body):
        if path == "/health":
            self.answer(200, {})
        elif ARGS.route:
            self.forward(self.received, next(turns))
        elif path == "/v1/models":
            self.answer(200, {"data": [{"id": "planted"}]})
        elif path == "/version" and ARGS.version:
            self.answer(200, {"version": ARGS.version})
        elif path == "/v1/completions":
            with SLOTS:
                self.stream(body)
        else:
            self.answer(404, {})

    def forward(self, request, turn):
        for step in range(len(ARGS.route) if ARGS.skip_down else 1):
            host, port = ARGS.route[(turn + step) % len(ARGS.route)].split(":")
            try:
                worker = socket.create_connection((host, port))
            except OSError:
                continue
            with worker:
                worker.sendall(request)
                while chunk := worker.recv(65536):
                    self.wfile.write(chunk)
            return
        self.answer(502, {"error": "no worker"})

    def stream(self, body):
        self.begin(200, "text/event-stream")
        tokens = body["max_tokens"]
        # The probes and the reply check are not timed.
        is_timed = tokens != 2 and body.get("ignore_eos")
        for place in range(tokens):
            if is_timed:
                time.sleep(TPOT_S if place else TTFT_S)
            self.event({"choices": [{"text": f" {WORDS[place % len(WORDS)]}"}]})
        self.end_stream(body, tokens)


print("Loading the model", flush=True)
time.sleep(ARGS.late)
serving.Server((ARGS.host, ARGS.port), Handler).serve_forever()
