//! Resizing an ensemble as ZooKeeper's operators do without `reconfig`: by editing the server lines and restarting one member
//! at a time.

use zabra_harness::request::set_data;
use zabra_harness::{Ensemble, PortBlock, Server, four_letter_word, wait_until};

use crate::support::{figure, published_lines, server};

/// Room for `size` members, of which the first `running` are up and list only each other.
fn ensemble_of(running: usize, size: usize) -> Ensemble {
    let mut ensemble = Ensemble::builder(server(), size).prepare();
    for member in 0..running {
        ensemble.list_members(member, 0..running);
        ensemble.spawn(member);
    }
    (0..running).for_each(|member| ensemble.wait_until_serving(member));
    ensemble.client(0).create("/kept", "value");
    ensemble
}

/// Waits until every running member has the data, and shows the lines of the first `size`.
#[track_caller]
fn wait_for_members(ensemble: &Ensemble, size: usize) {
    let expected: Vec<String> =
        (0..size).map(|member| ensemble.server_line(member, member) + ":participant").collect();
    for member in ensemble.running() {
        wait_until(&format!("member {member} to show {expected:?}"), || {
            let report = four_letter_word(ensemble.address(member), "conf").unwrap_or_default();
            report.lines().filter(|line| line.starts_with("server.")).eq(&expected)
        });
        assert_eq!(ensemble.client(member).text("/kept"), "value");
        // Without a `reconfig`, ZooKeeper may leave an older list in that znode.
        assert!(server() == Server::ZooKeeper || published_lines(ensemble, member) == expected);
    }
}

/// Waits until the leader has so many followers that vote and keep up.
#[track_caller]
fn wait_for_followers(ensemble: &Ensemble, count: u64) {
    wait_until("the followers to vote", || {
        figure(ensemble, ensemble.leader(), "zk_synced_followers") == Some(count)
    });
}

#[track_caller]
fn assert_writable(ensemble: &Ensemble) {
    let member = ensemble.running().next().unwrap();
    wait_until("a write", || {
        let written = ensemble.client(member).try_call(set_data("/kept", "value"));
        written.is_ok_and(|reply| reply.result.is_ok())
    });
}

#[test]
fn a_standalone_server_grows_to_three_and_two_serve_before_the_third_starts() {
    let mut ensemble = ensemble_of(1, 3);
    ensemble.terminate(0);
    ensemble.list_members(0, 0..3);
    ensemble.spawn(0);
    ensemble.start(1);
    wait_for_members(&ensemble, 3);

    ensemble.start(2);
    wait_for_followers(&ensemble, 2);
    ensemble.kill(0);
    assert_writable(&ensemble);
    wait_for_members(&ensemble, 3);
}

#[test]
fn three_grow_to_five_one_at_a_time() {
    let mut ensemble = ensemble_of(3, 5);
    for size in [4, 5] {
        (0..size).for_each(|member| ensemble.list_members(member, 0..size));
        ensemble.spawn(size - 1);
        for member in 0..size - 1 {
            ensemble.terminate(member);
            ensemble.spawn(member);
            // ZooKeeper's first member with the new lines may find no quorum by them until the next has them too.
            if server() != Server::ZooKeeper {
                ensemble.wait_until_serving(member);
            }
        }
        wait_for_members(&ensemble, size);
        wait_for_followers(&ensemble, size as u64 - 1);
    }
    ensemble.kill(0);
    ensemble.kill(1);
    assert_writable(&ensemble);
}

#[test]
fn five_shrink_to_three_after_two_have_stopped_and_then_survive_a_failure() {
    let mut ensemble = ensemble_of(5, 5);
    ensemble.terminate(4);
    ensemble.terminate(3);
    for member in 0..3 {
        ensemble.list_members(member, 0..3);
        ensemble.restart(member);
    }
    wait_for_members(&ensemble, 3);
    // The lines are published before the voters have changed.
    wait_until("the others to be gone", || figure(&ensemble, ensemble.leader(), "zk_quorum_size") == Some(3));
    ensemble.kill(ensemble.leader());
    assert_writable(&ensemble);
}

#[test]
fn all_members_move_to_new_addresses() {
    let mut ensemble = ensemble_of(3, 3);
    let elsewhere = PortBlock::reserve();
    for member in 0..3 {
        ensemble.terminate(member);
        let layout = &mut ensemble.members[member].layout;
        layout.peer_address = elsewhere.address(2 * member as u16);
        layout.election_address = elsewhere.address(2 * member as u16 + 1);
    }
    (0..3).for_each(|member| ensemble.list_members(member, 0..3));
    ensemble.start_all();
    wait_for_members(&ensemble, 3);
    assert_writable(&ensemble);
}
