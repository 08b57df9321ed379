//! Who may do what.

use zabra_harness::Client;
use zabra_harness::request::*;
use zabra_types::EventKind::DataChanged;
use zabra_types::{Acl, Code, Create, Identity, Permissions, Request, Response, WatchMode};

use crate::support::{DIGEST_OF_U, trio};
use crate::{resume, standalone};

fn guarded(path: &str, acl: Acl) -> Create {
    Create { acl: vec![acl], ..node(path, "secret") }
}

#[track_caller]
fn acl_of(client: &mut Client, path: &str) -> Vec<Acl> {
    match client.must(get_acl(path)) {
        Response::Acl { acl, .. } => acl,
        other => panic!("getACL answered {other:?}"),
    }
}

#[test]
fn each_permission_guards_its_own_operation() {
    let server = standalone().start();
    let (mut owner, mut stranger) = (server.client(0), server.client(0));
    owner.must(digest_auth("u:p"));
    for (letter, granted) in Permissions::LETTERS {
        let path = format!("/{letter}");
        let acl = vec![Acl::anyone(granted), Acl::creator(Permissions::ALL)];
        owner.create_node(Create { acl, ..node(&path, "") });
        owner.create(&format!("{path}/old"), "");
        for (needed, request) in [
            (Permissions::READ, get_data(&path)),
            (Permissions::READ, get_children(&path)),
            (Permissions::READ | Permissions::ADMIN, get_acl(&path)),
            (Permissions::WRITE, set_data(&path, "x")),
            (Permissions::CREATE, create(node(&format!("{path}/new"), ""))),
            (Permissions::DELETE, delete(&format!("{path}/old"))),
            (Permissions::ADMIN, set_acl(&path, vec![Acl::anyone(granted)])),
        ] {
            let expected = (!granted.intersects(needed)).then_some(Code::NoAuth);
            assert_eq!(stranger.call(request.clone()).err(), expected, "{request:?} with only {granted}");
        }
    }
}

#[test]
fn identities_travel_with_a_write_but_not_with_a_session() {
    let ensemble = trio().start();
    let followers = ensemble.followers();
    let mut owner = ensemble.client(followers[0]);
    owner.must(digest_auth("u:p"));
    owner.create_node(guarded("/a", Acl::creator(Permissions::ALL)));
    assert_eq!(acl_of(&mut owner, "/a"), [Acl::new(Permissions::ALL, "digest", DIGEST_OF_U)]);

    let mut moved = resume(&ensemble, followers[1], owner.session());
    assert_eq!(moved.call(get_data("/a")), Err(Code::NoAuth));
    moved.must(digest_auth("u:wrong"));
    assert_eq!(moved.call(set_data("/a", "x")), Err(Code::NoAuth));
    moved.must(digest_auth("u:p"));
    assert_eq!(moved.set("/a", "x").version, 1);
}

#[test]
fn ip_entries_match_the_address_of_the_client() {
    let server = standalone().start();
    let mut client = server.client(0);
    for (id, refusal) in [
        ("127.0.0.1", None),
        ("127.0.0.0/8", None),
        ("127.0.0.2", Some(Code::NoAuth)),
        ("10.0.0.0/8", Some(Code::NoAuth)),
    ] {
        let path = client
            .create_node(Create { sequential: true, ..guarded("/n", Acl::new(Permissions::ALL, "ip", id)) });
        assert_eq!(client.call(get_data(&path)).err(), refusal, "{id}");
        assert_eq!(client.call(set_data(&path, "")).err(), refusal, "{id}");
    }
}

#[test]
fn invalid_lists_are_refused() {
    let server = standalone().start();
    let mut client = server.client(0);
    assert_eq!(client.call(create(Create { acl: Vec::new(), ..node("/a", "") })), Err(Code::InvalidAcl));
    for (scheme, id) in [
        ("world", "someone"),
        ("auth", ""),
        ("digest", "nocolon"),
        ("ip", "host"),
        ("super", ""),
        ("other", "x"),
    ] {
        let request = create(guarded("/a", Acl::new(Permissions::ALL, scheme, id)));
        assert_eq!(client.call(request), Err(Code::InvalidAcl), "{scheme}:{id}");
    }
}

#[test]
fn password_hashes_are_shown_only_to_admins() {
    let server = standalone().start();
    let mut client = server.client(0);
    let owner = Acl::new(Permissions::ALL, "digest", DIGEST_OF_U);
    client.create_node(Create { acl: vec![Acl::anyone(Permissions::READ), owner.clone()], ..node("/a", "") });
    assert_eq!(acl_of(&mut client, "/a")[1], Acl::new(Permissions::ALL, "digest", "u:x"));

    client.must(digest_auth("u:p"));
    assert_eq!(acl_of(&mut client, "/a")[1], owner);
    let Response::Identities(mut identities) = client.must(Request::WhoAmI) else {
        panic!("not whoAmI's answer")
    };
    identities.sort_by(|one, other| one.scheme.cmp(&other.scheme));
    assert_eq!(identities, [Identity::new("digest", "u"), Identity::new("ip", "127.0.0.1")]);
}

#[test]
fn the_super_user_passes_every_check() {
    let server = standalone().set("DigestAuthenticationProvider.superDigest", DIGEST_OF_U).start();
    let mut client = server.client(0);
    client.create_node(guarded("/a", Acl::new(Permissions::ALL, "digest", "someone:else")));
    client.must(digest_auth("u:wrong"));
    assert_eq!(client.call(get_data("/a")), Err(Code::NoAuth));
    client.must(digest_auth("u:p"));
    assert_eq!(client.text("/a"), "secret");
    assert_eq!(client.set("/a", "mine").version, 1);
}

#[test]
fn an_unknown_scheme_ends_the_connection_but_not_the_session() {
    let server = standalone().start();
    let mut client = server.client(0);
    let auth = Request::Auth { scheme: "other".into(), credential: "x".into() };
    assert_eq!(client.call(auth), Err(Code::AuthFailed));
    client.connection().expect_close();
    resume(&server, 0, client.session()).must(Request::Ping);
}

#[test]
fn events_about_an_unreadable_znode_are_withheld() {
    let server = standalone().start();
    let (mut owner, mut stranger) = (server.client(0), server.client(0));
    owner.must(digest_auth("u:p"));
    owner.create_node(guarded("/closed", Acl::creator(Permissions::ALL)));
    owner.create("/open", "");
    stranger.must(add_watch("/", WatchMode::Recursive));
    owner.set("/closed", "x");
    owner.set("/open", "x");
    stranger.expect_events(&[(DataChanged, "/open")]);
}

mod beyond_zookeeper {
    use super::*;

    #[test]
    fn exists_needs_the_right_to_read() {
        let server = standalone().start();
        let mut client = server.client(0);
        client.create_node(guarded("/a", Acl::anyone(Permissions::WRITE)));
        assert_eq!(client.call(exists("/a")), Err(Code::NoAuth));
    }
}
