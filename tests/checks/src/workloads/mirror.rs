//! Mirrors fed only by change streams: each change must follow from the last, and the end equal the tree.

use std::collections::BTreeMap;
use std::time::Duration;

use zabra_client::recipes::Value;
use zabra_client::{
    Bytes, Change, ChangeKind, Client, Code, CreateMode, Error, Scope, Start, Stat, Update, Zxid,
};
use zabra_host::time::Instant;
use zabra_host::time::timeout;

use super::proxied::{self, Links, observe, require};
use crate::history::History;
use crate::session::{Session, Stage};
use crate::verdict::Promise::ChangeStreams;
use crate::verdict::Verdict;
use crate::workload::{ENOUGH, LAST_READ_PATIENCE, Workload};

const ROOT: &str = "/mirror";

/// Only ever set together, to one value.
const TWINS: [&str; 2] = ["/mirror/a", "/mirror/b"];

const QUIET: Duration = Duration::from_millis(200);

const COPIES: &str = "copies";
const WRITES: &str = "streamed single changes";
const MULTIS: &str = "streamed writes of several changes";
const MIRRORS: &str = "final mirrors";

type Znodes = BTreeMap<String, Value>;

pub(super) const WORKLOAD: Workload = Workload {
    name: "mirror",
    znodes: &[ROOT, TWINS[0], TWINS[1]],
    clients: &[
        |it| Box::pin(writer(it)),
        |it| Box::pin(writer(it)),
        |it| Box::pin(reader(it)),
        |it| Box::pin(reader(it)),
    ],
    conclude: |_| Box::pin(async {}),
    check,
};

async fn writer(session: &mut Session<'_>) {
    proxied::run(session, ChangeStreams, write).await;
}

async fn reader(session: &mut Session<'_>) {
    proxied::run(session, ChangeStreams, follow).await;
}

