//! openraft's own conformance suite, against zabra's log and checkpoint.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftLogReader, StorageError};
use tempfile::TempDir;
use zabra_store::records::{FIRST_VERSION, RecordError, Version};
use zabra_store::{PageReader, Pages};

use crate::raft::log_store::RaftLog;
use crate::raft::signals::Signals;
use crate::raft::state_machine::StateMachine;
use crate::raft::types::Types;
use crate::{Config, Machine, MemberFiles, Step, Summary};

/// The suite looks only at Raft's own state.
struct Stateless;

impl Machine for Stateless {
    fn apply(&self, _: Vec<Step>) -> Result<(), RecordError> {
        Ok(())
    }

    fn version_needed_for(&self, _: Bytes) -> Result<Version, RecordError> {
        Ok(FIRST_VERSION)
    }

    fn raise_command(&self, _: Version) -> Vec<u8> {
        Vec::new()
    }

    fn config_version(&self) -> i64 {
        0
    }

    fn freeze(&self) -> (Bytes, Pages<'static>) {
        (Bytes::new(), Box::new(std::iter::empty()))
    }

    fn freeze_changes(&self) -> (Bytes, Pages<'static>) {
        self.freeze()
    }

    fn summary(&self) -> Summary {
        Summary::default()
    }

    fn max_data_bytes(&self) -> u64 {
        u64::MAX
    }

    fn limit_data(&self, _: u64) {}

    fn restore(&self, _: Bytes, _: PageReader<'_>) -> Result<(), RecordError> {
        Ok(())
    }

    fn renew(&self, _: u64, _: &[i64]) -> Vec<i64> {
        Vec::new()
    }
}

struct OnDisk;

impl StoreBuilder<Types, RaftLog, StateMachine, (MemberFiles, TempDir)> for OnDisk {
    async fn build(&self) -> Result<((MemberFiles, TempDir), RaftLog, StateMachine), StorageError<Types>> {
        let directory = tempfile::tempdir().unwrap();
        let config = Config {
            id: 1,
            members: Vec::new(),
            standalone_line: None,
            lines_written_at_ms: None,
            listing: None,
            voter_policy: None,
            zone: String::new(),
            secret: None,
            accepted_secret: None,
            data_dir: directory.path().to_owned(),
            log_dir: directory.path().to_owned(),
            checkpoint_bytes: None,
            election_timeout: Duration::from_secs(1),
            claim_patience: Duration::ZERO,
            max_version: FIRST_VERSION,
        };
        let locked = zabra_store::DataDirectory::lock(directory.path(), directory.path()).unwrap();
        let files = MemberFiles::open(&config, Arc::new(locked), &Stateless).await.unwrap();
        let signals = Arc::new(Signals { ignores_invariants: true, ..Signals::default() });
        let (log, state) = files.for_raft(Arc::new(Stateless), Arc::default(), signals, None);
        Ok(((files, directory), log, state))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}

/// Raft takes a read that gives nothing for a range that has been applied.
#[tokio::test]
async fn a_log_that_has_dropped_entries_fails_to_read_them() {
    let ((files, _directory), mut log, _) = OnDisk.build().await.unwrap();
    assert!(log.try_get_log_entries(0..1).await.unwrap().is_empty());
    files.log.close();
    assert!(log.try_get_log_entries(0..1).await.is_err());
}
