//! A service follows its configuration while an operator changes it over TCP, on a single durable node.

use zabra::{Client, CreateMode, Node};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let node = Node::builder(1, directory.path()).client_listener("127.0.0.1:0").start().await?;
    let mut settings = node.client().await?.watch_value("/config").await?;
    println!("at the start: {:?}", settings.get());

    // Any ZooKeeper client could do this part.
    let address = node.client_address().ok_or("the node has no client listener")?;
    let operator = Client::connect(&address.to_string()).await?;
    operator.create("/config", "workers=4", CreateMode::Persistent).await?;
    let first = settings.changed().await?.ok_or("the configuration is missing")?;
    println!("version {}: {:?}", first.stat.version, first.data);

    // With the version, an edit cannot overwrite one that its author has not seen.
    operator.set_if("/config", "workers=16", first.stat.version).await?;
    let second = settings.changed().await?.ok_or("the configuration is missing")?;
    println!("version {}: {:?}", second.stat.version, second.data);

    operator.delete("/config").await?;
    println!("after the delete: {:?}", settings.changed().await?);

    operator.close().await;
    Ok(node.shutdown().await?)
}
