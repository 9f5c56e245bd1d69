//! Sleeps until a deadline, more finely than tokio's timer, which is good to a millisecond.

pub use platform::Timer;

#[cfg(target_os = "linux")]
mod platform {
    use std::io::{self, ErrorKind};
    use std::os::fd::AsFd;
    use std::time::Instant;

    use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
    use tokio::net::unix::pipe;

    pub struct Timer {
        fd: TimerFd,
        /// A second handle on `fd`. The event loop waits for it to become readable, as for a pipe.
        expirations: pipe::Receiver,
    }

    impl Timer {
        pub fn new() -> io::Result<Self> {
            let fd =
                TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
            let expirations = pipe::Receiver::from_owned_fd_unchecked(fd.as_fd().try_clone_to_owned()?)?;
            Ok(Self { fd, expirations })
        }

        pub async fn sleep_until(&self, deadline: Instant) -> io::Result<()> {
            // An expiration can be left over from a sleep that was cancelled, hence the loop.
            while let Some(left) =
                deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
            {
                self.fd.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
                self.expirations.readable().await?;
                // Setting the timer again clears it, so its readiness is cleared here without a read.
                let _ = self.expirations.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
            }
            Ok(())
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;
    use std::time::{Duration, Instant};

    pub struct Timer;

    impl Timer {
        pub fn new() -> io::Result<Self> {
            Ok(Self)
        }

        /// Sleeps most of the way, and polls through the rest.
        pub async fn sleep_until(&self, deadline: Instant) -> io::Result<()> {
            tokio::time::sleep_until((deadline - Duration::from_millis(2)).into()).await;
            while Instant::now() < deadline {
                tokio::task::yield_now().await;
            }
            Ok(())
        }
    }
}
