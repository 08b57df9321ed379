//! Trees and transactions through their stored forms: whole, mangled, and at their limits.

use bytes::Bytes;
use prost::Message;
use zabra_store::Page;
use zabra_store::records::{
    Command, RecordError, decode_commands, decode_entry, decode_tree, encode_command, encode_tree,
};
use zabra_tree::{Caller, Extent, FIRST_VERSION, Lifetime, Meta, Node, Outcome, Tree, TreeBuilder, Txn};
use zabra_types::{Acl, Code, Create, NodeKind, Op, OpResult, Permissions, Read, Response};

/// A tree with one session.
struct Replica(Tree, Caller);

impl Replica {
    fn of(mut tree: Tree) -> Self {
        let open = Txn::OpenSession { timeout_ms: 1000, password: [7; 16] };
        let Ok(Outcome::Attached(session)) = tree.apply(&Caller::default(), 0, open, &mut Vec::new()) else {
            panic!("no session");
        };
        Self(tree, Caller { session, ..Caller::default() })
    }

    /// With the built-in znodes in slots 0 to 2, and these parents and names from slot 3 on.
    fn with_znodes(znodes: impl Iterator<Item = (u32, String)>) -> Self {
        let mut builder = TreeBuilder::default();
        let acl = builder.acl(vec![Acl::anyone(Permissions::ALL)]);
        let built_in =
            [(0, ""), (0, "zookeeper"), (1, "quota")].map(|(parent, name)| (parent, name.to_owned()));
        for (slot, (parent, name)) in (0..).zip(built_in.into_iter().chain(znodes)) {
            builder.node(
                slot,
                Node::new(parent, &name, None, acl.clone(), Lifetime::Persistent, Meta::default()),
            );
        }
        Self::of(builder.finish(1).unwrap())
    }

    fn apply(&mut self, txn: Txn) -> Result<Outcome, Code> {
        self.0.apply(&self.1, 5, txn, &mut Vec::new())
    }

    fn delete_tree(&mut self, path: &str) -> Result<Outcome, Code> {
        self.apply(Txn::Write(Op::DeleteTree { path: path.to_owned(), version: -1 }))
    }

    fn stored(&mut self) -> (Bytes, Vec<Page>) {
        let (head, pages) = encode_tree(self.0.freeze(Extent::Whole));
        (head, pages.map(Result::unwrap).collect())
    }

    fn restart(&mut self) {
        let (head, pages) = self.stored();
        self.0 = load(head, pages).unwrap();
    }

    fn kept_replies(&self) -> Vec<u64> {
        self.0.session(self.1.session).unwrap().replies.iter().map(|(sequence, _)| *sequence).collect()
    }
}

const DELETED: Result<Outcome, Code> = Ok(Outcome::Written(OpResult::Deleted));

fn load(head: Bytes, pages: Vec<Page>) -> Result<Tree, RecordError> {
    decode_tree(head, &mut pages.into_iter().map(Ok))
}

fn znode(path: &str, kind: NodeKind, sequential: bool) -> Create {
    let acl = vec![Acl::anyone(Permissions::ALL)];
    Create { path: path.to_owned(), data: Some("x".into()), acl, kind, sequential, with_stat: true }
}

fn once(sequence: u64, confirmed: u64, txn: Txn) -> Txn {
    Txn::Once { sequence, confirmed, txn: Box::new(txn) }
}

/// Numbered writes with every kind of outcome.
fn writes() -> Vec<Txn> {
    let set = Op::SetData { path: "/a".into(), data: None, version: -1 };
    let absent = |path: &str| Op::CheckAbsent { path: path.to_owned() };
    let txns = [
        Txn::Write(Op::CreateAll(znode("/a/b/n-", NodeKind::Ephemeral, true))),
        Txn::Multi(vec![absent("/t"), Op::Create(znode("/t", NodeKind::Ttl(9), false)), set.clone()]),
        Txn::Multi(vec![set, absent("/a"), absent("/z")]),
        Txn::Write(Op::DeleteTree { path: "/c".into(), version: 0 }),
        Txn::Write(Op::CreateAll(znode("/c/d", NodeKind::Container, false))),
        Txn::Write(Op::Delete { path: "/c/d".into(), version: 0 }),
        Txn::Multi(Vec::new()),
    ];
    (1..).zip(txns).map(|(sequence, txn)| once(sequence, 0, txn)).collect()
}

