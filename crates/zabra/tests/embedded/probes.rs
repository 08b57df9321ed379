//! Waiting for conditions, and looking at a server from outside. The system tests share this.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zabra::{Client, SessionState};

/// How long anything may take before it counts as never. Generous, since only a failure waits it out.
pub const PATIENCE: Duration = Duration::from_secs(45);

/// Fails the test, naming the caller's line, if `work` does not end.
#[track_caller]
pub fn soon<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = std::panic::Location::caller();
    async move { tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("stuck at {caller}")) }
}

/// Polls `condition` until it holds.
#[track_caller]
pub fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
}

#[track_caller]
pub fn until_disconnected(client: &Client) -> impl Future<Output = ()> {
    until(async || client.state() == SessionState::Disconnected)
}

/// What the server at `address` answers to a four-letter word.
pub async fn ask(address: SocketAddr, word: &str) -> String {
    let (mut socket, mut report) = (TcpStream::connect(address).await.unwrap(), String::new());
    socket.write_all(word.as_bytes()).await.unwrap();
    socket.read_to_string(&mut report).await.unwrap();
    report
}

/// How many watches the server at `address` holds.
pub async fn watch_count(address: SocketAddr) -> usize {
    let report = ask(address, "mntr").await;
    report.lines().find_map(|line| line.strip_prefix("zk_watch_count\t")?.parse().ok()).expect(&report)
}
