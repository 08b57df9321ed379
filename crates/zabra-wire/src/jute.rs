//! Jute, ZooKeeper's encoding: big-endian numbers and length-prefixed strings and lists.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use zabra_types::{Acl, Identity, Permissions, Stat};

use crate::opcode;

/// A frame ends early or holds a value that cannot be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed frame")]
pub struct Malformed;

/// A frame's length is negative or over the limit. Nothing after it can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame of {length} bytes is outside the limit of {limit}")]
pub struct FrameTooLong {
    /// The length the frame claims.
    pub length: i32,
    /// The longest frame allowed.
    pub limit: usize,
}

/// Takes the first frame off `input`, without its length, if all of it has arrived.
pub fn split_frame(input: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, FrameTooLong> {
    let Some(length) = input.first_chunk().map(|bytes| i32::from_be_bytes(*bytes)) else { return Ok(None) };
    let size = usize::try_from(length).ok().filter(|&size| size <= limit);
    let size = size.ok_or(FrameTooLong { length, limit })?;
    if input.len() < 4 + size {
        return Ok(None);
    }
    input.advance(4);
    Ok(Some(input.split_to(size).freeze()))
}

/// The length that the first frame in `input` announces, if that much has arrived and is a length.
pub fn frame_length(input: &[u8]) -> Option<usize> {
    i32::from_be_bytes(*input.first_chunk()?).try_into().ok()
}

/// Reads values off the front of a frame.
#[derive(Debug)]
pub struct Reader(Bytes);

impl Reader {
    /// Starts at the beginning of `frame`.
    pub fn new(frame: Bytes) -> Self {
        Self(frame)
    }

    /// Whether everything has been read.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A 32-bit number.
    pub fn int(&mut self) -> Result<i32, Malformed> {
        self.0.try_get_i32().map_err(|_| Malformed)
    }

    /// A 64-bit number.
    pub fn long(&mut self) -> Result<i64, Malformed> {
        self.0.try_get_i64().map_err(|_| Malformed)
    }

    /// One byte, true unless zero.
    pub fn bool(&mut self) -> Result<bool, Malformed> {
        Ok(self.0.try_get_u8().map_err(|_| Malformed)? != 0)
    }

    /// A length or count, or `None` for null. Every item takes a byte, so it cannot exceed what is left.
    fn length(&mut self) -> Result<Option<usize>, Malformed> {
        match self.int()? {
            -1 => Ok(None),
            length => usize::try_from(length).ok().filter(|&n| n <= self.0.len()).map(Some).ok_or(Malformed),
        }
    }

    /// Bytes that may be null. They share the frame's memory.
    pub fn buffer(&mut self) -> Result<Option<Bytes>, Malformed> {
        Ok(self.length()?.map(|length| self.0.split_to(length)))
    }

    /// A string that may be null. As in Java, bad UTF-8 becomes U+FFFD, which no path may hold.
    pub fn optional_string(&mut self) -> Result<Option<String>, Malformed> {
        Ok(self.length()?.map(|length| {
            let bytes = &self.0[..length];
            let text =
                str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into(), str::to_owned);
            self.0.advance(length);
            text
        }))
    }

    /// A string that may not be null.
    pub fn string(&mut self) -> Result<String, Malformed> {
        self.optional_string()?.ok_or(Malformed)
    }

    /// A list that may be null.
    pub fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Option<Vec<T>>, Malformed> {
        self.length()?.map(|count| (0..count).map(|_| item(self)).collect()).transpose()
    }

    /// A list of strings that may not be null.
    pub fn strings(&mut self) -> Result<Vec<String>, Malformed> {
        self.list(Self::string)?.ok_or(Malformed)
    }

    /// A scheme and an id. Null reads as empty.
    pub fn identity(&mut self) -> Result<Identity, Malformed> {
        let scheme = self.optional_string()?.unwrap_or_default();
        Ok(Identity { scheme, id: self.optional_string()?.unwrap_or_default() })
    }

    /// An access control list. Null reads as empty.
    pub fn acl(&mut self) -> Result<Vec<Acl>, Malformed> {
        let entries =
            self.list(|r| Ok(Acl { permissions: Permissions(r.int()?), identity: r.identity()? }))?;
        Ok(entries.unwrap_or_default())
    }

    /// A znode's metadata.
    pub fn stat(&mut self) -> Result<Stat, Malformed> {
        Ok(Stat {
            czxid: self.long()?,
            mzxid: self.long()?,
            ctime: self.long()?,
            mtime: self.long()?,
            version: self.int()?,
            cversion: self.int()?,
            aversion: self.int()?,
            ephemeral_owner: self.long()?,
            data_length: self.int()?,
            num_children: self.int()?,
            pzxid: self.long()?,
        })
    }

    /// The opcode of a multi's next part, or `None` at its end.
    pub(crate) fn part(&mut self) -> Result<Option<i32>, Malformed> {
        let (opcode, done, _error) = (self.int()?, self.bool()?, self.int()?);
        Ok((!done).then_some(opcode))
    }
}

