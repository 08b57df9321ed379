//! Joins a client to a node in the same process, and to another member for as long as that node is cut off.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use zabra_client::transport::{DialError, Dialed, Dialer, dial_over};
use zabra_host::time::sleep;
use zabra_server::{Refusal, Server};
use zabra_types::Inbox;
use zabra_wire::ConnectRequest;

use crate::handle::{Servers, until_serving};

/// How long a session stays away after its node has begun to serve again, in case that does not last.
const HOMECOMING_DELAY: Duration = Duration::from_secs(2);

pub(crate) struct NodeDialer {
    servers: Servers,
    /// Whether the last attempt was with the client's own node, and came to nothing.
    has_failed_at_home: bool,
}

impl NodeDialer {
    pub(crate) fn new(servers: Servers) -> Self {
        Self { servers, has_failed_at_home: false }
    }
}

impl Dialer for NodeDialer {
    /// Its own node, and whichever other member answers first.
    fn servers(&self) -> usize {
        2
    }

    fn dial(
        &mut self,
        request: ConnectRequest,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'_, Result<Dialed, DialError>> {
        Box::pin(async move {
            let server = self.servers.borrow().clone();
            if std::mem::take(&mut self.has_failed_at_home) {
                return dial_away(&server, self.servers.clone(), request, inbox).await;
            }
            // Set first, because an attempt that takes too long is simply dropped.
            self.has_failed_at_home = true;
            let dialed = dial_at_home(&server, request, inbox).await;
            self.has_failed_at_home = matches!(dialed, Err(DialError::Failed(_)));
            dialed
        })
    }
}

async fn dial_at_home(
    server: &Server,
    request: ConnectRequest,
    inbox: Arc<dyn Inbox>,
) -> Result<Dialed, DialError> {
    match server.connect_in_process(&request, inbox).await {
        Ok((response, line, running)) => {
            Ok(Dialed { response, line, running: running.map(|()| "the node hung up".to_owned()).boxed() })
        }
        Err(Refusal::Expired) => Err(DialError::Expired),
        Err(Refusal::Unavailable) => {
            Err(DialError::Failed("the node is not in touch with a quorum".to_owned()))
        }
    }
}

async fn dial_away(
    server: &Server,
    mut servers: Servers,
    request: ConnectRequest,
    inbox: Arc<dyn Inbox>,
) -> Result<Dialed, DialError> {
    let mut serving = server.serving();
    let was_serving = *serving.borrow();
    let opened = tokio::select! {
        opened = server.consensus().open_tunnel() => opened,
        _ = serving.wait_for(|&is_serving| is_serving), if !was_serving => Err(std::io::Error::other("the node is back")),
    };
    let (tunnel, member) =
        opened.map_err(|error| DialError::Failed(format!("no other member takes the session: {error}")))?;
    let Dialed { response, line, running } =
        dial_over(tunnel, format!("member {member}"), request, inbox).await?;
    tracing::info!("the session {:#x} has moved to member {member}", response.session);
    let homecoming = async move {
        loop {
            until_serving(&mut servers).await;
            sleep(HOMECOMING_DELAY).await;
            if *servers.borrow().serving().borrow() {
                return "its own node serves again".to_owned();
            }
        }
    };
    let running =
        futures_util::future::select(running, homecoming.boxed()).map(|ended| ended.factor_first().0);
    Ok(Dialed { response, line, running: running.boxed() })
}
