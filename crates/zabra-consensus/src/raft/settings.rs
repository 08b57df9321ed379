//! How openraft is configured.

use std::sync::Arc;

use openraft::SnapshotPolicy;

use crate::{Config, Failure};

pub(crate) fn settings(config: &Config) -> Result<Arc<openraft::Config>, Failure> {
    // A follower waits out the leader's lease, which is the maximum, and then a random timeout.
    let silence_ms = config.election_timeout.as_millis() as u64;
    let settings = openraft::Config {
        cluster_name: "zabra".to_owned(),
        heartbeat_interval: silence_ms / 6,
        election_timeout_min: silence_ms * 2 / 5,
        election_timeout_max: config.leader_lease().as_millis() as u64,
        enable_pre_vote: Some(true),
        // The vote gate switches elections on, once it has asked the other members.
        enable_elect: false,
        // A new term after a restart makes sure that the whole log is applied before anything is served.
        enable_leader_restore: Some(false),
        // A member whose disk has gone back in time takes entries only once `healing.rs` has found that safe.
        allow_log_reversion: Some(true),
        // Checkpoints and purges go by bytes, which only the state machine counts.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        install_snapshot_timeout: 60 * 60 * 1000,
        max_payload_entries: 4096,
        backoff: Some("20ms 40ms ...200ms".to_owned()),
        ..openraft::Config::default()
    };
    settings.validate().map(Arc::new).map_err(Failure::internal)
}
