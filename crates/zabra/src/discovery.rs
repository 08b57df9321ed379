//! Finding the other replicas of a service, in place of listing them.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use zabra_consensus::{Listing, port_of};
use zabra_host::net::resolve;

use crate::NodeError;

/// Where a node finds the replicas that it forms an ensemble with. A `"name:port"` converts into [`Discovery::dns`].
///
/// It must list every replica that runs, this one included, whether or not that replica is ready. It may be late, and may
/// list replicas that are gone. But while an ensemble has data, it must never list enough blank replicas to found another
/// without also listing one of that ensemble's members.
#[derive(Clone, Debug)]
pub struct Discovery(Source);

#[derive(Clone, Debug)]
enum Source {
    Name(String),
    Function(Listing),
}

impl Discovery {
    /// The addresses that a name resolves to, as that of a headless service on Kubernetes or of a service in Compose does. `address`
    /// is the name and the peer port, such as `"replicas:2888"`.
    ///
    /// The node listens on that port at all its IPv4 addresses. For IPv6, give it a
    /// [`peer_listener`](crate::Builder::peer_listener) such as `"[::]:2888"`.
    pub fn dns(address: impl Into<String>) -> Self {
        Self(Source::Name(address.into()))
    }

    /// Whatever `list` returns: the `host:port` of each replica's peer port. It runs on the node's own tokio runtime, must not
    /// block, and has 10 s. The node needs a [`peer_listener`](crate::Builder::peer_listener).
    pub fn from_fn<Listed>(list: impl Fn() -> Listed + Send + Sync + 'static) -> Self
    where
        Listed: Future<Output = io::Result<Vec<String>>> + Send + 'static,
    {
        Self(Source::Function(Listing(Arc::new(move || list().boxed()))))
    }

    /// The listing, and where the node is to listen.
    pub(crate) fn into_listing(self, peer_listener: Option<String>) -> Result<(Listing, String), NodeError> {
        let name = match self.0 {
            Source::Name(name) => name.trim().to_owned(),
            Source::Function(listing) => {
                let missing = || NodeError::configuration("discovery by a function needs a peer listener");
                return Ok((listing, peer_listener.ok_or_else(missing)?));
            }
        };
        let malformed =
            || NodeError::configuration(format!("the name to discover, {name:?}, is not a name:port"));
        let port =
            port_of(&name).filter(|&port| port != 0 && !name.starts_with(':')).ok_or_else(malformed)?;
        let peer_listener = peer_listener.unwrap_or_else(|| format!("0.0.0.0:{port}"));
        // A replica would never answer at its address of the other family.
        let is_ipv6 = peer_listener.starts_with('[');
        let list = move || {
            let name = name.clone();
            async move {
                let resolved =
                    resolve(&name).await.map_err(|error| io::Error::other(format!("{name}: {error}")))?;
                Ok(resolved
                    .iter()
                    .filter(|address| address.is_ipv6() == is_ipv6)
                    .map(ToString::to_string)
                    .collect())
            }
            .boxed()
        };
        Ok((Listing(Arc::new(list)), peer_listener))
    }
}

impl From<&str> for Discovery {
    fn from(address: &str) -> Self {
        Self::dns(address)
    }
}

impl From<String> for Discovery {
    fn from(address: String) -> Self {
        Self::dns(address)
    }
}
