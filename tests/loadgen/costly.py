"""An OpenAI server whose costs are planted. Usage: costly.py PORT [NAME=NUMBER ...], with the names of COSTS."""

import json
import os
import socketserver
import sys
import time

COSTS = {
    "cpu_ms": 0,
    "child_cpu_ms": 0,
    "late_cpu_ms": 0,
    "sleep_ms": 0,
    "leak_kb": 0,
    "cache_kb": 0,
    "cache_prompts": 1e9,
}
if "--help" in sys.argv or "-h" in sys.argv:
    sys.exit(__doc__)
COSTS |= {name.lstrip("-"): float(value) for name, value in (word.split("=") for word in sys.argv[2:])}
WORDS = ["A", "small", "boat", "crossed", "the", "bay", "before", "dawn"]
leaked = []
cache = {}


def burn(ms):
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        pass


def burn_in_a_child(ms):
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        burn(ms)
        os._exit(0)


def spend(prompt):
    burn(COSTS["cpu_ms"])
    if COSTS["child_cpu_ms"]:
        burn_in_a_child(COSTS["child_cpu_ms"])
    time.sleep(COSTS["sleep_ms"] / 1000)
    leaked.append(b"x" * int(1000 * COSTS["leak_kb"]))
    if len(cache) < COSTS["cache_prompts"]:
        cache.setdefault(prompt, b"x" * int(1000 * COSTS["cache_kb"]))


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        request_line = self.rfile.readline().decode()
        length = 0
        while header := self.rfile.readline().strip().lower():
            if header.startswith(b"content-length:"):
                length = int(header.split()[1])
        body = json.loads(self.rfile.read(length) or "{}")
        if " /v1/completions " in request_line:
            self.stream(body)
        elif " /v1/models " in request_line or " /health " in request_line:
            self.send(200, "application/json", json.dumps({"data": [{"id": "costly"}]}))
        elif request_line:
            self.send(404, "application/json", "{}")

    def stream(self, body):
        prompt = str(body["prompt"])
        spend(prompt)
        text = "".join(f" {WORDS[place % len(WORDS)]}" for place in range(body["max_tokens"]))
        usage = {"prompt_tokens": len(prompt.split()), "completion_tokens": body["max_tokens"]}
        chunk = {"choices": [{"text": text, "finish_reason": "length"}], "usage": usage}
        self.send(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
        burn(COSTS["late_cpu_ms"])

    def send(self, status, content_type, text):
        head = f"HTTP/1.1 {status} -\r\ncontent-type: {content_type}\r\ncontent-length: {len(text)}\r\n"
        self.wfile.write(f"{head}connection: close\r\n\r\n{text}".encode())


socketserver.TCPServer.allow_reuse_address = True
socketserver.TCPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
