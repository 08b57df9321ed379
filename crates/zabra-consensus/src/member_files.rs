//! Opens a member's files and loads its state, or gives them up if they are damaged.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use zabra_host::entropy::{random, random_id};
use zabra_proto::{Head, MemberIdentity, Vote};
use zabra_store::{Checkpoint, DataDirectory, Log, Notes, Pages, Spool, Store, StoreError};

use crate::healing::{CatchUp, Healers, Way};
use crate::raft::checkpointer::restore;
use crate::raft::log_store::{RaftLog, durably};
use crate::raft::signals::Signals;
use crate::raft::snapshot::Image;
use crate::raft::state_machine::StateMachine;
use crate::transport::snapshot_stream::Receiver;
use crate::{Config, Failure, Machine, ProposalQueue};

/// More starts than any member has had.
const FORGOTTEN_STARTS: u64 = 1 << 32;

/// What has come of files that are intact.
enum Opened {
    Usable(MemberFiles),
    /// They are wrong in this way, and the others have a quorum without them.
    Replaceable(StoreError),
    Hopeless(StoreError),
}

/// A member's open files. Dropping it syncs the log, and leaves nothing that could still write to them.
pub struct MemberFiles {
    pub(crate) identity: MemberIdentity,
    pub(crate) log: Arc<Log>,
    checkpoint: Arc<Mutex<Checkpoint>>,
    pub(crate) notes: Notes,
    pub(crate) directory: Arc<DataDirectory>,
    /// If they are an older copy, the term and index up to which it may lack committed entries.
    pub(crate) entry_to_reach: Option<(u64, u64)>,
}

impl MemberFiles {
    /// Opens the files in `directory` and restores `machine` from its checkpoint. This blocks.
    ///
    /// If the files are damaged or [distrusted](Self::distrust), this waits until the other members can heal this one.
    /// If they cannot, it changes nothing and fails.
    pub async fn open(
        config: &Config,
        directory: Arc<DataDirectory>,
        machine: &dyn Machine,
    ) -> Result<Self, Failure> {
        let damage = match Self::open_intact(config, &directory, machine).await {
            Ok(Opened::Usable(files)) => return Ok(files),
            Ok(Opened::Replaceable(damage)) => damage,
            Err(Failure::Store(damage @ StoreError::Damaged { .. }))
                if Healers::new(config, &directory)?.await_quorum(&damage).await? =>
            {
                damage
            }
            Ok(Opened::Hopeless(damage)) => return Err(damage.into()),
            Err(failure) => return Err(failure),
        };
        tracing::error!("{damage}; setting this member's data aside to get it again from its peers");
        // A seed that the member has not got round to removing would keep it from joining.
        directory.remove_seed()?;
        directory.abandon(config.id, random_id())?;
        let files = Self::of(config, directory)?;
        restore(machine, &files.checkpoint.lock())?;
        Ok(files)
    }

    async fn open_intact(
        config: &Config,
        directory: &Arc<DataDirectory>,
        machine: &dyn Machine,
    ) -> Result<Opened, Failure> {
        let mut files = Self::of(config, directory.clone())?;
        if let Some(cause) = files.notes.distrust.read()? {
            return Err(StoreError::damaged(directory.path(), cause).into());
        }
        if let Some(lack) = files.notes.older_copy.read()? {
            let damage = StoreError::damaged(directory.path(), Failure::OlderCopy(lack));
            match Healers::new(config, directory)?.await_way_for_older_copy(files.identity.raft_id).await {
                Some(Way::CatchUp(catch_up)) => files.prepare_to_catch_up(catch_up).await?,
                Some(Way::StartBlank) => return Ok(Opened::Replaceable(damage)),
                None => return Ok(Opened::Hopeless(damage)),
            }
        }
        restore(machine, &files.checkpoint.lock())?;
        Ok(Opened::Usable(files))
    }

    /// Keeps an older copy from using again a term or a batch number that it has forgotten.
    async fn prepare_to_catch_up(&mut self, CatchUp { term, last_entry }: CatchUp) -> Result<(), StoreError> {
        self.entry_to_reach = last_entry;
        tracing::warn!("catching up from an older copy of this member's data");
        // It is random, because the same copy may be put back more than once.
        self.directory
            .skip_incarnations(&mut self.identity, FORGOTTEN_STARTS + random() % FORGOTTEN_STARTS)?;
        if self.log.vote().is_none_or(|vote| vote.term < term) {
            let vote = Vote { term, candidate: self.identity.raft_id, committed: false };
            durably(&self.log, |log, synced| log.save_vote(vote, synced)).await?;
        }
        Ok(())
    }

    fn of(config: &Config, directory: Arc<DataDirectory>) -> Result<Self, Failure> {
        let Store { identity, log, checkpoint, notes } = directory.open(config.id, random_id())?;
        Ok(Self {
            identity,
            log: Arc::new(log),
            checkpoint: Arc::new(Mutex::new(checkpoint)),
            notes,
            directory,
            entry_to_reach: None,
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

    pub(crate) fn snapshot_receiver(&self, signals: Arc<Signals>) -> Receiver {
        let spool = Spool::new(self.directory.spool_path(), self.checkpoint.clone());
        let checkpoint_path = self.checkpoint.lock().path().to_owned();
        Receiver { spool, signals, checkpoint_path, transfer_begun: Notify::new() }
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
        let mut config = config.clone();
        config.identify(&directory)?;
        let files = Self::of(&config, Arc::new(directory))?;
        restore(&*machine, &files.checkpoint.lock())?;
        let (mut log, mut state) = files.for_raft(machine, Arc::default(), Arc::default(), None);
        state.replay(&mut log, files.log.next_index()).await?;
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

    /// Makes every later [`open`](Self::open) treat the files as an older copy that lacks `what`, until it has healed.
    pub fn mark_as_older_copy(&self, what: &str) -> Result<(), Failure> {
        Ok(self.notes.older_copy.write(what)?)
    }

    /// Gives the files up: the member's next start is as a blank one.
    pub fn abandon(&self) -> Result<(), Failure> {
        Ok(self.directory.abandon(self.identity.member_id, random_id())?)
    }

    /// Gives up files that hold no write: the member's next start is as a new one.
    pub fn renew(&self) -> Result<(), Failure> {
        Ok(self.directory.renew(self.identity.member_id, random_id())?)
    }
}

impl Drop for MemberFiles {
    fn drop(&mut self) {
        self.log.close();
        self.checkpoint.lock().close();
    }
}
