//! Counter adds and sequential creates whose replies are lost: each must apply once, and say what it did.
//! Every client has znodes of its own, so it knows the only right answer.

use std::pin::pin;
use std::time::Duration;

use zabra_client::{Client, CreateMode, Error, Stat};
use zabra_host::time::sleep;

use super::proxied::{self, Links, observe, require};
use crate::history::History;
use crate::session::Session;
use crate::verdict::Promise::ExactlyOnce;
use crate::verdict::Verdict;
use crate::workload::Workload;

/// Keeps a reply on its way for long enough that another client sees the write first.
const REPLY_DELAY: Duration = Duration::from_millis(25);

const ADDS: &str = "adds";
const CREATES: &str = "sequential creates";
const RESENT_ADDS: &str = "adds whose reply was lost";
const RESENT_CREATES: &str = "sequential creates whose reply was lost";
const TOTALS: &str = "final totals";

pub(super) const WORKLOAD: Workload = Workload {
    name: "once",
    znodes: &["/once"],
    clients: &[|it| Box::pin(client(it)), |it| Box::pin(client(it))],
    conclude: |_| Box::pin(async {}),
    check,
};

async fn client(session: &mut Session<'_>) {
    proxied::run(session, ExactlyOnce, write).await;
}

async fn write(session: &mut Session<'_>, client: &Client, links: &Links) -> Result<(), Error> {
    // One znode is both the counter and the parent of the sequential znodes.
    let (stage, path) = (session.stage, format!("/once/{}", session.client()));
    let onlooker = proxied::connect(&stage.members).await;
    client.create(&path, "", CreateMode::Persistent).await?;
    let (counter, prefix, mut names) = (client.counter(&path), format!("{path}/n-"), Vec::new());
    let mut total = 0;
    while session.goes_on_after(80).await {
        let (start, loses_reply) = (stage.recorder.now(), session.random.bool());
        let saboteur = loses_reply.then_some(Saboteur { links, onlooker: &onlooker, path: &path });
        // Taking turns gives both kinds their share of a short run.
        if total == names.len() as i64 {
            let (sum, was_cut) =
                attempt(counter.add(1), saboteur, |it| i64::from(it.version) > total).await?;
            let flaw = (sum != total + 1).then(|| format!("adding 1 to {total} in {path} gave {sum}"));
            observe(stage, ExactlyOnce, if was_cut { RESENT_ADDS } else { ADDS }, flaw);
            total += 1;
        } else {
            let create = client.create(&prefix, "", CreateMode::PersistentSequential);
            let (created, was_cut) =
                attempt(create, saboteur, |it| it.num_children as usize > names.len()).await?;
            let due = format!("{prefix}{:010}", names.len());
            let flaw = (created.path != due).then(|| format!("{} came in place of {due}", created.path));
            observe(stage, ExactlyOnce, if was_cut { RESENT_CREATES } else { CREATES }, flaw);
            names.push(created.path);
        }
        session.note_success(start);
    }
    let sum = counter.get().await?;
    let mut found: Vec<String> =
        client.children(&path).await?.iter().map(|name| format!("{path}/{name}")).collect();
    found.sort();
    let flaw = (sum != total || found != names).then(|| {
        format!(
            "{path} has {sum} after {total} adds, and {} children after {} creates",
            found.len(),
            names.len()
        )
    });
    observe(stage, ExactlyOnce, TOTALS, flaw);
    onlooker.close().await;
    Ok(())
}

struct Saboteur<'a> {
    links: &'a Links,
    /// Reaches the members directly.
    onlooker: &'a Client,
    path: &'a str,
}

/// Also says whether the connection was cut after `write` had applied and before its reply came.
async fn attempt<T>(
    write: impl Future<Output = Result<T, Error>>,
    saboteur: Option<Saboteur<'_>>,
    has_applied: impl Fn(Stat) -> bool,
) -> Result<(T, bool), Error> {
    let Some(Saboteur { links, onlooker, path }) = saboteur else { return Ok((write.await?, false)) };
    let applied = async {
        while !onlooker.exists(path).await.is_ok_and(|stat| stat.is_some_and(&has_applied)) {
            sleep(REPLY_DELAY / 4).await;
        }
    };
    let mut write = pin!(write);
    links.set_delay(REPLY_DELAY);
    let answer = tokio::select! {
        biased;
        answer = &mut write => Some(answer),
        () = applied => None,
    };
    let was_cut = answer.is_none() && links.cut();
    links.set_delay(Duration::ZERO);
    let answer = if let Some(answer) = answer { answer } else { write.await };
    Ok((answer?, was_cut))
}

fn check(history: &History, verdict: &mut Verdict) {
    for (what, needed) in [(RESENT_ADDS, 3), (RESENT_CREATES, 3), (TOTALS, WORKLOAD.clients.len())] {
        require(history, verdict, ExactlyOnce, what, needed);
    }
}
