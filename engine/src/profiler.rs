//! Times the engine loop's work between `/start_profile` and `/stop_profile`, and writes it as a Chrome trace.
//!
//! Only the loop's own thread records. On a GPU a span is therefore the time to queue a kernel, and `sample` holds
//! the wait for all of them.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// Recording stops at this many spans, which bounds its memory at 100 MB.
const MAX_SPANS: usize = 2_000_000;

thread_local! {
    static RECORDING: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

pub struct Trace {
    began: Instant,
    /// Each span's name, start and length.
    spans: Vec<(&'static str, Duration, Duration)>,
}

/// Begins to record on this thread, unless it already does.
pub fn start() {
    RECORDING.with_borrow_mut(|trace| {
        _ = trace.get_or_insert_with(|| Trace { began: Instant::now(), spans: Vec::new() })
    });
}

/// Ends the recording, if there is one.
pub fn stop() -> Option<Trace> {
    RECORDING.take()
}

/// Does `work`, as a span with this `name` if this thread is recording.
pub fn span<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    let start = RECORDING.with_borrow(|trace| trace.is_some().then(Instant::now));
    let result = work();
    if let Some(start) = start {
        RECORDING.with_borrow_mut(|trace| {
            if let Some(trace) = trace.as_mut().filter(|trace| !trace.is_full()) {
                trace.spans.push((name, start - trace.began, start.elapsed()));
            }
        });
    }
    result
}

impl Trace {
    /// Whether later spans were left out.
    pub fn is_full(&self) -> bool {
        self.spans.len() == MAX_SPANS
    }

    /// Writes a new file in `folder`, under a name such as PyTorch gives its traces.
    pub fn write(&self, folder: &Path) -> io::Result<PathBuf> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let (path, pid) = (folder.join(format!("engine.{now}.pt.trace.json")), std::process::id());
        std::fs::create_dir_all(folder)?;
        let mut file = BufWriter::new(File::create_new(&path)?);
        write!(
            file,
            r#"{{"traceEvents": [{{"ph": "M", "name": "process_name", "pid": {pid}, "args": {{"name": "engine"}}}}"#
        )?;
        for (name, start, length) in &self.spans {
            let [ts, dur] = [start, length].map(|time| time.as_secs_f64() * 1e6);
            writeln!(
                file,
                r#",{{"ph": "X", "cat": "cpu_op", "name": "{name}", "pid": {pid}, "tid": {pid}, "ts": {ts:.3}, "dur": {dur:.3}}}"#
            )?;
        }
        writeln!(file, "]}}").and_then(|()| file.flush()).map(|()| path)
    }
}
