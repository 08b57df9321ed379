//! A checked description of a node.

#[cfg(feature = "tls")]
use std::sync::Arc;

use zabra_consensus::Config;
use zabra_server::Settings;

pub(crate) struct Plan {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) peer_listener: Option<String>,
    pub(crate) client_listener: Option<String>,
    pub(crate) http_listener: Option<String>,
    pub(crate) is_http_optional: bool,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Arc<zabra_server::ClientTls>>,
    pub(crate) threads: usize,
}
