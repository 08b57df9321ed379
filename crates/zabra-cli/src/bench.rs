//! `zabra bench`: the load generator, against zabra or ZooKeeper.

use std::time::Duration;

use anyhow::Context;
use serde_json::json;
use zabra_load::{Keys, Workload};

use crate::output::Output;
use crate::process;
use crate::remote::Remote;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Connections, spread over the servers
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    /// Requests in flight on each
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u16).range(1..))]
    depth: u16,
    /// The share of reads; the rest set data
    #[arg(long, value_name = "PERCENT", default_value_t = 90, value_parser = clap::value_parser!(u8).range(..=100))]
    reads: u8,
    /// How long to run
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many znodes to use. They are created under a new root, and deleted afterwards
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=99_999_999))]
    znodes: u32,
    /// The length of each value
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(4..=1_000_000))]
    bytes: u32,
}

fn with_port(host: &str) -> String {
    if host.contains(':') && !host.ends_with(']') { host.to_owned() } else { format!("{host}:2181") }
}

pub(crate) async fn run(options: Options, remote: &Remote, output: &mut Output) -> anyhow::Result<()> {
    process::raise_descriptor_limit();
    let (hosts, chroot) = remote.server.split_at(remote.server.find('/').unwrap_or(remote.server.len()));
    let hosts: Vec<String> = hosts.split(',').map(str::trim).map(with_port).collect();
    let (client, root) =
        (remote.connect().await?, format!("/zabra-bench-{}", jiff::Timestamp::now().as_microsecond()));
    let keys = Keys::new(
        &format!("{}{root}", chroot.trim_end_matches('/')),
        options.znodes,
        1000,
        options.bytes as usize,
    );
    let workload = Workload {
        connections: options.connections.into(),
        depth: options.depth.into(),
        read_percent: options.reads,
        duration: Duration::from_secs(options.seconds.into()),
    };
    let measured = tokio::select! {
        measured = async { keys.create(&hosts[0]).await?; workload.run(&hosts, &keys).await } => measured,
        _ = tokio::signal::ctrl_c() => Err(std::io::ErrorKind::Interrupted.into()),
    };
    let cleaned = async {
        client.sync().await?;
        client.delete_all(&root).await
    }
    .await;
    client.close().await;
    let measured = measured?;
    cleaned.with_context(|| format!("cannot delete {root}"))?;
    let [p50, p99, p999, max] =
        [measured.p50, measured.p99, measured.p999, measured.max].map(|latency| latency.as_micros() as u64);
    let text = format!(
        "{:.0} requests/s; latency in µs: p50 {p50}, p99 {p99}, p99.9 {p999}, max {max}",
        measured.rate
    );
    Ok(output.report(
        text,
        json!({ "rate": measured.rate.round(), "p50Us": p50, "p99Us": p99, "p999Us": p999, "maxUs": max }),
    )?)
}
