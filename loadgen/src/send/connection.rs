//! HTTP/1.1 connections over our own socket, and a pool of the idle ones.
//!
//! A connection makes progress only while its request's task polls it. So the socket's last timestamp is
//! always that of the bytes in hand, and no bytes pass between tasks.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use super::relay::Relay;
use super::socket::{Socket, Timestamps};

/// Servers close an idle connection after 5 seconds, some after 2, and a request that meets the
/// closing is lost.
const MAX_IDLE: Duration = Duration::from_millis(1500);

/// Where requests are posted.
#[derive(Clone)]
pub struct Route {
    pub address: SocketAddr,
    pub tls: Option<(Arc<rustls::ClientConfig>, ServerName<'static>)>,
    pub path: Uri,
    pub headers: HeaderMap,
}

type Driver = Pin<Box<dyn Future<Output = hyper::Result<()>>>>;

pub struct Connection {
    requests: http1::SendRequest<Full<Bytes>>,
    /// This future does the reading and writing. It is `None` once the connection has closed.
    driver: Option<Driver>,
    relay: Relay,
    pub timestamps: Rc<Timestamps>,
}

impl Connection {
    pub async fn open(route: &Route) -> io::Result<Self> {
        let timestamps = Rc::<Timestamps>::default();
        let socket = Socket::connect(route.address, timestamps.clone()).await?;
        match &route.tls {
            // The handshake is boxed, or its large state would be part of every request's task.
            Some((config, name)) => {
                let secure = async {
                    Self::over(
                        TlsConnector::from(config.clone()).connect(name.clone(), socket).await?,
                        timestamps,
                    )
                    .await
                };
                Box::pin(secure).await
            }
            None => Self::over(socket, timestamps).await,
        }
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        timestamps: Rc<Timestamps>,
    ) -> io::Result<Self> {
        let (requests, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        Ok(Self { requests, driver: Some(Box::pin(driver)), relay: Relay::new(), timestamps })
    }

    /// Posts `body`, and waits for the head of the response.
    pub async fn post(
        &mut self,
        route: &Route,
        headers: impl Iterator<Item = (HeaderName, HeaderValue)>,
        body: Bytes,
    ) -> hyper::Result<Response<Incoming>> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = route.path.clone();
        *request.headers_mut() = route.headers.clone();
        request.headers_mut().extend(headers);
        let response = self.requests.send_request(request);
        self.drive(response).await
    }

    /// Drives the connection until `part`, which is the head or a frame of its response, is ready.
    pub async fn drive<T>(&mut self, part: impl Future<Output = T>) -> T {
        let mut part = pin!(part);
        poll_fn(|cx| {
            self.relay.point_to(cx.waker());
            loop {
                poll_driver(&mut self.driver, self.relay.waker());
                // Only the driver can make `part` ready, so `part` needs no waker of its own.
                let poll_part = || part.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                // A frame that is taken wakes the driver, which the next call polls anyway.
                let (polled, woke_driver) = self.relay.muted(poll_part);
                if polled.is_ready() || !woke_driver {
                    return polled;
                }
            }
        })
        .await
    }
}

fn poll_driver(driver: &mut Option<Driver>, waker: &Waker) {
    // An error reaches the response as well, and is reported from there.
    driver.take_if(|driver| driver.as_mut().poll(&mut Context::from_waker(waker)).is_ready());
}

/// Idle connections, the most recently used last. There is no limit on how many are open.
#[derive(Default)]
pub struct Pool(VecDeque<(Instant, Connection)>);

impl Pool {
    /// A connection that the server has not closed, if there is one.
    pub fn take(&mut self) -> Option<Connection> {
        // Closing takes time, so a request closes only a couple of those that have expired.
        for _ in 0..2 {
            if self.0.front().is_some_and(|(since, _)| since.elapsed() > MAX_IDLE) {
                self.0.pop_front();
            }
        }
        while self.0.back().is_some_and(|(since, _)| since.elapsed() <= MAX_IDLE) {
            let (_, mut connection) = self.0.pop_back()?;
            poll_driver(&mut connection.driver, Waker::noop());
            if connection.driver.is_some() && connection.requests.is_ready() {
                return Some(connection);
            }
        }
        None
    }

    pub fn put(&mut self, connection: Connection) {
        if connection.driver.is_some() {
            self.0.push_back((Instant::now(), connection));
        }
    }
}
