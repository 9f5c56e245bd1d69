"""A server with vLLM's module names and its contract with a worker. It has no worker of its own, so it needs the hook."""

import argparse
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from transformers import WORDS
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.worker.gpu_worker import Worker

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--tensor-parallel-size", type=int, default=1)
parser.add_argument("--moved", action="store_true", help="a worker's output needs a new field")
flags = parser.parse_args()
worker = Worker(EngineArgs(**vars(flags)).create_engine_config())
worker.init_device()
worker.load_model()


def generate(prompt, body):
    params = SimpleNamespace(
        seed=None, ignore_eos=True, min_tokens=0, logprobs=None, prompt_logprobs=body.get("prompt_logprobs")
    )
    new = SimpleNamespace(req_id="r", prompt_token_ids=prompt, sampling_params=params, num_computed_tokens=0)
    for position in range(body["max_tokens"]):
        cached = SimpleNamespace(req_id="r", num_computed_tokens=len(prompt) + position - 1)
        tokens = 1 if position else len(prompt)
        step = SimpleNamespace(
            finished_req_ids=[],
            scheduled_new_reqs=[] if position else [new],
            scheduled_cached_reqs=[cached] if position else [],
            num_scheduled_tokens={"r": tokens},
            total_num_scheduled_tokens=tokens,
        )
        worker.execute_model(step)
        yield WORDS[worker.sample_tokens(None).sampled_token_ids[0][0]]


class Handler(BaseHTTPRequestHandler):
    def begin(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def do_GET(self):
        self.begin(200 if self.path in ("/health", "/v1/models") else 404, "application/json")
        self.wfile.write(b'{"data": [{"id": "none"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/completions":
            return self.begin(404, "text/plain")
        prompt = [len(word) for word in body["prompt"].split()]
        self.begin(200, "text/event-stream")
        for count, text in enumerate(generate(prompt, body), 1):
            choice = {
                "index": 0,
                "text": text,
                "finish_reason": "length" if count == body["max_tokens"] else None,
            }
            usage = {"prompt_tokens": len(prompt), "completion_tokens": count}
            self.wfile.write(f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


HTTPServer(("127.0.0.1", flags.port), Handler).serve_forever()
