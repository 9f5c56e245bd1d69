"""An OpenAI server with one planted fault. Usage: server.py PORT VERSION, where the version names the fault."""

import itertools
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = int(sys.argv[1])
VERSION = sys.argv[2]
SENTENCE = "A small boat crossed the bay before dawn and nobody on the shore saw it go"
WORDS = SENTENCE.split()
# A hunt is short on a server that has no features.
KNOWN_FIELDS = {
    "model",
    "prompt",
    "max_tokens",
    "temperature",
    "stream",
    "stream_options",
    "ignore_eos",
    "repetition_penalty",
}

with open(os.path.join(os.environ["HOME"], f"starts-of-{VERSION}"), "a") as starts:
    starts.write(".")
    is_odd_start = starts.tell() % 2 == 1

ttft_s = 0.15
tpot_s = 0.04
if VERSION == "slow-ttft" or (VERSION == "slow-starts" and is_odd_start):
    ttft_s *= 5
if VERSION == "slow-tpot":
    tpot_s *= 3
if VERSION == "mediocre":
    ttft_s *= 2
if VERSION == "no-start":
    sys.exit("This version does not start.")

request_numbers = itertools.count(1)


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    busy_until = 0.0

    def do_GET(self):
        if self.path == "/v1/models":
            self.answer(200, {"data": [{"id": "planted"}]})
        else:
            self.answer(200 if self.path == "/health" else 404, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])) or "{}")
        if self.path != "/v1/completions":
            self.answer(404, {})
        elif set(body) - KNOWN_FIELDS or body.get("temperature"):
            self.answer(400, {"error": "not supported"})
        elif body["max_tokens"] == 2 or not body.get("ignore_eos"):
            # The probes and the reply check are not timed.
            self.stream(body, body["max_tokens"], 0, 0)
        else:
            self.serve_load(body)

    def serve_load(self, body):
        number = next(request_numbers)
        if VERSION == "crash" and number == 3:
            os._exit(1)
        if VERSION == "failures" and number % 3 == 0:
            self.answer(500, {"error": "internal error"})
            return
        tokens = body["max_tokens"] // 2 if VERSION == "less-work" else body["max_tokens"]
        wait_s = max(0, Handler.busy_until - time.monotonic())
        self.stream(body, tokens, wait_s + ttft_s, tpot_s)

    def stream(self, body, tokens, first_s, next_s):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for place in range(tokens):
            time.sleep(next_s if place else first_s)
            word = "\ufffd" if VERSION == "broken-replies" else WORDS[place % len(WORDS)]
            self.event({"choices": [{"text": f" {word}"}]})
        if VERSION == "late-work" and first_s:
            Handler.busy_until = time.monotonic() + 0.6
        usage = {"prompt_tokens": len(str(body["prompt"]).split()), "completion_tokens": tokens}
        self.event({"choices": [{"text": "", "finish_reason": "length"}], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")

    def event(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


ThreadingHTTPServer.request_queue_size = 512
ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
