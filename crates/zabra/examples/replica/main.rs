//! One replica of a service that scales by itself. It is given only a name that resolves to all replicas, and their secret.
//!
//! One replica holds a lock, and all of them keep writing and print each write that was acknowledged. `deploy/scaling/run`
//! runs it under Docker Compose, and checks both.

use std::error::Error;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use zabra::{Client, CreateMode, Node};

const PAUSE: Duration = Duration::from_millis(100);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let variable = |name: &str| std::env::var(name).map_err(|_| format!("{name} is not set"));
    let mut scaled_away = signal(SignalKind::terminate())?;
    let node = Node::discover(variable("REPLICAS")?, "/data")
        .secret(variable("SECRET")?)
        // Only so that the `zabra` command can look inside.
        .client_listener("127.0.0.1:2181")
        .start()
        .await?;
    println!("id {}", node.id());

    let mut events = node.events();
    let report = async {
        while let Some(event) = events.next().await {
            eprintln!("{event:?}");
        }
    };
    let serve = async {
        let zk = node.client().await?;
        tokio::try_join!(hold_the_lock(&zk), keep_writing(&zk, node.id()))
    };
    tokio::select! {
        _ = scaled_away.recv() => {}
        () = report => {}
        outcome = serve => outcome.map(drop)?,
    }
    Ok(node.leave().await?)
}

async fn hold_the_lock(zk: &Client) -> Result<(), zabra::Error> {
    loop {
        let lock = zk.lock("/lock").await?;
        println!("holding the lock with token {}", lock.fencing_token());
        lock.lost().await;
        println!("lost the lock");
    }
}

async fn keep_writing(zk: &Client, id: u64) -> Result<(), zabra::Error> {
    for number in 0u64.. {
        let path = format!("/writes/{id}-{number}");
        match zk.create_all(&path, "", CreateMode::Persistent).await {
            Ok(_) => println!("wrote {path}"),
            Err(error) => eprintln!("{path}: {error}"),
        }
        sleep(PAUSE).await;
    }
    Ok(())
}
