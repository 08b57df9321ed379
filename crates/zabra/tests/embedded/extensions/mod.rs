//! What only zabra can do, where it takes a whole cluster to show it.

mod once;
mod streams;

use zabra::CreateMode::Persistent;
use zabra::testing::Cluster;
use zabra::{Acl, Client, Code, Error, OpResult, Permissions};

use crate::suite::LONG_SESSION;

async fn over_tcp(hosts: &str) -> Client {
    Client::connector(hosts).session_timeout(LONG_SESSION).connect().await.unwrap()
}

async fn in_process(cluster: &Cluster, id: u64) -> Client {
    cluster.node(id).unwrap().client_with_timeout(LONG_SESSION).await.unwrap()
}

#[tokio::test]
async fn a_transaction_does_not_create_a_missing_chroot() {
    let cluster = Cluster::start(1).await.unwrap();
    let zk = in_process(&cluster, 1).await;
    let inside = zk.chroot("/app").unwrap();
    let create_all = || inside.transaction().create_all("/a/b", "", Persistent).commit();
    assert!(matches!(create_all().await, Err(Error::Refused { code: Code::NoNode, part: Some(0), .. })));
    assert_eq!(zk.exists("/app").await.unwrap(), None);
    zk.create("/app", "", Persistent).await.unwrap();
    create_all().await.unwrap();
    assert!(zk.exists("/app/a/b").await.unwrap().is_some());
    let results =
        inside.transaction().set("/", "").create_all("/c/d", "", Persistent).commit().await.unwrap();
    assert!(matches!(&results[..], [OpResult::Updated(_), OpResult::Created { path, .. }] if path == "/c/d"));
    let repeat = inside.transaction().set("/", "").create_all("/c/d", "", Persistent).commit().await;
    assert!(matches!(repeat, Err(Error::Refused { code: Code::NodeExists, part: Some(1), .. })));
}

#[tokio::test]
async fn create_all_in_a_chroot_keeps_its_place_in_line_and_needs_no_right_to_read() {
    let cluster = Cluster::start(1).await.unwrap();
    let zk = in_process(&cluster, 1).await;
    zk.create("/app", "", Persistent).await.unwrap();
    let inside = zk.chroot("/app").unwrap();
    let (created, set) =
        tokio::join!(biased; inside.create_all("/a/b", "", Persistent), inside.set("/a/b", ""));
    assert_eq!((created.unwrap().path.as_str(), set.unwrap().version), ("/a/b", 1));
    zk.set_acl("/app", [Acl::anyone(Permissions::CREATE)]).await.unwrap();
    assert_eq!(inside.create_all("/c/d", "", Persistent).await.unwrap().path, "/c/d");
}
