use zabra_consensus::Failure;
use zabra_store::StoreError;
use zabra_store::records::RecordError;

/// Why a [`Node`](crate::Node) cannot start, is not ready, or has stopped. The message names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct NodeError {
    kind: NodeErrorKind,
    message: String,
}

/// What sort of trouble a [`NodeError`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeErrorKind {
    /// The settings contradict each other or the data directory.
    Configuration,
    /// A port cannot be listened on.
    Listen,
    /// Another node has the data directory.
    Locked,
    /// The disk is full or failing.
    Disk,
    /// A file is damaged and no peer can replace it.
    Damaged,
    /// The data comes from a newer release.
    TooNew,
    /// The node runs, but is not in touch with a quorum.
    NotReady,
    /// The node could not leave its ensemble, or does not know that it has.
    NotRemoved,
    /// The node was shut down.
    Stopped,
    /// A bug, or a refusal by the operating system.
    Internal,
}

impl NodeError {
    pub(crate) fn new(kind: NodeErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn configuration(message: impl ToString) -> Self {
        Self::new(NodeErrorKind::Configuration, message)
    }

    pub(crate) fn stopped() -> Self {
        Self::new(NodeErrorKind::Stopped, "the node has been shut down")
    }

    /// Not a `From`, which would put the type in the public API.
    pub(crate) fn from_failure(failure: Failure) -> Self {
        let kind = match &failure {
            Failure::Store(error) | Failure::Record(RecordError::Store(error)) => match error {
                StoreError::Io { .. } => NodeErrorKind::Disk,
                StoreError::Damaged { .. } => NodeErrorKind::Damaged,
                StoreError::TooNew { .. } | StoreError::UnknownKind { .. } => NodeErrorKind::TooNew,
                StoreError::Locked(_) => NodeErrorKind::Locked,
                StoreError::WrongMember { .. } | StoreError::NotBlank(_) | StoreError::Blank(_) => {
                    NodeErrorKind::Configuration
                }
                StoreError::Stopping => NodeErrorKind::Stopped,
            },
            Failure::Record(RecordError::TooNew(_) | RecordError::UnknownKind(_)) => NodeErrorKind::TooNew,
            Failure::Distrusted(_) | Failure::OlderCopy(_) | Failure::Superseded(_) | Failure::Stillborn => {
                NodeErrorKind::Damaged
            }
            Failure::Record(RecordError::Invalid(_)) | Failure::Invariant(_) | Failure::Internal(_) => {
                NodeErrorKind::Internal
            }
        };
        Self::new(kind, failure)
    }

    /// What sort of trouble it is.
    pub fn kind(&self) -> NodeErrorKind {
        self.kind
    }
}
