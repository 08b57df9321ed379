//! Three workers join a group. One leaves and one crashes, and the last sees both go.

use zabra::recipes::Members;
use zabra::testing::Cluster;

fn show(when: &str, members: &Members) {
    println!("{when}:");
    for (name, address) in members {
        println!("  {name} at {}", String::from_utf8_lossy(address));
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Stands for three processes, each of which would start its own `zabra::Node`.
    let mut cluster = Cluster::start(3).await?;
    let workers = cluster.client(1).await?.group("/workers");
    let _first = workers.join("w1", "10.0.0.1:80").await?;
    let second = cluster.client(2).await?.group("/workers").join("w2", "10.0.0.2:80").await?;
    let _third = cluster.client(3).await?.group("/workers").join("w3", "10.0.0.3:80").await?;

    let mut members = workers.watch().await?;
    show("all have joined", &members.wait_for(|members| members.len() == 3).await?);

    second.leave().await?;
    show("w2 has left", &members.wait_for(|members| !members.contains_key("w2")).await?);

    cluster.kill(3).await;
    show("w3 has crashed", &members.wait_for(|members| !members.contains_key("w3")).await?);
    Ok(())
}
