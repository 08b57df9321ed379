//! Replicas that find each other, choose their own voters, and come and go.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::{TempDir, tempdir};
use zabra::CreateMode::Persistent;
use zabra::{Builder, Discovery, MemberRole, MemberStatus, Node, NodeErrorKind, generate_secret};

use crate::probes::{PATIENCE, soon, until};

/// Replicas by name. Each listens on a new port at every start, and is listed while it runs.
struct Service {
    listed: Arc<Mutex<BTreeMap<&'static str, String>>>,
    nodes: BTreeMap<&'static str, Node>,
    secret: String,
    directory: TempDir,
    adjust: fn(Builder) -> Builder,
}

impl Service {
    fn new(adjust: fn(Builder) -> Builder) -> Self {
        let secret = generate_secret().unwrap();
        let directory = tempdir().unwrap();
        Self { listed: Arc::default(), nodes: BTreeMap::new(), secret, directory, adjust }
    }

    /// A replica's zone is the first letter of its name.
    fn builder(&self, name: &str) -> Builder {
        let listed = self.listed.clone();
        let replicas = Discovery::from_fn(move || {
            std::future::ready(Ok(listed.lock().unwrap().values().cloned().collect()))
        });
        let builder = Node::discover(replicas, self.directory.path().join(name)).secret(&self.secret);
        (self.adjust)(builder.peer_listener("127.0.0.1:0").zone(&name[..1]).threads(NonZero::<usize>::MIN))
    }

    async fn start(&mut self, names: &[&'static str]) {
        for name in names {
            let node = self.builder(name).start().await.unwrap();
            self.listed.lock().unwrap().insert(name, node.peer_address().unwrap().to_string());
            self.nodes.insert(name, node);
        }
    }

    fn take(&mut self, name: &str) -> Node {
        self.listed.lock().unwrap().remove(name);
        self.nodes.remove(name).unwrap()
    }

    fn any(&self) -> &Node {
        self.nodes.values().next().unwrap()
    }

    /// The names of the voters, once there are `voters` and the members are the running replicas at their present addresses.
    async fn settled_voters(&self, voters: usize) -> Vec<&'static str> {
        let mut names = Vec::new();
        until(async || {
            let members = self.any().members().await.unwrap();
            let status_of = |node: &Node| {
                let address = node.peer_address().unwrap().to_string();
                members
                    .iter()
                    .find(|it| it.id == node.id() && it.address == address && it.role != MemberRole::Joining)
            };
            names = self
                .nodes
                .iter()
                .filter(|(_, node)| status_of(node).is_some_and(votes))
                .map(|(name, _)| *name)
                .collect();
            let are_all_in = self.nodes.values().all(|node| node.is_ready() && status_of(node).is_some());
            are_all_in && members.len() == self.nodes.len() && names.len() == voters
        })
        .await;
        names
    }

    async fn write(&self) {
        soon(self.any().client()).await.unwrap().create("/kept", "value", Persistent).await.unwrap();
    }

    async fn assert_written(&self) {
        for node in self.nodes.values() {
            assert_eq!(soon(node.client()).await.unwrap().get("/kept").await.unwrap().0, "value");
        }
    }
}

fn votes(status: &MemberStatus) -> bool {
    matches!(status.role, MemberRole::Leader | MemberRole::Follower)
}

fn impatient(builder: Builder) -> Builder {
    builder.replace_after(Duration::from_millis(500)).forget_after(Duration::from_secs(2))
}

#[tokio::test]
async fn replicas_found_one_ensemble_once_enough_answer_and_later_ones_observe() {
    let mut service = Service::new(|builder| builder);
    let says = async |service: &Service, words: &str| {
        until(async || service.any().ready(Duration::ZERO).await.unwrap_err().to_string().contains(words))
            .await
    };
    service.start(&["a1", "a2"]).await;
    says(&service, "a new ensemble takes 3 replicas, and 2 are listed").await;
    service.listed.lock().unwrap().insert("gone", "127.0.0.1:1".to_owned());
    service.start(&["a3"]).await;
    says(&service, "listed replicas do not answer (127.0.0.1:1").await;

    service.listed.lock().unwrap().remove("gone");
    service.write().await;
    service.start(&["a4", "a5"]).await;
    assert_eq!(service.settled_voters(3).await, ["a1", "a2", "a3"]);
    service.assert_written().await;
}

#[tokio::test]
async fn a_dead_voter_is_replaced_and_forgotten_and_may_still_come_back() {
    let mut service = Service::new(impatient);
    service.start(&["a1", "a2", "a3", "a4", "a5"]).await;
    service.write().await;
    let mut dead = Vec::new();
    for _ in 0..2 {
        dead.push(service.settled_voters(3).await[0]);
        service.take(dead[dead.len() - 1]).shutdown().await.unwrap();
    }
    service.settled_voters(3).await;

    service.start(&dead).await;
    service.settled_voters(3).await;
    service.assert_written().await;
}

