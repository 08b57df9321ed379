use zabra_types::Code;
use zabra_types::path::PathError;

/// Why a request gave no result. Only [`Error::OutcomeUnknown`] leaves open whether it took effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The ensemble said no, and nothing changed.
    #[error("{}: {code}", path.escape_debug())]
    #[non_exhaustive]
    Refused {
        /// Why.
        code: Code,
        /// The path it is about.
        path: String,
        /// In a transaction, the position of the part that failed.
        part: Option<usize>,
    },
    /// A write was on its way when its session ended, or when no server could be reached for a whole session
    /// timeout. It may have been applied or not. On ZooKeeper, any lost connection comes to this; zabra is
    /// simply asked again.
    #[error("the connection was lost, and the write may or may not have been applied")]
    OutcomeUnknown,
    /// The session that the request belonged to has ended, and its ephemerals with it. The request had no
    /// effect. The client carries on with a new session.
    #[error("the session has expired")]
    SessionExpired,
    /// No server could be reached in time. The request had no effect.
    #[error("no server answered: {0}")]
    Disconnected(String),
    /// The client has been closed, or its node has stopped. The request had no effect.
    #[error("the client is closed")]
    Closed,
    /// A [`Guard`](crate::recipes::Guard) is no longer held, so its transaction changed nothing.
    #[error("the lock is no longer held")]
    LockLost,
    /// The path breaks ZooKeeper's rules. Nothing was sent.
    #[error("{path:?} is not a valid path: {cause}")]
    InvalidPath {
        /// The path.
        path: String,
        /// The rule.
        cause: PathError,
    },
    /// The request is longer than the server takes. Nothing was sent.
    #[error("the request has {bytes} bytes, and the limit is {limit}")]
    TooLarge {
        /// Its length.
        bytes: usize,
        /// See [`Connector::max_request_bytes`](crate::Connector::max_request_bytes).
        limit: usize,
    },
    /// Only zabra can do this, and the server is something else. Nothing was sent.
    #[error("{0} needs a zabra server")]
    Unsupported(&'static str),
    /// An argument, or data that a recipe found, makes no sense.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// Why the ensemble refused, if that is what happened.
    pub fn code(&self) -> Option<Code> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    pub(crate) fn refused(code: Code, path: &str) -> Self {
        Self::Refused { code, path: path.to_owned(), part: None }
    }

    pub(crate) fn unexpected_reply() -> Self {
        Self::Invalid("the server's reply does not fit the request".to_owned())
    }

    /// Whether the same request could succeed later in the same session.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::OutcomeUnknown | Self::Disconnected(_)) || self.code() == Some(Code::Throttled)
    }
}

/// Treats one refusal as an answer.
pub(crate) trait Tolerate<T> {
    fn tolerate(self, code: Code) -> Result<Option<T>, Error>;
}

impl<T> Tolerate<T> for Result<T, Error> {
    fn tolerate(self, code: Code) -> Result<Option<T>, Error> {
        match self {
            Err(error) if error.code() == Some(code) => Ok(None),
            other => other.map(Some),
        }
    }
}
