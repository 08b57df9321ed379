//! Small files that each keep one fact about a data directory across restarts.

use std::path::PathBuf;

use prost::Message;
use zabra_host::fs::{self, disk};
use zabra_proto as proto;

use crate::StoreError;
use crate::error::At;
use crate::files::{self, Magic, if_present};

const MAGIC: &Magic = b"zabra-nt";

/// The place for one fact. The fact holds while the note is there.
#[derive(Clone, Debug)]
pub struct Note {
    pub(crate) path: PathBuf,
    pub(crate) raft_id: u64,
}

impl Note {
    /// The words that the note was written with, if it is there. A damaged note is there all the same, and its words
    /// then describe the damage.
    pub fn read(&self) -> Result<Option<String>, StoreError> {
        let Some(sealed) = if_present(fs::read(&self.path)).at(&self.path)? else { return Ok(None) };
        let note = files::unseal(MAGIC, &sealed, &self.path).and_then(|body| {
            proto::Note::decode(body).map_err(|error| StoreError::damaged(&self.path, error))
        });
        match note {
            Err(damage @ StoreError::Damaged { .. }) => Ok(Some(damage.to_string())),
            note => note.map(|note| (note.raft_id == self.raft_id).then_some(note.text)),
        }
    }

    /// Writes the note, durably.
    pub fn write(&self, text: &str) -> Result<(), StoreError> {
        let note = proto::Note { raft_id: self.raft_id, text: text.to_owned() };
        files::write_atomically(&self.path, &files::seal(MAGIC, &note.encode_to_vec())).map(drop)
    }

    /// Removes the note. After a power cut it may be back.
    pub fn remove(&self) -> Result<(), StoreError> {
        if_present(disk().remove_file(&self.path)).at(&self.path).map(drop)
    }
}

/// The notes of one data directory.
#[derive(Clone, Debug)]
pub struct Notes {
    /// The end of the log was dropped, and this member may have acknowledged entries that were there.
    pub doubt: Note,
    /// The files are intact, but the other members have shown that they are wrong. The text says how.
    pub distrust: Note,
    /// The other members have shown that the files are an older copy of this member's. The text says what they lack.
    pub older_copy: Note,
    /// This member founded its ensemble alone and from nothing, so it may be a replacement that did not know of
    /// the ensemble that it was meant to join.
    pub founded_alone: Note,
    /// The server lines that this member has run with, so that an edit of them shows at its next start.
    pub server_lines: Note,
}
