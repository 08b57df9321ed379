//! The first frame in each direction, which has no header.

use bytes::Bytes;
use zabra_types::{SessionId, Zxid};

use crate::{Malformed, Reader, Writer};

const PROTOCOL_VERSION: i32 = 0;

/// At the end of a handshake, where ZooKeeper ignores it, this asks for zabra's own requests or grants them.
const EXTENSIONS_MARK: i32 = i32::from_be_bytes(*b"zab1");

fn encode_ending(w: &mut Writer<'_>, read_only: Option<bool>, extensions: bool) {
    if extensions {
        w.bool(read_only == Some(true)).int(EXTENSIONS_MARK);
    } else if let Some(flag) = read_only {
        w.bool(flag);
    }
}

/// A client asks for a new session or to resume one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectRequest {
    /// The newest zxid the client has seen. A server that is behind it must not serve it.
    pub last_zxid_seen: Zxid,
    /// The session timeout the client would like.
    pub timeout_ms: i32,
    /// The session to resume, or 0 for a new one.
    pub session: SessionId,
    /// That session's password.
    pub password: Vec<u8>,
    /// Whether the client accepts a read-only server. Old clients do not say.
    pub read_only: Option<bool>,
    /// Whether the client would use zabra's own requests.
    pub extensions: bool,
}

impl ConnectRequest {
    /// Appends the frame to `output`.
    pub fn encode(&self, output: &mut Vec<u8>) {
        Writer::frame(output, |w| {
            w.int(PROTOCOL_VERSION).long(self.last_zxid_seen).int(self.timeout_ms);
            w.long(self.session).buffer(Some(&self.password));
            encode_ending(w, self.read_only, self.extensions);
        });
    }

    /// Reads a frame.
    pub fn decode(frame: Bytes) -> Result<Self, Malformed> {
        let mut r = Reader::new(frame);
        r.int()?;
        Ok(Self {
            last_zxid_seen: r.long()?,
            timeout_ms: r.int()?,
            session: r.long()?,
            password: r.buffer()?.unwrap_or_default().to_vec(),
            read_only: r.bool().ok(),
            extensions: r.int() == Ok(EXTENSIONS_MARK),
        })
    }
}

/// A server grants a session, or says with a timeout of zero that it has expired.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectResponse {
    /// The timeout the server settled on.
    pub timeout_ms: i32,
    /// The session's id.
    pub session: SessionId,
    /// What resumes the session.
    pub password: Vec<u8>,
    /// Whether the server is read-only. Sent only to a client that sent the flag.
    pub read_only: Option<bool>,
    /// Whether the server takes zabra's own requests. Sent only to a client that asked.
    pub extensions: bool,
}

impl ConnectResponse {
    /// Appends the frame to `output`.
    pub fn encode(&self, output: &mut Vec<u8>) {
        Writer::frame(output, |w| {
            w.int(PROTOCOL_VERSION).int(self.timeout_ms).long(self.session).buffer(Some(&self.password));
            encode_ending(w, self.read_only, self.extensions);
        });
    }

    /// Reads a frame.
    pub fn decode(frame: Bytes) -> Result<Self, Malformed> {
        let mut r = Reader::new(frame);
        r.int()?;
        Ok(Self {
            timeout_ms: r.int()?,
            session: r.long()?,
            password: r.buffer()?.unwrap_or_default().to_vec(),
            read_only: r.bool().ok(),
            extensions: r.int() == Ok(EXTENSIONS_MARK),
        })
    }
}
