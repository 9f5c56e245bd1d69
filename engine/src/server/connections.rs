//! Accepts connections, and closes those that are idle or have stopped reading.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use formats::tell;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

/// A connection is closed if a request's headers take this long to come, or if it takes no byte of its reply.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// This bounds a request's headers, and how much of a stream a connection buffers.
const BUFFER_BYTES: usize = 64 << 10;
/// A younger connection may be about to send its request, so it is not closed to make room.
const GRACE: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Serves until `drain` ends. Then it closes the port, and each connection closes after its current reply.
pub async fn serve(listener: TcpListener, router: Router, drain: impl Future<Output = ()>) {
    // A change asks the idle connections to close, and dropping the sender does so without their grace.
    let close_idle = watch::Sender::new(());
    let (mut drain, mut last_warning) = (pin!(drain), None);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut drain => return,
        };
        match accepted {
            Ok((stream, _)) => _ = tokio::spawn(serve_one(stream, router.clone(), close_idle.subscribe())),
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if last_warning.is_none_or(|at: Instant| at.elapsed() > IDLE_TIMEOUT) {
                    tell!(
                        "warning: cannot accept a connection ({error}), so idle ones are being closed; raise `ulimit -n`"
                    );
                    last_warning = Some(Instant::now());
                }
                close_idle.send_replace(());
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn serve_one(stream: TcpStream, router: Router, mut close_idle: watch::Receiver<()>) {
    // Otherwise a token can wait 40 ms for the previous one to be acknowledged.
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(IDLE_TIMEOUT));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    let grace_ends = Instant::now() + GRACE;
    let asked_to_close = async {
        if close_idle.changed().await.is_ok() {
            sleep_until(grace_ends).await;
        }
    };
    tokio::select! {
        _ = &mut connection => return,
        () = asked_to_close => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
