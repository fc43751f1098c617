//! The socket, and the life of the server on it.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;

use crate::{Access, OwnerToken, Served, router, runtime};

/// How many connections past the limit may be in the course of being refused. Still more wait to be accepted.
const MAX_REFUSALS: usize = 64;
/// How long a client that is refused may go on sending.
const LINGER_TIME: Duration = Duration::from_secs(2);
/// How long requests in progress get to finish once the server is asked to stop.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Why the server could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The address could be reached from another machine, and there is no key.
    #[error("cannot listen on {0}: an address other than loopback needs an API key (--api-key)")]
    NeedsKey(SocketAddr),
    /// A key could not be sent in a header.
    #[error("an API key must be one word of visible ASCII characters")]
    InvalidKey,
    /// The system refused the address or a thread.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
}

/// A bound socket. Binding comes apart from running, so that a taken port is known before a model is loaded.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    access: Access,
    token: OwnerToken,
}

impl Server {
    /// Binds an address, which must be loopback unless there are keys; port 0 picks a free one. Clients that connect
    /// wait until the server runs.
    pub fn bind(address: SocketAddr, access: Access) -> Result<Self, Error> {
        if !address.ip().is_loopback() && access.keys.is_empty() {
            return Err(Error::NeedsKey(address));
        }
        let bind = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok(Self { address: listener.local_addr()?, listener, access, token: OwnerToken::draw() })
        };
        bind().map_err(|error| Error::Listen(address, error))
    }

    /// The address, with the port that was picked.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The secret with which a program can check that it is this server that answers at the address.
    pub fn owner_token(&self) -> OwnerToken {
        self.token
    }

    /// Serves on a runtime of its own, and blocks until `stop` has completed and the requests in progress have ended.
    /// Those that take more than five seconds longer are cancelled.
    pub fn run(self, served: Served, stop: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
        let address = self.address;
        let result = runtime::new().and_then(|runtime| runtime.block_on(self.serve(served, stop)));
        result.map_err(|error| Error::Listen(address, error))
    }

    async fn serve(self, served: Served, stop: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
        let mut listener = tokio::net::TcpListener::from_std(self.listener)?;
        let (client_timeout, limit, stop) = (self.access.client_timeout, self.access.connections, stop.shared());
        let (router, refusal) = (router::routes(served, self.access, self.token), router::refusal(limit));
        let (mut connections, permits) = (JoinSet::new(), Arc::new(Semaphore::new(limit)));
        loop {
            tokio::select! {
                // axum's `accept` waits out errors such as too many open files.
                (socket, _) = Listener::accept(&mut listener), if connections.len() < limit + MAX_REFUSALS => {
                    let permit = permits.clone().try_acquire_owned();
                    let (router, client_timeout) = if permit.is_ok() { (&router, client_timeout) } else { (&refusal, LINGER_TIME) };
                    connections.spawn(converse(socket, router.clone(), client_timeout, stop.clone()).map(|()| drop(permit)));
                }
                Some(_) = connections.join_next() => {}
                () = stop.clone() => break,
            }
        }
        drop(listener);
        _ = timeout(DRAIN_TIME, async { while connections.join_next().await.is_some() {} }).await;
        Ok(())
    }
}

/// Serves one connection. Its errors are the client's, and dropping it cancels the request in progress.
async fn converse(mut socket: TcpStream, router: Router, client_timeout: Duration, stop: impl Future<Output = ()>) {
    // Otherwise a streamed token waits for the client to acknowledge the one before it.
    _ = socket.set_nodelay(true);
    let mut stop = pin!(stop);
    {
        let mut writer = TimeoutWriter::new(&mut socket);
        writer.set_timeout(Some(client_timeout));
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(client_timeout)
                .serve_connection(TokioIo::new(Box::pin(writer)), TowerToHyperService::new(router))
        );
        tokio::select! {
            ended = &mut connection => if ended.is_err() {
                return;
            },
            () = &mut stop => {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
                return;
            }
        }
    }
    // Closing with a refused body unread would reset the connection, and the client would never see the refusal.
    let mut sink = tokio::io::sink();
    tokio::select! {
        _ = timeout(LINGER_TIME, tokio::io::copy(&mut socket, &mut sink)) => {}
        () = stop => {}
    }
}

/// Completes on Ctrl-C or SIGTERM: the usual `stop` of [`Server::run`].
pub async fn termination() {
    // Where a handler cannot be installed, the signal still ends the process in its usual way.
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Ok(()) = sigterm() => {}
        else => std::future::pending().await,
    }
}

#[cfg(unix)]
async fn sigterm() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}

#[cfg(not(unix))]
async fn sigterm() -> io::Result<()> {
    std::future::pending().await
}
