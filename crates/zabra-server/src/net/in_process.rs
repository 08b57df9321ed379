//! A client in the same process: no socket and no encoding, and a read is answered on the caller's thread.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use zabra_consensus::Admission;
use zabra_types::{Inbox, Line, Request};
use zabra_wire::{ConnectRequest, ConnectResponse};

use crate::auth;
use crate::net::connection::Connection;
use crate::request::call::Call;
use crate::request::pipeline::Blocked;
use crate::request::queue_ticket::QueueTicket;
use crate::request::reply_sink::ReplySink;
use crate::session::handshake::{self, Attachment, Refusal};
use crate::{Replica, Server};

struct DirectLine {
    link: Arc<Connection>,
    replica: Arc<Replica>,
}

impl DirectLine {
    fn advance(&self, call: Option<Call>, admission: Option<Admission<'_>>) -> Blocked {
        let state = self.replica.state.read();
        let mut pipeline = self.link.pipeline.lock();
        pipeline.waiting.extend(call);
        pipeline.advance(&self.link, &self.replica, &state, admission)
    }

    /// Starts the requests that could not be started when they were sent, until the connection ends.
    async fn run(self: Arc<Self>, _attachment: Attachment) {
        let mut place = QueueTicket::new(&self.replica.proposals);
        loop {
            let blocked = self.advance(None, place.take_admission());
            place.keep_if(blocked == Blocked::ProposalQueue);
            match blocked {
                Blocked::Closed => return,
                Blocked::Turn => zabra_host::task::yield_now().await,
                Blocked::Idle | Blocked::ProposalQueue | Blocked::Backlog | Blocked::Pending => {
                    tokio::select! {
                        () = place.reach_head() => {}
                        () = self.link.wake.notified() => {}
                    }
                }
            }
        }
    }
}

impl Line for DirectLine {
    fn send(&self, xid: i32, request: Request) {
        self.link.traffic.count_requests(1);
        self.replica.traffic.count_requests(1);
        if matches!(
            self.advance(Some(Call { xid, request: Ok(request) }), None),
            Blocked::ProposalQueue | Blocked::Turn | Blocked::Closed
        ) {
            self.link.wake.notify_one();
        }
    }
}

impl Server {
    /// Attaches a client in this process, which to ACLs is at 127.0.0.1. The future must run for as long as
    /// the connection is wanted, and ends when the server ends the connection.
    pub async fn connect_in_process(
        &self,
        request: &ConnectRequest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<(ConnectResponse, Arc<dyn Line>, impl Future<Output = ()> + Send + use<>), Refusal> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let identities = vec![auth::ip_identity(address.ip())];
        let attached = self.attach(request, address, identities, ReplySink::InProcess(inbox)).await?;
        let (response, (attachment, _)) = (handshake::response(request, Some(&attached)), attached);
        let line = Arc::new(DirectLine { link: attachment.link.clone(), replica: self.replica.clone() });
        Ok((response, line.clone(), line.run(attachment)))
    }
}
