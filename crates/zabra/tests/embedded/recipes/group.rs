use zabra::recipes::{Live, Members};
use zabra::{Code, CreateMode, Error};

use super::{line, trio};
use crate::probes::{soon, until};
use crate::suite::refusal;

#[track_caller]
fn expect_names(seen: &mut Live<Members>, names: &[&str]) -> impl Future<Output = Members> {
    soon(async move { seen.wait_for(|members| members.keys().eq(names)).await.unwrap() })
}

#[tokio::test]
async fn a_member_rejoins_after_a_partition_and_after_expiry() {
    let (cluster, [a, b, c]) = trio().await;
    let mut seen = c.group("/g").watch().await.unwrap();
    let first = a.group("/g").join("a", "host-a").await.unwrap();
    let second = b.group("/g").join("b", "host-b").await.unwrap();
    expect_names(&mut seen, &["a", "b"]).await;

    cluster.partition(&[1]);
    expect_names(&mut seen, &["b"]).await;
    cluster.heal();
    assert_eq!(expect_names(&mut seen, &["a", "b"]).await["a"], "host-a");

    cluster.expire_session(&b).await.unwrap();
    until(async || b.ephemerals("/g").await.is_ok_and(|paths| paths == ["/g/b"])).await;

    first.leave().await.unwrap();
    assert_eq!(a.group("/g").members().await.unwrap().get("a"), None);
    drop(second);
    expect_names(&mut seen, &[]).await;
}

#[tokio::test]
async fn a_name_is_taken_over_only_when_its_holder_has_gone() {
    let (mut cluster, [a, b, _]) = trio().await;
    let group = b.group("/g");
    let _before_the_crash = a.group("/g").join("w", "old").await.unwrap();
    assert_eq!(refusal(soon(group.join("w", "impostor")).await), Code::NodeExists);
    b.create("/g/fixed", "", CreateMode::Persistent).await.unwrap();
    assert_eq!(refusal(group.join("fixed", "").await), Code::NodeExists);
    assert!(matches!(group.join("a/b", "").await, Err(Error::Invalid(_))));

    cluster.kill(1).await;
    let patient = cluster.node(2).unwrap().client().await.unwrap().group("/g");
    let _after = soon(patient.join("w", "new")).await.unwrap();
    assert_eq!(patient.members().await.unwrap()["w"], "new");
}

#[tokio::test]
async fn a_name_can_be_joined_again_straight_after_dropping_it() {
    let (_cluster, [zk, ..]) = trio().await;
    for round in 0..5 {
        let membership = zk.group("/g").join("w", [round]).await.unwrap();
        assert_eq!(zk.get("/g/w").await.unwrap().0[0], round);
        drop(membership);
    }
}

#[tokio::test]
async fn the_members_of_a_deleted_group_stay_out() {
    let (_cluster, [a, b, _]) = trio().await;
    let membership = a.group("/g").join("a", "").await.unwrap();
    b.group("/g").delete().await.unwrap();
    soon(membership.leave()).await.unwrap();
    assert_eq!(line(&a, "/").await, ["zookeeper"]);
    assert_eq!(a.group("/g").members().await.unwrap(), Members::new());
}
