//! Faults of disks. Those that destroy data strike only while a majority keeps its own.

use std::path::Path;
use std::time::Duration;

use zabra::{Client, Code, CreateMode};
use zabra_checks::workloads::NEED_EXTENSIONS;
use zabra_host::time::timeout;

use super::striker::{CALM, Striker};
use crate::cluster::{DATA_DIR, LOG_DIR, client_address};
use crate::effects::{Effect, MemberFault};
use crate::logs;
use crate::probe::write_through;
use crate::trace::{self, OLDER_COPY_NOTICED};
use crate::world::disk::{self, Call, Image, Mishap};
use crate::world::executor::{now, wait};
use crate::world::machine::MachineId;
use crate::world::process;

/// One call fails. Half of the time the power goes soon afterwards, which shows what had reached the disk.
pub(super) async fn fail_a_call(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    let armed =
        (Mishap::Error(it.random.choice([Call::Read, Call::Write, Call::Sync])?), it.random.u32(..20));
    trace::say(format!("  arms {armed:?} on {victim}"));
    disk::change(victim, |disk| disk.armed = Some(armed));
    wait(Duration::from_millis(it.random.u64(500..2500))).await;
    if it.random.bool() && !it.cluster.effects.is_frozen() && it.cluster.effects.reserved_until.get() < now()
    {
        trace::say(format!("  cuts the power of {victim}"));
        process::kill(victim, true);
    }
    Some(())
}

pub(super) async fn hang(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.hold_on(victim, MemberFault::HungDisk).await
}

/// One disk is slow, or all are, as on shared storage.
pub(super) async fn slow_down(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    let are_all = it.random.bool();
    let fault = MemberFault::SlowDisk(Duration::from_millis(it.random.u64(50..1500)));
    let members = it.cluster.members().filter(|&member| are_all || member == victim);
    it.hold(&members.map(|member| Effect::Member(member, fault)).collect::<Vec<Effect>>()).await
}

pub(super) async fn fill(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.hold_on(victim, MemberFault::FullDisk).await
}

/// It always ends, since meanwhile the whole ensemble refuses to add data. The member must serve all else.
pub(super) async fn nearly_fill(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    let cluster = it.cluster;
    // These workloads count on every write to succeed.
    cluster.plan.workloads.iter().all(|workload| !NEED_EXTENSIONS.contains(&workload.name)).then_some(())?;
    let was_all_well = it.is_all_well() && cluster.is_ready(victim);
    let number = cluster.effects.begin(&[Effect::Member(victim, MemberFault::NearlyFullDisk)]);
    let circumstances = cluster.circumstances();
    wait(CALM / 2).await;
    let attempt = async {
        let client = Client::connect(&client_address(victim)).await?;
        client.set("/", "").await?;
        client.create("/surplus-", "", CreateMode::EphemeralSequential).await
    };
    let code = timeout(CALM, attempt).await.map(|outcome| outcome.map(drop).map_err(|error| error.code()));
    let is_wrong =
        matches!(code, Ok(Ok(()))) || matches!(code, Ok(Err(Some(code))) if code != Code::QuotaExceeded);
    if is_wrong && was_all_well && circumstances == cluster.circumstances() {
        trace::violate("bounds", format!("with its disk nearly full, member {victim} answered {code:?}"));
    }
    cluster.effects.end(number);
    Some(())
}

impl Striker {
    /// Cuts the power of a member whose files are about to be damaged, if the others can do without them.
    fn doom(&mut self, victim: MachineId) -> Option<()> {
        let mut others = self.cluster.intact();
        others.remove(&victim);
        self.cluster.is_majority(&others).then(|| self.doom_anyway(victim))
    }

    fn doom_anyway(&mut self, victim: MachineId) {
        trace::say(format!("  damages the files of {victim}"));
        process::kill(victim, true);
        self.cluster.process(victim).is_intact.set(false);
        self.cluster.process(victim).damaged_at.set(Some(now()));
    }
}

pub(super) async fn flip_a_bit(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.doom(victim)?;
    // A checkpoint is most likely to cover the oldest segment of the log.
    let oldest_segment = disk::list(victim, &logs::directory()).into_iter().min();
    let places = [DATA_DIR, LOG_DIR].map(|directory| Path::new(directory).join("zabra"));
    disk::flip_a_bit(
        victim,
        &it.random.choice(places.into_iter().chain(oldest_segment).collect::<Vec<_>>())?,
    );
    Some(())
}

