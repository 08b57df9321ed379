//! A node leaves nothing behind. This counts the threads and files of the whole process, so it is one test
//! in an executable of its own.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use zabra::{Builder, Client, CreateMode, Error, Node, NodeErrorKind, generate_secret};

/// The names of the process's threads, and what its descriptors are open on.
#[derive(Debug, PartialEq, Eq)]
struct Resources {
    threads: Vec<String>,
    files: BTreeSet<PathBuf>,
}

impl Resources {
    fn now() -> Self {
        let entries = |directory: &str| fs::read_dir(directory).unwrap().flatten().map(|entry| entry.path());
        let threads =
            entries("/proc/self/task").filter_map(|task| fs::read_to_string(task.join("comm")).ok());
        let files = entries("/proc/self/fd").filter_map(|descriptor| fs::read_link(descriptor).ok());
        Self { threads: threads.collect(), files: files.filter(|file| !file.starts_with("/proc")).collect() }
    }

    /// A thread is still listed for a moment after its last word, so this waits.
    #[track_caller]
    fn expect_again(&self) {
        let deadline = Instant::now() + Duration::from_secs(20);
        while Self::now() != *self && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_eq!(Self::now(), *self);
    }
}

fn builder(directory: &Path) -> Builder {
    Node::builder(1, directory)
        .members([(1, "127.0.0.1:1")])
        .secret(generate_secret().unwrap())
        .peer_listener("127.0.0.1:0")
        .client_listener("127.0.0.1:0")
        .threads(NonZero::new(2).unwrap())
        .checkpoint_bytes(4096)
}

#[tokio::test]
async fn nothing_is_left_after_a_shutdown_or_a_start_that_fails_or_is_cancelled() {
    let temporary = tempfile::tempdir().unwrap();
    let (directory, before) = (temporary.path(), Resources::now());

    for round in 1..=3 {
        let node = builder(directory).start().await.unwrap();
        let ports = [node.peer_address().unwrap(), node.client_address().unwrap()];
        let (local, remote) =
            (node.client().await.unwrap(), Client::connect(&ports[1].to_string()).await.unwrap());
        assert_eq!(local.counter("/rounds").add(1).await, Ok(round));
        remote.create("/bulk", [7; 20_000], CreateMode::PersistentSequential).await.unwrap();
        let held = local.try_lock("/lock").await.unwrap().expect("the shutdown has closed the last session");
        assert_eq!(builder(directory).start().await.unwrap_err().kind(), NodeErrorKind::Locked);
        // Dropped with no server to tell, which must not keep the client's thread trying.
        let name = format!("/remote/{round}");
        let _stranded =
            (remote.lock(&name).await.unwrap(), remote.group(&name).join("me", "").await.unwrap());

        // The client and the guard outlive the node, and must hold on to nothing of it.
        node.shutdown().await.unwrap();
        assert!(!Resources::now().files.iter().any(|file| file.starts_with(directory)));
        ports.iter().for_each(|port| drop(TcpListener::bind(port).unwrap()));
        assert!(!held.is_held());
        assert_eq!(local.get("/").await, Err(Error::Closed));
    }
    before.expect_again();

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let refused = builder(directory).client_listener(taken.local_addr().unwrap().to_string()).start().await;
    assert_eq!(refused.unwrap_err().kind(), NodeErrorKind::Listen);
    builder(directory).start().await.unwrap().shutdown().await.unwrap();
    drop(taken);
    before.expect_again();

    drop(builder(directory).start().now_or_never());
    before.expect_again();
    drop(builder(directory).start().await.unwrap());
    before.expect_again();
}
