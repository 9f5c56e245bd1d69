#!/usr/bin/env python3
"""Check the engine's metrics with a real Prometheus.

    scripts/check_prometheus.py --prometheus PATH --promtool PATH

Prometheus scrapes the simulator by ci/prometheus.yml during a mixed load. Its figures must then equal the
client's own totals, every query of ci/grafana-dashboard.json must return data, and `promtool` may object to
nothing but the colons in vLLM's names. Exit 1: one of those is not so.
"""

import argparse
import json
import math
import random
import subprocess
import tempfile
import time
import urllib.parse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import servers

CI = Path(__file__).resolve().parent.parent / "ci"
ENGINE = """serve --device sim --sim-step-ms 5 --max-num-batched-tokens 128 --num-gpu-blocks-override 128
    --preemption-mode swap --swap-space 0.1 --enable-prefix-caching --async-output-proc"""
REQUESTS = 120
SCRAPE_SECONDS = 5


def mixed_load(engine: servers.Server) -> Counter[str]:
    """The client's totals, under the queries that should give them."""
    draws = random.Random(0)
    bodies: list[dict[str, Any]] = []
    for _ in range(REQUESTS):
        n, best_of = draws.choice([(1, 1), (1, 1), (3, 3), (2, 4)])
        body: dict[str, Any] = {"prompt": [1] * draws.randint(1, 500), "max_tokens": draws.randint(1, 200)}
        extra: dict[str, Any] = draws.choice([{}, {}, {"stop": "e"}, {"use_beam_search": True}])
        bodies.append(body | {"n": n, "best_of": best_of, "return_token_ids": True} | extra)
    with ThreadPoolExecutor(24) as pool:
        replies = list(pool.map(engine.complete, bodies))
    totals: Counter[str] = Counter()
    for body, reply in zip(bodies, replies, strict=True):
        prompt, tokens = len(body["prompt"]), sum(len(choice["token_ids"]) for choice in reply["choices"])
        cut = any(choice["finish_reason"] == "length" for choice in reply["choices"])
        totals.update(
            {
                "prompt_tokens_total": prompt,
                "request_prompt_tokens_sum": prompt,
                "generation_tokens_total": tokens,
                "request_generation_tokens_sum": tokens,
                "prefix_cache_hits_total": reply["usage"]["prompt_tokens_details"]["cached_tokens"],
                "request_params_n_sum": body["n"],
                "request_params_best_of_sum": body["best_of"],
                "time_to_first_token_seconds_count": 1,
                "time_per_output_token_seconds_count": tokens - body["n"],
                "e2e_request_latency_seconds_count": 1,
                f'request_success_total{{finished_reason="{"length" if cut else "stop"}"}}': 1,
            }
        )
    return totals


def query(prometheus: servers.Server, expression: str) -> list[float]:
    answer = json.loads(prometheus.get("/api/v1/query?" + urllib.parse.urlencode({"query": expression})))
    return [float(series["value"][1]) for series in answer["data"]["result"]]


def dashboard_queries() -> list[str]:
    panels = json.loads((CI / "grafana-dashboard.json").read_text())["panels"]
    expressions = (target["expr"] for panel in panels for target in panel["targets"])
    return [text.replace("$model", "sim").replace("$__rate_interval", "5m") for text in expressions]


def lint(promtool: str, page: str) -> dict[str, bool]:
    servers.output_of([promtool, "check", "config", CI / "prometheus.yml"])
    command = [promtool, "check", "metrics"]
    done = subprocess.run(command, input=page, capture_output=True, text=True, check=False)
    lines = (done.stdout + done.stderr).splitlines()
    others = [line for line in lines if not line.endswith("metric names should not contain ':'")]
    return {f"promtool: {len(lines) - len(others)} colons, and {others or 'nothing else'}": not others}


def run(args: argparse.Namespace) -> bool:
    with (
        tempfile.TemporaryDirectory() as scratch,
        servers.serving([args.bin / "engine", *ENGINE.split()]) as engine,
    ):
        config = Path(scratch, "prometheus.yml")
        config.write_text((CI / "prometheus.yml").read_text().replace(":8000", f":{engine.port}"))
        command = [args.prometheus, f"--config.file={config}", f"--storage.tsdb.path={scratch}/data"]
        with servers.serving(command, "--web.listen-address=127.0.0.1:{port}", "/-/ready") as prometheus:
            # A rate needs a scrape from before the load, and the totals need one from after it.
            time.sleep(3 * SCRAPE_SECONDS)
            totals = mixed_load(engine)
            time.sleep(2 * SCRAPE_SECONDS)
            checks = lint(args.promtool, engine.get("/metrics"))
            preemptions = sum(query(prometheus, "vllm:num_preemptions_total"))
            checks[f"the load caused {preemptions:.0f} preemptions"] = preemptions > 0
            for name, total in sorted(totals.items()):
                scraped = query(prometheus, f"vllm:{name}")
                checks[f"{name}: the client has {total}, Prometheus {scraped}"] = scraped == [total]
            answers = {text: query(prometheus, text) for text in dashboard_queries()}
    empty = [text for text, values in answers.items() if not any(map(math.isfinite, values))]
    checks[f"{len(answers)} dashboard queries; without data: {empty or 'none'}"] = not empty
    return servers.print_checks(checks)


if __name__ == "__main__":
    flags = servers.parser(__doc__)
    flags.add_argument("--prometheus", default="prometheus")
    flags.add_argument("--promtool", default="promtool")
    servers.main(flags, run)
