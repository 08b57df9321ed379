//! A member's data directory: who it is, who has it open, and starting it afresh.
//!
//! ```text
//! <dataDir>/zabra/lock          held while a node runs
//! <dataDir>/zabra/nameplate     member id, Raft id and count of starts
//! <dataDir>/zabra/checkpoint/   sled
//! <dataDir>/zabra/seed          a snapshot to found a new ensemble with, until that has happened
//! <dataDir>/zabra/*.note        facts that must outlast a restart; see `Notes`
//! <dataLogDir>/zabra/log/       segments, and how far they are synced
//! ```

use std::path::{Path, PathBuf};

use prost::Message;
use zabra_host::fs::{self, Access, File, disk};
use zabra_proto::MemberIdentity;

use crate::error::At;
use crate::files::{self, Magic, exists, if_present};
use crate::{Checkpoint, Log, Note, Notes, StoreError};

const IDENTITY_MAGIC: &Magic = b"zabra-id";

/// A data directory that this process has locked.
pub struct DataDirectory {
    root: PathBuf,
    log_root: PathBuf,
    locks: Vec<File>,
}

impl Drop for DataDirectory {
    fn drop(&mut self) {
        self.unlock();
    }
}

/// The contents of a data directory, open.
pub struct Store {
    /// Who this directory is.
    pub identity: MemberIdentity,
    /// The log.
    pub log: Log,
    /// The checkpoint.
    pub checkpoint: Checkpoint,
    /// The notes.
    pub notes: Notes,
}

fn lock(root: &Path) -> Result<File, StoreError> {
    files::create_private_directory(root)?;
    let path = root.join("lock");
    let file = File::open(&path, Access::Create).at(&path)?;
    if file.try_lock().at(&path)? { Ok(file) } else { Err(StoreError::Locked(root.to_owned())) }
}

impl DataDirectory {
    /// Creates what is missing of the two directories, which may be the same, and locks them.
    pub fn lock(data_dir: &Path, log_dir: &Path) -> Result<Self, StoreError> {
        let (root, log_root) = (data_dir.join("zabra"), log_dir.join("zabra"));
        let mut locks = vec![lock(&root)?];
        if disk().canonicalize(&log_root).ok() != Some(disk().canonicalize(&root).at(&root)?) {
            locks.push(lock(&log_root)?);
        }
        Ok(Self { root, log_root, locks })
    }

    /// Lets another node have the directory, whoever still holds this value. Nothing may write to it any more.
    pub fn unlock(&self) {
        // Closing the files would not be enough while a child that the host is starting still shares them.
        self.locks.iter().for_each(|lock| _ = lock.unlock());
    }

    fn identity_path(&self) -> PathBuf {
        self.root.join("nameplate")
    }

    fn checkpoint_path(&self) -> PathBuf {
        self.root.join("checkpoint")
    }

    fn log_path(&self) -> PathBuf {
        self.log_root.join("log")
    }

    /// The directory that holds everything but the log.
    pub fn path(&self) -> &Path {
        &self.root
    }

    fn notes(&self, raft_id: u64) -> Notes {
        let note = |name: &str| Note { path: self.root.join(name).with_extension("note"), raft_id };
        Notes {
            doubt: note("doubt"),
            distrust: note("distrust"),
            older_copy: note("older-copy"),
            founded_alone: note("founded-alone"),
            server_lines: note("server-lines"),
        }
    }

    /// Whether other members have shown these files to be wrong.
    pub fn is_distrusted(&self) -> Result<bool, StoreError> {
        let Notes { distrust, older_copy, .. } = self.notes(0);
        Ok(exists(&distrust.path)? || exists(&older_copy.path)?)
    }

    /// The note of where the other members were last known to be. It holds whatever the Raft id, since it is needed
    /// when the other files cannot be read.
    pub fn addresses(&self) -> Note {
        Note { path: self.root.join("addresses.note"), raft_id: 0 }
    }

    /// Where snapshots wait between arriving and being installed. Emptied at each start.
    pub fn spool_path(&self) -> PathBuf {
        self.root.join("spool")
    }

    /// Where a snapshot waits to found a new ensemble.
    pub fn seed_path(&self) -> PathBuf {
        self.root.join("seed")
    }

    /// Whether a snapshot waits there.
    pub fn has_seed(&self) -> Result<bool, StoreError> {
        exists(&self.seed_path())
    }

    /// Removes the seed for good, if there is one.
    pub fn remove_seed(&self) -> Result<(), StoreError> {
        let seed = self.seed_path();
        if if_present(disk().remove_file(&seed)).at(&seed)?.is_some() {
            fs::sync(&self.root).at(&self.root)?;
        }
        Ok(())
    }

    /// Whether this directory holds nothing of any ensemble, or has given up what it held.
    pub fn is_blank(&self) -> Result<bool, StoreError> {
        let is_abandoned = self
            .read_identity()
            .is_ok_and(|identity| identity.is_some_and(|identity| identity.incarnation == 0));
        Ok(is_abandoned || (Log::is_unused(&self.log_path())? && !exists(&self.checkpoint_path())?))
    }

