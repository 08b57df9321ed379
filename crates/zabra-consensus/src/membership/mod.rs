//! Who the members are: founding an ensemble, joining one, and changing its members and its version.

pub(crate) mod address_book;
pub(crate) mod bootstrap;
pub(crate) mod bootstrap_snapshot;
pub(crate) mod changes;
pub(crate) mod claims;
pub(crate) mod edits;
pub(crate) mod epoch;
pub(crate) mod founder;
pub(crate) mod founding;
pub(crate) mod joining;
pub(crate) mod line_keeper;
pub(crate) mod own_lines;
pub(crate) mod pledge;
pub(crate) mod reconcile;
pub(crate) mod replicas;
pub(crate) mod roll;
pub(crate) mod rules;
pub(crate) mod seats;
pub(crate) mod steward;
pub(crate) mod upgrade;
