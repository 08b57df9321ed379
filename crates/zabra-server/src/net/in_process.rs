//! A client in the same process: no socket and no encoding, and a read is answered on the caller's thread.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use zabra_consensus::Admission;
use zabra_types::{Identity, Inbox, Line, Reply, Request, WatchEvent};
use zabra_wire::{ConnectRequest, ConnectResponse};

use crate::auth;
use crate::replica::connection::Connection;
use crate::request::call::Call;
use crate::request::pipeline::Blocked;
use crate::request::queue_ticket::QueueTicket;
use crate::request::reply_sink::ReplySink;
use crate::session::handshake::{self, Attachment, Refusal};
use crate::{Replica, Server};

/// Who an in-process client is to ACLs, before it authenticates.
pub(super) fn identities() -> Vec<Identity> {
    vec![auth::ip_identity(Ipv4Addr::LOCALHOST.into())]
}

struct DirectLine {
    connection: Arc<Connection>,
    replica: Arc<Replica>,
}

impl DirectLine {
    fn advance(&self, call: Option<Call>, admission: Option<Admission<'_>>) -> Blocked {
        self.replica.advance(&self.connection, call.into_iter(), admission).0
    }

    /// Starts the requests that could not be started when they were sent, until the connection ends.
    async fn run(self: Arc<Self>, _attachment: Attachment) {
        let mut ticket = QueueTicket::new(&self.replica.proposals);
        loop {
            let blocked = self.advance(None, ticket.take_admission());
            ticket.keep_if(blocked == Blocked::ProposalQueue);
            match blocked {
                Blocked::Closed => return,
                Blocked::Turn => zabra_host::task::yield_now().await,
                Blocked::Idle | Blocked::ProposalQueue | Blocked::Backlog | Blocked::Pending => {
                    tokio::select! {
                        () = ticket.reach_head() => {}
                        () = self.connection.wake.notified() => {}
                    }
                }
            }
        }
    }
}

impl Line for DirectLine {
    fn send(&self, xid: i32, request: Request) {
        if matches!(
            self.advance(Some(Call { xid, request: Ok(request) }), None),
            Blocked::ProposalQueue | Blocked::Turn | Blocked::Closed
        ) {
            self.connection.wake.notify_one();
        }
    }
}

/// For a connection whose replies nobody wants.
struct Deaf;

impl Inbox for Deaf {
    fn reply(&self, _: Reply) {}
    fn event(&self, _: &WatchEvent) {}
}

impl Server {
    /// Takes over the session that `request` resumes and closes it. Says whether it is known to be over.
    pub async fn end_session(&self, request: &ConnectRequest) -> bool {
        if let Ok((_, line, running)) = self.connect_in_process(request, Arc::new(Deaf)).await {
            line.send(1, Request::CloseSession);
            running.await;
        }
        let tree = self.replica.tree();
        self.is_serving() && !tree.is_blank() && tree.session(request.session).is_none()
    }

    /// Attaches a client in this process, which to ACLs is at 127.0.0.1. The future must run for as long as
    /// the connection is wanted, and ends when the server ends the connection.
    pub async fn connect_in_process(
        &self,
        request: &ConnectRequest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<(ConnectResponse, Arc<dyn Line>, impl Future<Output = ()> + Send + use<>), Refusal> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let attached = self.attach(request, address, identities(), ReplySink::InProcess(inbox)).await?;
        let response = handshake::response(request, Some(&attached));
        let (attachment, _) = attached;
        let line =
            Arc::new(DirectLine { connection: attachment.connection.clone(), replica: self.replica.clone() });
        Ok((response, line.clone(), self.turns.clone().run(line.run(attachment))))
    }
}
