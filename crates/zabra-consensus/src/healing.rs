//! Whether the other members can give this one its data again.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use zabra_host::time::{sleep, timeout};
use zabra_proto::RenewRequest;
use zabra_store::{DataDirectory, StoreError};

use crate::membership::address_book::AddressBook;
use crate::transport::peers::{Lane, Peers};
use crate::{Config, Failure, Member};

/// How long a member with damaged files waits for the others to show a quorum.
const HEALING_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) async fn peers_can_heal(
    config: &Config,
    directory: &DataDirectory,
    damage: &StoreError,
) -> Result<bool, Failure> {
    if config.secret.is_none() || config.members.is_empty() {
        return Ok(false);
    }
    let address_book = AddressBook::new(directory.addresses());
    // A claim may add to the addresses during the search.
    let others = || {
        let known = address_book.members().unwrap_or_default().into_iter();
        let members = known.chain(config.members.iter().map(Member::to_record));
        let others = members.filter(|member| member.id != config.id).map(|member| (member.id, member));
        others.collect::<BTreeMap<_, _>>().into_values()
    };
    let is_shown_wrong = directory.is_distrusted()?;
    if others().count() == 0 && !is_shown_wrong {
        return Ok(false);
    }
    tracing::warn!("{damage}; looking for a quorum among the other members");
    let peers = Peers::new(config)?;
    let leads_a_quorum = async |record: zabra_proto::Member| {
        let Ok(peer_info) = peers.greet(&record).await else { return false };
        let record = zabra_proto::Member { ensemble: peer_info.ensemble, ..record };
        peers.connect(peer_info.raft_id, &record, Lane::Control).renew(RenewRequest::default()).await.is_ok()
    };
    let search = async {
        while !join_all(others().map(&leads_a_quorum)).await.contains(&true) {
            sleep(HEALING_PATIENCE / 200).await;
        }
    };
    Ok(timeout(HEALING_PATIENCE, search).await.is_ok())
}
