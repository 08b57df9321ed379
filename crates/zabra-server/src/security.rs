use std::collections::BTreeMap;
use std::fmt;

/// Who may connect, and who may do anything. The names in brackets are ZooKeeper's settings.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Security {
    /// The identities that no ACL binds, each a scheme and an id (`DigestAuthenticationProvider.superDigest`,
    /// `superUser`, `X509AuthenticationProvider.superUser`).
    pub super_users: Vec<zabra_types::Identity>,
    /// Whether ACLs bind nobody (`skipACL`).
    pub skip_acls: bool,
    /// The passwords of those who may log in with SASL DIGEST-MD5, by name.
    pub sasl_users: BTreeMap<String, String>,
    /// Whether a client that fails SASL may carry on as a stranger (`allowSaslFailedClients`).
    pub allow_failed_sasl: bool,
    /// The schemes that an ACL may name beside `world`, `auth`, `digest` and `ip` (`authProvider.*`).
    pub extra_schemes: Vec<String>,
    /// If there are any, a client over TCP must authenticate under one of these schemes before anything
    /// else (`enforce.auth.schemes`, `sessionRequireClientSASLAuth`).
    pub required_schemes: Vec<String>,
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security").field("required_schemes", &self.required_schemes).finish_non_exhaustive()
    }
}
