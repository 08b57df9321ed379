//! `zabra dev`: a whole ensemble in one process.

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use zabra::{Node, Settings};

use crate::process::{self, StopSignals};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The first of the three client ports
    #[arg(long, default_value_t = 2181, value_parser = clap::value_parser!(u16).range(1..=65533))]
    port: u16,
    /// Where the data is kept
    #[arg(long, default_value = "zabra-dev")]
    dir: PathBuf,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<()> {
    process::prepare_to_serve("warn");
    let mut signals = StopSignals::catch()?;
    let [first, second, third] = tokio::select! {
        nodes = start(&options) => nodes?,
        () = signals.received() => return Ok(()),
    };
    let (port, program) = (options.port, std::env::args().next().unwrap_or_default());
    let zabra = if port == 2181 { program } else { format!("{program} --server 127.0.0.1:{port}") };
    let console = first.http_address().context("the console has no address")?;
    println!(
        "zabra is running three members, with their data in {dir}\n\n  \
         Connect string:  127.0.0.1:{port},127.0.0.1:{},127.0.0.1:{}\n  \
         Console:         http://{console}/\n\n\
         Try it from another terminal, or with any ZooKeeper client:\n\n  \
         {zabra} create /hello world\n  \
         {zabra} get /hello\n  \
         {zabra} status\n\n\
         Ctrl-C stops it and keeps the data.",
        port + 1,
        port + 2,
        dir = options.dir.display(),
    );
    tokio::select! {
        () = signals.received() => {}
        _ = first.failed() => {}
        _ = second.failed() => {}
        _ = third.failed() => {}
    }
    let stopped = tokio::join!(first.shutdown(), second.shutdown(), third.shutdown());
    Ok(stopped.0.and(stopped.1).and(stopped.2)?)
}

async fn start(Options { port, dir }: &Options) -> anyhow::Result<[Node; 3]> {
    std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let secret = process::read_or_create_secret(&dir.join("secret"))?;
    // Nobody outside needs the peer ports, so any that are free will do.
    let probes = (0..3).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    let addresses = probes.into_iter().map(|probe| Ok(probe.local_addr()?.to_string()));
    let members: Vec<(u64, String)> = (1..).zip(addresses.collect::<std::io::Result<Vec<_>>>()?).collect();
    let mut settings = Settings::default();
    settings.four_letter_words = vec!["*".to_owned()];
    settings.max_connections_per_address = 0;
    settings.ttl_nodes = true;
    let start_member = |id: u16| {
        Node::builder(id.into(), dir.join(id.to_string()))
            .members(members.clone())
            .secret(&secret)
            .client_listener(format!("127.0.0.1:{}", port + id - 1))
            .http_listener("127.0.0.1:0")
            .settings(settings.clone())
            .start()
    };
    let nodes: [Node; 3] = tokio::try_join!(start_member(1), start_member(2), start_member(3))?.into();
    for node in &nodes {
        node.ready(PATIENCE).await?;
    }
    Ok(nodes)
}
