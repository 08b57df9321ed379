//! A client in the same process: no socket and no encoding, and a read is answered on the caller's thread.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use zabra_consensus::Admission;
use zabra_types::{Inbox, Line, Request};
use zabra_wire::{ConnectRequest, ConnectResponse};

use crate::call::Call;
use crate::handshake::{self, Attachment, Refusal};
use crate::link::Link;
use crate::outlet::Outlet;
use crate::pipeline::Holdup;
use crate::place::Place;
use crate::{Replica, Server, auth};

struct DirectLine {
    link: Arc<Link>,
    replica: Arc<Replica>,
}

impl DirectLine {
    fn advance(&self, call: Option<Call>, admission: Option<Admission<'_>>) -> Holdup {
        let state = self.replica.state.read();
        let mut pipeline = self.link.pipeline.lock();
        pipeline.waiting.extend(call);
        pipeline.advance(&self.link, &self.replica, &state, admission)
    }

    /// Starts the requests that could not be started when they were sent, until the connection ends.
    async fn run(self: Arc<Self>, _attachment: Attachment) {
        let mut place = Place::new(&self.replica.outbox);
        loop {
            let holdup = self.advance(None, place.take_admission());
            place.keep_if(holdup == Holdup::Outbox);
            match holdup {
                Holdup::Closed => return,
                Holdup::Turn => zabra_host::task::yield_now().await,
                Holdup::Idle | Holdup::Outbox | Holdup::Backlog | Holdup::Pending => tokio::select! {
                    () = place.reach_head() => {}
                    () = self.link.wake.notified() => {}
                },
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
            Holdup::Outbox | Holdup::Turn | Holdup::Closed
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
        let attached = self.attach(request, address, identities, Outlet::InProcess(inbox)).await?;
        let (response, (attachment, _)) = (handshake::response(request, Some(&attached)), attached);
        let line = Arc::new(DirectLine { link: attachment.link.clone(), replica: self.replica.clone() });
        Ok((response, line.clone(), line.run(attachment)))
    }
}
