//! The codec against itself and against mangled frames.

use bytes::{Bytes, BytesMut};
use zabra_types::*;
use zabra_wire::*;

fn create(kind: NodeKind, sequential: bool) -> Op {
    let acl = vec![Acl::anyone(Permissions::READ), Acl::new(Permissions::ALL, "digest", "u:h")];
    Op::Create(Create { path: "/é".into(), data: None, acl, kind, sequential, with_stat: true })
}

/// Requests of every shape, each with a possible answer.
fn exchanges() -> Vec<(Request, Response)> {
    let (path, stat) =
        (|| "/a/b".to_owned(), Stat { czxid: 1, version: -2, pzxid: i64::MAX, ..Stat::default() });
    let created = OpResult::Created { path: path(), stat: Some(stat) };
    let set = Op::SetData { path: path(), data: Some(Bytes::new()), version: 3 };
    let data = Response::Data { data: Some("x".into()), stat };
    let failure = MultiFailure { index: 1, code: Code::BadVersion, parts: 3 };
    let watches =
        WatchSet { relative_zxid: 9, data: vec![path()], recursive: vec![path()], ..WatchSet::default() };
    let stock = vec![
        (Request::Write(create(NodeKind::Ttl(5), true)), Response::Written(created.clone())),
        (Request::Write(create(NodeKind::Ephemeral, false)), Response::Written(created.clone())),
        (
            Request::Multi(vec![
                create(NodeKind::Container, false),
                set.clone(),
                Op::Check { path: path(), version: 1 },
            ]),
            Response::Multi(Ok(vec![created, OpResult::Updated(stat), OpResult::Checked])),
        ),
        (Request::Multi(vec![set; 3]), Response::Multi(Err(failure))),
        (
            Request::MultiRead(vec![Read::Data { path: path(), watch: false }; 2]),
            Response::MultiRead(vec![Ok(data), Err(Code::NoNode)]),
        ),
        (
            Request::Read(Read::Children { path: path(), watch: true, with_stat: true }),
            Response::Children { names: vec!["c".into()], stat: Some(stat) },
        ),
        (
            Request::Read(Read::Acl { path: path() }),
            Response::Acl { acl: vec![Acl::anyone(Permissions::ALL)], stat },
        ),
        (Request::AddWatch { path: path(), mode: WatchMode::Recursive }, Response::WatchAdded),
        (Request::RemoveWatches { path: path(), kind: WatchKind::Persistent }, Response::Empty),
        (Request::SetWatches(Box::new(watches)), Response::Empty),
        (Request::WhoAmI, Response::Identities(vec![Identity::new("ip", "::1")])),
    ];
    [stock, extension_exchanges(stat)].concat()
}

fn extension_exchanges(stat: Stat) -> Vec<(Request, Response)> {
    let path = || "/a/b".to_owned();
    let create_all = |kind, sequential| match create(kind, sequential) {
        Op::Create(create) => Op::CreateAll(create),
        other => other,
    };
    let once = |request| Request::Once { sequence: 9, confirmed: 4, request: Box::new(request) };
    let created = OpResult::Created { path: path(), stat: Some(stat) };
    let delete_tree = Op::DeleteTree { path: path(), version: 2 };
    let entries = vec![
        Entry { name: "c".into(), stat: None, data: None },
        Entry { name: "d".into(), stat: Some(stat), data: Some("x".into()) },
    ];
    let page = |next| Response::Page(Page { zxid: 5, entries: entries.clone(), next });
    let change =
        |(kind, parent_stat)| Change { zxid: 5, kind, path: path(), data: "x".into(), stat, parent_stat };
    let changes = [
        (ChangeKind::Created, Some(stat)),
        (ChangeKind::Deleted, None),
        (ChangeKind::DataChanged, None),
        (ChangeKind::AclChanged, None),
    ];
    vec![
        (Request::Write(create_all(NodeKind::Ttl(5), true)), Response::Written(created.clone())),
        (Request::Write(create_all(NodeKind::Container, false)), Response::Written(created.clone())),
        (once(Request::Write(delete_tree.clone())), Response::Written(OpResult::Deleted)),
        (
            once(Request::Multi(vec![
                Op::CheckAbsent { path: path() },
                create_all(NodeKind::Ephemeral, true),
                delete_tree,
            ])),
            Response::Multi(Ok(vec![OpResult::Checked, created, OpResult::Deleted])),
        ),
        (
            Request::Read(Read::Page { path: path(), after: "b".into(), limit: 2, detail: Detail::Data }),
            page(Some("d".into())),
        ),
        (Request::Read(Read::Walk { path: path(), after: String::new() }), page(None)),
        (
            Request::Changes(ChangeQuery { path: path(), is_recursive: true, after: -1, watch: false }),
            Response::Changes(Changes { reached: 6, is_current: true, changes: changes.map(change).into() }),
        ),
    ]
}

