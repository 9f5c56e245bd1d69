//! The examples that end each command's help.

pub const ALL: &str = "\
Examples:
  loadgen serve-bench --request-rate 16 --num-prompts 200
  loadgen serve-bench --base-url http://127.0.0.1:8000 --request-rate 4 --ignore-eos --label v0.4.2

Every run is stored in ./runs. Compare two labels with `report diff`.";

pub const SERVE_BENCH: &str = "\
Examples:
  loadgen serve-bench --request-rate 16 --num-prompts 200
  loadgen serve-bench --base-url http://127.0.0.1:8000 --request-rate 4 --ignore-eos --label v0.4.2
  loadgen serve-bench --port 8000 --dataset-name random --random-input-len 1000 --max-concurrency 32
  loadgen serve-bench --port 8000 --request-rate 2000 --shard 0/4 --start-at 2026-03-01T12:00:00Z

Exit 1: a limit of --require was missed. Exit 2: bad input, a server that is down, or no success. Exit 130: interrupted.";

pub const LATENCY: &str = "\
Examples:
  loadgen latency --port 8000 --input-len 32 --output-len 128 --batch-size 8";

pub const THROUGHPUT: &str = "\
Examples:
  loadgen throughput --port 8000 --input-len 1000 --output-len 100 --num-prompts 1000";

pub const SWEEP: &str = "\
Examples:
  loadgen sweep --port 8000 --request-rates 1,2,4,8
  loadgen sweep --port 8000 --find-capacity --goodput ttft:200 tpot:50";

pub const TUNE: &str = "\
Examples:
  loadgen tune --server-cmd 'vllm serve MODEL --max-num-seqs {seqs} --port {port}' \\
    --grid seqs=16,64,256 --goodput ttft:300 tpot:40 --request-rate 20

Exit 1: no setting served a request within the SLOs. Exit 2: the budget ended before every setting was tried.";

pub const AB: &str = "\
Examples:
  loadgen ab --base-cmd 'old/serve --port {port}' --candidate-cmd 'new/serve --port {port}' \\
    --request-rate 4
  loadgen ab --versions v1,v2 --server-cmd '{version}/serve --port {port}' --request-rate 4
  loadgen ab --base-url http://127.0.0.1:8000 --candidate-url http://127.0.0.1:8001 --budget 20m
  loadgen ab --versions v1,v2 --server-cmd '{version}/serve --port {port}' --duet --threshold 2";

pub const EXPLAIN: &str = "\
Examples:
  loadgen explain --base-cmd 'old/serve --port {port}' --candidate-cmd 'new/serve --port {port}' \\
    --max-concurrency 2

It exits as ab does. After an interruption, or the end of --budget (an hour by default), the same command goes on.";

pub const HUNT: &str = "\
Examples:
  loadgen hunt --base-cmd 'old/serve --port {port}' --candidate-cmd 'new/serve --port {port}' \\
    --budget 20m

It chooses its own data and load. --budget is ten minutes by default.
Exit 1: a regression was confirmed. Exit 2: a lead is still open, or the budget was too short.";

pub const BISECT: &str = "\
Examples:
  loadgen bisect --versions v1,v2,v3 --server-cmd '{version}/serve --port {port}' --request-rate 4
  loadgen bisect --suite ci/nightly.toml --only ttft --git v1.0..HEAD";

pub const SUITE: &str = "\
Examples:
  loadgen suite ci/nightly.toml --dry-run
  loadgen suite ci/nightly.toml --label v0.4.2
  loadgen suite ci/nightly.toml --label v0.4.2 --shard 0/2 --night friday
  loadgen suite ci/nightly.toml --against origin/main";
