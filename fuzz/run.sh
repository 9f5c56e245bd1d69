#!/usr/bin/env bash
# Fuzzes each named target, or all, from its seeds and whatever earlier runs found.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:?usage: fuzz/run.sh SECONDS [TARGET...]}
shift
[[ $# -gt 0 ]] || set -- streams datasets traces importers profiles requests
for target; do
  mkdir -p "fuzz/corpus/$target"
  cargo +nightly fuzz run --release --sanitizer none --codegen-units 16 "$target" \
    "fuzz/corpus/$target" "fuzz/seeds/$target" -- -dict="fuzz/dictionaries/$target.dict" \
    -max_total_time="$seconds" -max_len=16384 -timeout=10 -rss_limit_mb=2048 -print_final_stats=1
done
