use tokio::sync::watch;
use zabra_store::StoreError;
use zabra_store::records::RecordError;

/// Why a member cannot start, or has stopped by itself.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// Its files cannot be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// It was sent something that it cannot apply.
    #[error("cannot apply the log: {0}")]
    Record(#[from] RecordError),
    /// The other members have shown, in this way, that its files are wrong although they are intact.
    #[error("this member's data cannot be trusted: {0}")]
    Distrusted(String),
    /// The other members have shown that its files have gone back in time, and lack this.
    #[error("this member's data cannot be trusted: it is an older copy of this member's data, and lacks {0}")]
    OlderCopy(String),
    /// It has founded an ensemble of its own, and has learned in this way of the one that it belongs to.
    #[error("this member has founded an ensemble by mistake: {0}")]
    Superseded(String),
    /// It is in an ensemble that has never had a leader, and whose other founders have gone elsewhere.
    #[error("the ensemble that this member helped to found has never started; looking for another")]
    Stillborn,
    /// Something that must always hold does not, which is a bug in zabra.
    #[error("the invariant {0} is broken; this is a bug in zabra")]
    Invariant(&'static str),
    /// Anything else.
    #[error("replication failed: {0}")]
    Internal(String),
}

impl Failure {
    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self::Internal(cause.to_string())
    }
}

/// No leader with a quorum answered. Asking again may succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no leader answered: {0}")]
pub struct Unavailable(pub(crate) String);

/// Holds the first failure. openraft only passes on text, so the real cause is kept here.
#[derive(Clone, Default)]
pub(crate) struct Alarm(watch::Sender<Option<Failure>>);

impl Alarm {
    /// Records `failure` unless there is an earlier one, and returns it as openraft takes it.
    pub(crate) fn raise(&self, failure: impl Into<Failure>) -> std::io::Error {
        let failure = failure.into();
        let error = std::io::Error::other(failure.to_string());
        self.0.send_if_modified(|first| first.is_none() && first.replace(failure).is_none());
        error
    }

    pub(crate) fn first(&self) -> Option<Failure> {
        self.0.borrow().clone()
    }

    /// The failure behind an `error` that openraft has passed on.
    pub(crate) fn cause_of(&self, error: impl ToString) -> Failure {
        self.first().unwrap_or_else(|| Failure::internal(error))
    }

    pub(crate) async fn raised(&self) -> Failure {
        _ = self.0.subscribe().wait_for(Option::is_some).await;
        self.first().unwrap_or(Failure::Store(StoreError::Stopping))
    }
}
