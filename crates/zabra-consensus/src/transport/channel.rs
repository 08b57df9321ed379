//! A gRPC channel: one HTTP/2 connection, which is made when it is first needed and again after any failure.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::http::uri::{Authority, Scheme};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use zabra_host::net::Socket;
use zabra_host::task;
use zabra_host::time::Instant;

use crate::raft::runtime::HttpRuntime;

/// How much one stream may have in flight.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 4 << 20;

/// A silent connection is pinged this often.
pub(crate) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(1);

/// A connection is given up when a ping goes unanswered for this long.
pub(crate) const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a member answers to a call that was meant for another.
pub(crate) const WRONG_RECIPIENT: &str = "it is not the member that was meant";

/// A connection to the wrong member is kept for this long, so that calls to a replaced one do not each make a new one.
const MIN_CONNECTION_AGE: Duration = Duration::from_millis(500);

pub(crate) type Encrypted = tokio_rustls::client::TlsStream<Socket>;

type Cause = Arc<dyn Error + Send + Sync>;

/// A connection, or the attempt to make one, which all callers share.
type Connecting = Shared<BoxFuture<'static, Result<SendRequest<Body>, Cause>>>;

/// Carries gRPC calls to one member.
#[derive(Clone)]
pub struct Channel(Arc<Inner>);

struct Inner {
    dial: Box<dyn Fn(usize) -> BoxFuture<'static, io::Result<Encrypted>> + Send + Sync>,
    redials: AtomicUsize,
    is_pinged: bool,
    current: Mutex<Option<(Connecting, Instant)>>,
}

impl Channel {
    /// A channel over whatever `dial` connects, which is told how often the wrong member has answered so far. Unless it
    /// `is_pinged`, its callers have to notice a dead link.
    pub(crate) fn new<F>(is_pinged: bool, dial: impl Fn(usize) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Encrypted>> + Send + 'static,
    {
        let dial = Box::new(move |redials| dial(redials).boxed());
        Self(Arc::new(Inner { dial, redials: AtomicUsize::new(0), is_pinged, current: Mutex::default() }))
    }

    fn connection(&self) -> Connecting {
        let mut current = self.0.current.lock();
        let has_ended = |(connecting, _): &mut (Connecting, Instant)| {
            connecting.peek().is_some_and(|made| made.as_ref().map_or(true, SendRequest::is_closed))
        };
        current.take_if(has_ended);
        let connect = || {
            let dialing = self.0.dial.as_ref()(self.0.redials.load(Ordering::Relaxed));
            let connecting = shake_hands(dialing, self.0.is_pinged).boxed().shared();
            // It goes on when its callers give up, or a slow name server would keep impatient ones out for ever.
            task::detach(connecting.clone());
            (connecting, Instant::now())
        };
        current.get_or_insert_with(connect).0.clone()
    }

    /// Someone else has answered, so later calls resolve the name again. Those under way keep their connection.
    pub(crate) fn redial(&self) {
        let mut current = self.0.current.lock();
        if current.take_if(|(_, dialed_at)| dialed_at.elapsed() >= MIN_CONNECTION_AGE).is_some() {
            self.0.redials.fetch_add(1, Ordering::Relaxed);
        }
    }
}

async fn shake_hands(
    dialing: BoxFuture<'static, io::Result<Encrypted>>,
    is_pinged: bool,
) -> Result<SendRequest<Body>, Cause> {
    let stream = dialing.await.map_err(|error| Arc::new(error) as Cause)?;
    let handshake = Builder::new(HttpRuntime)
        .timer(HttpRuntime)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(4 * STREAM_WINDOW_BYTES)
        .keep_alive_interval(is_pinged.then_some(KEEP_ALIVE_INTERVAL))
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(|error| Arc::new(error) as Cause)?;
    task::detach(connection);
    Ok(sender)
}

fn broken(cause: Cause) -> Status {
    let mut status = Status::unavailable(cause.to_string());
    status.set_source(cause);
    status
}

/// HTTP/2 wants a scheme and a host in every request, and tonic gives only the path.
fn with_origin(uri: Uri) -> Uri {
    let mut parts = uri.into_parts();
    parts.scheme = Some(Scheme::HTTP);
    parts.authority = Some(Authority::from_static("zabra"));
    Uri::from_parts(parts).unwrap_or_default()
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        *request.uri_mut() = with_origin(std::mem::take(request.uri_mut()));
        let channel = self.clone();
        let connecting = self.connection();
        Box::pin(async move {
            let mut sender = connecting.await.map_err(broken)?;
            let response = sender.send_request(request).await.map_err(|error| broken(Arc::new(error)))?;
            if Status::from_header_map(response.headers())
                .is_some_and(|status| status.message() == WRONG_RECIPIENT)
            {
                channel.redial();
            }
            Ok(response)
        })
    }
}
