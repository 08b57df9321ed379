//! Three replicas elect a leader. It is killed, and another takes over.

use tokio::sync::mpsc;
use zabra::testing::Cluster;
use zabra::{Client, Error};

/// What every replica runs. It ends with an error when its node is gone.
async fn replica(id: u64, zk: Client, elected: mpsc::Sender<u64>) -> Result<(), Error> {
    loop {
        let leadership = zk.election("/scheduler").campaign(format!("replica-{id}")).await?;
        println!("replica {id} leads, with token {}", leadership.fencing_token());
        _ = elected.send(id).await;
        // The leader's work would run here, in a `select!` with this.
        leadership.lost().await;
        println!("replica {id} no longer leads");
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Stands for three processes, each of which would start its own `zabra::Node`.
    let mut cluster = Cluster::start(3).await?;
    let (elected, mut leaders) = mpsc::channel(1);
    for id in 1..=3 {
        tokio::spawn(replica(id, cluster.client(id).await?, elected.clone()));
    }
    drop(elected);

    let first = leaders.recv().await.ok_or("nobody was elected")?;
    println!("killing replica {first}; its session runs out in {:?}", Cluster::SESSION_TIMEOUT);
    cluster.kill(first).await;

    let second = leaders.recv().await.ok_or("nobody took over")?;
    println!("replica {second} has taken over from replica {first}");
    Ok(())
}
