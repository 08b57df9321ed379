//! The HTTP port: health checks, metrics and a console. It changes nothing, and shows no znode that a
//! client without credentials could not read.

mod commands;
mod console;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use zabra_host::net::{Listener, Reserve, Socket, serve_connections};
use zabra_host::time::timeout;

use crate::Server;
use crate::admin::metrics::metrics_of;

/// More connections than this are closed at once.
const MAX_CONNECTIONS: usize = 256;

/// How long a connection may take to ask, and how long it may last in all.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(300);

/// The console's own files and nothing else, so that even a slip in escaping could run no script.
const CONTENT_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Answers HTTP on `listener`, for ever.
pub async fn serve_http(server: Arc<Server>, listener: Listener) {
    let is_private = listener.address().ip().is_loopback();
    let turns = server.turns.clone();
    let router = Router::new()
        .route("/livez", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .merge(console::routes())
        .merge(commands::routes())
        .layer(middleware::from_fn_with_state(is_private, guard))
        .with_state(server);
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let admit = move |socket: Socket, _| {
        if !socket.leaves_descriptors(Reserve::ForMembers) {
            return None;
        }
        let permit = connections.clone().try_acquire_owned().ok()?;
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT);
        let connection =
            http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
        Some(turns.clone().run(async move {
            _ = timeout(CONNECTION_TIMEOUT, connection).await;
            drop(permit);
        }))
    };
    serve_connections(listener, admit).await;
}

/// On loopback, refuses names that a web page could have pointed there to read the answers.
async fn guard(State(is_private): State<bool>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local =
        |host: &str| !host.contains('.') || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if is_private && host.is_some_and(|host| !is_local(host.host())) {
        return (StatusCode::MISDIRECTED_REQUEST, "this port answers only to localhost\n").into_response();
    }
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Asks the leader each time, so that the answer is about now.
async fn readiness(State(server): State<Arc<Server>>) -> (StatusCode, String) {
    if server.is_serving() && server.consensus.read_barrier().await.is_ok() {
        return (StatusCode::OK, "ok\n".to_owned());
    }
    (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", server.consensus.diagnose().await))
}

async fn metrics(State(server): State<Arc<Server>>) -> impl IntoResponse {
    let body = format!("{}# EOF\n", metrics_of(move || Some(server.clone())));
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
}