/// Appends values to a frame.
#[derive(Debug)]
pub struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    /// Appends one frame to `output`: its length, then whatever `body` writes.
    pub fn frame(output: &mut Vec<u8>, body: impl FnOnce(&mut Writer<'_>)) {
        let start = output.len();
        output.put_i32(0);
        body(&mut Writer(output));
        let length = (output.len() - start - 4) as i32;
        output[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    /// A 32-bit number.
    #[inline]
    pub fn int(&mut self, value: i32) -> &mut Self {
        self.0.extend_from_slice(&value.to_be_bytes());
        self
    }

    /// A 64-bit number.
    #[inline]
    pub fn long(&mut self, value: i64) -> &mut Self {
        self.0.extend_from_slice(&value.to_be_bytes());
        self
    }

    /// One byte, 1 or 0.
    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.0.push(value.into());
        self
    }

    /// Bytes that may be null.
    pub fn buffer(&mut self, value: Option<&[u8]>) -> &mut Self {
        self.int(value.map_or(-1, |bytes| bytes.len() as i32));
        self.0.extend_from_slice(value.unwrap_or_default());
        self
    }

    /// A string.
    pub fn string(&mut self, value: &str) -> &mut Self {
        self.buffer(Some(value.as_bytes()))
    }

    /// A list.
    pub fn list<T>(&mut self, items: &[T], mut item: impl FnMut(&mut Self, &T)) -> &mut Self {
        self.int(items.len() as i32);
        items.iter().for_each(|value| item(self, value));
        self
    }

    /// A list of strings.
    pub fn strings(&mut self, values: &[String]) -> &mut Self {
        self.list(values, |w, value| _ = w.string(value))
    }

    /// A scheme and an id.
    pub fn identity(&mut self, identity: &Identity) -> &mut Self {
        self.string(&identity.scheme).string(&identity.id)
    }

    /// An access control list.
    pub fn acl(&mut self, acl: &[Acl]) -> &mut Self {
        self.list(acl, |w, entry| _ = w.int(entry.permissions.0).identity(&entry.identity))
    }

    /// A znode's metadata.
    pub fn stat(&mut self, stat: &Stat) -> &mut Self {
        self.long(stat.czxid).long(stat.mzxid).long(stat.ctime).long(stat.mtime);
        self.int(stat.version).int(stat.cversion).int(stat.aversion).long(stat.ephemeral_owner);
        self.int(stat.data_length).int(stat.num_children).long(stat.pzxid)
    }

    /// Opens a part of a multi.
    pub(crate) fn part(&mut self, opcode: i32, error: i32) -> &mut Self {
        self.int(opcode).bool(false).int(error)
    }

    /// Ends a multi.
    pub(crate) fn end_parts(&mut self) -> &mut Self {
        self.int(opcode::ERROR).bool(true).int(-1)
    }
}
