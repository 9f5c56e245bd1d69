//! A waker that passes wake-ups on to a task, except those that the task causes itself.
//!
//! Without it, every chunk would have its task scheduled a second time, only to find nothing to do.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

pub struct Relay {
    state: Arc<State>,
    waker: Waker,
}

/// One thread does all the waking and the polling. A waker must be able to cross threads all the same.
struct State {
    task: Mutex<Waker>,
    is_muted: AtomicBool,
    was_woken: AtomicBool,
}

impl Relay {
    pub fn new() -> Self {
        let state = Arc::new(State {
            task: Waker::noop().clone().into(),
            is_muted: false.into(),
            was_woken: false.into(),
        });
        Self { waker: state.clone().into(), state }
    }

    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    pub fn point_to(&self, task: &Waker) {
        self.state.task.lock().expect("no waker panics").clone_from(task);
    }

    /// Does `work` without waking the task, and tells whether `work` would have.
    pub fn muted<T>(&self, work: impl FnOnce() -> T) -> (T, bool) {
        self.state.was_woken.store(false, Relaxed);
        self.state.is_muted.store(true, Relaxed);
        let result = work();
        self.state.is_muted.store(false, Relaxed);
        (result, self.state.was_woken.load(Relaxed))
    }
}

impl Wake for State {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.was_woken.store(true, Relaxed);
        if !self.is_muted.load(Relaxed) {
            self.task.lock().expect("no waker panics").wake_by_ref();
        }
    }
}
