//! Reads a socket's bytes with the time at which the kernel received them. Only Linux tells that time.

pub use platform::{enable, oldest_packet_len, read};

#[cfg(target_os = "linux")]
mod platform {
    use std::io::{self, IoSliceMut};
    use std::os::fd::AsRawFd;
    use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
    use tokio::net::TcpStream;

    pub fn enable(socket: &socket2::Socket) {
        let _ = setsockopt(socket, sockopt::ReceiveTimestampns, &true);
    }

    /// A read of several packets has the time of the last.
    pub fn read(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Option<Instant>)> {
        let (count, stamp) = receive(stream, buffer, MsgFlags::empty())?;
        // The kernel stamps with the wall clock. Only the stamp's age is used, so that a clock that
        // is set during the run can spoil one reading at most.
        let (wall_now, now) = (SystemTime::now(), Instant::now());
        let age = stamp.and_then(|stamp| wall_now.duration_since(UNIX_EPOCH + stamp).ok());
        Ok((count, age.and_then(|age| now.checked_sub(age))))
    }

    /// How much of `buffer` a read may fill and still have the time of the oldest packet. The kernel may have joined
    /// packets, and then their times cannot be parted.
    pub fn oldest_packet_len(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len();
        let mut peek = |len: usize| receive(stream, &mut buffer[..len.min(room)], MsgFlags::MSG_PEEK);
        let ((_, oldest), (waiting, newest)) = (peek(1)?, peek(room)?);
        if oldest == newest {
            return Ok(room);
        }
        let (mut within, mut past) = (1, waiting);
        while past > within + 1 {
            let middle = within.midpoint(past);
            *(if peek(middle)?.1 == oldest { &mut within } else { &mut past }) = middle;
        }
        Ok(within)
    }

    fn receive(
        stream: &TcpStream,
        buffer: &mut [u8],
        flags: MsgFlags,
    ) -> io::Result<(usize, Option<Duration>)> {
        #[repr(align(8))]
        struct Control([u8; 64]);
        let (mut control, mut slices) = (Control([0; 64]), [IoSliceMut::new(buffer)]);
        let message = recvmsg::<()>(stream.as_raw_fd(), &mut slices, Some(&mut control.0), flags)?;
        let stamp = message.cmsgs().into_iter().flatten().find_map(|control| match control {
            ControlMessageOwned::ScmTimestampns(stamp) => Some(stamp.into()),
            _ => None,
        });
        Ok((message.bytes, stamp))
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io::{self, Read};
    use std::time::Instant;

    use socket2::SockRef;
    use tokio::net::TcpStream;

    pub fn enable(_: &socket2::Socket) {}

    pub fn read(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Option<Instant>)> {
        Ok(((&*SockRef::from(stream)).read(buffer)?, None))
    }

    pub fn oldest_packet_len(_: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(buffer.len())
    }
}
