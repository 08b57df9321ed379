//! The identities that a connection starts with, and what they are worth.

use std::net::IpAddr;

use zabra_tree::Caller;
use zabra_types::Identity;

use crate::{Security, Settings};

pub(crate) fn ip_identity(address: IpAddr) -> Identity {
    Identity::new("ip", address.to_canonical().to_string())
}

/// A caller with no session yet, who has shown `identities` just by connecting.
pub(crate) fn newcomer(identities: Vec<Identity>, settings: &Settings) -> Caller {
    let Security { skip_acls, super_users, .. } = &settings.security;
    let is_super = *skip_acls || identities.iter().any(|held| super_users.contains(held));
    Caller { identities, is_super, enforces_quotas: settings.enforce_quotas, ..Caller::default() }
}

/// Whether `caller` has authenticated as far as the server requires.
pub(crate) fn is_admitted(caller: &Caller, Security { required_schemes, .. }: &Security) -> bool {
    required_schemes.is_empty()
        || caller.identities.iter().any(|held| required_schemes.contains(&held.scheme))
}

/// The answer to whoAmI, which shows no password hash.
pub(crate) fn public_identities(caller: &Caller, security: &Security) -> Vec<Identity> {
    let public = |held: &Identity| match held.id.split_once(':') {
        Some((user, _hash)) if held.scheme == "digest" => Identity::new("digest", user),
        _ => held.clone(),
    };
    let is_super = caller.identities.iter().any(|held| security.super_users.contains(held));
    caller.identities.iter().map(public).chain(is_super.then(|| Identity::new("super", ""))).collect()
}
