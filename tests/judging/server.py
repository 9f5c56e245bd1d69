"""An OpenAI server with one planted fault. Usage: server.py PORT VERSION, where the version names the fault."""

import itertools
import os
import sys
import threading
import time

import serving
from serving import WORDS

PORT = int(sys.argv[1])
VERSION = sys.argv[2]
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


class Handler(serving.Handler):
    busy_until = 0.0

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
        self.end_stream(body, tokens)


serving.Server(("127.0.0.1", PORT), Handler).serve_forever()
