//! Accepts connections, and bounds their number and how long a client may stall one.

use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::stream::Hangup;
use crate::{endpoint, log};
use hyper::StatusCode;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

const MAX_HEADERS: usize = 64 << 10;
/// How many connections past the limit may be hearing their 503. Further ones wait to be accepted.
const MAX_REFUSED: usize = 64;
/// How long a connection that we are done with has to take its last response.
const LINGER: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Each connection holds a receiver.
pub struct Connections(watch::Sender<()>);

impl Connections {
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Gives the last errors a moment to be sent.
    pub async fn flush(&self) {
        _ = timeout(LINGER, self.closed()).await;
    }
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// Accepts until `stop`, and returns the connections that are still open.
pub async fn serve(gateway: &Rc<Gateway>, listener: TcpListener, stop: impl Future<Output = ()>) -> Connections {
    let connections = Connections(watch::Sender::new(()));
    let admitted = Arc::new(Semaphore::new(gateway.options.max_connections));
    let refused = Arc::new(Semaphore::new(MAX_REFUSED));
    let accept = async {
        loop {
            let socket = match listener.accept().await {
                Ok((socket, _)) => socket,
                Err(error) => {
                    log(format_args!("cannot accept a connection: {error}"));
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let (Ok(permit), is_admitted) = (tokio::select! {
                biased;
                permit = admitted.clone().acquire_owned() => (permit, true),
                permit = refused.clone().acquire_owned() => (permit, false),
            }) else {
                unreachable!("the semaphores are never closed")
            };
            let is_open = connections.0.subscribe();
            tokio::task::spawn_local(converse(gateway.clone(), socket, is_admitted, permit, is_open));
        }
    };
    tokio::select! {
        () = stop => {}
        _ = accept => {}
    }
    connections
}

async fn converse(
    gateway: Rc<Gateway>,
    mut socket: TcpStream,
    is_admitted: bool,
    _permit: OwnedSemaphorePermit,
    is_open: watch::Receiver<()>,
) {
    _ = socket.set_nodelay(true);
    let patience = if is_admitted { gateway.options.client_timeout } else { LINGER };
    let (gateway, hangup) = (&gateway, &Hangup::default());
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(match is_admitted {
            true => endpoint::respond(gateway, request, hangup).await,
            false => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "The gateway has its limit of connections")
                .into_response(),
        })
    });
    {
        let mut timed = TimeoutWriter::new(&mut socket);
        timed.set_timeout(Some(patience));
        let timed = pin!(timed);
        // Without `writev` hyper would copy each message, and the backlog would count it as read.
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MAX_HEADERS).writev(true);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(timed), service));
        let (mut draining, mut is_closing) = (gateway.is_draining.subscribe(), false);
        loop {
            tokio::select! {
                biased;
                () = hangup.notified() => {
                    return log(format_args!("closed a connection whose token is past --max-unread"));
                }
                _ = connection.as_mut() => break,
                _ = draining.wait_for(|is_draining| *is_draining), if !is_closing => {
                    is_closing = true;
                    connection.as_mut().graceful_shutdown();
                }
            }
        }
    }
    drop(is_open);
    // Closing with input unread sends a reset, which would cost a client that is still sending its 413.
    _ = socket.shutdown().await;
    _ = timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
}