/// A disk that loses power writes nonsense in place of the last write.
pub(super) async fn garble_a_write(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.doom(victim)?;
    logs::garble_the_end(victim)
}

/// A member has been down for long enough to need a snapshot, and one of its first writes fails.
pub(super) async fn fail_in_catching_up(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    process::kill(victim, false);
    it.hold_on(victim, MemberFault::Down).await?;
    while !it.cluster.has_started(victim) && !it.cluster.effects.is_frozen() {
        wait(Duration::from_millis(1)).await;
    }
    let armed = (Mishap::Error(Call::Write), it.random.u32(..3));
    disk::change(victim, |disk| disk.armed = Some(armed));
    Some(())
}

pub(super) async fn wipe(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    // With a file that lists no other member, it founds an ensemble unless its own claims it in time.
    let must_be_claimed = victim == 1 && it.cluster.has_lone_founder.get();
    (!must_be_claimed || (it.is_all_well() && it.cluster.possible_voters.borrow().len() == 1))
        .then_some(())?;
    it.doom(victim)?;
    if must_be_claimed {
        it.cluster.effects.reserved_until.set(now() + 2 * CALM);
    }
    disk::replace(victim, Image::default());
    Some(())
}

pub(super) async fn roll_back(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    let cluster = it.cluster;
    let image = disk::copy(victim);
    let damaged_at = cluster.process(victim).damaged_at.get();
    cluster.process(victim).is_intact.get().then_some(())?;
    wait(it.duration() / 2).await;
    // So that the copy surely lacks something that the member has acknowledged to the present leader.
    let leaders = cluster.leaders();
    timeout(CALM, write_through(&[victim].into())).await.ok()?;
    (it.is_all_well() && cluster.process(victim).damaged_at.get() == damaged_at).then_some(())?;
    // Of two voters, each has all that the other can have lost.
    if matches!(&cluster.possible_voters.borrow()[..], [voters] if voters.len() == 2) {
        it.doom_anyway(victim);
    } else {
        it.doom(victim)?;
    }
    cluster.effects.reserved_until.set(now() + CALM);
    disk::replace(victim, image);
    // Nobody keeps count of what a leader has.
    let is_witnessed = !leaders.contains(&victim) && !leaders.is_empty() && leaders == cluster.leaders();
    let noticed_before = trace::times_reached(OLDER_COPY_NOTICED);
    wait(CALM * 3 / 4).await;
    if is_witnessed && trace::times_reached(OLDER_COPY_NOTICED) == noticed_before {
        trace::violate(
            "damage-is-never-served",
            format!("by {:.3?}, member {victim} has not noticed its older copy", now()),
        );
    }
    Some(())
}

/// One member has logged another value than the others, as after bad memory, and restarts. It must never serve that value.
pub(super) async fn falsify(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    let cluster = it.cluster;
    let right = format!("right {:016x}", it.random.u64(..));
    let read = async |member: MachineId, path: &str| {
        let client = Client::connect(&client_address(member)).await.ok()?;
        client.sync().await.ok()?;
        client.get(path).await.ok().map(|(data, _)| data)
    };
    let write_everywhere = async {
        let client = Client::connect(&client_address(victim)).await.ok()?;
        let path = client.create("/falsified-", &right, CreateMode::PersistentSequential).await.ok()?.path;
        for member in cluster.members() {
            read(member, &path).await?;
        }
        Some(path)
    };
    let path = timeout(CALM, write_everywhere).await.ok()??;
    it.is_all_well().then_some(())?;
    it.doom(victim)?;
    cluster.effects.reserved_until.set(now() + CALM);
    logs::falsify(victim, &right, &right.replace("right", "WRONG"))?;
    cluster.falsified.borrow_mut().insert(victim);
    if timeout(CALM, read(victim, &path)).await.ok().flatten().is_some_and(|data| data != right) {
        trace::violate(
            "one-order",
            format!("at {:.3?}, member {victim} served a value that nobody wrote", now()),
        );
    }
    Some(())
}
