//! The state machine by itself: random transactions against its invariants, and the edges of its counters.

use bytes::Bytes;
use zabra_tree::{Caller, Extent, History, Outcome, PAGE_SLOTS, Tree, TreeBuilder, Txn, Watches};
use zabra_types::{
    Acl, ChangeQuery, Code, Create, EventKind, Identity, NodeKind, Op, OpResult, Permissions, Read, Response,
    WatchKind,
};

struct Session {
    tree: Tree,
    caller: Caller,
}

impl Session {
    fn new() -> Self {
        let mut session = Self { tree: Tree::default(), caller: Caller::default() };
        let opened = session.apply(Txn::OpenSession { timeout_ms: 1000, password: [1; 16] });
        let Ok(Outcome::Attached(opened)) = opened else { panic!("no session: {opened:?}") };
        session.caller.session = opened;
        session
    }

    fn apply(&mut self, txn: Txn) -> Result<Outcome, Code> {
        self.tree.apply(&self.caller, 1000, txn, &mut Vec::new())
    }

    fn children(&self, path: &str) -> Vec<String> {
        match self
            .tree
            .read(&self.caller, &Read::Children { path: path.into(), watch: false, with_stat: false })
        {
            Ok(Response::Children { names, .. }) => names,
            other => panic!("no children: {other:?}"),
        }
    }
}

fn create(path: impl Into<String>, kind: NodeKind, sequential: bool) -> Op {
    let acl = vec![Acl::anyone(Permissions::ALL)];
    Op::Create(Create { path: path.into(), data: None, acl, kind, sequential, with_stat: false })
}

fn granted(scheme: &str, id: &str, permissions: Permissions) -> Acl {
    Acl { permissions, identity: Identity { scheme: scheme.into(), id: id.into() } }
}

fn random_op(random: &mut fastrand::Rng) -> Op {
    let path: String = (0..random.usize(1..4)).map(|_| format!("/{}", random.char('a'..='d'))).collect();
    let kinds = [
        NodeKind::Persistent,
        NodeKind::Persistent,
        NodeKind::Ephemeral,
        NodeKind::Container,
        NodeKind::Ttl(5),
    ];
    match random.u8(..7) {
        0..=2 => create(path, kinds[random.usize(..kinds.len())], random.u8(..8) == 0),
        3 => Op::Delete { path, version: -1 },
        4 => Op::SetData {
            path,
            data: Some(Bytes::from(vec![random.u8(..); random.usize(..40)])),
            version: -1,
        },
        5 => {
            let more =
                (0..random.u8(..3)).map(|host| granted("ip", &format!("10.0.0.{host}"), Permissions::READ));
            Op::SetAcl { path, acl: more.chain([Acl::anyone(Permissions::ALL)]).collect(), version: -1 }
        }
        _ => Op::Check { path, version: random.i32(-1..2) },
    }
}

/// Builds a tree afresh from the pages of `tree`, letting `alter` at each znode.
fn rebuilt(tree: &mut Tree, alter: impl Fn(&mut zabra_tree::Node)) -> Tree {
    let (frozen, mut builder) = (tree.freeze(Extent::Whole), TreeBuilder::default());
    for (number, page) in frozen.nodes {
        for (slot, mut node) in (number * PAGE_SLOTS as u32..).zip(page.iter().cloned()) {
            node.iter_mut().for_each(|node| node.acl = builder.acl(node.acl.entries().to_vec()));
            node.iter_mut().for_each(&alter);
            node.into_iter().for_each(|node| builder.node(slot, node));
        }
    }
    for (number, page) in frozen.sessions {
        for (slot, session) in (number * PAGE_SLOTS as u32..).zip(page.iter().cloned()) {
            session.into_iter().for_each(|session| builder.session(slot, session));
        }
    }
    builder.finish(frozen.zxid).unwrap()
}

