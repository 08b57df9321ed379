//! What the faults have in common.

use crate::nemesis::Nemesis;
use crate::shim::Loss;

/// What a fault did, or `None` if it found nothing to strike.
pub(super) type Strike = anyhow::Result<Option<String>>;

/// Members by their `myid`.
pub(super) fn ids(members: &[usize]) -> String {
    members.iter().map(|member| (member + 1).to_string()).collect::<Vec<String>>().join(",")
}

/// Returns how many changes were not synced.
pub(super) fn cut_power(nemesis: &mut Nemesis<'_>, victims: &[usize]) -> anyhow::Result<usize> {
    nemesis.kill(victims);
    let loss = if nemesis.random.bool() { Loss::Total } else { Loss::Partial };
    let mut at_stake = 0;
    for &victim in victims {
        at_stake += nemesis.cluster.disks[victim].lose_power(loss, &mut nemesis.random)?;
    }
    Ok(at_stake)
}

pub(super) fn wipe_member(nemesis: &mut Nemesis<'_>, victim: usize) -> anyhow::Result<()> {
    nemesis.kill(&[victim]);
    nemesis.conditions[victim].has_lost_data = true;
    nemesis.cluster.wipe(victim)
}
