//! Data from an earlier release, and messages from a later one.

use std::path::Path;
use std::process::Command;

use prost::Message;
use zabra_checks::NewerPeer;
use zabra_harness::{Ensemble, wait_until};
use zabra_proto::{self as proto};

use super::log_file::{last_segment, save};
use super::specimen;
use crate::standalone;
use crate::support::{figure, trio};

const UNKNOWN_KIND: &str = "of a kind that this release does not know";

/// Field 4 of an entry, holding an empty message.
const UNKNOWN_PAYLOAD: [u8; 2] = [4 << 3 | 2, 0];

#[test]
fn the_data_and_the_backups_of_the_first_release_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/version-1.tar.gz");
    assert!(
        Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(folder.path()).status().unwrap().success()
    );
    specimen::assert_opens_whole(folder.path());
}

async fn newer_peer(ensemble: &Ensemble, member: usize) -> NewerPeer {
    NewerPeer::greet(ensemble.address(member).to_string(), &ensemble.secret).await.unwrap()
}

/// With `zabra.maxEnsembleVersion` for a version that the leader knows and the ensemble is not at.
#[tokio::test]
async fn a_leader_refuses_a_command_that_some_member_could_not_apply() {
    for (version, txns, hold) in
        [(99, Vec::new(), false), (1, vec![proto::Txn::default()], false), (2, Vec::new(), true)]
    {
        let mut ensemble = if hold { trio().set("zabra.maxEnsembleVersion", 1) } else { trio() }.start();
        let peer = newer_peer(&ensemble, ensemble.leader()).await;

        let refusal = peer.forward(version, txns).await.unwrap();

        assert_eq!(refusal.code(), tonic::Code::InvalidArgument, "{refusal}");
        ensemble.kill_all();
        ensemble.start_all();
        ensemble.client(0).create("/after", "");
    }
}

#[test]
fn the_version_is_raised_only_once_every_member_allows_it() {
    const HOLD: &str = "zabra.maxEnsembleVersion=1\n";
    let mut ensemble = trio().prepare();
    ensemble.edit_config(2, |text| text + HOLD);
    ensemble.start_all();
    let version = |ensemble: &Ensemble, member| figure(ensemble, member, "zk_ensemble_version");
    // A member that is down may come back as it was.
    ensemble.terminate(2);
    let leader = ensemble.leader();
    ensemble.terminate(leader);
    ensemble.start(leader);
    ensemble.client(leader).create("/meanwhile", "");
    assert_eq!(version(&ensemble, leader), Some(1));

    ensemble.edit_config(2, |text| text.replace(HOLD, ""));
    ensemble.start(2);
    wait_until("the version to be raised", || (0..3).all(|member| version(&ensemble, member) == Some(2)));
}

#[tokio::test]
async fn an_entry_of_an_unknown_kind_from_the_leader_stops_the_member() {
    let mut ensemble = trio().start();
    let follower = ensemble.followers()[0];
    let mut peer = newer_peer(&ensemble, follower).await;
    let blank = proto::Entry { id: Some(proto::LogId { term: 99, index: 1000 }), payload: None };
    let entries = vec![[blank.encode_to_vec(), UNKNOWN_PAYLOAD.to_vec()].concat().into()];
    let vote = Some(proto::Vote { term: 99, candidate: 1, committed: true });
    let request = peer.request(proto::AppendRequest { vote, entries, ..Default::default() });

    let _stream = peer.client.append(request).await;

    let last_words = ensemble.wait_for_exit(follower);
    assert!(last_words.contains(UNKNOWN_KIND), "{last_words}");
}

#[test]
fn an_entry_or_a_record_of_an_unknown_kind_in_the_log_stops_the_member_and_is_kept() {
    let mut server = standalone().start();
    server.client(0).create("/kept", "the last entry");
    server.terminate(0);
    let intact = last_segment(&server, 0);
    let (_, last_entry) = intact.find("the last entry").unwrap();
    let last =
        proto::Entry::decode(&intact.bytes[last_entry.start + 13..last_entry.end]).unwrap().id.unwrap();
    let next = proto::Entry { id: Some(proto::LogId { index: last.index + 1, ..last }), payload: None };
    let end = intact.records().pop().unwrap().end;

    for body in [[&[1][..], &next.encode_to_vec(), &UNKNOWN_PAYLOAD].concat(), vec![9, 9, 9]] {
        let mut segment = last_segment(&server, 0);
        segment.bytes = [&intact.bytes[..end], &[0; 12], &body].concat();
        segment.seal(end..segment.bytes.len());
        save(&segment);
        server.spawn(0);
        let last_words = server.wait_for_exit(0);
        assert!(
            last_words.contains(UNKNOWN_KIND) && last_words.contains(segment.path.to_str().unwrap()),
            "{last_words}"
        );
        assert!(last_segment(&server, 0).bytes == segment.bytes);
    }
}
