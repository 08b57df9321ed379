//! The file `zabra-imported`, which records what a member has imported.
//!
//! It keeps the member from importing the same data twice. It also shows whether ZooKeeper has written to its files
//! since, as it has if an operator went back to ZooKeeper and is now migrating a second time.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use zabra_host::fs::{self, Access, File, TemporaryPath, disk};
use zabra_import::{Imported, Source};

use crate::{NodeError, NodeErrorKind, Zxid};

/// It lies beside `zabra/` and not in it, so that it outlives the loss of that.
const NAME: &str = "zabra-imported";

const FORMAT_VERSION: u32 = 1;

const EXPLANATION: &str = "zabra has imported version-2, which is stale from now on. While this file exists it will not import it again.";

pub(super) struct Marker {
    /// The last write in ZooKeeper's files. The first release did not record it, or the files.
    last_zxid: Option<Zxid>,
    /// The name, length and time of each of those files.
    files: BTreeSet<String>,
    written_ms: i64,
}

pub(super) fn path(data_dir: &Path) -> PathBuf {
    data_dir.join(NAME)
}

fn failed(path: &Path, error: io::Error) -> NodeError {
    NodeError::new(NodeErrorKind::Disk, format!("{}: {error}", path.display()))
}

/// Each of ZooKeeper's files in words, with the time that it was last written.
fn list(source: &Source) -> Result<Vec<(String, i64)>, NodeError> {
    let describe = |file: &Path| -> io::Result<(String, i64)> {
        let modified_ms = disk().modified_ms(file)?;
        let name = file.file_name().unwrap_or_default().display();
        Ok((format!("{name} {} {modified_ms}", fs::length(file)?), modified_ms))
    };
    source.files().map(|file| describe(file).map_err(|error| failed(file, error))).collect()
}

impl Marker {
    pub(super) fn read(data_dir: &Path) -> Result<Option<Self>, NodeError> {
        let path = path(data_dir);
        let written_ms = match disk().modified_ms(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            written_ms => written_ms.map_err(|error| failed(&path, error))?,
        };
        let bytes = fs::read(&path).map_err(|error| failed(&path, error))?;
        let text = String::from_utf8_lossy(&bytes);
        let values = |key: &'static str| text.lines().filter_map(move |line| line.trim().strip_prefix(key));
        let version = values("format=").find_map(|version| version.parse::<u32>().ok());
        if let Some(version) = version.filter(|&version| version > FORMAT_VERSION) {
            let too_new = zabra_store::StoreError::TooNew { path, version, latest: FORMAT_VERSION };
            return Err(NodeError::from_failure(too_new.into()));
        }
        Ok(Some(Self {
            last_zxid: values("zxid=0x").find_map(|hex| Zxid::from_str_radix(hex, 16).ok()),
            files: values("file=").map(str::to_owned).collect(),
            written_ms,
        }))
    }

    /// Records, durably, that `source` is accounted for. `last_zxid` is its last write, if it could be read.
    pub(super) fn write(data_dir: &Path, source: &Source, last_zxid: Option<Zxid>) -> Result<(), NodeError> {
        let mut text = format!("format={FORMAT_VERSION}\n{EXPLANATION}\n");
        text.extend(last_zxid.map(|zxid| format!("zxid={zxid:#x}\n")));
        text.extend(list(source)?.into_iter().map(|(file, _)| format!("file={file}\n")));
        let save = || -> io::Result<()> {
            let draft = TemporaryPath::inside(data_dir);
            let mut file = File::open(&draft, Access::Replace)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            disk().rename(&draft, &path(data_dir))?;
            fs::sync(data_dir)
        };
        save().map_err(|error| failed(&path(data_dir), error))
    }

    /// Whether the first release wrote it.
    pub(super) fn has_only_its_time(&self) -> bool {
        self.files.is_empty()
    }

    /// Whether no file has been added or written to, which takes no reading. Files may have been deleted.
    pub(super) fn knows_every_file_of(&self, source: &Source) -> Result<bool, NodeError> {
        let is_known = |(file, modified_ms): &(String, i64)| {
            if self.has_only_its_time() { *modified_ms <= self.written_ms } else { self.files.contains(file) }
        };
        Ok(list(source)?.iter().all(is_known))
    }

    /// Whether `found`, which is what ZooKeeper's files hold now, is what was imported. Copying the files, or starting
    /// and stopping ZooKeeper with no client, changes the files and not this.
    pub(super) fn has_seen(&self, found: &Imported) -> bool {
        match self.last_zxid {
            Some(last_zxid) => found.last_zxid == last_zxid,
            None => found.last_time_ms <= self.written_ms,
        }
    }
}
