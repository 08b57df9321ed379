//! Who a connection is, and how it comes to be more.

mod identities;
mod login;
mod sasl;

pub(crate) use identities::{ip_identity, is_admitted, newcomer, public_identities};
pub(crate) use login::{authenticate, continue_sasl};
