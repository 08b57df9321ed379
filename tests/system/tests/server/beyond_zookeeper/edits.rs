//! Edited server lines, where zabra promises more than ZooKeeper: how they go with an operator's orders, and what is safe.

use zabra_harness::{Ensemble, Mode, PortBlock, mode, wait_until};

use super::load::Load;
use super::membership::{server_line, trio_with_room_for, wait_until_all_vote};
use super::program::Zabra;
use crate::support::{figure, published_lines, server, trio};

/// Room for three, of which the first has run alone with the lines of `listed`, has taken a write and is stopped.
fn stopped_single_server(listed: &[usize]) -> Ensemble {
    let mut ensemble = Ensemble::builder(server(), 3).prepare();
    ensemble.list_members(0, listed.iter().copied());
    ensemble.start(0);
    ensemble.client(0).create("/kept", "value");
    ensemble.terminate(0);
    ensemble
}

/// Has `members` agree to an edit of their own. Once that shows, the leader has weighed all their lines.
fn edit_second_port(ensemble: &mut Ensemble, members: &[usize]) {
    let before = ensemble.layout(0).server_line();
    let after = format!("server.1={}:1", ensemble.layout(0).peer_address);
    for &member in members {
        ensemble.edit_config(member, |text| text.replace(&before, &after));
        ensemble.restart(member);
    }
    wait_until("the edit to take effect", || {
        published_lines(ensemble, 0).first().is_some_and(|line| line.starts_with(&after))
    });
}

#[test]
fn two_empty_members_that_start_first_wait_for_the_one_with_the_data() {
    let mut ensemble = stopped_single_server(&[]);
    ensemble.list_members(0, 0..3);
    for member in [1, 2] {
        ensemble.spawn(member);
    }
    for member in [1, 2] {
        ensemble.process(member).wait_for_output("member 1 unreachable");
        assert_eq!(mode(ensemble.address(member)), None);
    }
    ensemble.start_all();
    Zabra::operator_of(&ensemble).text(&["member", "add", "2", &server_line(&ensemble, 1)]);
    wait_until_all_vote(&ensemble);
    (0..3).for_each(|member| assert_eq!(ensemble.client(member).text("/kept"), "value"));
}

#[test]
fn a_single_server_that_grows_by_an_order_publishes_its_real_address() {
    for own_host in ["127.0.0.1", "0.0.0.0"] {
        let mut ensemble = stopped_single_server(&[0]);
        let zabra = Zabra::operator_of(&ensemble);
        ensemble.start(0);
        zabra.refuses(&["member", "add", "2", &server_line(&ensemble, 1)], "standaloneEnabled=false");
        ensemble.edit_config(0, |text| text.replace("server.1=127.0.0.1", &format!("server.1={own_host}")));
        ensemble.set(0, "standaloneEnabled", false);
        ensemble.restart(0);

        zabra.text(&["member", "add", "2", &server_line(&ensemble, 1)]);
        ensemble.list_members(1, 0..2);
        ensemble.start(1);
        let expected = [0, 1].map(|member| ensemble.layout(member).server_line() + ":participant");
        wait_until("both addresses", || published_lines(&ensemble, 1) == expected);
    }
}

