use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::sync::broadcast::{self, error::RecvError};
use zabra_types::SessionId;

/// How a client stands with the ensemble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SessionState {
    /// It is connected, in this session.
    Connected(SessionId),
    /// It is looking for a server. Requests wait, and the session may well be alive.
    Disconnected,
    /// This session has ended, and its ephemerals and locks with it. A new one follows.
    Expired(SessionId),
    /// It is closed for good.
    Closed,
}

/// A client's state now and after each change, ending with [`SessionState::Closed`]. Made by
/// [`Client::states`](crate::Client::states). A reader 256 changes behind misses the oldest.
pub struct SessionStates(BoxStream<'static, SessionState>);

impl SessionStates {
    pub(crate) const BACKLOG: usize = 256;

    pub(crate) fn new(current: SessionState, changes: broadcast::Receiver<SessionState>) -> Self {
        let later = stream::unfold((current, changes), |(last, mut changes)| async move {
            if last == SessionState::Closed {
                return None;
            }
            loop {
                match changes.recv().await {
                    Ok(state) => return Some((state, (state, changes))),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        Self(stream::iter([current]).chain(later).fuse().boxed())
    }

    /// The next state. Cancelling loses none.
    pub async fn next(&mut self) -> Option<SessionState> {
        self.0.next().await
    }
}

impl Stream for SessionStates {
    type Item = SessionState;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<SessionState>> {
        self.0.poll_next_unpin(context)
    }
}

impl std::fmt::Debug for SessionStates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SessionStates").finish_non_exhaustive()
    }
}
