//! Sleeps until a deadline, more finely than tokio's timer, which is good to a millisecond.

pub use platform::Alarm;

#[cfg(target_os = "linux")]
mod platform {
    use std::io::{self, ErrorKind};
    use std::os::fd::AsFd;
    use std::time::Instant;

    use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
    use tokio::net::unix::pipe;

    pub struct Alarm {
        timer: TimerFd,
        /// The same timer. To the event loop it is a file that becomes readable, as a pipe does.
        rings: pipe::Receiver,
    }

    impl Alarm {
        pub fn new() -> io::Result<Self> {
            let timer =
                TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
            let rings = pipe::Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
            Ok(Self { timer, rings })
        }

        pub async fn sleep_until(&self, deadline: Instant) -> io::Result<()> {
            // A ring can be left over from a sleep that was given up, hence the loop.
            while let Some(left) =
                deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
            {
                self.timer.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
                self.rings.readable().await?;
                // Setting the timer empties it, so the event loop can be told that without a read.
                let _ = self.rings.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
            }
            Ok(())
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;
    use std::time::{Duration, Instant};

    pub struct Alarm;

    impl Alarm {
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
