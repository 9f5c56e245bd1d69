#!/usr/bin/env bash
# One pass of a suite, with its scenarios spread over a job array. Each element starts its own servers.
#
#   job=$(sbatch --parsable --array 0-3 --gpus 1 ci/suite.sbatch ci/nightly.toml --label v1.4)
#   sbatch --dependency "afterany:$job" --wrap "report check"
#
# Ask for the same kind of node every night, with --constraint. An element that Slurm starts again makes
# only the runs that it lacks.
#
#SBATCH --job-name=servemark-suite
#SBATCH --array=0-1
#SBATCH --ntasks=1
# A neighbour's work would be measured too.
#SBATCH --exclusive
#SBATCH --requeue
exec loadgen suite "$@" --shard auto