async fn write(session: &mut Session<'_>, client: &Client, _: &Links) -> Result<(), Error> {
    while session.goes_on_after(50).await {
        let (start, value) = (session.stage.recorder.now(), session.unique_value().to_string());
        let branch = format!("{ROOT}/{}", session.random.u8(..3));
        let leaf = format!("{branch}/{}", session.random.u8(..3));
        let both = client.transaction().set(TWINS[0], &value).set(TWINS[1], &value);
        let outcome = match session.random.u8(..10) {
            0..2 => both.commit().await.map(drop),
            2..5 => client.create_all(&leaf, &value, CreateMode::Persistent).await.map(drop),
            5 => client.set(&leaf, &value).await.map(drop),
            6 => client.delete(&leaf).await,
            7 => both.delete_tree(&branch).commit().await.map(drop),
            _ => client.set(ROOT, &value).await.map(drop),
        };
        match outcome {
            Ok(()) => session.note_success(start),
            Err(error) if matches!(error.code(), Some(Code::NoNode | Code::NodeExists)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn follow(session: &mut Session<'_>, client: &Client, links: &Links) -> Result<(), Error> {
    let (stage, mut mirror) = (session.stage, Mirror::default());
    // This member may not have the prepared znodes yet.
    client.sync().await?;
    let mut stream = client.changes(ROOT, Scope::Subtree, Start::Copy).await?;
    // Keeps answers on their way, for a cut to lose.
    links.set_delay(Duration::from_millis(5));
    while !session.is_over() {
        let start = stage.recorder.now();
        if let Ok(update) = timeout(QUIET, stream.next()).await {
            mirror.take(update?, stage);
            session.note_success(start);
        }
        if session.random.u8(..30) == 0 {
            links.cut();
        }
    }
    // The last writes may still be on their way, so only a difference that lasts is a flaw.
    let deadline = Instant::now() + LAST_READ_PATIENCE / 2;
    loop {
        while let Ok(update) = timeout(QUIET, stream.next()).await {
            mirror.take(update?, stage);
        }
        let tree = read_tree(client).await?;
        let znodes: BTreeMap<_, _> =
            mirror.znodes.iter().map(|(path, it)| (path.clone(), (it.data.clone(), it.stat))).collect();
        let flaw =
            tree.keys().chain(znodes.keys()).find(|&path| tree.get(path) != znodes.get(path)).map(|path| {
                format!("{path} is {:?}, and mirrored as {:?}", tree.get(path), znodes.get(path))
            });
        if flaw.is_none() || Instant::now() >= deadline {
            observe(stage, ChangeStreams, MIRRORS, flaw);
            return Ok(());
        }
    }
}

/// By ZooKeeper's own reads, which share nothing with a stream.
async fn read_tree(client: &Client) -> Result<BTreeMap<String, (Bytes, Stat)>, Error> {
    client.sync().await?;
    let (mut tree, mut unread) = (BTreeMap::new(), vec![ROOT.to_owned()]);
    while let Some(path) = unread.pop() {
        match tokio::try_join!(client.get(&path), client.children(&path)) {
            Ok(((data, stat), names)) => {
                unread.extend(names.iter().map(|name| format!("{path}/{name}")));
                tree.insert(path, (data, stat));
            }
            Err(error) if error.code() == Some(Code::NoNode) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(tree)
}

#[derive(Default)]
struct Mirror {
    znodes: Znodes,
    zxid: Zxid,
}

impl Mirror {
    fn take(&mut self, update: Update, stage: &Stage<'_>) {
        let (what, zxid, flaw) = match &update {
            Update::Restart => return,
            Update::Copy { zxid, .. } => (COPIES, *zxid, None),
            Update::Changes(changes) => {
                let zxid = changes.first().map_or(0, |change| change.zxid);
                (if changes.len() > 1 { MULTIS } else { WRITES }, zxid, self.flaw_in(zxid, changes))
            }
        };
        update.apply_to(&mut self.znodes, ROOT);
        self.zxid = zxid;
        let [a, b] = TWINS.map(|path| self.znodes.get(path).map(|value| &value.data));
        let torn = || (a != b).then(|| format!("a multi is torn at {zxid:#x}: {a:?} and {b:?}"));
        observe(stage, ChangeStreams, what, flaw.or_else(torn));
    }

    fn flaw_in(&self, zxid: Zxid, changes: &[Change]) -> Option<String> {
        let mut znodes = self.znodes.clone();
        for change in changes {
            if zxid <= self.zxid || change.zxid != zxid || !follows(change, &znodes) {
                let known = znodes.get(&change.path);
                return Some(format!("{change:?} does not follow from {known:?} at {:#x}", self.zxid));
            }
            Update::Changes(vec![change.clone()]).apply_to(&mut znodes, ROOT);
        }
        None
    }
}

/// Every change raises its znode's version or its parent's by exactly one, so a gap shows in the next.
fn follows(change: &Change, znodes: &Znodes) -> bool {
    let known = znodes.get(&change.path).map(|value| value.stat);
    let parent = change.path.rsplit_once('/').and_then(|(parent, _)| znodes.get(parent));
    let is_next_in_parent =
        parent.zip(change.parent_stat).is_some_and(|(old, new)| new.cversion == old.stat.cversion + 1);
    match change.kind {
        ChangeKind::Created => known.is_none() && is_next_in_parent,
        ChangeKind::Deleted => known == Some(change.stat) && is_next_in_parent,
        ChangeKind::DataChanged => known.is_some_and(|old| {
            (old.version + 1, old.cversion) == (change.stat.version, change.stat.cversion)
        }),
        // Nobody sets one.
        ChangeKind::AclChanged => false,
    }
}

/// Restarts are allowed, but a mirror that lived on copies would prove nothing about streams.
fn check(history: &History, verdict: &mut Verdict) {
    for (what, needed) in [(WRITES, 2 * ENOUGH), (MULTIS, ENOUGH), (MIRRORS, 2)] {
        require(history, verdict, ChangeStreams, what, needed);
    }
}
