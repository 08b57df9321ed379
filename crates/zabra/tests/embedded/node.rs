//! A node as a guest in its host's process.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use tempfile::tempdir;
use zabra::CreateMode::{Persistent, PersistentSequential};
use zabra::testing::Cluster;
use zabra::{Builder, Client, Error, Node, NodeErrorKind, SessionState, generate_secret};

use crate::executor::block_on;
use crate::probes::{PATIENCE, soon, until};

/// Ports for three members, which stay reserved and silent for as long as the listeners live.
fn reserve_members() -> [TcpListener; 3] {
    [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
}

fn member(id: u64, directory: &Path, addresses: &[String]) -> Builder {
    let members = (1..).zip(addresses.iter().cloned());
    Node::builder(id, directory.join(id.to_string())).members(members).peer_listener("127.0.0.1:0")
}

fn addresses_of(listeners: &[TcpListener]) -> Vec<String> {
    listeners.iter().map(|listener| listener.local_addr().unwrap().to_string()).collect()
}

#[tokio::test]
async fn a_host_that_blocks_its_runtime_keeps_leadership_and_sessions() {
    let cluster = Cluster::start(3).await.unwrap();
    let leader = cluster.leader().await.unwrap();
    let local = cluster.client(leader).await.unwrap();
    let remote = Client::connector(&cluster.connect_string()).session_timeout(Cluster::SESSION_TIMEOUT);
    let remote = remote.connect().await.unwrap();
    let guards = [local.lock("/local").await.unwrap(), remote.lock("/remote").await.unwrap()];

    // The blocking is what is under test: this runtime has no other thread.
    thread::sleep(Cluster::SESSION_TIMEOUT * 3 / 2);
    assert!(cluster.node(leader).unwrap().is_leader());
    for guard in guards {
        assert!(guard.is_held());
        guard.transaction().set("/", "awake").commit().await.unwrap();
    }
}

#[tokio::test]
async fn waiting_for_readiness_names_the_missing_members() {
    let (directory, silent) = (tempdir().unwrap(), reserve_members());
    let builder = member(1, directory.path(), &addresses_of(&silent));
    let node = builder.secret(generate_secret().unwrap()).start().await.unwrap();
    let error = soon(node.ready(Duration::from_millis(100))).await.unwrap_err();
    assert_eq!(error.kind(), NodeErrorKind::NotReady);
    assert!(error.to_string().contains("members 2 and 3 unreachable"), "{error}");
    assert!(!node.is_ready());
    soon(node.shutdown()).await.unwrap();
}

#[tokio::test]
async fn waiting_for_readiness_names_a_wrong_secret() {
    let (directory, silent) = (tempdir().unwrap(), reserve_members());
    let mut addresses = addresses_of(&silent[..2]);
    let start = async |id: u64, addresses: &[String]| {
        member(id, directory.path(), addresses).secret(generate_secret().unwrap()).start().await.unwrap()
    };
    let first = start(1, &addresses).await;
    addresses[0] = first.peer_address().unwrap().to_string();
    let second = start(2, &addresses).await;
    let error = soon(second.ready(Duration::from_millis(100))).await.unwrap_err().to_string();
    assert!(error.contains("member 1") && error.contains("secret"), "{error}");
    soon(futures_util::future::try_join(first.shutdown(), second.shutdown())).await.unwrap();
}

#[tokio::test]
async fn a_contradictory_description_is_refused_with_its_cause() {
    let (directory, silent) = (tempdir().unwrap(), reserve_members());
    let (addresses, secret) = (addresses_of(&silent), generate_secret().unwrap());
    let first = || member(1, directory.path(), &addresses);
    let cases: [(Builder, &str); 5] = [
        (first(), "needs a secret"),
        (first().secret("short"), "32"),
        (member(4, directory.path(), &addresses).secret(&secret), "not among the members"),
        (first().members([(1, "127.0.0.1:1"), (1, "127.0.0.1:2")]), "listed twice"),
        (first().members([(1, "no-port")]), "not a host:port"),
    ];
    for (builder, cause) in cases {
        let error = builder.start().await.unwrap_err();
        assert_eq!(error.kind(), NodeErrorKind::Configuration);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// Set in the child process that has the limit, to the directory that it is to fill.
const DIRECTORY_TO_FILL: &str = "ZABRA_TEST_DIRECTORY_TO_FILL";

#[tokio::test]
async fn a_failing_disk_stops_the_node_and_spares_the_process() {
    if let Some(directory) = std::env::var_os(DIRECTORY_TO_FILL) {
        return soon(fill(Path::new(&directory))).await;
    }
    let directory = tempdir().unwrap();
    // No file may pass 16 MiB. With the signal ignored, the write fails as it would on a full disk.
    let child = Command::new("sh")
        .args(["-c", r#"trap '' XFSZ; ulimit -f 32768; exec "$@""#, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(DIRECTORY_TO_FILL, directory.path())
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&[child.stdout, child.stderr].concat()).into_owned();
    assert!(child.status.success(), "{output}");
    let acknowledged =
        output.split("acknowledged=").nth(1).and_then(|rest| rest.lines().next()).expect(&output);

    let node = Node::builder(1, directory.path()).start().await.unwrap();
    let kept = node.client().await.unwrap().descendant_count("/fill").await.unwrap();
    assert!(kept >= acknowledged.parse().unwrap(), "{kept} of {acknowledged} writes are left");
    node.shutdown().await.unwrap();
}

async fn fill(directory: &Path) {
    let node = Node::builder(1, directory).start().await.unwrap();
    let zk = node.client().await.unwrap();
    let (held, data, mut acknowledged) = (zk.lock("/lock").await.unwrap(), vec![7; 500_000], 0);
    while zk.create_all("/fill/", &data, PersistentSequential).await.is_ok() {
        acknowledged += 1;
        assert!(acknowledged < 400, "the limit has no effect");
    }
    assert!(acknowledged > 0);
    let failure = node.failed().await;
    assert_eq!(failure.kind(), NodeErrorKind::Disk, "{failure}");
    held.lost().await;
    until(async || zk.state() == SessionState::Closed).await;
    assert_eq!(node.client().await.unwrap_err(), Error::Closed);

    // The failed node still exists, and must not be holding the directory.
    match Node::builder(1, directory).start().await {
        Ok(again) => _ = again.shutdown().await,
        Err(error) => assert_eq!(error.kind(), NodeErrorKind::Disk, "{error}"),
    }
    assert_eq!(node.shutdown().await, Err(failure));
    println!("acknowledged={acknowledged}");
}

async fn use_every_recipe(zk: Client) -> Result<(), Error> {
    zk.create_all("/a/b", "", Persistent).await?;
    zk.get_many(&["/a"]).await?;
    drop((zk.watch("/a").await?, zk.cache("/a").await?, zk.group("/a/g").watch().await?));
    let mut value = zk.watch_value("/a").await?;
    let held = zk.lock("/a/lock").await?;
    held.transaction().set("/a", "new").commit().await?;
    value.wait_for(|value| value.as_ref().is_some_and(|value| value.data == "new")).await?;
    zk.delete(held.path()).await?;
    held.lost().await;
    zk.rw_lock("/a/rw").read().await?.release().await?;
    zk.semaphore("/a/pool", 2).acquire().await?.release().await?;
    zk.election("/a/boss").campaign("me").await?.resign().await?;
    drop(zk.election("/a/boss").observe().await?);
    zk.group("/a/g").join("me", "").await?.leave().await?;
    zk.group("/a/g").delete().await?;
    assert_eq!(zk.counter("/a/n").add(2).await?, 2);
    zk.barrier("/a/gate").arrive(1).await?;
    zk.queue("/a/jobs").push("job").await?;
    zk.queue("/a/jobs").take().await?.finish().await?;
    zk.delete_all("/a").await?;
    zk.close().await;
    Ok(())
}

#[test]
fn futures_are_send_and_need_no_tokio_runtime() {
    block_on(async {
        let mut cluster = Cluster::start(3).await.unwrap();
        cluster.restart(cluster.leader().await.unwrap()).await.unwrap();
        let zk = cluster.client(cluster.leader().await.unwrap()).await.unwrap();
        cluster.expire_session(&zk).await.unwrap();
        use_every_recipe(zk).await.unwrap();
        use_every_recipe(Client::connect(&cluster.connect_string()).await.unwrap()).await.unwrap();

        let directory = tempdir().unwrap();
        let node = Node::builder(1, directory.path()).start().await.unwrap();
        node.ready(PATIENCE).await.unwrap();
        node.shutdown().await.unwrap();
    });
}

#[tokio::test]
async fn a_peer_of_another_ensemble_is_refused_though_it_has_the_secret() {
    let (directory, secret) = (tempdir().unwrap(), generate_secret().unwrap());
    let start = async |ensemble: &str, id: u64, addresses: &[String]| {
        let builder = member(id, &directory.path().join(ensemble), addresses).secret(&secret);
        builder.peer_listener(&addresses[id as usize - 1]).start().await.unwrap()
    };
    let addresses = addresses_of(&reserve_members()[..2]);
    for ensemble in ["ours", "theirs"] {
        let (first, second) = tokio::join!(start(ensemble, 1, &addresses), start(ensemble, 2, &addresses));
        tokio::try_join!(first.ready(PATIENCE), second.ready(PATIENCE)).unwrap();
        soon(futures_util::future::try_join(first.shutdown(), second.shutdown())).await.unwrap();
    }
    let (ours, theirs) = tokio::join!(start("ours", 1, &addresses), start("theirs", 2, &addresses));
    for node in [&ours, &theirs] {
        let complaint = async || node.ready(Duration::from_millis(100)).await.unwrap_err().to_string();
        until(async || complaint().await.contains("belongs to another ensemble")).await;
    }
    soon(futures_util::future::try_join(ours.shutdown(), theirs.shutdown())).await.unwrap();
}
