//! Mistakes that other ZooKeeper replacements have shipped.

use zabra_harness::request::*;
use zabra_types::EventKind::{ChildrenChanged, DataChanged};
use zabra_types::{Acl, Code, Create, MultiFailure, Op, OpResult, Permissions, Request, Response, WatchMode};
use zabra_wire::{Writer, opcode};

use crate::standalone;
use crate::support::DIGEST_OF_U;

#[test]
fn add_watch_is_answered_with_four_zero_bytes() {
    let server = standalone().start();
    let reply = server.client(0).call_raw(opcode::ADD_WATCH, |body| _ = body.string("/a").int(0));
    assert_eq!((reply.error, &reply.body[..]), (0, &[0_u8; 4][..]));
}

#[test]
fn set_data_leaves_the_parent_alone() {
    let server = standalone().start();
    let mut client = server.client(0);
    client.create("/p", "");
    client.create("/p/c", "old");
    let parent_before = client.stat("/p");
    client.must(watch_children("/p"));
    client.must(watch_data("/p"));
    client.must(watch_data("/p/c"));

    assert_eq!(client.set("/p/c", "new").version, 1);

    assert_eq!(client.stat("/p"), parent_before);
    client.expect_events(&[(DataChanged, "/p/c")]);
}

#[test]
fn a_failed_multi_fires_nothing_and_answers_every_part() {
    let server = standalone().start();
    let (mut client, mut watcher) = (server.client(0), server.client(0));
    client.create("/p", "old");
    let before = client.stat("/p");
    watcher.must(add_watch("/", WatchMode::Recursive));
    client.must(watch_children("/p"));

    let reply = client.call(Request::Multi(vec![
        Op::Create(sequential("/p/n", "")),
        Op::SetData { path: "/p".into(), data: None, version: 0 },
        Op::Check { path: "/p".into(), version: 0 },
        Op::Create(node("/q", "")),
    ]));

    assert_eq!(reply, Ok(Response::Multi(Err(MultiFailure { index: 2, code: Code::BadVersion, parts: 4 }))));
    let mut expected = Vec::new();
    Writer::frame(&mut expected, |parts| {
        for error in [0, 0, -103, -2] {
            parts.int(-1).bool(false).int(error).int(error);
        }
        parts.int(-1).bool(true).int(-1);
    });
    assert_eq!(client.last_frame()[16..], expected[4..]);
    watcher.expect_events(&[]);
    client.expect_events(&[]);
    assert_eq!((client.stat("/p"), client.stat("/q")), (before, None));
    assert_eq!(client.create_node(sequential("/p/n", "")), "/p/n0000000000");
    client.expect_events(&[(ChildrenChanged, "/p")]);
}

#[test]
fn create2_reports_the_length_of_the_data() {
    let server = standalone().start();
    let mut client = server.client(0);
    let reply = client.try_call(create(Create { with_stat: true, ..node("/a", "seven!!") })).unwrap();
    let stat = client.stat("/a").unwrap();
    assert_eq!(
        reply.result,
        Ok(Response::Written(OpResult::Created { path: "/a".into(), stat: Some(stat) }))
    );
    assert_eq!(
        (stat.data_length, stat.czxid, stat.mzxid, stat.pzxid),
        (7, reply.zxid, reply.zxid, reply.zxid)
    );
}

#[test]
fn plain_children_advance_the_sequence_and_deletes_do_not() {
    let server = standalone().start();
    let mut client = server.client(0);
    for path in ["/p", "/p/a", "/p/b"] {
        client.create(path, "");
    }
    assert_eq!(client.create_node(sequential("/p/s", "")), "/p/s0000000002");
    client.must(delete("/p/a"));
    assert_eq!(client.create_node(sequential("/p/s", "")), "/p/s0000000003");
    assert_eq!(client.stat("/p").unwrap().cversion, 5);
}

#[test]
fn a_sequential_create_may_end_in_a_slash() {
    let server = standalone().start();
    let mut client = server.client(0);
    client.create("/p", "");
    client.must(watch_children("/p"));
    assert_eq!(client.create_node(sequential("/p/", "")), "/p/0000000000");
    client.expect_events(&[(ChildrenChanged, "/p")]);
    assert_eq!(client.children("/p"), ["0000000000"]);
}

#[test]
fn an_acl_of_world_and_digest_keeps_both_entries() {
    let server = standalone().start();
    let mut client = server.client(0);
    client.must(digest_auth("u:p"));
    let acl = vec![Acl::anyone(Permissions::READ), Acl::new(Permissions::ALL, "digest", DIGEST_OF_U)];
    client.create_node(Create { acl: acl.clone(), ..node("/a", "") });
    let stat = client.stat("/a").unwrap();
    assert_eq!(client.must(get_acl("/a")), Response::Acl { acl, stat });
}

#[test]
fn writes_of_a_closed_session_survive_log_replay() {
    let mut server = standalone().start();
    let mut writer = server.client(0);
    writer.create("/kept", "first");
    writer.create_node(ephemeral("/kept/gone"));
    writer.set("/kept", "second");
    writer.close();
    let before = server.client(0).must(get_data("/kept"));

    server.kill(0);
    server.start(0);

    let mut reader = server.client(0);
    assert_eq!(reader.must(get_data("/kept")), before);
    assert_eq!(reader.text("/kept"), "second");
    assert_eq!(reader.stat("/kept/gone"), None);
}
