//! How a [`CallError`] travels as a gRPC status. The codes are part of the protocol between releases.

use std::error::Error;

use tonic::{Code, Status};

use crate::call_error::CallError;

/// The details of a status which says that this attempt has changed nothing.
const NOTHING_CHANGED: &[u8] = b"nothing changed";

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Invalid(text) => Self::invalid_argument(text),
            CallError::NoQuorum(text) => Self::out_of_range(text),
            CallError::WrongVersion(text) => Self::aborted(text),
            CallError::NotAMember(text) => Self::not_found(text),
            CallError::Refused(text) => Self::failed_precondition(text),
            CallError::TryAgain(text) => Self::with_details(Code::Unavailable, text, NOTHING_CHANGED.into()),
            CallError::Interrupted(text) => Self::unavailable(text),
            CallError::Unanswered(text) => Self::deadline_exceeded(text),
        }
    }
}

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        // The innermost cause is the one that an operator can act on.
        let causes = std::iter::successors(status.source(), |&cause| cause.source());
        let text = causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        match status.code() {
            Code::InvalidArgument => Self::Invalid(text),
            Code::OutOfRange => Self::NoQuorum(text),
            Code::Aborted => Self::WrongVersion(text),
            Code::NotFound => Self::NotAMember(text),
            Code::FailedPrecondition => Self::Refused(text),
            Code::Unavailable if status.details() == NOTHING_CHANGED => Self::TryAgain(text),
            Code::Unavailable => Self::Interrupted(text),
            _ => Self::Unanswered(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_error_arrives_as_it_was_sent() {
        use CallError::*;
        for kind in [Invalid, NoQuorum, WrongVersion, NotAMember, Refused, TryAgain, Interrupted, Unanswered]
        {
            let error = kind("the cause".to_owned());
            assert_eq!(CallError::from(Status::from(error.clone())), error);
        }
    }
}
