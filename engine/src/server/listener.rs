//! The socket and the threads that serve it, set up so that neither distorts a benchmark.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::{App, connections, router};

/// A burst that overflows the backlog waits a second to try again. The system may cap this.
const BACKLOG: u32 = 65_535;
/// After the last reply's last event, its connection gets this long to end the response.
const LAST_WRITE: Duration = Duration::from_millis(50);

/// A bound socket, which refuses connections until [`Self::serve`] is called.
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

    pub fn serve(self, app: App) -> Result<Serving> {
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
        let (app, drain) = (Arc::new(app), Arc::new(Notify::new()));
        runtime.spawn(connections::serve(listener, router(app.clone()), drain.clone().notified_owned()));
        Ok(Serving { address, runtime, app, drain })
    }
}

/// Dropping it stops the server at once, and then the engine loop.
pub struct Serving {
    pub address: SocketAddr,
    runtime: Runtime,
    app: Arc<App>,
    drain: Arc<Notify>,
}

impl Serving {
    /// On SIGTERM, closes the port, and ends the engine loop when the last reply has been sent, after
    /// `timeout`, or on a second SIGTERM. It serves for as long as the returned runtime lives.
    pub fn drain_on_sigterm(self, timeout: Duration) -> Result<Runtime> {
        let Self { runtime, app, drain, .. } = self;
        let mut sigterm = runtime.block_on(async { signal(SignalKind::terminate()) })?;
        runtime.spawn(async move {
            sigterm.recv().await;
            drain.notify_one();
            // A request that has not fully arrived is not waited for.
            let all_sent = async {
                app.replies.closed().await;
                tokio::time::sleep(LAST_WRITE).await;
            };
            tokio::select! {
                () = all_sent => {}
                _ = sigterm.recv() => {}
                () = tokio::time::sleep(timeout) => {}
            }
            app.engine.exit();
        });
        Ok(runtime)
    }
}
