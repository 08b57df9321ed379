//! Faults of the links between members. Clients can always reach every member.

use std::time::Duration;

use super::strike::{Strike, ids};
use crate::nemesis::Nemesis;

/// Cuts a minority off from the majority.
pub(super) fn partition(nemesis: &mut Nemesis<'_>) -> Strike {
    let members = nemesis.line_up();
    let (minority, majority) = members.split_at(nemesis.random.usize(1..=members.len() / 2));
    nemesis.cluster.ensemble.links.separate(minority, majority);
    Ok(Some(format!("{} | {}", ids(minority), ids(majority))))
}

/// Two halves that each make a majority with the one member that both can reach.
pub(super) fn bridge(nemesis: &mut Nemesis<'_>) -> Strike {
    let members = nemesis.line_up();
    let (left, rest) = members.split_at(members.len() / 2);
    let (middle, right) = rest.split_at(1);
    nemesis.cluster.ensemble.links.separate(left, right);
    Ok(Some(format!("{} - {} - {}", ids(left), ids(middle), ids(right))))
}

pub(super) fn one_way(nemesis: &mut Nemesis<'_>) -> Strike {
    let (members, way) = (nemesis.line_up(), nemesis.random.usize(..4));
    let (victim, network) = (members[0], &nemesis.cluster.ensemble.links);
    for &other in &members[1..] {
        match way {
            0 => network.silence(victim, other),
            1 => network.silence(other, victim),
            2 => network.block_calls(victim, other),
            _ => network.block_calls(other, victim),
        }
    }
    Ok(Some(format!("{} {}", ids(&[victim]), ["is mute", "is deaf", "cannot call", "cannot be called"][way])))
}

pub(super) fn delay(nemesis: &mut Nemesis<'_>) -> Strike {
    let (victims, most_ms) = (nemesis.victims(), [20, 100, 400][nemesis.random.usize(..3)]);
    for &victim in &victims {
        for other in nemesis.cluster.all() {
            let one_way = Duration::from_millis(nemesis.random.u64(most_ms / 4..=most_ms));
            nemesis.cluster.ensemble.links.delay(victim, other, one_way);
            nemesis.cluster.ensemble.links.delay(other, victim, one_way);
        }
    }
    Ok(Some(format!("up to {most_ms} ms around {}", ids(&victims))))
}

/// Cuts connections again and again, under a delay that keeps messages on their way.
pub(super) fn reset(nemesis: &mut Nemesis<'_>) -> Strike {
    let members = nemesis.cluster.all();
    let links = || members.iter().flat_map(|&caller| members.iter().map(move |&callee| (caller, callee)));
    links().for_each(|(caller, callee)| {
        nemesis.cluster.ensemble.links.delay(caller, callee, Duration::from_millis(30))
    });
    let mut cut = 0;
    for _ in 0..8 {
        nemesis.wait(350);
        for (caller, callee) in links().filter(|_| nemesis.random.bool()) {
            cut += nemesis.cluster.ensemble.links.cut_connections(caller, callee);
        }
    }
    Ok((cut > 0).then(|| format!("{cut} connections")))
}
