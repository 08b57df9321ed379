//! Log entries, as they come from a file or from the leader.

use bytes::Bytes;
use prost::Message;
use zabra_proto::Entry;

use super::{RecordError, invalid};

/// Reads a log entry. The result always has an id.
pub fn decode_entry(encoded: Bytes) -> Result<Entry, RecordError> {
    let encoded_length = encoded.len();
    let entry = Entry::decode(encoded).map_err(invalid)?;
    if entry.id.is_none() {
        return Err(invalid("a log entry has no id"));
    }
    // Protobuf skips a field that it does not know, which would make the entry look like a new leader's blank one.
    if entry.payload.is_none() && entry.encoded_len() < encoded_length {
        return Err(RecordError::UnknownKind("a log entry's payload"));
    }
    Ok(entry)
}
