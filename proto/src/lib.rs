//! zabra's protobuf schemas: log entries, checkpoint pages and peer RPC.
//!
//! Everything that reaches a disk or another member is described in `schemas/`. Fields are only ever
//! added; a change that an older release would misread raises the format version that governs it.
#![allow(missing_docs, clippy::all, reason = "generated code")]

include!(concat!(env!("OUT_DIR"), "/zabra.rs"));

/// openraft asks this of whatever it replicates. The commands are users' data and stay out of logs.
impl std::fmt::Display for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "batch {}.{} of {:x}", self.incarnation, self.sequence, self.origin)
    }
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl Member {
    /// Whether it is to vote, once it can.
    pub fn wants_vote(&self) -> bool {
        !self.observer && !self.leaving
    }
}

impl PeerInfo {
    /// Whether its sender can apply the log of an ensemble at `version`.
    pub fn supports(&self, version: u32) -> bool {
        version <= self.supported_version.max(1)
    }
}