#[test]
fn a_replica_that_keeps_being_rebuilt_from_its_pages_stays_equal_to_one_that_never_is() {
    for seed in 0..20 {
        let (mut random, mut steady, mut restarted) =
            (fastrand::Rng::with_seed(seed), Session::new(), Session::new());
        let mut failed_multis = 0;
        for step in 0..600 {
            let txn = match random.bool() {
                true => Txn::Write(random_op(&mut random)),
                false => Txn::Multi((0..random.usize(..4)).map(|_| random_op(&mut random)).collect()),
            };
            let before = (steady.tree.digest(), steady.tree.totals());
            let outcome = steady.apply(txn.clone());
            assert_eq!(outcome, restarted.apply(txn), "seed {seed}, step {step}");
            if matches!(outcome, Err(_) | Ok(Outcome::Multi(Err(_)))) {
                assert_eq!(
                    (steady.tree.digest(), steady.tree.totals()),
                    before,
                    "seed {seed}: a failure left a trace"
                );
                failed_multis += usize::from(outcome.is_ok());
            }
            if step % 50 == 0 {
                restarted.tree = rebuilt(&mut restarted.tree, |_| {});
            }
        }
        assert_eq!(
            (steady.tree.digest(), steady.tree.totals()),
            (restarted.tree.digest(), restarted.tree.totals())
        );
        let session = steady.caller.session;
        for tree in [&steady.tree, &restarted.tree] {
            assert_eq!(
                tree.ephemeral_path_bytes(session),
                tree.ephemerals_from(session, 0).map(|(_, path)| path.len()).sum()
            );
            assert_eq!(check_subtree_counts(tree, "/"), tree.totals().znodes);
        }
        assert!(failed_multis > 50 && steady.tree.totals().znodes > 10, "seed {seed} exercised too little");
    }
}

/// Counts the znodes at and below `path` one by one, and compares that with the count that the tree keeps for each.
fn check_subtree_counts(tree: &Tree, path: &str) -> usize {
    let below = |name| check_subtree_counts(tree, &zabra_types::path::join(path, name));
    let count = 1 + tree.names_after(path, "").map(below).sum::<usize>();
    assert_eq!(tree.znode_count_at(path), count, "{path}");
    count
}

#[test]
fn children_stay_in_name_order_through_random_churn() {
    let (mut random, mut session) = (fastrand::Rng::with_seed(1), Session::new());
    let mut expected = std::collections::BTreeSet::from(["zookeeper".to_owned()]);
    for _ in 0..20_000 {
        let name = random.u32(..4000).to_string();
        let path = format!("/{name}");
        let op = if expected.remove(&name) {
            Op::Delete { path, version: 0 }
        } else {
            expected.insert(name);
            create(path, NodeKind::Persistent, false)
        };
        session.apply(Txn::Write(op)).unwrap();
    }
    assert_eq!(session.children("/"), Vec::from_iter(expected));
}

#[test]
fn frozen_pages_do_not_change_and_only_changed_ones_are_frozen_again() {
    let mut session = Session::new();
    for _ in 0..1000 {
        session.apply(Txn::Write(create("/n", NodeKind::Persistent, true))).unwrap();
    }
    let first = session.tree.freeze(Extent::Changed);
    let data = Some(Bytes::from("new"));
    session.apply(Txn::Write(Op::SetData { path: "/n0000000500".into(), data, version: 0 })).unwrap();
    assert!(
        first
            .nodes
            .iter()
            .flat_map(|(_, page)| page.iter().flatten())
            .all(|node| node.data() != Some(b"new"))
    );
    assert_eq!((first.nodes.len(), session.tree.freeze(Extent::Changed).nodes.len()), (16, 1));
}

#[test]
fn the_sequence_counter_wraps_as_in_zookeeper() {
    let mut session = Session::new();
    session.tree = rebuilt(&mut session.tree, |node| node.meta.creates = i32::MAX);
    for expected in ["/n2147483647", "/n-2147483648"] {
        let created = OpResult::Created { path: expected.into(), stat: None };
        assert_eq!(
            session.apply(Txn::Write(create("/n", NodeKind::Persistent, true))),
            Ok(Outcome::Written(created))
        );
    }
}

