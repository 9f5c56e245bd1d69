//! Ctrl-C and SIGTERM. They end the process at once with code 130, unless there is a run to save.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// The exit code of an interrupted command.
pub const EXIT_CODE: u8 = 130;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static EXIT_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(AtomicBool::new(true)));
static DEFERRALS: AtomicUsize = AtomicUsize::new(0);

pub fn install() -> std::io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, EXIT_CODE.into(), EXIT_AT_ONCE.clone())?;
        flag::register(signal, REQUESTED.clone())?;
    }
    Ok(())
}

/// Whether the user has asked us to stop.
pub fn requested() -> bool {
    REQUESTED.load(SeqCst)
}

/// While any of these lives, a signal only sets [`requested`].
pub struct Deferred(());

impl Deferred {
    pub fn begin() -> Self {
        DEFERRALS.fetch_add(1, SeqCst);
        EXIT_AT_ONCE.store(false, SeqCst);
        Self(())
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        EXIT_AT_ONCE.store(DEFERRALS.fetch_sub(1, SeqCst) == 1, SeqCst);
    }
}

/// The error that ends a command after an interruption, once what was measured has been saved.
#[derive(Debug)]
pub struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}