#[test]
fn an_edit_waits_for_a_majority_whose_members_may_spell_addresses_differently() {
    let mut ensemble = Ensemble::builder(server(), 4).behind_proxies().prepare();
    for member in 0..3 {
        ensemble.list_members(member, 0..3);
        ensemble.spawn(member);
    }
    (0..3).for_each(|member| ensemble.wait_until_serving(member));
    let load = Load::start(&ensemble);

    ensemble.list_members(0, 0..4);
    ensemble.restart(0);
    ensemble.spawn(3);
    ensemble.process(3).wait_for_output("4 is not a member");
    assert_eq!(published_lines(&ensemble, 0).len(), 3);

    ensemble.list_members(1, 0..4);
    ensemble.restart(1);
    wait_until_all_vote(&ensemble);
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn files_that_nobody_has_changed_undo_no_order() {
    let mut ensemble = trio_with_room_for(4);
    let zabra = Zabra::operator_of(&ensemble);
    zabra.text(&["member", "add", "4", &server_line(&ensemble, 3)]);
    ensemble.start(3);
    wait_until_all_vote(&ensemble);
    zabra.text(&["member", "remove", "3"]);
    ensemble.kill(2);
    // One of them forgets that it has ever had these lines.
    ensemble.kill(1);
    ensemble.wipe(1);
    ensemble.start(1);
    wait_until_all_vote(&ensemble);

    edit_second_port(&mut ensemble, &[0, 1, 3]);
    wait_until_all_vote(&ensemble);
}

#[test]
fn an_order_undoes_an_edit_for_good_even_if_a_member_only_then_starts_with_it() {
    let mut ensemble = trio_with_room_for(4);
    (0..3).for_each(|member| ensemble.list_members(member, 0..4));
    ensemble.restart(0);
    ensemble.restart(1);
    wait_until("the edit to take effect", || published_lines(&ensemble, 0).len() == 4);
    Zabra::operator_of(&ensemble).text(&["member", "remove", "4"]);

    edit_second_port(&mut ensemble, &[2, 0, 1]);
    assert_eq!(published_lines(&ensemble, 0).len(), 3);
}

#[test]
fn a_file_that_was_edited_before_an_order_does_not_undo_it_at_a_later_start() {
    let mut ensemble = trio().start();
    let zabra = Zabra::operator_of(&ensemble);
    zabra.text(&["member", "remove", "3"]);
    (0..2).for_each(|member| ensemble.list_members(member, 0..2));
    zabra.text(&["member", "add", "3", &server_line(&ensemble, 2)]);
    wait_until_all_vote(&ensemble);
    (0..2).for_each(|member| ensemble.restart(member));

    edit_second_port(&mut ensemble, &[0, 1]);
    wait_until_all_vote(&ensemble);
}

#[test]
fn three_shrink_to_one_when_a_majority_runs_with_the_one_line() {
    let mut ensemble = trio().start();
    let load = Load::start(&ensemble);
    ensemble.list_members(0, [0]);
    ensemble.restart(0);
    ensemble.process(0).wait_for_output("zabra member remove 2");
    assert_eq!(published_lines(&ensemble, 0).len(), 3);

    ensemble.list_members(1, [0]);
    ensemble.terminate(1);
    ensemble.spawn(1);
    wait_until("one to stand alone", || mode(ensemble.address(0)) == Some(Mode::Standalone));
    ensemble.kill(1);
    ensemble.kill(2);
    load.wait_for_writes(&ensemble);
    ensemble.restart(0);
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn one_of_three_that_is_left_alone_does_not_serve_and_names_the_command_that_makes_it() {
    let mut ensemble = trio().start();
    let mut client = ensemble.client(0);
    client.create("/kept", "value");
    (0..3).rev().for_each(|member| _ = ensemble.terminate(member));
    ensemble.list_members(0, []);
    ensemble.spawn(0);
    wait_until("the advice", || {
        ensemble
            .process(0)
            .output()
            .lines()
            .any(|line| line.contains("not ready") && line.contains("`zabra recover`"))
    });
    assert_eq!(mode(ensemble.address(0)), None);

    ensemble.terminate(0);
    Zabra::default().text(&[
        "recover",
        "--yes",
        "--config",
        ensemble.layout(0).config_file.to_str().unwrap(),
    ]);
    ensemble.start(0);
    assert_eq!(ensemble.client(0).text("/kept"), "value");
}

#[test]
fn a_member_that_is_added_again_elsewhere_gets_the_seat_although_its_old_process_runs() {
    let mut ensemble = trio_with_room_for(4);
    let zabra = Zabra::operator_of(&ensemble);
    let spare = PortBlock::reserve();
    zabra.text(&["member", "remove", "3"]);
    // The fourth directory becomes the new member 3.
    ensemble.members[3].layout.id = 3;
    ensemble.members[3].layout.peer_address = spare.address(0);
    ensemble.wipe(3);
    ensemble.list_members(3, [0, 1, 3]);
    zabra.text(&["member", "add", "3", &server_line(&ensemble, 3)]);
    ensemble.process(2).wait_for_output(&format!("member 3 is now at {}", spare.address(0)));

    ensemble.start(3);
    for member in [0, 1] {
        let through_one = Zabra { hosts: ensemble.address(member).to_string(), secret_file: None };
        wait_until("the new machine to vote", || {
            let third = through_one.json(&["status"])[2].clone();
            third["role"] != "joining" && third["ready"] == true
        });
    }
    wait_until("the vote to be committed", || {
        figure(&ensemble, ensemble.leader(), "zk_synced_followers") == Some(2)
    });
    ensemble.kill(if ensemble.leader() == 0 { 0 } else { 1 });
    ensemble.client(3).create("/after", "");
    assert_eq!(mode(ensemble.address(2)), None);
}
