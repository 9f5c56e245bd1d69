//! A TCP socket that notes when bytes left and when they arrived.
//!
//! On Linux the time of arrival is the kernel's. It does not depend on how soon this process wakes,
//! which on a virtual machine can take milliseconds.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use socket2::{Domain, SockRef, Type};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::arrival;

/// The times that a socket notes, readable from above the HTTP and TLS layers that own it.
#[derive(Default)]
pub struct Timestamps {
    /// When the first write began since this was last cleared.
    pub first_write: Cell<Option<Instant>>,
    /// When the bytes of the last read arrived.
    pub last_arrival: Cell<Option<Instant>>,
    /// Whether that time is the kernel's. Where it gives none, the time of the read stands in.
    pub by_kernel: Cell<bool>,
    /// Whether a read must stop at the end of the oldest packet, so that it has that packet's time and no later one's.
    pub reads_singly: Cell<bool>,
}

pub struct Socket {
    stream: TcpStream,
    timestamps: Rc<Timestamps>,
}

impl Socket {
    pub async fn connect(address: SocketAddr, timestamps: Rc<Timestamps>) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        arrival::enable(&socket);
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let stream = TcpStream::from_std(socket.into())?;
        // On loopback the socket is connected already, and a turn of the event loop would only add to TTFT.
        if stream.peer_addr().is_err() {
            stream.writable().await?;
            stream.take_error()?.map_or(Ok(()), Err)?;
        }
        Ok(Self { stream, timestamps })
    }

    /// Reads once, and returns whether that emptied a socket that is still open.
    fn read(&self, buffer: &mut ReadBuf<'_>) -> io::Result<bool> {
        thread_local! {
            /// All sockets share this buffer, so it stays in the CPU's cache. Zeroing each socket's own
            /// buffer for a read of a hundred bytes would evict everything else.
            static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 1 << 16]);
        }
        READ_BUFFER.with_borrow_mut(|shared| {
            let mut room = shared.len().min(buffer.remaining());
            if self.timestamps.reads_singly.get() {
                room = arrival::oldest_packet_len(&self.stream, &mut shared[..room])?;
            }
            let (count, arrived) = arrival::read(&self.stream, &mut shared[..room])?;
            buffer.put_slice(&shared[..count]);
            if count > 0 {
                self.timestamps.last_arrival.set(arrived.or_else(|| Some(Instant::now())));
                self.timestamps.by_kernel.set(arrived.is_some());
            }
            Ok((1..room).contains(&count))
        })
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.stream.poll_read_ready(cx))?;
            let mut has_read = false;
            let result = self.stream.try_io(Interest::READABLE, || {
                let emptied = self.read(buffer)?;
                has_read = true;
                // Reporting WouldBlock now saves the system call that would return it.
                if emptied { Err(ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            match result {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Poll::Ready(Err(error)),
                _ if has_read => return Poll::Ready(Ok(())),
                _ => {}
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.timestamps.first_write.update(|first| first.or_else(|| Some(Instant::now())));
        // The send buffer nearly always has room, so write before polling for readiness.
        match SockRef::from(&self.stream).send_vectored(slices) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
            }
            result => Poll::Ready(result),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&self.stream).shutdown(Shutdown::Write))
    }
}
