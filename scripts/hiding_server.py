#!/usr/bin/env python3
"""An OpenAI server that runs no model, and hides one loss where a plain workload does not look.

A request waits 40 ms and 0.05 ms for each prompt token that is not cached, and then gets a token every 5 ms.
"""

import argparse
import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

REQUEST_MS, PROMPT_TOKEN_MS, TOKEN_MS = 40, 0.05, 5
CONTEXT, BLOCK = 8192, 64
LOSS = 1.25


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    words: list[str]
    running: int

    def has(self, *fields: str) -> bool:
        return all(self.body.get(field) for field in fields)


# For each loss, whether it slows the first token or the later ones, and the requests that it slows.
LOSSES: dict[str, tuple[str, Callable[[Request], bool]]] = {
    "sampling": ("tpot", lambda request: request.has("temperature")),
    "stop": ("ttft", lambda request: request.has("stop")),
    "schema": ("ttft", lambda request: request.has("response_format")),
    "unicode": ("ttft", lambda request: not "".join(request.words).isascii()),
    "logprobs-and-penalties": ("tpot", lambda request: request.has("logprobs", "presence_penalty")),
    "tools-and-seed": ("ttft", lambda request: request.has("tools", "seed")),
    "long-prompt": ("ttft", lambda request: len(request.words) > 700),
    "long-reply": ("tpot", lambda request: request.body["max_tokens"] > 24),
    "crowd": ("tpot", lambda request: request.running > 8),
    "bias-in-a-crowd": ("tpot", lambda request: request.has("logit_bias") and request.running > 2),
    "cold-cache": ("cache", lambda request: True),
}


class Server:
    def __init__(self, flags: argparse.Namespace) -> None:
        self.loss, self.is_fixed, self.refused, self.running = flags.loss, flags.fixed, flags.refuse, 0
        self.cache: set[int] = set()

    def factor(self, part: str, body: dict[str, Any], words: list[str]) -> float:
        slowed, applies = LOSSES[self.loss]
        is_slowed = slowed == part and applies(Request(body, words, self.running))
        return LOSS if is_slowed and not self.is_fixed else 1

    def uncached(self, words: list[str]) -> int:
        prefixes = [hash(tuple(words[:end])) for end in range(BLOCK, min(len(words), 1024) + 1, BLOCK)]
        is_cold = self.loss == "cold-cache" and not self.is_fixed
        hits = 0 if is_cold else sum(prefix in self.cache for prefix in prefixes)
        self.cache.update(prefixes)
        return len(words) - BLOCK * hits

    async def complete(self, body: dict[str, Any], writer: asyncio.StreamWriter) -> None:
        words = " ".join(
            [body.get("prompt", ""), *(one["content"] for one in body.get("messages", []))]
        ).split()
        tokens, choices, streams = body["max_tokens"], range(body.get("n", 1)), body.get("stream")
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        wait_ms = (REQUEST_MS + PROMPT_TOKEN_MS * self.uncached(words)) * self.factor("ttft", body, words)
        due = asyncio.get_running_loop().time()
        for token in range(tokens):
            due += wait_ms / 1e3
            await asyncio.sleep(due - asyncio.get_running_loop().time())
            wait_ms = TOKEN_MS * self.factor("tpot", body, words)
            if streams:
                chunk = {"choices": [{"index": index, "text": f" w{token}"} for index in choices]}
                writer.write(f"data: {json.dumps(chunk)}\n\n".encode())
                await writer.drain()
        text = "" if streams else "".join(f" w{token}" for token in range(tokens))
        last = {
            "choices": [{"index": index, "text": text, "finish_reason": "length"} for index in choices],
            "usage": {"prompt_tokens": len(words), "completion_tokens": tokens * len(choices)},
        }
        writer.write(
            (f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n" if streams else json.dumps(last)).encode()
        )

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            path, length = head.split()[1], head.partition("content-length:")[2].split()[:1]
            body = json.loads(await reader.readexactly(int(length[0]))) if length else {}
            if path.endswith("/completions") and not any(field in body for field in self.refused):
                self.running += 1
                try:
                    await self.complete(body, writer)
                finally:
                    self.running -= 1
            else:
                status = 200 if path in ("/health", "/v1/models") else 400 if body else 404
                reply = (
                    {"error": "a field is not supported"}
                    if body
                    else {"data": [{"id": "none", "max_model_len": CONTEXT}]}
                )
                writer.write(f"HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{json.dumps(reply)}".encode())
        except (ConnectionError, asyncio.IncompleteReadError):
            pass
        writer.close()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--loss", choices=LOSSES, required=True)
    parser.add_argument("--fixed", action="store_true", help="do all the same work, without the loss")
    parser.add_argument("--refuse", nargs="*", default=[], help="fields that get HTTP 400")
    flags = parser.parse_args()
    serve = Server(flags).serve
    await (await asyncio.start_server(serve, "127.0.0.1", flags.port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
