#!/usr/bin/env bash
# Runs the main job and a comparison with installed commands: in an empty folder, with no Rust on the path.
#
#   scripts/check_install.sh BIN [FLAG...]
#
# BIN holds the three commands. The flags go to `loadgen serve-bench`, which downloads the default model.
set -euo pipefail

[[ -x ${1:-}/loadgen ]] || { echo "error: name the folder that holds loadgen, report and engine" >&2; exit 2; }
PATH=$(cd "$1" && pwd):/usr/bin:/bin
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

for command in loadgen report engine; do "$command" --version; done
loadgen serve-bench --request-rate 16 --num-prompts 200 --result-filename result.json "$@"
grep -Eq '"failed":0[,}]' result.json || { echo "error: some requests failed" >&2; exit 1; }

bench=(loadgen serve-bench --request-rate 16 --num-prompts 40 --output-len 16)
"${bench[@]}" --label old --engine-args "--device sim" >/dev/null
"${bench[@]}" --label new --engine-args "--device sim --sim-request-ms 100" >/dev/null
status=0
report diff old new || status=$?
[[ $status == 1 ]] || { echo "error: report diff missed a loss of 100 ms" >&2; exit 1; }
echo "The install works."