#[tokio::test]
async fn the_votes_spread_over_the_zones() {
    let mut service = Service::new(|builder| builder);
    service.start(&["a1", "a2", "a3"]).await;
    service.settled_voters(3).await;
    service.start(&["b1", "b2", "c1"]).await;
    until(async || service.settled_voters(3).await.iter().map(|name| &name[..1]).eq(["a", "b", "c"])).await;
}

#[tokio::test]
async fn all_voters_leave_at_once_and_the_rest_go_on_down_to_one() {
    let mut service = Service::new(|builder| builder);
    service.start(&["a1", "a2", "a3"]).await;
    service.write().await;
    service.start(&["a4", "a5", "a6", "a7"]).await;
    service.settled_voters(3).await;
    let lock = service.nodes["a7"].client().await.unwrap().lock("/lock").await.unwrap();

    let leaving = ["a1", "a2", "a3", "a4"].map(|name| service.take(name).leave());
    assert_eq!(soon(join_all(leaving)).await, [Ok(()), Ok(()), Ok(()), Ok(())]);
    assert_eq!(service.settled_voters(3).await, ["a5", "a6", "a7"]);

    assert_eq!(soon(service.take("a5").leave_if_spare()).await, Ok(false));
    service.start(&["a5"]).await;
    service.settled_voters(3).await;
    for name in ["a5", "a6"] {
        soon(service.take(name).leave()).await.unwrap();
    }
    lock.transaction().set("/", "still held").commit().await.unwrap();
    service.assert_written().await;
    assert_eq!(soon(service.take("a7").leave()).await.unwrap_err().kind(), NodeErrorKind::NotRemoved);
}

#[tokio::test]
async fn the_only_voter_hands_everything_to_an_observer_when_it_leaves() {
    let mut service = Service::new(|builder| builder.voters(1));
    service.start(&["a1"]).await;
    service.write().await;
    service.start(&["a2"]).await;
    service.settled_voters(1).await;
    assert_eq!(soon(service.take("a1").leave_if_spare()).await, Ok(true));
    assert_eq!(service.settled_voters(1).await, ["a2"]);
    service.assert_written().await;
}

#[tokio::test]
async fn all_replicas_come_back_at_new_addresses_with_their_ids() {
    let mut service = Service::new(|builder| builder);
    let names = ["a1", "a2", "a3", "a4"];
    service.start(&names).await;
    service.write().await;
    service.settled_voters(3).await;
    let ids: Vec<u64> = service.nodes.values().map(Node::id).collect();
    join_all(names.map(|name| service.take(name).shutdown())).await;

    service.start(&names).await;
    service.settled_voters(3).await;
    assert!(service.nodes.values().map(Node::id).eq(ids));
    service.assert_written().await;
}

#[tokio::test]
async fn replicas_start_from_a_backup_that_any_one_of_them_has() {
    let mut earlier = Service::new(|builder| builder.voters(1));
    earlier.start(&["a1"]).await;
    earlier.write().await;
    let backup = earlier.directory.path().join("backup");
    earlier.any().admin().backup(&backup, |_, _| {}).await.unwrap();

    let mut service = Service::new(|builder| builder.voters(1));
    service.builder("a2").restore(backup).await.unwrap();
    service.listed.lock().unwrap().insert("a3", "127.0.0.1:1".to_owned());
    service.start(&["a1", "a2", "a3"]).await;
    service.assert_written().await;
}

#[tokio::test]
async fn a_name_is_enough_and_settings_that_make_no_sense_are_refused() {
    let directory = tempdir().unwrap();
    let ports = zabra_harness::PortBlock::reserve();
    let by_name = |name: &str| Node::discover(name, directory.path()).secret(generate_secret().unwrap());
    let name = format!("localhost:{}", ports.address(0).port());
    let by_function = Discovery::from_fn(|| std::future::ready(Ok(Vec::new())));
    for (builder, complaint) in [
        (by_name("localhost"), "is not a name:port"),
        (Node::discover(name.clone(), directory.path()), "needs a secret"),
        (
            Node::discover(by_function, directory.path()).secret(generate_secret().unwrap()),
            "needs a peer listener",
        ),
        (by_name(&name).voters(0), "from 1 to 15"),
        (by_name(&name).zone("a\nb"), "no control characters"),
        (by_name(&name).forget_after(Duration::ZERO), "forgotten sooner"),
        (by_name(&name).members([(1, "a:1")]), "cannot also list them"),
        (by_name(&name).accepted_secret("short"), "the accepted secret"),
    ] {
        let error = builder.check().unwrap_err();
        assert!(
            error.kind() == NodeErrorKind::Configuration && error.to_string().contains(complaint),
            "{error}"
        );
    }
    by_name(&name).voters(1).start().await.unwrap().ready(PATIENCE).await.unwrap();
}
