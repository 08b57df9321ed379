//! Opens a member's files and loads its state, or gives them up if they are damaged.

use std::sync::Arc;

use parking_lot::Mutex;
use zabra_proto::Nameplate;
use zabra_store::records::RecordError;
use zabra_store::{Checkpoint, DataDirectory, Log, Store, StoreError};

use crate::secret::random_id;
use crate::{Config, Failure, Machine};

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
    /// A member of an ensemble that finds damage starts blank, to be healed by its peers. A single node
    /// has nobody to ask, and fails.
    pub fn open(config: &Config, machine: &dyn Machine) -> Result<Self, Failure> {
        let directory = DataDirectory::lock(&config.data_dir, &config.log_dir)?;
        let load = || {
            let store = directory.open(config.id, random_id()?)?;
            restore(machine, &store.checkpoint)?;
            Ok(store)
        };
        let has_other_voters =
            config.members.iter().any(|member| member.id != config.id && !member.is_observer);
        let Store { nameplate, log, checkpoint } = match load() {
            Err(Failure::Store(damage @ StoreError::Damaged { .. })) if has_other_voters => {
                tracing::error!("{damage}; setting this member's data aside to get it again from its peers");
                directory.abandon(config.id, random_id()?)?;
                load()?
            }
            other => other?,
        };
        Ok(Self { nameplate, log: Arc::new(log), checkpoint: Arc::new(Mutex::new(checkpoint)), directory })
    }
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
