/// Why another member, or this one on its behalf, did not do what it was asked. The text is for an operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The request makes no sense. Nothing changed.
    #[error("{0}")]
    Invalid(String),
    /// It would leave too few working voters. Nothing changed.
    #[error("{0}")]
    NoQuorum(String),
    /// The members are not at the expected version. Nothing changed.
    #[error("{0}")]
    WrongVersion(String),
    /// The caller has no place in the ensemble.
    #[error("{0}")]
    NotAMember(String),
    /// The member cannot do it as things are, as when it does not lead.
    #[error("{0}")]
    Refused(String),
    /// Nothing changed, and it is worth asking again.
    #[error("{0}")]
    TryAgain(String),
    /// The call was cut short. It is worth asking again, but it may have been carried out.
    #[error("{0}")]
    Interrupted(String),
    /// No answer came in time. It may have been carried out.
    #[error("{0}")]
    Unanswered(String),
}

impl CallError {
    pub(crate) fn refused(cause: impl ToString) -> Self {
        Self::Refused(cause.to_string())
    }

    pub(crate) fn try_again(cause: impl ToString) -> Self {
        Self::TryAgain(cause.to_string())
    }
}
