//! A lock's holder is cut off and carries on regardless. Fencing keeps it from doing harm.

use std::time::Duration;

use zabra::testing::Cluster;
use zabra::{CreateMode, Error, Zxid};

/// Something outside the tree, such as a database, that remembers the highest token it has seen.
#[derive(Default)]
struct Storage {
    highest_token: Zxid,
}

impl Storage {
    fn write(&mut self, token: Zxid, text: &str) -> bool {
        let is_accepted = token >= self.highest_token;
        self.highest_token = self.highest_token.max(token);
        println!("storage {} {text:?} with token {token}", if is_accepted { "accepts" } else { "refuses" });
        is_accepted
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Stands for three processes, each of which would start its own `zabra::Node`.
    let cluster = Cluster::start(3).await?;
    let (first, second) = (cluster.client(1).await?, cluster.client(2).await?);
    let mut storage = Storage::default();

    let old = first.lock("/locks/migrate").await?;
    assert!(storage.write(old.fencing_token(), "step 1"));
    old.transaction().create("/progress", "step 1", CreateMode::Persistent).commit().await?;

    cluster.partition(&[1]);
    old.lost().await;
    println!("the first holder is cut off, and has been told to stop");

    let new = second.lock("/locks/migrate").await?;
    assert!(storage.write(new.fencing_token(), "step 2"));
    new.transaction().set("/progress", "step 2").commit().await?;

    cluster.heal();
    assert!(!storage.write(old.fencing_token(), "a stale step"));
    let refusal = loop {
        match old.transaction().set("/progress", "a stale step").commit().await {
            Err(Error::Disconnected(_)) => tokio::time::sleep(Duration::from_millis(50)).await,
            outcome => break outcome.expect_err("a former holder cannot commit"),
        }
    };
    println!("the tree refuses it too: {refusal}");
    assert_eq!(second.get("/progress").await?.0, "step 2");
    Ok(new.release().await?)
}
