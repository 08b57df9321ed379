//! Snapshot files: plain, gzip, or snappy-java's own stream format.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use zabra_host::fs::{Access, File};
use zabra_tree::Meta;
use zabra_types::{Acl, Permissions, Zxid};

use crate::draft::{Draft, DraftNode, SharedAcl};
use crate::input::{Fault, Input};

const SNAPPY_MAGIC: [u8; 8] = *b"\x82SNAPPY\0";

/// snappy-java writes blocks of 32 KiB. One far longer is damage.
const MAX_SNAPPY_BLOCK_BYTES: usize = 64 << 20;

/// The ACL key that is never listed.
const OPEN_ACL_KEY: i64 = -1;

/// How many znodes are read between two reports of progress.
const PROGRESS_STEP: usize = 10_000;

/// Reads the snapshot whose name has `zxid`.
pub(crate) fn read(path: &Path, zxid: Zxid, progress: &mut dyn FnMut(u64)) -> Result<Draft, Fault> {
    let bytes_read = Cell::new(0);
    let file = BufReader::new(Counted(File::open(path, Access::Read)?, &bytes_read));
    let stream: Box<dyn Read> = match path.extension().and_then(|suffix| suffix.to_str()) {
        Some("gz") => Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(file))),
        Some("snappy") => Box::new(Snappy::open(file)?),
        _ => Box::new(file),
    };
    let (mut input, mut draft) = (Input::new(stream), Draft::new());
    draft.zxid = zxid;
    input.header(b"ZKSN")?;
    draft.sessions.extend(input.list(|input| Ok((input.long()?, input.int()?)))?);
    let mut acls: HashMap<i64, SharedAcl> =
        input.list(|input| Ok((input.long()?, input.acl()?.into())))?.into_iter().collect();
    acls.insert(OPEN_ACL_KEY, [Acl::anyone(Permissions::ALL)].into());
    for count in 1.. {
        let path = input.string()?;
        if path == "/" {
            break;
        }
        // A list first used after the table was written is missing from it. The log then supplies it.
        let (data, acl) = (input.buffer()?, acls.get(&input.long()?).cloned());
        let (czxid, mzxid, ctime, mtime) = (input.long()?, input.long()?, input.long()?, input.long()?);
        let (version, creates, aversion, owner) = (input.int()?, input.int()?, input.int()?, input.long()?);
        let meta = Meta { czxid, mzxid, pzxid: input.long()?, ctime, mtime, version, aversion, creates };
        draft.insert(
            if path.is_empty() { "/".to_owned() } else { path },
            DraftNode { data, acl, meta, owner },
        );
        if count % PROGRESS_STEP == 0 {
            progress(bytes_read.get());
        }
    }
    // What may follow this first seal is about ZooKeeper's own digest, and of no use here.
    if input.checksum() != input.long()? {
        return Err(Fault::Other("its checksum does not match".to_owned()));
    }
    Ok(draft)
}

struct Counted<'a>(File, &'a Cell<u64>);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.set(self.1.get() + count as u64))
    }
}

/// A header, then raw Snappy blocks, each behind its length.
struct Snappy<R> {
    blocks: Input<R>,
    block: Cursor<Vec<u8>>,
}

impl<R: Read> Snappy<R> {
    fn open(mut file: R) -> Result<Self, Fault> {
        let mut header = [0; 16];
        file.read_exact(&mut header)?;
        if !header.starts_with(&SNAPPY_MAGIC) {
            return Err(Fault::Other("it is not a snappy-java stream".to_owned()));
        }
        Ok(Self { blocks: Input::new(file), block: Cursor::default() })
    }
}

impl<R: Read> Read for Snappy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.position() == self.block.get_ref().len() as u64 {
            let compressed = match self.blocks.buffer() {
                Ok(compressed) => compressed.unwrap_or_default(),
                Err(Fault::EndsEarly) => return Ok(0),
                Err(fault) => return Err(io::Error::other(fault)),
            };
            if snap::raw::decompress_len(&compressed)? > MAX_SNAPPY_BLOCK_BYTES {
                return Err(io::Error::other("a compressed block is far too long"));
            }
            self.block = Cursor::new(snap::raw::Decoder::new().decompress_vec(&compressed)?);
        }
        self.block.read(buffer)
    }
}
