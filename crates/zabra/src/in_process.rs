//! Joins a client to a node in the same process.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use zabra_client::transport::{DialError, Dialed, Dialer};
use zabra_server::{Refusal, Server};
use zabra_types::Inbox;
use zabra_wire::ConnectRequest;

pub(crate) struct NodeDialer(pub(crate) watch::Receiver<Arc<Server>>);

impl Dialer for NodeDialer {
    fn servers(&self) -> usize {
        1
    }

    fn dial(
        &mut self,
        request: ConnectRequest,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'_, Result<Dialed, DialError>> {
        Box::pin(async move {
            let unavailable = || DialError::Failed("the node is not in touch with a quorum".to_owned());
            let server = self.0.borrow().clone();
            match server.connect_in_process(&request, inbox).await {
                Ok((response, line, running)) => Ok(Dialed {
                    response,
                    line,
                    running: running.map(|()| "the node hung up".to_owned()).boxed(),
                }),
                Err(Refusal::Expired) => Err(DialError::Expired),
                Err(Refusal::Unavailable) => Err(unavailable()),
            }
        })
    }
}
