//! What an operator does. The other faults interrupt it at any step.

use std::time::Duration;

use futures_util::future::join_all;
use zabra::{Admin, AdminError, Client, Member};
use zabra_checks::history::Recorder;
use zabra_checks::{NewerPeer, Session, Stage};
use zabra_types::{Reconfig, Request};

use super::striker::Striker;
use crate::cluster::{admin, client_address, peer_address};
use crate::world::executor::now;
use crate::world::machine::MachineId;
use crate::{secrets, trace};

/// How long after it was given an order may still be carried out.
const ORDER_LIFETIME: Duration = Duration::from_secs(40);

impl Striker {
    fn admin(&mut self) -> Admin {
        let mut members: Vec<_> = self.cluster.members().collect();
        self.random.shuffle(&mut members);
        admin(members)
    }

    async fn order(&self, what: String, order: impl Future<Output = Result<(), AdminError>>) -> Option<()> {
        trace::say(format!("  orders {what}"));
        self.cluster.expects_elections_until.set(now() + ORDER_LIFETIME);
        let outcome = order.await;
        trace::say(format!("  {what}: {outcome:?}"));
        outcome.ok()
    }

    /// Gives an order, and notes what must have come of it in the end if it is the only one about that member.
    async fn add_or_remove(
        &self,
        member: MachineId,
        adds: bool,
        order: impl Future<Output = Result<(), AdminError>>,
    ) -> Option<()> {
        let orders = &self.cluster.orders;
        orders.borrow_mut().entry(member).or_default().count += 1;
        self.order(format!("the {} of {member}", if adds { "addition" } else { "removal" }), order).await?;
        orders.borrow_mut().entry(member).and_modify(|orders| orders.last_done = Some(adds));
        Some(())
    }
}

pub(super) async fn transfer(mut it: Striker) -> Option<()> {
    let (admin, to) = (
        it.admin(),
        Some(it.cluster.id_of(it.random.usize(it.cluster.members()))).filter(|_| it.random.bool()),
    );
    it.order(format!("a transfer to {to:?}"), admin.transfer_leader(to)).await
}

pub(super) async fn change_members(mut it: Striker) -> Option<()> {
    let (cluster, admin, victim) = (it.cluster, it.admin(), it.victim());
    (!cluster.is_discovered() && cluster.possible_voters.borrow().len() < 8).then_some(())?;
    match it.random.u8(..3) {
        0 if !cluster.has_newcomer.get() => {
            let (id, is_observer) = (cluster.newcomer(), it.random.u8(..3) == 0);
            it.may_come_to(|voters| !is_observer && voters.insert(id))?;
            cluster.has_newcomer.set(true);
            let member = Member::new(id as u64, peer_address(id));
            let member = if is_observer { member.observer() } else { member };
            it.add_or_remove(id, true, admin.add_member(member)).await
        }
        0 | 1 => {
            let observer = *cluster.members().end();
            it.may_come_to(|voters| voters.insert(observer))?;
            it.order(format!("the promotion of {observer}"), admin.promote_member(observer as u64)).await
        }
        _ => {
            it.may_come_to(|voters| voters.remove(&victim))?;
            it.add_or_remove(victim, false, admin.remove_member(victim as u64)).await
        }
    }
}

pub(super) async fn back_up(mut it: Striker) -> Option<()> {
    let saved = it.admin().backup("/backup", |_, _| {}).await;
    trace::say(format!("  a backup: {saved:?}"));
    saved.ok().map(drop)
}

/// Clients of two members each change the last port of one member's line, on condition that nothing else has changed.
pub(super) async fn race_two_reconfigs(mut it: Striker) -> Option<()> {
    let cluster = it.cluster;
    let one = it.victim();
    let other = it.other_than(one)?;
    let version =
        Client::connect(&client_address(one)).await.ok()?.get("/zookeeper/config").await.ok()?.1.mzxid;
    // Otherwise a line could add a member that has been removed.
    (cluster.possible_voters.borrow().len() == 1).then_some(())?;
    let reconfigure = async |(through, port): (MachineId, u16)| {
        let recorder = Recorder::default();
        let stage = Stage::new(&recorder, vec![client_address(through)], 0);
        let joining = Some(format!("server.1={}:{port}", peer_address(1)));
        let request =
            Request::Reconfig(Box::new(Reconfig { joining, leaving: None, members: None, version }));
        Session::new(&stage, "reconfig", 0, 0).call(request).await
    };
    let port = it.random.u16(4000..60_000);
    let answers = join_all([(one, port), (other, port + 1)].map(reconfigure)).await;
    if answers.iter().all(Option::is_some) {
        trace::violate(
            "one-order",
            format!("by {:.3?}, two reconfigs had both found the version {version:x}", now()),
        );
    }
    answers.iter().any(Option::is_some).then_some(())
}

/// A member of a newer release forwards a command that no member here could apply.
pub(super) async fn forward_from_the_future(mut it: Striker) -> Option<()> {
    let peer = NewerPeer::greet(client_address(it.victim()), secrets::for_operators()).await.ok()?;
    peer.forward(u32::MAX, Vec::new()).await.map(drop)
}
