//! The systems, started alike.

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use zabra_harness::{Ensemble, EnsembleBuilder, Server, metrics};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum System {
    Zookeeper,
    Zabra,
    /// The `zabra` command that the variable ZABRA_BENCH_OTHER names, such as an earlier release
    Other,
}

impl System {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Zookeeper => "ZooKeeper",
            Self::Zabra => "zabra",
            Self::Other => "the other zabra",
        }
    }

    /// Members with the timing of ZooKeeper's sample configuration.
    pub(crate) fn ensemble(self, size: usize) -> anyhow::Result<EnsembleBuilder> {
        let server = match self {
            Self::Zookeeper => Server::ZooKeeper,
            Self::Zabra => Server::Zabra(std::env::current_exe()?),
            Self::Other => {
                Server::Zabra(std::env::var_os("ZABRA_BENCH_OTHER").context("set ZABRA_BENCH_OTHER")?.into())
            }
        };
        let builder = Ensemble::builder(server, size).environment("JDK_JAVA_OPTIONS", "-Xmx2g");
        Ok(builder.set("tickTime", 2000).set("initLimit", 30).set("syncLimit", 5))
    }
}

pub(crate) fn hosts(ensemble: &Ensemble) -> Vec<String> {
    (0..ensemble.size()).map(|member| ensemble.address(member).to_string()).collect()
}

/// A line of a member's `/proc/<pid>/status`, such as `VmRSS`, in MiB.
pub(crate) fn memory_mib(ensemble: &mut Ensemble, member: usize, field: &str) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", ensemble.process(member).id()))?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1))
        .context("no such field")?;
    Ok(kib.parse::<f64>()? / 1024.0)
}

/// The median over the members.
pub(crate) fn typical_memory_mib(ensemble: &mut Ensemble, field: &str) -> anyhow::Result<f64> {
    (0..ensemble.size())
        .map(|member| memory_mib(ensemble, member, field))
        .collect::<Result<_, _>>()
        .map(median)
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub(crate) fn allow_many_connections() -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

pub(crate) fn counter(ensemble: &Ensemble, member: usize, name: &str) -> anyhow::Result<u64> {
    Ok(metrics(ensemble.address(member)).remove(name).unwrap_or_default().parse()?)
}

/// It rises by one with each new leader.
pub(crate) fn epoch(ensemble: &Ensemble) -> anyhow::Result<u64> {
    Ok(counter(ensemble, 0, "zk_last_zxid")? >> 32)
}