    /// The member that it belongs to, if it has been used and that can be read.
    pub fn member_id(&self) -> Result<Option<u64>, StoreError> {
        match self.read_identity() {
            Err(StoreError::Damaged { .. }) => Ok(None),
            identity => Ok(identity?.map(|identity| identity.member_id)),
        }
    }

    /// Fails unless the directory [is blank](Self::is_blank).
    pub fn require_blank(&self) -> Result<(), StoreError> {
        let used = if exists(&self.checkpoint_path())? { &self.root } else { &self.log_root };
        if self.is_blank()? { Ok(()) } else { Err(StoreError::NotBlank(used.clone())) }
    }

    /// Opens the log and checkpoint of `member_id`, and counts the start. A directory that has never been
    /// used takes `fresh_raft_id`.
    pub fn open(&self, member_id: u64, fresh_raft_id: u64) -> Result<Store, StoreError> {
        let mut identity = match self.read_identity()? {
            Some(identity) => identity,
            None if self.is_blank()? => {
                MemberIdentity { member_id, raft_id: fresh_raft_id, incarnation: 0, healing: false }
            }
            None => return Err(StoreError::damaged(&self.identity_path(), "it is missing")),
        };
        if identity.member_id != member_id {
            return Err(StoreError::WrongMember {
                path: self.root.clone(),
                found: identity.member_id,
                expected: member_id,
            });
        }
        Checkpoint::settle(&self.checkpoint_path())?;
        if identity.incarnation == 0 {
            self.start_afresh(&identity)?;
        }
        let notes = self.notes(identity.raft_id);
        let checkpoint = Checkpoint::open(self.checkpoint_path())?;
        let checkpointed = checkpoint.head().and_then(|head| head.applied);
        let log = Log::open(&self.log_path(), identity.raft_id, checkpointed, &notes.doubt)?;
        if checkpointed.map(|id| id.index) < log.purged().map(|id| id.index) {
            return Err(StoreError::damaged(
                checkpoint.path(),
                "it is missing, or older than the log requires",
            ));
        }
        if_present(disk().remove_directory(&self.spool_path())).at(&self.spool_path())?;
        files::create_private_directory(&self.spool_path())?;
        identity.incarnation += 1;
        self.write_identity(&identity)?;
        Ok(Store { identity, log, checkpoint, notes })
    }

    /// Counts `count` starts that these files do not know of.
    pub fn skip_incarnations(&self, identity: &mut MemberIdentity, count: u64) -> Result<(), StoreError> {
        identity.incarnation += count;
        self.write_identity(identity)
    }

    /// Gives up the contents, so that the next [`Self::open`] finds a blank directory under a new Raft id.
    /// They are kept as `log.old`, `checkpoint.old` and `nameplate.old`, in place of any earlier ones.
    pub fn abandon(&self, member_id: u64, fresh_raft_id: u64) -> Result<(), StoreError> {
        if let Ok(Some(identity @ MemberIdentity { incarnation: 1.., .. })) = self.read_identity() {
            write_identity_at(&self.identity_path().with_extension("old"), &identity)?;
        }
        self.write_identity(&MemberIdentity {
            member_id,
            raft_id: fresh_raft_id,
            incarnation: 0,
            healing: true,
        })
    }

    /// As [`Self::abandon`], for contents that nobody has ever relied on. The directory then counts as new.
    pub fn renew(&self, member_id: u64, fresh_raft_id: u64) -> Result<(), StoreError> {
        self.write_identity(&MemberIdentity {
            member_id,
            raft_id: fresh_raft_id,
            ..MemberIdentity::default()
        })
    }

    /// Can be interrupted anywhere and repeated: the identity says `incarnation: 0` until it is over.
    fn start_afresh(&self, identity: &MemberIdentity) -> Result<(), StoreError> {
        let (log, checkpoint) = (self.log_path(), self.checkpoint_path());
        let log_is_used = !Log::is_unused(&log)?;
        for (path, is_used) in [(&checkpoint, exists(&checkpoint)?), (&log, log_is_used)] {
            if is_used {
                let old = path.with_extension("old");
                if_present(disk().remove_directory(&old)).at(&old)?;
                files::rename_durably(path, &old)?;
                crate::faults::crash_point("data-set-aside");
            }
        }
        let Notes { doubt, distrust, older_copy, founded_alone, server_lines } = self.notes(identity.raft_id);
        [doubt, distrust, older_copy, founded_alone, server_lines].iter().try_for_each(Note::remove)?;
        Log::create(&log, identity.raft_id)
    }

    fn read_identity(&self) -> Result<Option<MemberIdentity>, StoreError> {
        let path = self.identity_path();
        let Some(sealed) = if_present(fs::read(&path)).at(&path)? else { return Ok(None) };
        let body = files::unseal(IDENTITY_MAGIC, &sealed, &path)?;
        MemberIdentity::decode(body).map(Some).map_err(|error| StoreError::damaged(&path, error))
    }

    fn write_identity(&self, identity: &MemberIdentity) -> Result<(), StoreError> {
        write_identity_at(&self.identity_path(), identity)
    }
}

fn write_identity_at(path: &Path, identity: &MemberIdentity) -> Result<(), StoreError> {
    files::write_atomically(path, &files::seal(IDENTITY_MAGIC, &identity.encode_to_vec())).map(drop)
}
