//! How a connection proves further identities.

use base64::Engine;
use bytes::Bytes;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use zabra_tree::Caller;
use zabra_types::{Code, Identity, Response};

use crate::Security;
use crate::auth::sasl;

/// Identities travel with every write, so there is a limit to what one connection may gather.
const MAX_IDENTITY_BYTES: usize = 64 << 10;

/// Handles an auth request.
pub(crate) fn authenticate(
    caller: &mut Caller,
    scheme: &str,
    credential: &[u8],
    security: &Security,
) -> Result<(), Code> {
    if scheme != "digest" {
        // An address or a certificate is an identity from the start.
        let is_held = caller.identities.iter().any(|held| held.scheme == scheme && scheme != "sasl");
        return if is_held { Ok(()) } else { Err(Code::AuthFailed) };
    }
    let user = credential.split(|&byte| byte == b':').next().unwrap_or_default();
    let hash =
        base64::engine::general_purpose::STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, credential));
    add_identity(
        caller,
        Identity::new("digest", format!("{}:{hash}", String::from_utf8_lossy(user))),
        security,
    )
}

/// Handles one step of a SASL exchange. `sasl_nonce` keeps the challenge from one step to the next.
pub(crate) fn continue_sasl(
    caller: &mut Caller,
    sasl_nonce: &mut Option<String>,
    token: &[u8],
    security: &Security,
) -> Response {
    if security.sasl_users.is_empty() {
        return Response::SaslToken(None);
    }
    let step = match sasl_nonce.take() {
        None => sasl::challenge().map(|(nonce, challenge)| {
            *sasl_nonce = Some(nonce);
            challenge
        }),
        Some(nonce) => sasl::verify(token, &nonce, &security.sasl_users).and_then(|(user, proof)| {
            add_identity(caller, Identity::new("sasl", user), security).ok().map(|()| proof)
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

fn add_identity(caller: &mut Caller, identity: Identity, security: &Security) -> Result<(), Code> {
    let Caller { identities, is_super, .. } = caller;
    if !identities.contains(&identity) {
        if identities.iter().chain([&identity]).map(|held| held.id.len()).sum::<usize>() > MAX_IDENTITY_BYTES
        {
            return Err(Code::AuthFailed);
        }
        *is_super |= security.super_users.contains(&identity);
        identities.push(identity);
    }
    Ok(())
}
