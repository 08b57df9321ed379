//! Jute values from a stream, with a running Adler-32 of all that has been read.

use std::io::{self, Read};

use adler2::Adler32;
use zabra_types::{Acl, Permissions};

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it ends early")]
    EndsEarly,
    #[error("{0}")]
    Other(String),
    /// The system has not given the bytes, which says nothing about the file.
    #[error("{0}")]
    Disk(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{IsADirectory, NotADirectory, NotFound, UnexpectedEof};
        let error = match error.downcast::<Self>() {
            Ok(wrapped) => return wrapped,
            Err(error) => error,
        };
        match error.kind() {
            UnexpectedEof => Self::EndsEarly,
            NotFound | NotADirectory | IsADirectory => Self::Other(error.to_string()),
            _ if error.raw_os_error().is_some() => Self::Disk(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

pub(crate) struct Input<R> {
    reader: R,
    checksum: Adler32,
}

impl<R: Read> Input<R> {
    pub(crate) fn new(reader: R) -> Self {
        Self { reader, checksum: Adler32::new() }
    }

    pub(crate) fn checksum(&self) -> i64 {
        self.checksum.checksum().into()
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes)?;
        self.checksum.write_slice(&bytes);
        Ok(bytes)
    }

    /// The magic, version and database id that open every file.
    pub(crate) fn header(&mut self, magic: &[u8; 4]) -> Result<(), Fault> {
        match (self.array()?, self.int()?, self.long()?) {
            (found, 2, _) if found == *magic => Ok(()),
            _ => Err(Fault::Other("its header is not ZooKeeper's".to_owned())),
        }
    }

    pub(crate) fn int(&mut self) -> Result<i32, Fault> {
        self.array().map(i32::from_be_bytes)
    }

    pub(crate) fn long(&mut self) -> Result<i64, Fault> {
        self.array().map(i64::from_be_bytes)
    }

    pub(crate) fn bool(&mut self) -> Result<bool, Fault> {
        self.array().map(|[byte]| byte != 0)
    }

    /// Bytes that may be null. They take memory only as they are really read.
    pub(crate) fn buffer(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let length = match self.int()? {
            -1 => return Ok(None),
            length => {
                usize::try_from(length).map_err(|_| Fault::Other(format!("it has a length of {length}")))?
            }
        };
        let mut bytes = Vec::with_capacity(length.min(4096));
        if (&mut self.reader).take(length as u64).read_to_end(&mut bytes)? < length {
            return Err(Fault::EndsEarly);
        }
        self.checksum.write_slice(&bytes);
        Ok(Some(bytes))
    }

    pub(crate) fn string(&mut self) -> Result<String, Fault> {
        Ok(String::from_utf8_lossy(&self.buffer()?.unwrap_or_default()).into_owned())
    }

    /// A list. Null reads as empty.
    pub(crate) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        (0..self.int()?).map(|_| item(self)).collect()
    }

    pub(crate) fn acl(&mut self) -> Result<Vec<Acl>, Fault> {
        self.list(|input| Ok(Acl::new(Permissions(input.int()?), input.string()?, input.string()?)))
    }
}