#[test]
fn an_expiry_or_handshake_from_before_the_client_came_back_fails() {
    let mut session = Session::new();
    let silent = session.caller.clone();
    session.caller.connection += 1;
    let resume = Txn::ResumeSession { timeout_ms: 1000, password: vec![1; 16], holder: silent.connection };
    session.apply(resume.clone()).unwrap();
    let abandoned = Caller { connection: 99, ..silent.clone() };
    assert_eq!(session.tree.apply(&abandoned, 0, resume, &mut Vec::new()), Err(Code::SessionMoved));
    assert_eq!(session.tree.apply(&silent, 0, Txn::CloseSession, &mut Vec::new()), Err(Code::SessionMoved));
    assert!(session.tree.session(silent.session).is_some());
}

#[test]
fn each_entry_of_an_acl_grants_its_own_rights_to_whom_it_names() {
    let mut session = Session::new();
    let acl = vec![
        granted("ip", "10.1.2.3/16", Permissions::READ),
        granted("ip", "10.1.0.0/16", Permissions::CREATE),
        granted("ip", "10.1.9.9", Permissions::WRITE),
        granted("ip", "fd00::/8", Permissions::WRITE),
        granted("digest", "user:hash", Permissions::READ),
        granted("digest", "user:hash", Permissions::WRITE),
    ];
    session.apply(Txn::Write(Op::SetAcl { path: "/".into(), acl, version: -1 })).unwrap();
    let rights = |scheme: &str, id: &str| {
        let identities = vec![Identity { scheme: scheme.into(), id: id.into() }];
        let (caller, root) = (Caller { identities, ..Caller::default() }, session.tree.node("/").unwrap());
        [Permissions::READ, Permissions::WRITE, Permissions::CREATE]
            .map(|right| root.acl.allows(&caller, right))
    };
    assert_eq!(rights("ip", "10.1.200.1"), [true, false, true]);
    assert_eq!(rights("ip", "10.1.9.9"), [true, true, true]);
    assert_eq!(rights("ip", "10.2.0.0"), [false; 3]);
    assert_eq!(rights("ip", "fd12::1"), [false, true, false]);
    assert_eq!(rights("digest", "user:hash"), [true, true, false]);
    assert_eq!(rights("sasl", "user:hash"), [false; 3]);
}

#[test]
fn the_history_is_charged_for_an_acl_only_when_nothing_else_keeps_it() {
    let reaches_back = |user_of: fn(usize) -> usize| {
        let mut session = Session::new();
        let query =
            ChangeQuery { path: "/".into(), after: session.tree.zxid(), is_recursive: true, watch: false };
        let (mut history, mut changes) = (History::new(query.after, 1000, 100_000), Vec::new());
        for step in 0..20 {
            let user = granted("digest", &format!("{:010000}:hash", user_of(step)), Permissions::READ);
            let op =
                Op::SetAcl { path: "/".into(), acl: vec![user, Acl::anyone(Permissions::ALL)], version: -1 };
            session.tree.apply(&session.caller, 0, Txn::Write(op), &mut changes).unwrap();
        }
        changes.into_iter().for_each(|change| history.push(change));
        history.read(&session.tree, &session.caller, &query).map(|read| read.changes.len())
    };
    assert_eq!(reaches_back(|_| 0), Ok(20));
    assert_eq!(reaches_back(|step| step), Err(Code::TooFarBehind));
}

#[test]
fn a_watch_fires_for_its_own_kinds_of_event_and_only_whole_names_are_ancestors() {
    let mut watches = Watches::default();
    for (path, kind) in [("/", WatchKind::Recursive), ("/a", WatchKind::Recursive), ("/a/b", WatchKind::Data)]
    {
        watches.add(1, path, kind).unwrap();
    }
    watches.add(2, "/a/", WatchKind::Recursive).unwrap();
    watches.add(3, "/a/b", WatchKind::Children).unwrap();
    assert_eq!(watches.fire(EventKind::DataChanged, "/a/b"), [1]);
    assert_eq!(watches.fire(EventKind::Deleted, "/a/b"), [3]);
    assert!(watches.recursive_above("/a/b").eq(["/", "/a"]));
    watches.remove_connection(1);
    assert_eq!((watches.fire(EventKind::Created, "/a/b"), watches.count()), (vec![], 1));
}
