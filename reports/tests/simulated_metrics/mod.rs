//! The metrics of a simulated run, which every simulation of verdicts shares.

/// What is gated in a run of 200 requests, each with its noise as a multiple of a median's.
pub const METRICS: [(&str, f64); 12] = [
    ("median_ttft_ms", 1.0),
    ("mean_ttft_ms", 1.2),
    ("p95_ttft_ms", 2.0),
    ("median_tpot_ms", 1.0),
    ("mean_tpot_ms", 1.2),
    ("p95_tpot_ms", 2.0),
    ("median_itl_ms", 1.0),
    ("p99_itl_ms", 2.0),
    ("median_e2el_ms", 1.0),
    ("p95_e2el_ms", 2.0),
    ("request_throughput", 1.0),
    ("output_throughput", 1.0),
];
pub const COUNTS: [(&str, f64); 4] =
    [("completed", 200.0), ("failed", 0.0), ("empty_replies", 0.0), ("total_output_tokens", 20_000.0)];
