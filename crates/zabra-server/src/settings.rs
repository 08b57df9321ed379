use std::time::Duration;

use crate::Security;

/// How a member treats its clients. The names in brackets are the `zoo.cfg` keys.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The unit of the default session timeouts (`tickTime`). By default 3 s.
    pub tick: Duration,
    /// The shortest session timeout granted (`minSessionTimeout`). By default 2 ticks.
    pub min_session_timeout: Option<Duration>,
    /// The longest session timeout granted (`maxSessionTimeout`). By default 20 ticks.
    pub max_session_timeout: Option<Duration>,
    /// The most connections from one address, or 0 for any number (`maxClientCnxns`). By default 60.
    pub max_connections_per_address: usize,
    /// The most connections in all, or 0 for any number (`maxCnxns`). By default 65,536.
    pub max_connections: usize,
    /// The longest request (`jute.maxbuffer`). By default 1,048,575 bytes.
    pub max_request_bytes: usize,
    /// The size of the tree at which creates, sets that add data, and new ACLs are refused (`zabra.maxDataBytes`).
    /// Each znode counts its name, its data and 128 bytes, and each distinct ACL counts once. The lowest
    /// limit of any member holds for all. By default it is two fifths of the memory that this process may use, or 8 GiB if that is less.
    pub max_data_bytes: u64,
    /// The four-letter words answered beside `srvr`, or `*` for all (`4lw.commands.whitelist`).
    pub four_letter_words: Vec<String>,
    /// Whether TTL znodes may be created (`extendedTypesEnabled`).
    pub ttl_nodes: bool,
    /// How often the leader looks for container and TTL znodes to delete
    /// (`znode.container.checkIntervalMs`). By default a minute.
    pub reap_interval: Duration,
    /// Who may connect, and who may do anything.
    pub security: Security,
    /// Whether writes past a hard quota are refused (`enforceQuota`).
    pub enforce_quotas: bool,
    /// Whether clients may change the members (`reconfigEnabled`).
    pub allow_reconfig: bool,
    /// Whether they may leave the ensemble with one voter (`standaloneEnabled=false`).
    pub allow_single_voter: bool,
    /// Whether a member without a quorum serves reads to clients that accept that (`readonlymode.enabled`).
    pub read_only_mode: bool,
    /// How many changes are kept for streams to go on from (`zabra.historyChanges`). By default 100,000.
    pub history_changes: usize,
    /// How many bytes of their paths, data and dropped ACLs (`zabra.historyBytes`). By default 32 MiB.
    pub history_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tick: Duration::from_secs(3),
            min_session_timeout: None,
            max_session_timeout: None,
            max_connections_per_address: 60,
            max_connections: 65_536,
            max_request_bytes: 0xf_ffff,
            max_data_bytes: (zabra_host::memory_bytes() / 5 * 2).min(8 << 30),
            four_letter_words: Vec::new(),
            ttl_nodes: false,
            reap_interval: Duration::from_secs(60),
            security: Security::default(),
            enforce_quotas: false,
            allow_reconfig: false,
            allow_single_voter: false,
            read_only_mode: false,
            history_changes: 100_000,
            history_bytes: 32 << 20,
        }
    }
}

impl Settings {
    /// The highest that [`Self::max_request_bytes`] may be.
    pub const REQUEST_BYTES_CEILING: usize = 128 << 20;

    /// The shortest and longest session timeout.
    pub fn session_timeouts(&self) -> (Duration, Duration) {
        let ticks = |count| self.tick.saturating_mul(count);
        (self.min_session_timeout.unwrap_or(ticks(2)), self.max_session_timeout.unwrap_or(ticks(20)))
    }

    /// Says in words what is wrong with the settings, if anything is.
    pub fn check(&self) -> Result<(), String> {
        let (shortest, longest) = self.session_timeouts();
        if shortest < Duration::from_millis(1) || shortest > longest || longest.as_millis() > i32::MAX as u128
        {
            return Err(format!("session timeouts from {shortest:?} to {longest:?} make no usable range"));
        }
        if !(1024..=Self::REQUEST_BYTES_CEILING).contains(&self.max_request_bytes) {
            return Err(format!(
                "the longest request must be from 1024 to {} bytes",
                Self::REQUEST_BYTES_CEILING
            ));
        }
        if self.reap_interval.is_zero() {
            return Err("the interval for checking container znodes cannot be zero".to_owned());
        }
        Ok(())
    }

    pub(crate) fn negotiate_timeout_ms(&self, asked_ms: i32) -> u32 {
        let (shortest, longest) = self.session_timeouts();
        Duration::from_millis(asked_ms.max(0) as u64).max(shortest).min(longest).as_millis() as u32
    }
}
