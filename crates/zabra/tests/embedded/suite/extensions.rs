//! zabra's own requests, and what the client does in their place on ZooKeeper.

use futures_util::TryStreamExt;
use zabra::CreateMode::{Container, Persistent, PersistentSequential};
use zabra::{Acl, Code, Detail, Entry, Error, EventKind, Listing, Notice, Permissions, Scope, Start};

use super::{Setup, refusal};

async fn entries(listing: Listing) -> Vec<Entry> {
    listing.into_stream().try_collect().await.unwrap()
}

pub async fn a_listing_is_in_order_of_name_with_the_detail_asked_for(setup: &impl Setup) {
    let zk = setup.client().await;
    zk.create("/app", "", Persistent).await.unwrap();
    let (zk, mut all) = (zk.chroot("/app").unwrap(), Vec::new());
    // Together they are more than a page holds.
    for name in ["é", "b", "a", "B"] {
        let data = name.repeat(600_000 / name.len());
        let stat = zk.create(&format!("/{name}"), &data, Persistent).await.unwrap().stat;
        all.insert(0, Entry { name: name.to_owned(), stat: Some(stat), data: Some(data.into()) });
    }
    assert!(entries(zk.list("/", Detail::Data)).await == all);
    all.iter_mut().for_each(|entry| entry.data = None);
    assert_eq!(entries(zk.list("/", Detail::Stat)).await, all);
    all.iter_mut().for_each(|entry| entry.stat = None);
    assert_eq!(entries(zk.list("/", Detail::Name).after("a")).await, all[2..]);

    zk.set_acl("/é", [Acl::anyone(Permissions::WRITE)]).await.unwrap();
    assert_eq!(entries(zk.list("/", Detail::Data).after("c")).await, all[3..]);
    assert_eq!(entries(zk.list("/a", Detail::Data)).await, []);
    assert_eq!(refusal(zk.list("/é", Detail::Name).next().await), Code::NoAuth);
    assert_eq!(refusal(zk.list("/none", Detail::Name).next().await), Code::NoNode);
}

pub async fn delete_tree_takes_all_or_nothing_and_fires_the_usual_events(setup: &impl Setup) {
    let zk = setup.client().await;
    for path in ["/t/a/x", "/t/b"] {
        zk.create_all(path, "", Persistent).await.unwrap();
    }
    for lacking in [Permissions::READ, Permissions::DELETE] {
        zk.set_acl("/t/a", [Acl::anyone(Permissions(Permissions::ALL.0 & !lacking.0))]).await.unwrap();
        assert_eq!(refusal(zk.delete_tree("/t").await), Code::NoAuth);
        assert_eq!(zk.descendant_count("/t").await, Ok(3));
    }
    zk.set_acl("/t/a", [Acl::anyone(Permissions::ALL)]).await.unwrap();

    let mut notices = zk.watch_recursive("/t").await.unwrap();
    let (_, root_changed) = zk.children_and_watch("/").await.unwrap();
    zk.delete_tree("/t").await.unwrap();
    for path in ["/t/a/x", "/t/b", "/t/a", "/t"] {
        let Some(Notice::Event(event)) = notices.next().await else { panic!("no event for {path}") };
        assert_eq!((event.kind, &*event.path), (EventKind::Deleted, path));
    }
    assert_eq!(root_changed.await.unwrap().kind, EventKind::ChildrenChanged);
    assert_eq!(refusal(zk.delete_tree("/t").await), Code::NoNode);
    assert_eq!(refusal(zk.delete_tree("/zookeeper").await), Code::BadArguments);

    zk.create_all("/parent/container", "", Container).await.unwrap();
    zk.create("/parent/container/last", "", Persistent).await.unwrap();
    zk.delete("/parent/container/last").await.unwrap();
    crate::probes::until(async || zk.children("/parent").await.unwrap().is_empty()).await;
}

pub async fn what_has_no_fallback_works_or_says_that_it_needs_zabra<S: Setup>(setup: &S) {
    let zk = setup.client().await;
    zk.create_all("/old/a", "", Persistent).await.unwrap();
    let swap = || {
        zk.transaction().require_absent("/new").delete_tree("/old").create_all(
            "/new/q/n-",
            "1",
            PersistentSequential,
        )
    };
    let stream = zk.changes("/", Scope::Subtree, Start::Now).await;
    if !S::IS_ZABRA {
        assert!(matches!(stream, Err(Error::Unsupported(_))), "{stream:?}");
        assert!(matches!(swap().commit().await, Err(Error::Unsupported(_))));
        return assert_eq!(zk.children("/old").await.unwrap(), ["a"]);
    }
    let failed = swap().require_absent("/new/q").commit().await;
    assert!(
        matches!(failed, Err(Error::Refused { code: Code::NodeExists, part: Some(3), .. })),
        "{failed:?}"
    );
    assert_eq!((zk.descendant_count("/old").await, zk.exists("/new").await), (Ok(1), Ok(None)));
    // The first parent would be created, and then refuse the second.
    let read_only = zk.with_acl([Acl::anyone(Permissions::READ)]);
    assert_eq!(refusal(read_only.create_all("/new/q/n", "", Persistent).await), Code::NoAuth);

    swap().commit().await.unwrap();
    let zabra::Update::Changes(changes) = stream.unwrap().next().await.unwrap() else { panic!("no changes") };
    let paths: Vec<&str> = changes.iter().map(|change| &*change.path).collect();
    assert_eq!(paths, ["/old/a", "/old", "/new", "/new/q", "/new/q/n-0000000000"]);
}
