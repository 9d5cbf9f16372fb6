//! Accepts connections up to a limit. A few more are kept for a moment, so that they can be told why they are refused.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::Stream;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Sleep, sleep},
};
use tonic::transport::server::Connected;

const MOST_OVER_THE_LIMIT: usize = 64;
const TIME_TO_BE_REFUSED: Duration = Duration::from_secs(3);
/// A connection that makes no call with a valid token cannot keep its permit.
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(60);
/// As when the process has run out of file descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct ConnectionStatus {
    pub is_over_the_limit: bool,
    is_trusted: Arc<AtomicBool>,
}

impl ConnectionStatus {
    pub fn trust(&self) {
        self.is_trusted.store(true, Ordering::Relaxed);
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    status: ConnectionStatus,
    deadline: Pin<Box<Sleep>>,
    _permit: OwnedSemaphorePermit,
}

pub(super) fn accept(listener: TcpListener, most: usize) -> impl Stream<Item = io::Result<Connection>> {
    let permits = [most, MOST_OVER_THE_LIMIT].map(|permits| Arc::new(Semaphore::new(permits)));
    futures::stream::unfold((listener, permits), async |(listener, permits)| {
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            let free =
                |(over, permits): (usize, &Arc<Semaphore>)| Some((over > 0, permits.clone().try_acquire_owned().ok()?));
            let Some((is_over_the_limit, permit)) = permits.iter().enumerate().find_map(free) else { continue };
            // It is only slower without.
            stream.set_nodelay(true).ok();
            let deadline = Box::pin(sleep(if is_over_the_limit { TIME_TO_BE_REFUSED } else { TIME_TO_AUTHENTICATE }));
            let status = ConnectionStatus { is_over_the_limit, is_trusted: Arc::default() };
            return Some((Ok(Connection { stream, status, deadline, _permit: permit }), (listener, permits)));
        }
    })
}

impl Connected for Connection {
    type ConnectInfo = ConnectionStatus;

    fn connect_info(&self) -> ConnectionStatus {
        self.status.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if !self.status.is_trusted.load(Ordering::Relaxed) && self.deadline.as_mut().poll(context).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
