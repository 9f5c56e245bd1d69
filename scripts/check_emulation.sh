#!/usr/bin/env bash
# Starts a real vLLM once on the emulated GPU, and sends it requests with a grammar and log-probabilities.
#
#   scripts/check_emulation.sh BIN ENVIRONMENT
#
# BIN holds our commands, and ENVIRONMENT holds bin/vllm. The model's tokenizer is downloaded, and its weights must not be.
set -euo pipefail

[[ -x ${1:-}/loadgen && -x ${2:-}/bin/vllm ]] || { echo "error: name our commands' folder and vLLM's environment" >&2; exit 2; }
PATH=$(cd "$1" && pwd):$(cd "$2" && pwd)/bin:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# The processes of vLLM import the same modules, and share their bytecode here.
unset PYTHONDONTWRITEBYTECODE
export HF_HOME=$work/hub PYTHONPYCACHEPREFIX=$work/bytecode VLLM_CACHE_ROOT=$work/cache

# vLLM fails a request whose tokens break its grammar. No TPOT can be far below the cost of a step.
cat >suite.toml <<'SUITE'
[servers.vllm]
command = "vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1 --port {port}"
emulate_gpu = { step_ms = 20 }

[scenarios.grammar]
backend = "openai-chat"
input_len = 64
output_len = 32
num_prompts = 8
max_concurrency = 4
require = ["failed<=0", "total_output_tokens>=256", "median_tpot_ms>=15"]

[scenarios.grammar.extra_body]
logprobs = true
top_logprobs = 2
response_format = { type = "json_schema", json_schema = { name = "list", schema = { type = "array", items = { type = "integer" }, minItems = 40 } } }
SUITE
loadgen suite suite.toml --label emulated

[[ -z $(find hub -name '*.safetensors') ]] || { echo "error: the model's weights were downloaded" >&2; exit 1; }
echo "vLLM serves on the emulated GPU."
