//! Opens a member's files and loads its state, or gives them up if they are damaged.

use std::sync::Arc;

use futures_util::TryStreamExt;
use openraft::RaftLogReader;
use openraft::storage::RaftStateMachine;
use parking_lot::Mutex;
use zabra_host::entropy::random_id;
use zabra_proto::{Head, MemberIdentity};
use zabra_store::{Checkpoint, DataDirectory, Log, Notes, Pages, Store, StoreError};

use crate::healing::peers_can_heal;
use crate::raft::log_store::RaftLog;
use crate::raft::signals::Signals;
use crate::raft::snapshot::Image;
use crate::raft::state_machine::{StateMachine, restore};
use crate::{Config, Failure, Machine, ProposalQueue};

/// A member's open files. Dropping it syncs the log, and leaves nothing that could still write to them.
pub struct MemberFiles {
    pub(crate) identity: MemberIdentity,
    pub(crate) log: Arc<Log>,
    checkpoint: Arc<Mutex<Checkpoint>>,
    pub(crate) notes: Notes,
    pub(crate) directory: Arc<DataDirectory>,
}

impl MemberFiles {
    /// Opens the files in `directory` and restores `machine` from its checkpoint. This blocks.
    ///
    /// A member whose files are damaged or [distrusted](Self::distrust) starts blank, to be healed by its peers, but
    /// only once they have shown that they make a quorum without it. Otherwise it changes nothing and fails.
    pub async fn open(
        config: &Config,
        directory: Arc<DataDirectory>,
        machine: &dyn Machine,
    ) -> Result<Self, Failure> {
        match Self::load_if_trusted(config, &directory, machine) {
            Err(Failure::Store(damage @ StoreError::Damaged { .. }))
                if peers_can_heal(config, &directory, &damage).await? =>
            {
                tracing::error!("{damage}; setting this member's data aside to get it again from its peers");
                directory.abandon(config.id, random_id())?;
                Self::load_if_trusted(config, &directory, machine)
            }
            other => other,
        }
    }

    fn load_if_trusted(
        config: &Config,
        directory: &Arc<DataDirectory>,
        machine: &dyn Machine,
    ) -> Result<Self, Failure> {
        let files = Self::of(config, directory.clone())?;
        if let Some(cause) = files.notes.distrust.read()? {
            return Err(StoreError::damaged(directory.path(), cause).into());
        }
        restore(machine, &files.checkpoint.lock())?;
        Ok(files)
    }

    fn of(config: &Config, directory: Arc<DataDirectory>) -> Result<Self, Failure> {
        let Store { identity, log, checkpoint, notes } = directory.open(config.id, random_id())?;
        Ok(Self {
            identity,
            log: Arc::new(log),
            checkpoint: Arc::new(Mutex::new(checkpoint)),
            notes,
            directory,
        })
    }

    /// The log and the state machine, as openraft wants them. `machine` must have been restored from these files.
    pub(crate) fn for_raft(
        &self,
        machine: Arc<dyn Machine>,
        proposals: Arc<ProposalQueue>,
        signals: Arc<Signals>,
        checkpoint_bytes: Option<u64>,
    ) -> (RaftLog, StateMachine) {
        let log = RaftLog { log: self.log.clone(), signals: signals.clone() };
        let checkpoint = self.checkpoint.clone();
        (log, StateMachine::new(self.identity, checkpoint, machine, proposals, signals, checkpoint_bytes))
    }

    /// Opens a stopped member's files, and applies all of its log to `machine`, committed or not. Returns the
    /// resulting state too.
    pub async fn salvage(
        config: &Config,
        machine: Arc<dyn Machine>,
    ) -> Result<(Self, Head, Pages<'static>), Failure> {
        let directory = DataDirectory::lock(&config.data_dir, &config.log_dir)?;
        if directory.is_blank()? {
            return Err(StoreError::Blank(config.data_dir.clone()).into());
        }
        let files = Self::of(config, Arc::new(directory))?;
        restore(&*machine, &files.checkpoint.lock())?;
        let signals = Arc::new(Signals::default());
        let (mut log, mut state) = files.for_raft(machine, Arc::default(), signals.clone(), None);
        let unapplied = *signals.applied_end.borrow()..files.log.next_index();
        let entries = log.entries_stream(unapplied).await.map_ok(|entry| (entry, None));
        let applied = state.apply(Box::pin(entries)).await;
        applied.map_err(|error| signals.alarm.first().unwrap_or_else(|| Failure::internal(error)))?;
        let Image { mut head, pages } = state.whole_image();
        if let Some(cause) = files.notes.distrust.read()? {
            tracing::warn!("any other survivor's data is preferred to this member's, because {cause}");
            head.applied = Some(zabra_proto::LogId::default());
        }
        Ok((files, head, pages))
    }

    /// The directory that the files are in.
    pub fn directory(&self) -> &DataDirectory {
        &self.directory
    }

    /// Makes every later [`open`](Self::open) treat the files as damaged, for this cause.
    pub fn distrust(&self, cause: &str) -> Result<(), Failure> {
        Ok(self.notes.distrust.write(cause)?)
    }

    /// Gives the files up: the member's next start is as a blank one.
    pub fn abandon(&self) -> Result<(), Failure> {
        Ok(self.directory.abandon(self.identity.member_id, random_id())?)
    }
}

impl Drop for MemberFiles {
    fn drop(&mut self) {
        self.log.close();
        self.checkpoint.lock().close();
    }
}
