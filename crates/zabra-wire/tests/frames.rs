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
    vec![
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
    ]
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

#[test]
fn a_mangled_frame_never_decodes_to_much_more_than_it_is() {
    let mut random = fastrand::Rng::with_seed(1);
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
