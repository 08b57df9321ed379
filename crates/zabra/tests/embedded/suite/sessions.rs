//! Connections and sessions that end.

use std::time::Duration;

use futures_util::FutureExt;
use zabra::CreateMode::{Ephemeral, Persistent};
use zabra::EventKind::{ChildrenChanged, Created, DataChanged};
use zabra::SessionState::{Closed, Connected, Disconnected, Expired};
use zabra::{Acl, Client, Error, Notice, Permissions};

use super::watches::{expect_event, expect_events};
use super::{LONG_SESSION, Listening, OverTcp, Setup};
use crate::probes::{until, until_disconnected};

pub async fn a_reconnect_restores_credentials_and_watches(setup: &impl Setup) {
    let (zk, other) = (setup.client().await, setup.bystander().await);
    let (session, mut states) = (zk.session_id().unwrap(), zk.states());
    assert_eq!(zk.session_timeout(), LONG_SESSION);
    zk.add_auth("digest", "u:p").await.unwrap();
    zk.with_acl([Acl::creator(Permissions::ALL)]).create("/mine", "word", Ephemeral).await.unwrap();
    for path in ["/data", "/quiet", "/parent", "/tree"] {
        zk.create(path, "", Persistent).await.unwrap();
    }
    let (_, _, data) = zk.get_and_watch("/data").await.unwrap();
    let (_, _, mut quiet) = zk.get_and_watch("/quiet").await.unwrap();
    let (_, children) = zk.children_and_watch("/parent").await.unwrap();
    let (_, created) = zk.exists_and_watch("/new").await.unwrap();
    let mut tree = zk.watch_recursive("/tree").await.unwrap();

    setup.set_cut(true);
    until_disconnected(&zk).await;
    // In a partition, the bystander's side may have an election to get through.
    until(async || other.set("/data", "1").await.is_ok()).await;
    for path in ["/parent/child", "/new", "/tree/unseen"] {
        other.create(path, "", Persistent).await.unwrap();
    }
    let (read, ()) = tokio::join!(biased; zk.get("/mine"), async { setup.set_cut(false) });
    assert_eq!(read.unwrap().0, "word");

    for state in [Connected(session), Disconnected, Connected(session)] {
        assert_eq!(states.next().await, Some(state));
    }
    expect_event(data, DataChanged, "/data").await;
    expect_event(children, ChildrenChanged, "/parent").await;
    expect_event(created, Created, "/new").await;
    assert_eq!(tree.next().await, Some(Notice::Missed));
    assert_eq!((&mut quiet).now_or_never(), None);
    other.transaction().set("/quiet", "1").set("/tree/unseen", "1").commit().await.unwrap();
    expect_event(quiet, DataChanged, "/quiet").await;
    expect_events(&mut tree, &[(DataChanged, "/tree/unseen")]).await;
}

pub async fn an_expired_session_is_reported_and_replaced(setup: &impl Setup) {
    let (zk, other) = (setup.client_with_timeout(Duration::from_secs(3)).await, setup.bystander().await);
    let (first, pinned, mut states) = (zk.session_id().unwrap(), zk.pinned(), zk.states());
    zk.create("/alive", "", Ephemeral).await.unwrap();
    let (_, watch) = zk.exists_and_watch("/never").await.unwrap();
    let mut stream = zk.watch("/later").await.unwrap();
    other.sync().await.unwrap();

    setup.set_cut(true);
    until_disconnected(&zk).await;
    assert!(matches!(zk.create("/unsent", "", Persistent).await, Err(Error::Disconnected(_))));
    until(async || other.exists("/alive").await == Ok(None)).await;
    setup.set_cut(false);

    for state in [Connected(first), Disconnected, Expired(first)] {
        assert_eq!(states.next().await, Some(state));
    }
    assert!(matches!(states.next().await, Some(Connected(second)) if second != first));
    assert_eq!(watch.await, Err(Error::SessionExpired));
    assert_eq!(pinned.get("/").await, Err(Error::SessionExpired));
    assert_eq!(zk.children("/").await.unwrap(), ["zookeeper"]);
    zk.create("/later", "", Persistent).await.unwrap();
    assert_eq!(stream.next().await, Some(Notice::Missed));
    expect_events(&mut stream, &[(Created, "/later")]).await;
}

pub async fn closing_or_dropping_a_client_ends_its_session(setup: &impl Setup) {
    let (closed, dropped, other) = (setup.client().await, setup.client().await, setup.bystander().await);
    closed.create("/closed", "", Ephemeral).await.unwrap();
    dropped.create("/dropped", "", Ephemeral).await.unwrap();
    let (_, watch) = closed.exists_and_watch("/never").await.unwrap();

    let (last, ()) = tokio::join!(biased; closed.create("/last", "", Persistent), closed.close());
    assert_eq!(last.unwrap().path, "/last");
    assert_eq!((watch.await, closed.get("/").await), (Err(Error::Closed), Err(Error::Closed)));
    let mut states = closed.states();
    assert_eq!((states.next().await, states.next().await), (Some(Closed), None));

    // Half the session timeout, so that an expiry cannot pass for a close.
    drop(dropped);
    let both_gone = until(async || other.children("/").await.unwrap() == ["last", "zookeeper"]);
    tokio::time::timeout(LONG_SESSION / 2, both_gone).await.unwrap();
}

pub async fn a_lost_reply_repeats_a_read_and_on_zabra_a_write<S: Listening>(setup: &OverTcp<S>) {
    let zk = setup.client().await;
    setup.proxy.lose_reply_after(0);
    let created = zk.create("/applied", "1", Persistent).await.map(|created| created.path);
    assert_eq!(created, if S::IS_ZABRA { Ok("/applied".to_owned()) } else { Err(Error::OutcomeUnknown) });
    setup.proxy.lose_reply_after(0);
    assert_eq!(zk.get("/applied").await.unwrap().0, "1");
    assert!(!setup.proxy.disarm());
}

pub async fn a_connect_string_carries_a_chroot_and_a_connector_credentials(setup: &OverTcp<impl Listening>) {
    let zk = setup.client().await;
    zk.add_auth("digest", "u:p").await.unwrap();
    zk.with_acl([Acl::creator(Permissions::ALL)]).create("/app", "word", Persistent).await.unwrap();

    setup.set_cut(true);
    let (dead, live) = (setup.proxy.connect_string(), setup.member_address());
    let app = Client::connector(&format!("{dead},{live}/app")).digest_auth("u", "p").connect().await.unwrap();
    assert_eq!(app.get("/").await.unwrap().0, "word");

    let failed = Client::connector(&dead).connect_timeout(Duration::from_millis(50)).connect().await;
    assert!(matches!(failed, Err(Error::Disconnected(_))), "{failed:?}");
    for nonsense in ["", "/app", "127.0.0.1:port"] {
        assert!(matches!(Client::connect(nonsense).await, Err(Error::Invalid(_))), "{nonsense:?}");
    }
}
