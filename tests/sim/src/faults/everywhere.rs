//! Slowness that strikes all members alike, so that no other leader would do better.

use std::time::Duration;

use super::striker::Striker;
use crate::effects::{Effect, LinkFault, MemberFault};
use crate::trace::{self, SERVED_TOO_SLOWLY};
use crate::world::executor::{now, wait};

/// Longer than a follower lets its leader be late.
const DURATION: Duration = Duration::from_secs(8);

pub(super) async fn slow_down(mut it: Striker) -> Option<()> {
    it.is_all_well().then_some(())?;
    let cluster = it.cluster;
    let effects = &cluster.effects;
    effects.reserved_until.set(now() + DURATION);
    let complaints_before = trace::times_reached(SERVED_TOO_SLOWLY);
    let on_every_link = |fault| -> Vec<Effect> {
        let pairs = cluster.members().flat_map(|from| cluster.members().map(move |to| (from, to)));
        pairs.filter(|(from, to)| from != to).map(|(from, to)| Effect::Link(from, to, fault)).collect()
    };
    match it.random.u8(..3) {
        0 => {
            effects
                .hold(
                    &on_every_link(LinkFault::Delay(Duration::from_millis(it.random.u64(20..200)))),
                    DURATION,
                )
                .await
        }
        1 => {
            effects
                .hold(&on_every_link(LinkFault::BytesPerSecond(1 << it.random.u8(14..=16))), DURATION)
                .await
        }
        _ => {
            let stall = Duration::from_millis(it.random.u64(200..500));
            let disks: Vec<Effect> =
                cluster.members().map(|member| Effect::Member(member, MemberFault::HungDisk)).collect();
            for _ in 0..DURATION.as_secs() {
                effects.hold(&disks, stall).await;
                wait(Duration::from_secs(1) - stall).await;
            }
        }
    }
    if trace::times_reached(SERVED_TOO_SLOWLY) != complaints_before {
        trace::violate(
            "stable-leader",
            format!("by {:.3?}, a follower blamed its leader for what slowed all alike", now()),
        );
    }
    Some(())
}
