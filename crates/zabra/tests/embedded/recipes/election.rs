use std::time::Duration;

use zabra::recipes::{Leader, Leadership, Live};
use zabra::{Client, SessionState};
use zabra_harness::Proxy;

use super::{Waiter, queue_up, served, trio};
use crate::probes::{soon, until};

async fn stand(zk: &Client, name: &'static str) -> Waiter<Leadership> {
    queue_up(zk, "/boss", async move |zk| zk.election("/boss").campaign(name).await).await
}

async fn expect_leader(seen: &mut Live<Option<Leader>>, name: &str, leadership: &Leadership) {
    let is_named = |leader: &Option<Leader>| leader.as_ref().is_some_and(|leader| leader.value == name);
    let leader = soon(seen.wait_for(is_named)).await.unwrap().unwrap();
    assert_eq!(leader.fencing_token, leadership.fencing_token());
}

#[tokio::test]
async fn leadership_passes_on_through_partition_expiry_and_resignation_and_is_never_shared() {
    let (cluster, [a, b, c]) = trio().await;
    let mut seen = c.election("/boss").observe().await.unwrap();
    assert_eq!(seen.get(), None);
    let first = served(stand(&a, "a").await).await;
    let (second, third) = (stand(&b, "b").await, stand(&c, "c").await);
    expect_leader(&mut seen, "a", &first).await;

    cluster.partition(&[1]);
    soon(first.lost()).await;
    assert!(!second.is_finished());
    let second = served(second).await;
    expect_leader(&mut seen, "b", &second).await;

    cluster.heal();
    until(async || a.election("/boss").leader().await.is_ok_and(|leader| leader == seen.get())).await;
    assert!(!first.is_held() && second.is_held() && !third.is_finished());

    cluster.expire_session(&b).await.unwrap();
    let third = served(third).await;
    assert!(!second.is_held());
    expect_leader(&mut seen, "c", &third).await;

    third.resign().await.unwrap();
    soon(seen.wait_for(Option::is_none)).await.unwrap();
}

#[tokio::test]
async fn a_leader_that_was_told_of_its_loss_stays_deposed_though_its_session_survives() {
    let (cluster, [_, rival, _]) = trio().await;
    let proxy = Proxy::for_clients(cluster.address(1));
    let connector = Client::connector(&proxy.connect_string()).session_timeout(Duration::from_secs(9));
    let zk = connector.connect().await.unwrap();
    let session = zk.session_id().unwrap();
    let leadership = served(stand(&zk, "first").await).await;
    let successor = stand(&rival, "second").await;

    proxy.set_cut(true);
    soon(leadership.lost()).await;
    proxy.set_cut(false);
    until(async || zk.state() == SessionState::Connected(session)).await;
    assert!(!leadership.is_held() && !successor.is_finished());
    drop(leadership);
    assert!(served(successor).await.is_held());
}
