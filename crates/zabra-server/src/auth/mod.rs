//! Who a connection is, and how it comes to be more.

pub(crate) mod sasl;
pub(crate) mod security;

use std::net::IpAddr;

use base64::Engine;
use bytes::Bytes;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use zabra_tree::Caller;
use zabra_types::{Code, Identity, Response};

use crate::request::pipeline::Pipeline;
use crate::{Security, Settings};

/// Identities travel with every write, so there is a limit to what one connection may gather.
const MAX_IDENTITY_BYTES: usize = 64 << 10;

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

impl Pipeline {
    /// Handles an auth request.
    pub(crate) fn authenticate(
        &mut self,
        scheme: &str,
        credential: &[u8],
        security: &Security,
    ) -> Result<(), Code> {
        if scheme != "digest" {
            // An address or a certificate is an identity from the start.
            let is_held = self.caller.identities.iter().any(|held| held.scheme == scheme && scheme != "sasl");
            return if is_held { Ok(()) } else { Err(Code::AuthFailed) };
        }
        let user = credential.split(|&byte| byte == b':').next().unwrap_or_default();
        let hash =
            base64::engine::general_purpose::STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, credential));
        self.add_identity(
            Identity::new("digest", format!("{}:{hash}", String::from_utf8_lossy(user))),
            security,
        )
    }

    /// Handles one step of a SASL exchange.
    pub(crate) fn continue_sasl(&mut self, token: &[u8], security: &Security) -> Response {
        if security.sasl_users.is_empty() {
            return Response::SaslToken(None);
        }
        let step = match self.sasl_nonce.take() {
            None => sasl::challenge().map(|(nonce, challenge)| {
                self.sasl_nonce = Some(nonce);
                challenge
            }),
            Some(nonce) => sasl::verify(token, &nonce, &security.sasl_users).and_then(|(user, proof)| {
                self.add_identity(Identity::new("sasl", user), security).ok().map(|()| proof)
            }),
        };
        let is_required = security.required_schemes.iter().any(|scheme| scheme == "sasl");
        match step {
            Some(token) => Response::SaslToken(Some(Bytes::from(token))),
            None if is_required => Response::SaslFailed(Code::AuthRequired),
            None if security.allow_failed_sasl => Response::SaslToken(None),
            None => Response::SaslFailed(Code::AuthFailed),
        }
    }

    fn add_identity(&mut self, identity: Identity, security: &Security) -> Result<(), Code> {
        let Caller { identities, is_super, .. } = &mut self.caller;
        if !identities.contains(&identity) {
            if identities.iter().chain([&identity]).map(|held| held.id.len()).sum::<usize>()
                > MAX_IDENTITY_BYTES
            {
                return Err(Code::AuthFailed);
            }
            *is_super |= security.super_users.contains(&identity);
            identities.push(identity);
        }
        Ok(())
    }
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
