//! Replays the seeds of `fuzz/` through their harnesses, so that neither can rot.

use std::path::Path;

/// Each seed is accepted whole, so it reaches the end of its parser, and breaks no promise when cut short.
fn replay(target: &str, harness: fn(&[u8], &Path) -> bool) {
    let accepts = |input: &[u8]| harness(input, tempfile::tempdir().unwrap().path());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
    let seeds: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!seeds.is_empty() && !accepts(b""));
    for path in seeds {
        let seed = std::fs::read(&path).unwrap();
        assert!(accepts(&seed), "{} is refused", path.display());
        for end in (1..seed.len()).step_by(13) {
            accepts(&seed[..end]);
        }
    }
}

#[test]
fn streams() {
    replay("streams", |input, _| loadgen::fuzz::streams(input));
}

#[test]
fn datasets() {
    replay("datasets", loadgen::fuzz::datasets);
}

#[test]
fn traces() {
    replay("traces", loadgen::fuzz::traces);
}

#[test]
fn importers() {
    replay("importers", reports::fuzz::importers);
}

#[test]
fn profiles() {
    replay("profiles", |input, _| reports::fuzz::profiles(input));
}

#[test]
fn requests() {
    replay("requests", |input, _| engine::fuzz::requests(input));
}