/// The example in `docs/extensions.md`.
#[test]
fn a_numbered_write_is_laid_out_as_specified_and_wraps_only_writes() {
    let once = |sequence, request| {
        frame(|out| {
            encode_request(7, &Request::Once { sequence, confirmed: 8, request: Box::new(request) }, out)
        })
    };
    let delete = Request::Write(Op::DeleteTree { path: "/a".into(), version: -1 });
    let hex: String = once(9, delete.clone()).iter().map(|byte| format!("{byte:02x}")).collect();
    let specified = "00000007 000002bc 0000000000000009 0000000000000008 000002c1 00000002 2f61 ffffffff";
    assert_eq!(hex, specified.replace(' ', ""));
    let nested = Request::Once { sequence: 1, confirmed: 0, request: Box::new(delete.clone()) };
    for wrong in [once(0, delete), once(9, Request::CloseSession), once(9, nested)] {
        assert_eq!(decode_request(wrong), Ok((7, Err(RequestError::Malformed))));
    }
}

fn frame(encode: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    split_frame(&mut BytesMut::from(&bytes[..]), bytes.len()).unwrap().unwrap()
}

#[test]
fn what_is_encoded_decodes_to_the_same() {
    for (request, response) in exchanges() {
        assert_eq!(
            decode_request(frame(|out| encode_request(7, &request, out))),
            Ok((7, Ok(request.clone())))
        );
        assert_eq!(request_length(&request), frame(|out| encode_request(7, &request, out)).len());
        let reply = Reply { xid: 7, zxid: 8, result: Ok(response) };
        let decoded =
            decode_incoming(frame(|out| encode_reply(&reply, out)), |_| Some(ReplyShape::of(&request)));
        assert_eq!(decoded, Ok(Incoming::Reply(reply)));
    }
}

#[test]
fn a_request_cut_short_is_malformed() {
    for (request, _) in exchanges() {
        let whole = frame(|out| encode_request(7, &request, out));
        for length in 8..whole.len() {
            assert_eq!(
                decode_request(whole.slice(..length)),
                Ok((7, Err(RequestError::Malformed))),
                "{request:?}"
            );
        }
    }
}

fn fuzzer() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("ZABRA_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

#[test]
fn a_mangled_frame_never_decodes_to_much_more_than_it_is() {
    let mut random = fuzzer();
    let mut mangle = |frame: &Bytes| {
        let mut bytes = frame.to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 1, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..6)];
        }
        Bytes::from(bytes)
    };
    for (request, response) in exchanges() {
        let asked = frame(|out| encode_request(7, &request, out));
        let answered = frame(|out| encode_reply(&Reply { xid: 7, zxid: 8, result: Ok(response) }, out));
        for _ in 0..5000 {
            if let Ok((xid, Ok(decoded))) = decode_request(mangle(&asked)) {
                assert!(frame(|out| encode_request(xid, &decoded, out)).len() <= 3 * asked.len());
            }
            if let Ok(Incoming::Reply(decoded)) =
                decode_incoming(mangle(&answered), |_| Some(ReplyShape::of(&request)))
            {
                assert!(frame(|out| encode_reply(&decoded, out)).len() <= 3 * answered.len());
            }
        }
    }
}

#[test]
fn a_length_outside_the_limit_is_refused_before_its_bytes_arrive() {
    for (length, expected) in [(10, true), (11, false), (-1, false)] {
        assert_eq!(split_frame(&mut BytesMut::from(&i32::to_be_bytes(length)[..]), 10).is_ok(), expected);
    }
}
