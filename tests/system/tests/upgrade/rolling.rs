//! An ensemble changes its release one member at a time, under load.

use std::time::Duration;

use zabra::recipes::Guard;
use zabra::{Client, CreateMode};
use zabra_harness::{Ensemble, Server, wait_until};

use crate::load::Load;
use crate::released;
use crate::support::{figure, zabra};

fn released_trio() -> Ensemble {
    // Small checkpoints, so that the releases read each other's checkpoints and snapshots too.
    Ensemble::builder(Server::Zabra(released()), 3).set("zabra.checkpointBytes", 16 << 10).start()
}

#[track_caller]
fn swap(ensemble: &mut Ensemble, member: usize, program: std::path::PathBuf, load: &Load) {
    assert!(ensemble.terminate(member).success());
    load.wait_for_writes(ensemble);
    ensemble.swap_server(Server::Zabra(program));
    ensemble.start(member);
    load.wait_for_writes(ensemble);
}

fn version(ensemble: &Ensemble, member: usize) -> Option<u64> {
    figure(ensemble, member, "zk_ensemble_version")
}

/// A client that holds a lock and moves from member to member as they restart.
async fn holder(ensemble: &Ensemble, path: &str) -> (Client, Guard) {
    let connector = Client::connector(&ensemble.connect_string()).session_timeout(Duration::from_secs(30));
    let client = connector.connect().await.unwrap();
    let guard = client.lock(path).await.unwrap();
    (client, guard)
}

#[tokio::test]
async fn an_ensemble_is_upgraded_under_load_and_loses_no_write_and_no_session() {
    let mut ensemble = released_trio();
    let load = Load::start(&ensemble);
    let mut holders = Vec::new();
    for number in 0..6 {
        holders.push(holder(&ensemble, &format!("/lock-{number}")).await);
    }
    let [first, second] = ensemble.followers()[..] else { panic!("not two followers") };
    let last = ensemble.leader();

    // Each of the two goes forward, back and forward again, and both releases get to lead the other.
    for member in [first, second] {
        for program in [zabra(), released(), zabra()] {
            swap(&mut ensemble, member, program, &load);
        }
    }
    swap(&mut ensemble, last, released(), &load);
    assert_ne!(ensemble.leader(), last);
    assert_eq!([first, second].map(|member| version(&ensemble, member)), [Some(1); 2]);

    swap(&mut ensemble, last, zabra(), &load);
    wait_until("the version to be raised", || (0..3).all(|member| version(&ensemble, member) == Some(2)));
    load.assert_nothing_lost(&ensemble);
    for (_client, guard) in &holders {
        assert!(guard.is_held());
        guard.transaction().create("/held-", "", CreateMode::PersistentSequential).commit().await.unwrap();
    }

    // From here on there is no way back, and trying it loses nothing.
    ensemble.terminate(first);
    ensemble.swap_server(Server::Zabra(released()));
    ensemble.spawn(first);
    let last_words = ensemble.wait_for_exit(first);
    assert!(last_words.contains("has version 2, and this release knows up to 1"), "{last_words}");
    ensemble.swap_server(Server::Zabra(zabra()));
    ensemble.start(first);
    assert!(!ensemble.layout(first).data_log_dir.join("zabra/log.old").exists());
}

#[test]
fn an_ensemble_that_is_held_at_version_1_can_go_back_after_every_member_was_upgraded() {
    const HOLD: &str = "zabra.maxEnsembleVersion=1\n";
    let mut ensemble = released_trio();
    let load = Load::start(&ensemble);
    ensemble.edit_config(0, |text| text + HOLD);
    (0..3).for_each(|member| swap(&mut ensemble, member, zabra(), &load));
    let leader = ensemble.leader();
    swap(&mut ensemble, leader, zabra(), &load);

    ensemble.edit_config(0, |text| text.replace(HOLD, ""));
    (0..3).for_each(|member| swap(&mut ensemble, member, released(), &load));
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn a_blank_member_of_either_release_joins_at_version_1_and_only_a_new_one_after_that() {
    let mut ensemble = released_trio();
    let load = Load::start(&ensemble);
    let replace = |ensemble: &mut Ensemble, member: usize, program| {
        wait_until("all three to vote", || {
            figure(ensemble, ensemble.leader(), "zk_synced_followers") == Some(2)
        });
        ensemble.terminate(member);
        ensemble.wipe(member);
        ensemble.swap_server(Server::Zabra(program));
        ensemble.spawn(member);
    };
    for (member, program) in [(0, zabra()), (1, zabra()), (2, released()), (2, zabra())] {
        replace(&mut ensemble, member, program);
        load.wait_for_writes(&ensemble);
    }
    wait_until("the version to be raised", || version(&ensemble, ensemble.leader()) == Some(2));

    replace(&mut ensemble, 2, released());
    ensemble.process(2).wait_for_output("the ensemble is at version 2; upgrade member 3");
    ensemble.kill(2);
    load.assert_nothing_lost(&ensemble);
}