fn fuzzer() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("ZABRA_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

fn mangle(random: &mut fastrand::Rng, whole: &[u8]) -> Bytes {
    let mut bytes = whole.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        match random.u8(..8) {
            0 => bytes.truncate(at + 1),
            1 => drop(bytes.splice(at..=at, [0xff, 0xff, 0xff, 0xff, 0x07])),
            2 => bytes[at] = random.u8(..),
            3 => bytes[at] = random.u8(..8),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
    bytes.into()
}

/// A checkpoint is refused unless its tree has the digest that it was stored with.
#[test]
fn a_tree_has_the_digest_that_the_first_release_gave_it() {
    let mut replica = Replica::of(Tree::default());
    writes().into_iter().for_each(|txn| drop(replica.apply(txn)));
    for path in ["/t", "/a/b/n-0000000000"] {
        replica
            .apply(Txn::Write(Op::SetData { path: path.into(), data: Some("new".into()), version: 0 }))
            .unwrap();
    }
    assert_eq!(replica.0.digest(), 15_512_771_727_784_120_143);
}

#[test]
fn outcomes_come_back_from_a_checkpoint_and_nothing_is_applied_again() {
    let mut replica = Replica::of(Tree::default());
    let first: Vec<_> = writes().into_iter().map(|txn| replica.apply(txn)).collect();
    let before = (replica.0.zxid(), replica.0.digest());
    replica.restart();
    assert_eq!(writes().into_iter().map(|txn| replica.apply(txn)).collect::<Vec<_>>(), first);
    assert_eq!((replica.0.zxid(), replica.0.digest()), before);
}

#[test]
fn outcomes_are_released_when_confirmed_and_bounded_when_not() {
    let mut replica = Replica::of(Tree::default());
    let set = || Txn::Write(Op::SetData { path: "/".into(), data: None, version: -1 });
    (1..=5000).for_each(|sequence| drop(replica.apply(once(sequence, 0, set())).unwrap()));
    assert!(replica.kept_replies().into_iter().eq(905..=5000));
    assert_eq!(replica.apply(once(904, 0, set())), Err(Code::ConnectionLoss));
    replica.apply(once(5001, 4999, set())).unwrap();
    assert_eq!(replica.kept_replies(), [5000, 5001]);

    // Each of these counts for 4 MB, and 16 MiB are kept.
    let checks = Txn::Multi(vec![Op::Check { path: "/".into(), version: -1 }; 50_000]);
    (5002..=5006).for_each(|sequence| drop(replica.apply(once(sequence, 0, checks.clone())).unwrap()));
    assert!(replica.kept_replies().into_iter().eq(5003..=5006));
}

#[test]
fn delete_tree_takes_100000_znodes_and_no_more() {
    let children = (0..100_000).map(|number| (3, format!("{number:06}")));
    let mut replica = Replica::with_znodes([(0, "t".to_owned())].into_iter().chain(children));
    assert_eq!((replica.delete_tree("/t"), replica.0.totals().znodes), (Err(Code::QuotaExceeded), 100_004));
    assert_eq!(replica.delete_tree("/t/099999"), DELETED);
    assert_eq!((replica.delete_tree("/t"), replica.0.totals().znodes), (DELETED, 3));
}

#[test]
fn a_tree_10000_levels_deep_needs_little_stack() {
    let live_and_die = || {
        // Creating each level by its path takes 50 million look-ups, which is minutes without optimisation.
        let parents = [0].into_iter().chain(3..).take(9_990);
        let mut replica = Replica::with_znodes(parents.map(|parent| (parent, "a".to_owned())));
        let deepest = znode(&"/a".repeat(10_000), NodeKind::Ephemeral, false);
        replica.apply(Txn::Write(Op::CreateAll(deepest.clone()))).unwrap();
        replica.restart();
        let count = replica.0.read(&replica.1, &Read::DescendantCount { path: "/a".into() });
        assert_eq!(count, Ok(Response::Count(9_999)));
        assert!(replica.0.ephemerals_from(replica.1.session, 0).map(|(_, path)| path).eq([deepest.path]));
        // Their paths are more than one write may delete.
        assert_eq!(replica.delete_tree("/a"), Err(Code::QuotaExceeded));
        for depth in (1..10_000).step_by(500).rev() {
            assert_eq!(replica.delete_tree(&"/a".repeat(depth)), DELETED);
        }
        assert_eq!(replica.0.totals().znodes, 3);
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(live_and_die).unwrap().join().unwrap();
}

#[test]
fn a_mangled_command_is_refused_or_applies_and_never_grows_much() {
    let (mut random, mut whole) = (fuzzer(), Vec::new());
    let command = Command { version: FIRST_VERSION, caller: Replica::of(Tree::default()).1, txns: writes() };
    encode_command(command.clone(), &mut whole);
    assert_eq!(decode_commands(whole.clone().into()).unwrap(), [command]);
    let mut accepted = 0;
    for _ in 0..10_000 {
        for command in decode_commands(mangle(&mut random, &whole)).into_iter().flatten() {
            let (mut again, mut replica) = (Vec::new(), Replica::of(Tree::default()));
            encode_command(command.clone(), &mut again);
            assert!(again.len() <= 2 * whole.len());
            command.txns.into_iter().for_each(|txn| drop(replica.apply(txn)));
            accepted += 1;
        }
    }
    assert!(accepted > 100, "only {accepted} got past the parser");
}

#[test]
fn a_refusal_without_a_code_is_not_a_command() {
    let (txns, mut bytes) = (vec![Txn::Write(Op::Refused(Code::Other(0)))], Vec::new());
    encode_command(Command { version: FIRST_VERSION, caller: Caller::default(), txns }, &mut bytes);
    assert_eq!(decode_commands(bytes.into()).unwrap_err().to_string(), "a refusal has no code");
}

#[test]
fn an_unknown_variant_of_any_oneof_or_enum_is_refused_as_such() {
    use zabra_proto::{self as proto, txn::Kind};
    let command = |kind: Option<Kind>| {
        let txns = vec![proto::Txn { kind, ..proto::Txn::default() }];
        let commands = vec![proto::Command { version: 1, txns, ..proto::Command::default() }];
        decode_commands(proto::Commands { commands }.encode_to_vec().into()).map(drop)
    };
    let write = |kind, lifetime| Some(Kind::Write(proto::Op { kind, lifetime, ..proto::Op::default() }));
    let page = |page: proto::Page| {
        load(Bytes::new(), vec![Page { key: 0, bytes: page.encode_to_vec().into() }]).map(drop)
    };
    let results = vec![proto::OpResult { kind: 99, ..proto::OpResult::default() }];
    let replies = vec![proto::KeptReply { results, ..proto::KeptReply::default() }];
    let session = proto::Session { password: vec![0; 16].into(), replies, ..proto::Session::default() };
    let blank = proto::Entry { id: Some(proto::LogId { term: 1, index: 1 }), payload: None }.encode_to_vec();
    assert!(decode_entry(blank.clone().into()).is_ok());
    for outcome in [
        command(None),
        command(write(99, 0)),
        command(write(proto::op::Kind::Create.into(), 99)),
        page(proto::Page {
            nodes: vec![proto::Node { lifetime: 99, ..proto::Node::default() }],
            ..proto::Page::default()
        }),
        page(proto::Page { sessions: vec![session], ..proto::Page::default() }),
        // An empty message in field 4.
        decode_entry([blank, vec![4 << 3 | 2, 0]].concat().into()).map(drop),
    ] {
        assert!(matches!(outcome, Err(RecordError::UnknownKind(_))), "{outcome:?}");
    }
}

#[test]
fn only_version_2_stores_the_timeout_from_before_a_resume() {
    for (version, expected) in [(1, 0), (2, 1000)] {
        let mut replica = Replica::of(Tree::default());
        replica.0.raise_version(version);
        for timeout_ms in [400, 200] {
            replica.apply(Txn::ResumeSession { timeout_ms, password: vec![7; 16], holder: 0 }).unwrap();
        }
        replica.restart();
        let session = replica.0.session(replica.1.session).unwrap();
        assert_eq!(
            (replica.0.version(), session.timeout_ms, session.earlier_timeout_ms),
            (version, 200, expected)
        );
    }
}

#[test]
fn only_version_2_gives_a_large_znode_a_page_of_its_own() {
    for (version, page_count) in [(1, 1), (2, 3)] {
        let mut tree = Tree::default();
        tree.raise_version(version);
        let open = Txn::OpenSession { timeout_ms: 1000, password: [0; 16] };
        tree.apply(&Caller::default(), 0, open, &mut Vec::new()).unwrap();
        let caller = Caller { session: tree.zxid(), ..Caller::default() };
        for path in ["/a", "/b"] {
            let large =
                Create { data: Some(vec![7; 8 << 10].into()), ..znode(path, NodeKind::Persistent, false) };
            tree.apply(&caller, 0, Txn::Write(Op::Create(large)), &mut Vec::new()).unwrap();
        }
        let (head, pages) = encode_tree(tree.freeze(Extent::Whole));
        let pages: Vec<Page> = pages.map(Result::unwrap).collect();
        // One more page holds the session.
        assert_eq!(pages.len(), page_count + 1);
        assert_eq!(load(head, pages).unwrap().digest(), tree.digest());
    }
}

#[test]
fn a_session_that_is_ending_stays_over_through_a_checkpoint_and_version_1_ends_it_at_once() {
    for (version, first_outcome) in [(1, Outcome::Closed), (2, Outcome::Ending)] {
        let mut tree = Tree::default();
        tree.raise_version(version);
        let open = Txn::OpenSession { timeout_ms: 1000, password: [0; 16] };
        tree.apply(&Caller::default(), 0, open, &mut Vec::new()).unwrap();
        let caller = Caller { session: tree.zxid(), ..Caller::default() };
        let apply = |tree: &mut Tree, txn| tree.apply(&caller, 0, txn, &mut Vec::new());
        let create = || Txn::Write(Op::Create(znode("/e", NodeKind::Ephemeral, true)));
        (0..=zabra_tree::CLOSE_SLICE_ZNODES).for_each(|_| _ = apply(&mut tree, create()).unwrap());
        assert_eq!(apply(&mut tree, Txn::CloseSession), Ok(first_outcome));

        let (head, pages) = encode_tree(tree.freeze(Extent::Whole));
        let mut tree = load(head, pages.map(Result::unwrap).collect()).unwrap();

        let resume = Txn::ResumeSession { timeout_ms: 1000, password: vec![0; 16], holder: 0 };
        assert_eq!(apply(&mut tree, resume), Err(Code::SessionExpired));
        assert_eq!(apply(&mut tree, create()), Err(Code::SessionExpired));
        _ = apply(&mut tree, Txn::CloseSession);
        assert_eq!((tree.totals().sessions, tree.totals().ephemerals), (0, 0));
    }
}

#[test]
fn a_mangled_page_is_refused_or_gives_the_same_znodes() {
    let (mut random, mut replica) = (fuzzer(), Replica::of(Tree::default()));
    writes().into_iter().for_each(|txn| drop(replica.apply(txn)));
    let (head, whole) = replica.stored();
    for _ in 0..10_000 {
        let mut pages = whole.clone();
        let page = &mut pages[random.usize(..whole.len())];
        page.bytes = mangle(&mut random, &page.bytes);
        page.key += u64::from(random.u8(..20) == 0) * random.u64(..100);
        if let Ok(mut tree) = load(head.clone(), pages) {
            let znodes = encode_tree(tree.freeze(Extent::Whole)).1.next().unwrap().unwrap();
            assert_eq!((tree.totals(), &znodes), (replica.0.totals(), &whole[0]));
        }
    }
}
