"""An OpenAI server with one planted fault. Usage: server.py PORT VERSION, where the version names the fault."""

import itertools
import json
import os
import socketserver
import sys
import threading
import time

PORT = int(sys.argv[1])
VERSION = sys.argv[2]
SENTENCE = "A small boat crossed the bay before dawn and nobody on the shore saw it go"
WORDS = SENTENCE.split()
# A hunt is short on a server that has no features, a short context and few slots.
MAX_PROMPT_WORDS = 128
MAX_TOKENS = 16
SLOTS = threading.Semaphore(4)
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

ttft_s = 0.12
tpot_s = 0.025
if VERSION == "slow-ttft" or (VERSION == "slow-starts" and is_odd_start):
    ttft_s *= 6
if VERSION == "slow-tpot":
    tpot_s *= 3
if VERSION == "mediocre":
    ttft_s *= 2
if VERSION == "no-start":
    sys.exit("This version does not start.")

request_numbers = itertools.count(1)


# A row starts this server hundreds of times, and importing http.server would take most of each start.
class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    busy_until = 0.0

    def handle(self):
        request_line = self.rfile.readline().decode()
        if not request_line:
            return
        length = 0
        while header := self.rfile.readline().strip().lower():
            if header.startswith(b"content-length:"):
                length = int(header.split()[1])
        self.route(request_line.split()[1], json.loads(self.rfile.read(length) or "{}"))

    def route(self, path, body):
        if path == "/health":
            self.answer(200, {})
        elif path == "/v1/models":
            self.answer(200, {"data": [{"id": "planted"}]})
        elif path != "/v1/completions":
            self.answer(404, {})
        elif set(body) - KNOWN_FIELDS or body.get("temperature"):
            self.answer(400, {"error": "not supported"})
        elif len(str(body["prompt"]).split()) > MAX_PROMPT_WORDS or body["max_tokens"] > MAX_TOKENS:
            self.answer(400, {"error": "too long"})
        elif body["max_tokens"] == 2 or not body.get("ignore_eos"):
            # The probes and the reply check are not timed.
            self.stream(body, body["max_tokens"], 0, 0)
        else:
            with SLOTS:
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
        self.begin(200, "text/event-stream")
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
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def begin(self, status, content_type):
        head = f"HTTP/1.1 {status} -\r\ncontent-type: {content_type}\r\nconnection: close\r\n\r\n"
        self.wfile.write(head.encode())


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 512


Server(("127.0.0.1", PORT), Handler).serve_forever()
