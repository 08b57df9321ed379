//! zabra's recipes and Curator's on the same paths. The other side is `clients/java/CuratorContender.java`.

use zabra::Client;
use zabra_harness::{Ensemble, Process};

use crate::java;
use crate::probes::{soon, until};
use crate::support::trio;

async fn start() -> (Ensemble, Client, Process) {
    let ensemble = trio().start();
    let curator = java::start("CuratorContender", &ensemble.address(0).to_string());
    let zk = Client::connect(&ensemble.address(1).to_string()).await.unwrap();
    (ensemble, zk, curator)
}

/// Has Curator carry out a command, and checks its answer.
#[track_caller]
fn expect(curator: &mut Process, command: &str, answer: &str) {
    let earlier = curator.output().matches("answer ").count();
    curator.type_line(command);
    let heading = format!("answer {earlier}: ");
    curator.wait_for_output(&heading);
    assert!(curator.output().contains(&format!("{heading}{answer}\n")), "{command} did not give {answer}");
}

async fn until_in_line(zk: &Client, path: &str, contenders: usize) {
    until(async || zk.children(path).await.unwrap().len() == contenders).await;
}

#[tokio::test]
async fn a_rust_lock_and_an_inter_process_mutex_exclude_each_other() {
    let (_ensemble, zk, mut curator) = start().await;
    let held = zk.lock("/lock").await.unwrap();
    expect(&mut curator, "try-lock", "false");
    drop(held);
    expect(&mut curator, "lock", "true");

    assert!(zk.try_lock("/lock").await.unwrap().is_none());
    let contender = zk.clone();
    let waiter = tokio::spawn(async move { contender.lock("/lock").await });
    until_in_line(&zk, "/lock", 2).await;
    assert!(!waiter.is_finished());
    expect(&mut curator, "unlock", "done");
    let _held = soon(waiter).await.unwrap().unwrap();
    expect(&mut curator, "try-lock", "false");
}

#[tokio::test]
async fn a_rust_election_and_a_leader_latch_have_one_leader() {
    let (_ensemble, zk, mut curator) = start().await;
    let election = zk.election("/boss");
    let leadership = election.campaign("rust").await.unwrap();
    expect(&mut curator, "stand", "done");
    until_in_line(&zk, "/boss", 2).await;
    expect(&mut curator, "leader", "rust, leading=false");

    leadership.resign().await.unwrap();
    expect(&mut curator, "await-leadership", "true");
    assert_eq!(election.leader().await.unwrap().unwrap().value, "java");
    let candidate = tokio::spawn(async move { election.campaign("rust").await });
    until_in_line(&zk, "/boss", 2).await;
    expect(&mut curator, "leader", "java, leading=true");
    assert!(!candidate.is_finished());

    expect(&mut curator, "resign", "done");
    assert!(soon(candidate).await.unwrap().unwrap().is_held());
}
