"""A worker, or a router in front of workers.

    stack.py --port N [--ttft-ms MS] [--late S] [--slots N] [--version V]
    stack.py --port N --route ADDRESS... [--skip-down]

A router is healthy at once. It takes its workers in turn, and answers 502 for one that is down, unless it skips those.
A worker is slower by $EXTRA_MS, and by the EXTRA_MS of the package `pace` if it has that.
"""

import argparse
import itertools
import json
import os
import socket
import socketserver
import threading
import time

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
SLOTS = threading.Semaphore(ARGS.slots)
SENTENCE = "A small boat crossed the bay before dawn and nobody on the shore saw it go"
WORDS = SENTENCE.split()
turns = itertools.count()


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        head = self.rfile.readline()
        if not head:
            return
        path = head.split()[1].decode()
        length = 0
        while (header := self.rfile.readline()).strip():
            head += header
            if header.lower().startswith(b"content-length:"):
                length = int(header.split()[1])
        body = self.rfile.read(length)
        if path == "/health":
            self.answer(200, {})
        elif ARGS.route:
            self.forward(head + b"\r\n" + body, next(turns))
        elif path == "/v1/models":
            self.answer(200, {"data": [{"id": "planted"}]})
        elif path == "/version" and ARGS.version:
            self.answer(200, {"version": ARGS.version})
        elif path == "/v1/completions":
            with SLOTS:
                self.stream(json.loads(body))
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
        time.sleep(TTFT_S if tokens != 2 and body.get("ignore_eos") else 0)
        for place in range(tokens):
            self.event({"choices": [{"text": f" {WORDS[place % len(WORDS)]}"}]})
        usage = {"prompt_tokens": len(str(body["prompt"]).split()), "completion_tokens": tokens}
        self.event({"choices": [{"text": "", "finish_reason": "length"}], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")

    def event(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def answer(self, status, body):
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def begin(self, status, content_type):
        head = f"HTTP/1.1 {status} -\r\ncontent-type: {content_type}\r\nconnection: close\r\n\r\n"
        self.wfile.write(head.encode())


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512


print("Loading the model", flush=True)
time.sleep(ARGS.late)
Server((ARGS.host, ARGS.port), Handler).serve_forever()
