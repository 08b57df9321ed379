//! A session with so many ephemerals that it ends in slices, and a client whose listings of them are long reads.

use std::cell::Cell;
use std::time::Duration;

use zabra::{Client, CreateMode, Error};

use crate::cluster::{Cluster, connect_string};
use crate::trace;
use crate::world::executor::wait;

const PATH: &str = "/crowd";

/// As many as one transaction deletes, and as make a listing long, come in batches. A few more come one by one.
const BATCHES: usize = 10;
const BATCH_ZNODES: usize = 1000;
const STRAGGLERS: usize = 8;

pub const LONG_LISTING: &str = "long listing";

/// Returns once the owner has gone, and the lister has been told by its watches that no ephemeral is left.
pub async fn run(cluster: &Cluster) {
    let is_owner_gone = Cell::new(false);
    let own = async {
        let owner = connect(cluster).await;
        if let Err(error) = fill(&owner).await {
            trace::say(format!("the crowd's owner gives up: {error}"));
        }
        // Half of the time it leaves without waiting for the end.
        if cluster.plan.seed.is_multiple_of(2) {
            owner.close().await;
        }
        is_owner_gone.set(true);
    };
    let list = async { while follow(&connect(cluster).await, &is_owner_gone).await.is_err() {} };
    tokio::join!(own, list);
}

async fn connect(cluster: &Cluster) -> Client {
    loop {
        if let Ok(client) = Client::connect(&connect_string(cluster.founders())).await {
            _ = client.create(PATH, "", CreateMode::Persistent).await;
            if client.exists(PATH).await.is_ok_and(|stat| stat.is_some()) {
                return client;
            }
        }
        wait(Duration::from_millis(100)).await;
    }
}

async fn fill(owner: &Client) -> Result<(), Error> {
    let name = |number: usize| format!("{PATH}/{number}");
    for batch in 0..BATCHES {
        let names = (batch * BATCH_ZNODES..).take(BATCH_ZNODES).map(name);
        names
            .fold(owner.transaction(), |all, name| all.create(&name, "", CreateMode::Ephemeral))
            .commit()
            .await?;
    }
    for number in (BATCHES * BATCH_ZNODES..).take(STRAGGLERS) {
        owner.create(&name(number), "", CreateMode::Ephemeral).await?;
    }
    Ok(())
}

/// It lists again only when its watch fires, so an event that overtakes a listing leaves it waiting for ever.
async fn follow(lister: &Client, is_owner_gone: &Cell<bool>) -> Result<(), Error> {
    loop {
        let was_owner_gone = is_owner_gone.get();
        let (names, watch) = lister.children_and_watch(PATH).await?;
        trace::count(LONG_LISTING, usize::from(names.len() >= BATCHES * BATCH_ZNODES));
        match names.len() {
            0 if was_owner_gone => return Ok(()),
            0 => wait(Duration::from_millis(20)).await,
            _ => _ = watch.await?,
        }
    }
}
