//! Opens a member's files and loads its state, or gives them up if they are damaged.

use std::sync::Arc;

use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use zabra_proto::{Nameplate, RenewRequest};
use zabra_store::records::RecordError;
use zabra_store::{Checkpoint, DataDirectory, Log, Store, StoreError};

use crate::peers::{Lane, Peers, answer};
use crate::secret::{Tls, random_id};
use crate::{Config, Failure, Machine, Member};

/// How long a member with damaged files waits for the others to show a quorum.
const HEALING_PATIENCE: Duration = Duration::from_secs(20);

/// A member's open files. Dropping it syncs the log and frees the directory for another node.
pub struct Storage {
    pub(crate) nameplate: Nameplate,
    pub(crate) log: Arc<Log>,
    pub(crate) checkpoint: Arc<Mutex<Checkpoint>>,
    pub(crate) directory: DataDirectory,
}

impl Storage {
    /// Locks the data directory and restores `machine` from its checkpoint. This blocks.
    ///
    /// A member that finds damage starts blank, to be healed by its peers, but only once they have shown
    /// that they make a quorum without it. Otherwise it changes nothing and fails.
    pub async fn open(config: &Config, machine: &dyn Machine) -> Result<Self, Failure> {
        let directory = DataDirectory::lock(&config.data_dir, &config.log_dir)?;
        let load = || {
            let store = directory.open(config.id, random_id()?)?;
            restore(machine, &store.checkpoint)?;
            Ok(store)
        };

        let Store { nameplate, log, checkpoint } = match load() {
            Err(Failure::Store(damage @ StoreError::Damaged { .. }))
                if peers_can_heal(config, &damage).await? =>
            {
                tracing::error!("{damage}; setting this member's data aside to get it again from its peers");
                directory.abandon(config.id, random_id()?)?;
                load()?
            }
            other => other?,
        };
        Ok(Self { nameplate, log: Arc::new(log), checkpoint: Arc::new(Mutex::new(checkpoint)), directory })
    }
}

async fn peers_can_heal(config: &Config, damage: &StoreError) -> Result<bool, Failure> {
    let others = || config.members.iter().filter(|member| member.id != config.id).map(Member::to_record);
    let Some(secret) = config.secret.as_ref().filter(|_| others().count() > 0) else { return Ok(false) };
    tracing::warn!("{damage}; looking for a quorum among the other members");
    let peers = Peers::new(Some(Tls::new(secret)?), config.members.clone());
    let leads_a_quorum = async |record: zabra_proto::Member| {
        let Ok(greeting) = peers.greet(&record).await else { return false };
        let record = zabra_proto::Member { ensemble: greeting.ensemble, ..record };
        let mut peer = peers.connect(greeting.raft_id, &record, Lane::Control);
        let request = peer.request(RenewRequest::default());
        answer(peer.client.renew(request)).await.is_ok()
    };
    let search = async {
        while !join_all(others().map(&leads_a_quorum)).await.contains(&true) {
            sleep(HEALING_PATIENCE / 200).await;
        }
    };
    Ok(timeout(HEALING_PATIENCE, search).await.is_ok())
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.log.close();
    }
}

/// Gives `machine` the state in `checkpoint`, if there is one.
pub(crate) fn restore(machine: &dyn Machine, checkpoint: &Checkpoint) -> Result<(), Failure> {
    let Some(head) = checkpoint.head() else { return Ok(()) };
    checkpoint.read(|pages| machine.restore(head.machine.clone(), pages))?.map_err(|error| match error {
        RecordError::Invalid(detail) => StoreError::damaged(checkpoint.path(), detail).into(),
        RecordError::Store(error) => error.into(),
        too_new => too_new.into(),
    })
}
