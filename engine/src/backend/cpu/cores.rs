//! Finds a thread's core, and moves the thread to another. It does nothing except on Linux.

#![allow(unsafe_code)]

pub fn current() -> Option<usize> {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no argument, and touches no memory of ours.
    return unsafe { libc::sched_getcpu() }.try_into().ok();
    #[cfg(not(target_os = "linux"))]
    None
}

/// Moves this thread to a core that it may use and that is not `taken`, if there is one. It is not pinned
/// there, since other programs on the machine may need that core more.
#[cfg(target_os = "linux")]
pub fn avoid(taken: impl Iterator<Item = usize>) {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: a set is plain bits, each call is told its size, and each core is checked to be within it.
    unsafe {
        let mut allowed = std::mem::zeroed();
        if libc::sched_getaffinity(0, size, &mut allowed) != 0 {
            return;
        }
        let mut free = allowed;
        taken.filter(|&core| core < 8 * size).for_each(|core| libc::CPU_CLR(core, &mut free));
        // The system refuses an empty set.
        if libc::sched_setaffinity(0, size, &free) == 0 {
            libc::sched_setaffinity(0, size, &allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn avoid(_: impl Iterator<Item = usize>) {}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::thread::available_parallelism;

    use super::*;

    #[test]
    fn a_thread_leaves_a_taken_core_and_may_still_use_them_all() {
        let cores = available_parallelism().unwrap().get();
        // The system may move it too, so one look would not be enough.
        let moves = (0..100).filter(|_| {
            let before = current();
            avoid(before.into_iter());
            current() != before
        });
        assert!(moves.count() > 50 || cores == 1);
        avoid(0..usize::from(u16::MAX));
        assert_eq!(available_parallelism().unwrap().get(), cores);
    }
}
