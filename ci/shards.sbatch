#!/usr/bin/env bash
# One run of `loadgen serve-bench`, sent by as many clients as the job has tasks, and merged.
#
#   sbatch --ntasks 4 ci/shards.sbatch --label v1.4 --base-url http://gpu-7:8000 --request-rate 2000 --num-prompts 100000
#
# The commands must be on the PATH of every node, and the store on a file system that they share.
# SERVEMARK_LEAD is the seconds that the shards get to draw their prompts and warm up.
#
#SBATCH --job-name=servemark-shards
#SBATCH --ntasks=2
#SBATCH --spread-job
set -euo pipefail

# `report merge` needs these two of the flags.
label='' flags=("$@")
while (($#)); do
  case $1 in
    --label) label=${2:-} ;;
    --label=*) label=${1#*=} ;;
    --store) export SERVEMARK_STORE=${2:-} ;;
    --store=*) export SERVEMARK_STORE=${1#*=} ;;
  esac
  shift
done
[[ -n $label ]] || { echo "error: name the version under test, with --label" >&2; exit 2; }

# A job that Slurm starts again takes a new time, which keeps its shards apart from the first attempt's.
start=$(($(date +%s) + ${SERVEMARK_LEAD:-60}))
status=0
srun --label --kill-on-bad-exit=0 --wait=0 \
  loadgen serve-bench "${flags[@]}" --shard auto --start-at "$start" >/dev/null || status=$?
report merge "$label" --start-at "$start"
exit "$status"
