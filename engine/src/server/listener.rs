//! The socket and the threads that serve it, set up so that neither distorts a benchmark.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;

use super::{App, router};

/// A burst that overflows the backlog waits a second to try again. The system may cap this.
const BACKLOG: u32 = 65_535;

/// A port that is ours, but refuses connections until it is served.
pub struct Listener {
    socket: TcpSocket,
}

impl Listener {
    pub fn bind(host: &str, port: u16) -> Result<Self> {
        let bind = || {
            let address = (host, port).to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            io::Result::Ok(Self { socket })
        };
        bind().with_context(|| format!("cannot listen on {host}:{port}; choose another --host or --port"))
    }

    /// Serves `app` for as long as the returned runtime lives.
    pub fn serve(self, app: App) -> Result<(Runtime, SocketAddr)> {
        // Each stream is an open file. If the limit cannot be raised, the old one still works.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads((cores / 4).clamp(1, 4))
            .max_blocking_threads(cores)
            .thread_name("http")
            .enable_all()
            .build()?;
        let listener: TcpListener = runtime
            .block_on(async { self.socket.listen(BACKLOG) })
            .context("cannot listen; try another --port")?;
        let address = listener.local_addr()?;
        // Otherwise a token can wait 40 ms for the previous one to be acknowledged.
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        runtime.spawn(axum::serve(listener, router(app)).into_future());
        Ok((runtime, address))
    }
}
