//! What a node tells its host of itself and of its ensemble.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use zabra_host::task::{Spawner, Task};
use zabra_host::time::sleep;
use zabra_server::Server;

use crate::handle::{Ending, Servers};
use crate::{Health, Member, MemberRole, NodeError};

/// How often a node's health is looked at. Every other change is told at once.
const HEALTH_INTERVAL: Duration = Duration::from_millis(200);

/// A change in a node or in its ensemble. Each one gives the new state, and replaces the last of its kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeEvent {
    /// The members of the ensemble, in order of id. There are none until this node has joined one.
    Members(Vec<Member>),
    /// The id of the leader, if this node knows of one.
    Leader(Option<u64>),
    /// This node's part.
    Role(MemberRole),
    /// What is wrong with this node's disk or data, and which members are silent.
    Health(Health),
    /// Whether this node is in touch with a quorum and up to date.
    Ready(bool),
    /// This node has stopped, and why if it has failed. It is the last event.
    Stopped(Result<(), NodeError>),
}

/// A stream of a node's [events](NodeEvent). Made by [`Node::events`](crate::Node::events).
#[must_use = "a stream does nothing unless it is polled"]
pub struct NodeEvents {
    events: BoxStream<'static, NodeEvent>,
    _reporter: Task<Option<()>>,
}

impl NodeEvents {
    pub(crate) fn new(servers: Servers, spawner: &Spawner, ending: Ending) -> Self {
        let (sender, mut receiver) = mpsc::channel(1);
        let last = stream::once(async move { NodeEvent::Stopped(ending.outcome().await) });
        let events = stream::poll_fn(move |context| receiver.poll_recv(context)).chain(last).fuse().boxed();
        Self { events, _reporter: spawner.spawn(report(servers, sender)) }
    }

    /// The next event, or `None` after [`NodeEvent::Stopped`]. Cancelling loses none.
    pub async fn next(&mut self) -> Option<NodeEvent> {
        self.events.next().await
    }
}

impl Stream for NodeEvents {
    type Item = NodeEvent;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<NodeEvent>> {
        self.events.poll_next_unpin(context)
    }
}

impl fmt::Debug for NodeEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeEvents").finish_non_exhaustive()
    }
}

fn state_of(server: &Server) -> [NodeEvent; 5] {
    let view = server.consensus().view().borrow().clone();
    [
        NodeEvent::Members(view.members().iter().map(Member::from_consensus).collect()),
        NodeEvent::Leader(view.leader_id()),
        NodeEvent::Role(server.role()),
        NodeEvent::Health(server.consensus().health()),
        NodeEvent::Ready(*server.serving().borrow()),
    ]
}

/// Sends whatever differs from what it last sent, so a slow reader skips states and nothing piles up.
async fn report(mut servers: Servers, sender: mpsc::Sender<NodeEvent>) -> Option<()> {
    let mut told: [Option<NodeEvent>; 5] = Default::default();
    loop {
        let server = servers.borrow_and_update().clone();
        let mut view = server.consensus().view();
        let mut serving = server.serving();
        let state = state_of(&server);
        // A server that has been replaced must be free to go, however long the reader takes.
        drop(server);
        for (event, told) in state.into_iter().zip(&mut told) {
            if told.replace(event.clone()).as_ref() != Some(&event) {
                sender.send(event).await.ok()?;
            }
        }
        tokio::select! {
            changed = servers.changed() => changed.ok()?,
            _ = view.changed() => {}
            _ = serving.changed() => {}
            () = sleep(HEALTH_INTERVAL) => {}
        }
    }
}
