//! ACLs, authentication and chroots.

use zabra::CreateMode::{Ephemeral, Persistent, PersistentSequential};
use zabra::{Acl, Code, Identity, Notice, OpResult, Permissions};

use super::{Setup, refusal};

pub async fn acls_admit_only_those_they_name(setup: &impl Setup) {
    let (owner, stranger) = (setup.client().await, setup.client().await);
    let private = owner.with_acl([Acl::creator(Permissions::ALL)]);
    assert_eq!(refusal(private.create("/secret", "", Persistent).await), Code::InvalidAcl);
    owner.add_auth("digest", "u:p").await.unwrap();
    assert!(owner.who_am_i().await.unwrap().contains(&Identity::new("digest", "u")));

    private.create("/secret", "word", Persistent).await.unwrap();
    let only_u = Acl::new(Permissions::ALL, "digest", "u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=");
    assert_eq!(owner.acl("/secret").await.unwrap().0, std::slice::from_ref(&only_u));
    assert_eq!(refusal(stranger.get("/secret").await), Code::NoAuth);

    let readable = [only_u, Acl::anyone(Permissions::READ)];
    assert_eq!(refusal(owner.set_acl_if("/secret", readable.clone(), 3).await), Code::BadVersion);
    assert_eq!(owner.set_acl("/secret", readable).await.unwrap().aversion, 1);
    assert_eq!(stranger.get("/secret").await.unwrap().0, "word");
    assert_eq!(refusal(stranger.set("/secret", "").await), Code::NoAuth);

    // The server hangs up after this, and would again if the client kept the credential.
    let session = stranger.session_id();
    assert_eq!(refusal(stranger.add_auth("unheard-of", "x").await), Code::AuthFailed);
    assert_eq!(stranger.get("/secret").await.unwrap().0, "word");
    assert_eq!(stranger.session_id(), session);
}

pub async fn a_chroot_is_hidden_in_every_path(setup: &impl Setup) {
    let zk = setup.client().await;
    let app = zk.chroot("/org").unwrap().chroot("/app").unwrap();
    assert_eq!(refusal(app.create_all("/a/b", "", Persistent).await), Code::NoNode);
    zk.create_all("/org/app", "root", Persistent).await.unwrap();
    zk.create("/org/apple", "", Ephemeral).await.unwrap();
    assert_eq!(app.get("/").await.unwrap().0, "root");

    let (_, changed) = app.children_and_watch("/").await.unwrap();
    assert_eq!(app.create("/", "", PersistentSequential).await.unwrap().path, "/0000000000");
    assert_eq!(changed.await.unwrap().path, "/");

    let mut changes = app.watch_recursive("/").await.unwrap();
    let results = app.transaction().create("/e", "", Ephemeral).commit().await.unwrap();
    assert!(matches!(&results[..], [OpResult::Created { path, .. }] if path == "/e"));
    assert!(matches!(changes.next().await, Some(Notice::Event(event)) if event.path == "/e"));
    assert_eq!(app.ephemerals("/").await.unwrap(), ["/e"]);
    assert_eq!(app.get("/none").await.unwrap_err().to_string(), "/none: the znode does not exist");
    assert_eq!(zk.children("/org/app").await.unwrap(), ["0000000000", "e"]);
}
