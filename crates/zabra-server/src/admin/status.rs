//! The facts that the status commands report, as names and values.

use std::path::Path;

use zabra_consensus::{Machine, Role};
use zabra_host::fs::{disk, length_below};
use zabra_tree::{CONFIG_PATH, Watches};

use crate::Server;

/// What this server calls itself. Clients parse the leading ZooKeeper version to learn what they may send.
pub const VERSION: &str = concat!("3.9.5-zabra-", env!("CARGO_PKG_VERSION"));

/// Named values, in the order they are shown.
pub(crate) type Facts = Vec<(&'static str, String)>;

/// Builds [`Facts`] from values of any printable type.
macro_rules! facts {
    ($($name:literal => $value:expr),* $(,)?) => { vec![$(($name, $value.to_string())),*] };
}

/// Tools expect a build date here. A fixed one keeps builds reproducible.
pub(crate) fn full_version() -> String {
    format!("{VERSION}, built on 1970-01-01 00:00 UTC")
}

impl Server {
    /// `standalone`, `leader`, `follower`, `observer` or `read-only`.
    pub(crate) fn mode(&self) -> &'static str {
        let role = self.consensus.view().borrow().role;
        match role {
            _ if self.is_read_only() => "read-only",
            _ if self.is_standalone() => "standalone",
            Role::Leader => "leader",
            Role::Follower => "follower",
            Role::Observer => "observer",
        }
    }

    pub(crate) fn outstanding_requests(&self) -> usize {
        self.replica.connections().values().map(|connection| connection.pipeline.lock().outstanding()).sum()
    }

    /// The sizes of the checkpoint and of the log.
    pub(crate) fn directory_sizes(&self) -> (u64, u64) {
        let (checkpoint, log) =
            (self.config.data_dir.join("zabra/checkpoint"), self.config.log_dir.join("zabra/log"));
        (length_below(&checkpoint), length_below(&log))
    }

    /// What `mntr` shows.
    pub(crate) fn monitor(&self) -> Facts {
        let traffic = self.replica.statistics.traffic.read();
        let progress = self.consensus.progress();
        let summary = self.replica.summary();
        let totals = self.replica.tree().totals();
        let descriptor_limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let mut facts = facts! {
            "version" => full_version(),
            "server_state" => self.mode(),
            "avg_latency" => format!("{:.4}", traffic.mean_latency_ms),
            "min_latency" => traffic.min_latency_ms,
            "max_latency" => traffic.max_latency_ms,
            "packets_received" => traffic.received,
            "packets_sent" => traffic.sent,
            "num_alive_connections" => self.replica.statistics.open_connections.total(),
            "outstanding_requests" => self.outstanding_requests(),
            // ZooKeeper counts the root twice.
            "znode_count" => totals.znodes + 1,
            "watch_count" => self.replica.with_watches(Watches::count),
            "ephemerals_count" => totals.ephemerals,
            "approximate_data_size" => totals.data_bytes,
            "open_file_descriptor_count" => disk().list(Path::new("/dev/fd")).map_or(0, |names| names.len()),
            "max_file_descriptor_count" => descriptor_limit.unwrap_or(i64::MAX as u64),
            "uptime" => self.started_at.elapsed().as_millis(),
            "global_sessions" => totals.sessions,
            "last_zxid" => summary.zxid,
            "digest" => summary.digest as i64,
            "ensemble_version" => summary.version,
            "quorum_size" => progress.voters,
            "unapplied_entries" => progress.unapplied_entries,
            "checkpoints" => progress.checkpoints.count(),
            "snapshots_installed" => progress.snapshots_installed,
        };
        if self.mode() == "leader" {
            let members = self.consensus.view().borrow().members();
            let in_step = members.iter().filter(|member| progress.in_step.contains(&member.id));
            let observers = in_step.filter(|member| member.is_observer).count();
            facts.extend(facts! {
                "learners" => progress.in_step.len(),
                "synced_followers" => progress.in_step.len() - observers,
                "synced_observers" => observers,
                "pending_syncs" => 0,
            });
        }
        facts
    }

    /// What `conf` shows, up to the list of members.
    pub(crate) fn configuration(&self) -> Facts {
        let settings = &self.replica.settings;
        let ((shortest, longest), (data_size, log_size)) =
            (settings.session_timeouts(), self.directory_sizes());
        let mut facts = facts! {
            "clientPort" => self.client_address().map_or(-1, |address| i32::from(address.port())),
            "secureClientPort" => self.secure_address.map_or(-1, |address| i32::from(address.port())),
            "dataDir" => self.config.data_dir.display(),
            "dataDirSize" => data_size,
            "dataLogDir" => self.config.log_dir.display(),
            "dataLogSize" => log_size,
            "tickTime" => settings.tick.as_millis(),
            "maxClientCnxns" => settings.max_connections_per_address,
            "minSessionTimeout" => shortest.as_millis(),
            "maxSessionTimeout" => longest.as_millis(),
            "clientPortListenBacklog" => -1,
            "serverId" => self.config.id,
        };
        if let Some(own) = self.config.members.iter().find(|member| member.id == self.config.id) {
            facts.extend(facts! {
                "electionPort" => own.details.split([':', ';']).nth(1).unwrap_or("0"),
                "quorumPort" => own.address.rsplit(':').next().unwrap_or("0"),
                "peerType" => u8::from(own.is_observer),
            });
        }
        facts
    }

    /// The text of `/zookeeper/config`.
    pub(crate) fn membership_text(&self) -> String {
        let tree = self.replica.tree();
        String::from_utf8_lossy(tree.node(CONFIG_PATH).and_then(|node| node.data()).unwrap_or_default())
            .into()
    }

    /// What `envi` shows.
    pub(crate) fn environment(&self) -> Facts {
        let system = rustix::system::uname();
        facts! {
            "zookeeper.version" => full_version(),
            "host.name" => system.nodename().to_string_lossy(),
            "os.name" => system.sysname().to_string_lossy(),
            "os.arch" => system.machine().to_string_lossy(),
            "os.version" => system.release().to_string_lossy(),
        }
    }
}
