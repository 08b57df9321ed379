//! How a connection gains identities.

use std::net::IpAddr;

use base64::Engine;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use zabra_tree::Caller;
use zabra_types::{Code, Identity};

use crate::Settings;

/// Identities travel with every write, so there is a limit to what one connection may gather.
const MAX_IDENTITY_BYTES: usize = 64 << 10;

pub(crate) fn ip_identity(address: IpAddr) -> Identity {
    Identity::new("ip", address.to_canonical().to_string())
}

/// Handles an auth request.
pub(crate) fn authenticate(
    caller: &mut Caller,
    scheme: &str,
    credential: &[u8],
    settings: &Settings,
) -> Result<(), Code> {
    match scheme {
        // A connection has its address as an identity from the start.
        "ip" => Ok(()),
        "digest" => {
            let user = credential.split(|&byte| byte == b':').next().unwrap_or_default();
            let hash = base64::engine::general_purpose::STANDARD
                .encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, credential));
            let id = format!("{}:{hash}", String::from_utf8_lossy(user));
            caller.is_super |= settings.super_digest.as_ref() == Some(&id);
            add_identity(caller, Identity::new("digest", id))
        }
        _ => Err(Code::AuthFailed),
    }
}

pub(crate) fn add_identity(caller: &mut Caller, identity: Identity) -> Result<(), Code> {
    if !caller.identities.contains(&identity) {
        if caller.identities.iter().chain([&identity]).map(|held| held.id.len()).sum::<usize>()
            > MAX_IDENTITY_BYTES
        {
            return Err(Code::AuthFailed);
        }
        caller.identities.push(identity);
    }
    Ok(())
}

/// The answer to whoAmI, which shows no password hash.
pub(crate) fn public_identities(caller: &Caller) -> Vec<Identity> {
    let public = |held: &Identity| match held.id.split_once(':') {
        Some((user, _hash)) if held.scheme == "digest" => Identity::new("digest", user),
        _ => held.clone(),
    };
    caller.identities.iter().map(public).chain(caller.is_super.then(|| Identity::new("super", ""))).collect()
}
