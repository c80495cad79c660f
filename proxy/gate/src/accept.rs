//! Accepting connections, so that a fault of one connection never delays the others.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use tokio::net::{TcpListener, TcpStream};

use crate::limits::warnings::warn;

/// How long a listener rests after a fault of its own, such as a lack of descriptors, instead of spinning.
const ERROR_BACKOFF: Duration = Duration::from_millis(50);

/// A TCP connection that has been accepted, with the addresses of both ends.
pub struct Accepted {
    pub stream: TcpStream,
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// Waits for the next usable connection, and turns Nagle's algorithm off for it.
pub async fn next_tcp(listener: &TcpListener) -> Accepted {
    loop {
        let (stream, client) = next(|| listener.accept()).await;
        // On macOS this fails if the client has already reset the connection, which the first read will show.
        if let Err(error) = stream.set_nodelay(true) {
            tracing::debug!("cannot set TCP_NODELAY for {client}: {error}");
        }
        match stream.local_addr() {
            Ok(server) => return Accepted { stream, client, server },
            Err(error) => {
                tracing::debug!("dropped the connection from {client}, which has no address: {error}")
            }
        }
    }
}

/// Calls `accept` until it gives a connection.
pub async fn next<T, F: Future<Output = io::Result<T>>>(mut accept: impl FnMut() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) if concerns_one_connection(&error) => {
                tracing::debug!("a connection failed before it was accepted: {error}");
            }
            Err(error) => {
                warn(format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(ERROR_BACKOFF).await;
            }
        }
    }
}

/// accept(2) passes on the errors of a connection that failed while it waited, and removes that connection.
fn concerns_one_connection(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(
            Errno::CONNABORTED
                | Errno::CONNRESET
                | Errno::HOSTDOWN
                | Errno::HOSTUNREACH
                | Errno::INTR
                | Errno::NETDOWN
                | Errno::NETUNREACH
                | Errno::NOTCONN
                | Errno::PROTO
                | Errno::TIMEDOUT
        )
    )
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Whether a connection that waits behind this error is accepted without the task having to wait.
    fn is_accepted_at_once_after(error: Errno) -> bool {
        let mut outcomes = [Err(io::Error::from(error)), Ok(())].into_iter();
        next(|| std::future::ready(outcomes.next().unwrap())).now_or_never().is_some()
    }

    #[tokio::test]
    async fn only_a_fault_of_the_listener_pauses_it() {
        for error in [Errno::CONNABORTED, Errno::CONNRESET, Errno::PROTO] {
            assert!(is_accepted_at_once_after(error), "{error}");
        }
        for error in [Errno::MFILE, Errno::NFILE, Errno::NOMEM] {
            assert!(!is_accepted_at_once_after(error), "{error}");
        }
    }
}
