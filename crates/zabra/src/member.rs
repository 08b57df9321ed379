/// One member of an ensemble. `(1, "host:2888")` converts into a voting one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    id: u64,
    address: String,
    is_observer: bool,
    second_port: Option<u16>,
    client_address: Option<String>,
}

impl Member {
    /// A voting member whose peer port is at `address`, a `host:port`.
    pub fn new(id: u64, address: impl Into<String>) -> Self {
        Self { id, address: address.into(), is_observer: false, second_port: None, client_address: None }
    }

    /// The member that a `server.N` line of a `zoo.cfg` describes.
    pub fn from_line(id: u64, line: &crate::ServerLine) -> Self {
        let (address, client_address) =
            (format!("{}:{}", line.host, line.peer_port), line.published_client_address());
        Self { id, address, is_observer: line.is_observer, second_port: line.second_port, client_address }
    }

    /// Makes it serve reads and watches without voting.
    #[must_use]
    pub fn observer(mut self) -> Self {
        self.is_observer = true;
        self
    }

    /// Sets the election port shown for it in `/zookeeper/config`. Nothing listens there, but Curator
    /// cannot read a line without one.
    #[must_use]
    pub fn second_port(mut self, port: u16) -> Self {
        self.second_port = Some(port);
        self
    }

    /// Publishes in `/zookeeper/config` where clients reach it. Curator then connects there instead of
    /// where it was told to, so every client must be able to.
    #[must_use]
    pub fn client_address(mut self, address: impl Into<String>) -> Self {
        self.client_address = Some(address.into());
        self
    }

    /// Its id.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The `host:port` of its peer port.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether it serves without voting.
    pub fn is_observer(&self) -> bool {
        self.is_observer
    }

    /// Its peer port, if the address has one.
    pub(crate) fn port(&self) -> Option<u16> {
        self.address.rsplit_once(':').filter(|(host, _)| !host.is_empty())?.1.parse().ok()
    }

    pub(crate) fn check_address(&self) -> Result<(), String> {
        let is_plain = !self.address.contains(|c: char| c.is_whitespace() || c.is_control() || c == ';');
        let complaint = || format!("member {}'s address {:?} is not a host:port", self.id, self.address);
        self.port().filter(|_| is_plain).map(drop).ok_or_else(complaint)
    }

    pub(crate) fn to_consensus(&self) -> zabra_consensus::Member {
        let details = zabra_server::details(&self.address, self.second_port, self.client_address.as_deref());
        zabra_consensus::Member {
            id: self.id,
            address: self.address.clone(),
            details,
            is_observer: self.is_observer,
        }
    }

    pub(crate) fn from_consensus(member: &zabra_consensus::Member) -> Self {
        let (second_port, client_address) = match member.details.split_once(';') {
            Some((second_port, client_address)) => (second_port, Some(client_address.to_owned())),
            None => (&*member.details, None),
        };
        let second_port = zabra_consensus::port_of(second_port);
        Self {
            id: member.id,
            address: member.address.clone(),
            is_observer: member.is_observer,
            second_port,
            client_address,
        }
    }

    pub(crate) fn published_client_address(&self) -> Option<&str> {
        self.client_address.as_deref()
    }
}

/// Its line in `/zookeeper/config`, such as `server.1=a:2888:3888:participant`.
impl std::fmt::Display for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&zabra_server::server_line(&self.to_consensus()))
    }
}

impl<A: Into<String>> From<(u64, A)> for Member {
    fn from((id, address): (u64, A)) -> Self {
        Self::new(id, address)
    }
}
