//! A seed: old data that a new ensemble can be founded with. An import, a restore or a recovery leaves it.

use std::path::PathBuf;

use zabra_proto::SeedInfo;
use zabra_store::records::version_of_tree;
use zabra_store::{DataDirectory, snapshot};

use crate::Failure;
use crate::raft::convert::or_default;
use crate::raft::snapshot::Image;
use crate::raft::types::ensemble_of;

#[derive(Clone, Debug)]
pub(crate) struct BootstrapSnapshot {
    pub(crate) path: PathBuf,
    pub(crate) zxid: i64,
    pub(crate) info: SeedInfo,
}

impl BootstrapSnapshot {
    pub(crate) fn find(directory: &DataDirectory) -> Result<Option<Self>, Failure> {
        if !directory.has_seed()? {
            return Ok(None);
        }
        let path = directory.seed_path();
        let (head, _) = snapshot::open(&path)?;
        let version = version_of_tree(head.machine).map_err(|error| error.in_file(&path))?;
        let ensemble = ensemble_of(&or_default(head.membership));
        Ok(Some(Self {
            path,
            zxid: head.zxid,
            info: SeedInfo { ensemble, last_log_id: head.applied, version },
        }))
    }

    pub(crate) fn open(&self) -> Result<Image, Failure> {
        let (head, pages) = snapshot::open(&self.path)?;
        Ok(Image { head, pages })
    }
}
