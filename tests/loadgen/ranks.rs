//! `loadgen explain` on an emulated server of eight ranks, in which one kernel is slower and Python waits for it.

use serde_json::json;

use crate::Folder;

#[test]
fn the_slow_kernel_of_eight_emulated_ranks_is_named_first_with_its_share() {
    let folder = Folder::new();
    folder.write("ranks.py", include_str!("ranks.py"));
    // A py-spy that is installed would only make the test slow.
    folder.write("bin/py-spy", "#!/bin/sh\nexit 127\n");
    let servers = "--base-cmd 'python3 ranks.py {port} 20' --candidate-cmd 'python3 ranks.py {port} 320'";
    let load =
        "--input-len 8 --output-len 1 --num-prompts 3 --max-concurrency 1 --num-warmups 0 --no-reply-check";
    let line = format!(
        "chmod +x bin/py-spy; PATH=$PWD/bin:$PATH loadgen explain {servers} {load} --base-label old --label new --format json"
    );
    let result = folder.run(&line).exits(1).json();
    let first = &result["causes"][0];
    assert_eq!(json!([first["kind"], first["name"]]), json!(["kernel", "moe_gemm"]), "{result:#}");
    assert!((80.0..=120.0).contains(&first["explains_percent"].as_f64().unwrap()), "{first}");
    // The slowest rank's kernel rose by 300 ms. The share alone would not show a sum, since it is capped at 100%.
    let diff = folder.ok("report profile-diff old new --format json").json();
    let change = diff["profiles"][0]["functions"][0]["change"].as_f64();
    assert!(change.is_some_and(|ms| (ms - 300.0).abs() < 1.0), "{diff:#}");
}
