//! A whole state machine as one stream of bytes, for a peer that is far behind and for backups.
//!
//! After a sealed header come frames: key, length, contents and checksum. The first frame is the head and
//! the last is empty. Each checksum is seeded with the one before, so a frame that is missing, repeated or
//! out of place is noticed like a flipped bit.

use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use bytes::{BufMut, Bytes};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zabra_host::fs::{Access, File};
use zabra_proto::Head;

use crate::error::At;
use crate::files::{self, Magic, SEAL_BYTES};
use crate::{Page, Pages, StoreError};

const MAGIC: &Magic = b"zabra-sn";

/// The key of the first and last frames.
const NOT_A_PAGE: u64 = u64::MAX;

/// Frames pages, each with a checksum that is seeded with the one before.
#[derive(Default)]
struct Framer(u64);

impl Framer {
    fn frame(&mut self, Page { key, bytes }: Page) -> Bytes {
        self.0 = xxh3_64_with_seed(&bytes, self.0 ^ key);
        let mut frame = Vec::with_capacity(bytes.len() + 24);
        frame.put_u64_le(key);
        frame.put_u64_le(bytes.len() as u64);
        frame.put_slice(&bytes);
        frame.put_u64_le(self.0);
        frame.into()
    }

    fn opening(&mut self, head: &Head) -> Bytes {
        let head = self.frame(Page { key: NOT_A_PAGE, bytes: head.encode_to_vec().into() });
        [&files::seal(MAGIC, &[])[..], &head].concat().into()
    }
}

/// The last frame's page.
const END: Page = Page { key: NOT_A_PAGE, bytes: Bytes::new() };

/// The stream for a state machine, a piece at a time.
pub fn encode<'a>(
    head: &Head,
    pages: Pages<'a>,
) -> impl Iterator<Item = Result<Bytes, StoreError>> + Send + use<'a> {
    let mut framer = Framer::default();
    let opening = framer.opening(head);
    let frames = pages.chain([Ok(END)]).map(move |page| Ok(framer.frame(page?)));
    std::iter::once(Ok(opening)).chain(frames)
}

/// Writes the stream to a file, for pages that come from several places.
pub(crate) struct Writer<'a> {
    file: File,
    path: &'a Path,
    framer: Framer,
}

impl<'a> Writer<'a> {
    pub(crate) fn create(path: &'a Path, head: &Head) -> Result<Self, StoreError> {
        let mut file = File::open(path, Access::Replace).at(path)?;
        let mut framer = Framer::default();
        file.write_all(&framer.opening(head)).at(path)?;
        Ok(Self { file, path, framer })
    }

    pub(crate) fn push(&mut self, page: Page) -> Result<(), StoreError> {
        self.file.write_all(&self.framer.frame(page)).at(self.path)
    }

    /// Ends the stream, and returns the file, which is not synced.
    pub(crate) fn finish(mut self) -> Result<File, StoreError> {
        self.push(END).map(|()| self.file)
    }
}

/// Saves the stream to a file, durably. A crash leaves the old file or the new one.
pub fn save(path: &Path, head: &Head, mut pages: Pages<'_>) -> Result<(), StoreError> {
    let draft = path.with_extension("new");
    let mut writer = Writer::create(&draft, head)?;
    pages.try_for_each(|page| writer.push(page?))?;
    writer.finish()?.sync_all().at(&draft)?;
    files::rename_durably(&draft, path)
}

/// Opens a stream that was saved to a file. The pages end in an error unless all of it is intact.
pub fn open(path: &Path) -> Result<(Head, Pages<'static>), StoreError> {
    let input = BufReader::new(File::open(path, Access::Read).at(path)?);
    let mut frames = Frames { input, path: path.to_owned(), checksum: 0 };
    files::unseal(MAGIC, &frames.array::<SEAL_BYTES>()?, path)?;
    let head = Head::decode(frames.read()?.bytes).map_err(|error| StoreError::damaged(path, error))?;
    let mut is_over = false;
    let pages = std::iter::from_fn(move || {
        let page = (!is_over).then(|| frames.read())?;
        is_over = page.as_ref().map_or(true, |page| page.key == NOT_A_PAGE);
        (page.is_err() || !is_over).then_some(page)
    });
    Ok((head, Box::new(pages)))
}

/// Reads a saved stream to its end, and returns its head if all of it is intact.
pub fn verify(path: &Path) -> Result<Head, StoreError> {
    let (head, mut pages) = open(path)?;
    pages.try_for_each(|page| page.map(drop))?;
    Ok(head)
}

struct Frames {
    input: BufReader<File>,
    path: PathBuf,
    checksum: u64,
}

impl Frames {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], StoreError> {
        let mut bytes = [0; N];
        match self.input.read_exact(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(StoreError::damaged(&self.path, "it ends early"))
            }
            other => other.map(|()| bytes).at(&self.path),
        }
    }

    fn read(&mut self) -> Result<Page, StoreError> {
        let (key, length) = (u64::from_le_bytes(self.array()?), u64::from_le_bytes(self.array()?));
        let mut bytes = Vec::new();
        (&mut self.input).take(length).read_to_end(&mut bytes).at(&self.path)?;
        self.checksum = xxh3_64_with_seed(&bytes, self.checksum ^ key);
        if u64::from_le_bytes(self.array()?) != self.checksum {
            return Err(StoreError::damaged(&self.path, "a checksum does not match"));
        }
        Ok(Page { key, bytes: bytes.into() })
    }
}
