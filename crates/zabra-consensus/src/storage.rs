//! Opens a member's files and loads its state, or gives them up if they are damaged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use openraft::RaftLogReader;
use openraft::storage::RaftStateMachine;
use parking_lot::Mutex;
use zabra_host::entropy::random_id;
use zabra_host::time::{sleep, timeout};
use zabra_proto::{Head, MemberIdentity, RenewRequest};
use zabra_store::{Checkpoint, DataDirectory, Log, Notes, Pages, Store, StoreError};

use crate::membership::address_book::AddressBook;
use crate::raft::log_store::RaftLog;
use crate::raft::state_machine::{Image, Signals, StateMachine};
use crate::transport::peers::{Lane, Peers};
use crate::transport::secret::Tls;
use crate::{Config, Failure, Machine, Member};

/// How long a member with damaged files waits for the others to show a quorum.
const HEALING_PATIENCE: Duration = Duration::from_secs(20);

/// A member's open files. Dropping it syncs the log, and leaves nothing that could still write to them.
pub struct MemberFiles {
    pub(crate) identity: MemberIdentity,
    pub(crate) log: Arc<Log>,
    pub(crate) checkpoint: Arc<Mutex<Checkpoint>>,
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
        let storage = Self::of(config, directory.clone())?;
        if let Some(cause) = storage.notes.distrust.read()? {
            return Err(StoreError::damaged(directory.path(), cause).into());
        }
        restore(machine, &storage.checkpoint.lock())?;
        Ok(storage)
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
        let storage = Self::of(config, Arc::new(directory))?;
        restore(&*machine, &storage.checkpoint.lock())?;
        let signals = Arc::new(Signals::default());
        let mut state = StateMachine::new(&storage, machine, Arc::default(), signals.clone(), None);
        let mut log = RaftLog { log: storage.log.clone(), signals: signals.clone() };
        let unapplied = *signals.applied_end.borrow()..storage.log.next_index();
        let entries = log.entries_stream(unapplied).await.map_ok(|entry| (entry, None));
        let applied = state.apply(Box::pin(entries)).await;
        applied.map_err(|error| signals.alarm.first().unwrap_or_else(|| Failure::internal(error)))?;
        let Image { mut head, pages } = state.whole_image();
        if let Some(cause) = storage.notes.distrust.read()? {
            tracing::warn!("any other survivor's data is preferred to this member's, because {cause}");
            head.applied = Some(zabra_proto::LogId::default());
        }
        Ok((storage, head, pages))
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

async fn peers_can_heal(
    config: &Config,
    directory: &DataDirectory,
    damage: &StoreError,
) -> Result<bool, Failure> {
    let Some(secret) = config.secret.as_ref().filter(|_| !config.members.is_empty()) else {
        return Ok(false);
    };
    let address_book = AddressBook::new(directory.addresses());
    // A claim may add to the addresses during the search.
    let others = || {
        let known = address_book.members().unwrap_or_default().into_iter();
        let members = known.chain(config.members.iter().map(Member::to_record));
        let others = members.filter(|member| member.id != config.id).map(|member| (member.id, member));
        others.collect::<BTreeMap<_, _>>().into_values()
    };
    let is_shown_wrong = directory.is_distrusted()?;
    if others().count() == 0 && !is_shown_wrong {
        return Ok(false);
    }
    tracing::warn!("{damage}; looking for a quorum among the other members");
    let peers = Peers::new(Some(Tls::new(secret)?), config.members.clone());
    let leads_a_quorum = async |record: zabra_proto::Member| {
        let Ok(peer_info) = peers.greet(&record).await else { return false };
        let record = zabra_proto::Member { ensemble: peer_info.ensemble, ..record };
        peers.connect(peer_info.raft_id, &record, Lane::Control).renew(RenewRequest::default()).await.is_ok()
    };
    let search = async {
        while !join_all(others().map(&leads_a_quorum)).await.contains(&true) {
            sleep(HEALING_PATIENCE / 200).await;
        }
    };
    Ok(timeout(HEALING_PATIENCE, search).await.is_ok())
}

impl Drop for MemberFiles {
    fn drop(&mut self) {
        self.log.close();
        self.checkpoint.lock().close();
    }
}

/// Gives `machine` the state in `checkpoint`, if there is one.
pub(crate) fn restore(machine: &dyn Machine, checkpoint: &Checkpoint) -> Result<(), Failure> {
    let Some(head) = checkpoint.head() else { return Ok(()) };
    let restored = checkpoint.read(|pages| machine.restore(head.machine.clone(), pages))?;
    Ok(restored.map_err(|error| error.in_file(checkpoint.path()))?)
}
