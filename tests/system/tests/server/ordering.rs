//! One order of writes, and each connection's own order within it.

use std::collections::BTreeSet;
use std::thread;

use zabra_harness::request::*;
use zabra_types::{EventKind, OpResult, Reply, Request, Response, Zxid};
use zabra_wire::Incoming;

use crate::support::{trio, wait_for_equal_digests};

#[test]
fn a_pipelined_read_sees_earlier_writes_and_no_later_ones() {
    let ensemble = trio().start();
    for member in 0..3 {
        let mut client = ensemble.client(member);
        let path = format!("/through-{member}");
        client.create(&path, "");
        let requests: Vec<Request> =
            (1..=1000).flat_map(|round: i32| [set_data(&path, round.to_string()), get_data(&path)]).collect();

        for (round, replies) in (1..).zip(client.pipeline(&requests).chunks(2)) {
            let Ok(Response::Written(OpResult::Updated(stat))) = replies[0].result else {
                panic!("{replies:?}")
            };
            assert_eq!((stat.version, stat.mzxid), (round, replies[0].zxid));
            assert_eq!(replies[1].result, Ok(Response::Data { data: Some(round.to_string().into()), stat }));
        }
    }
}

#[test]
fn an_event_comes_after_the_reply_that_armed_it_and_before_the_one_that_shows_it() {
    let ensemble = trio().start();
    let mut client = ensemble.client(ensemble.followers()[0]);
    client.create("/a", "");
    let requests: Vec<Request> = (0..200).flat_map(|_| [watch_data("/a"), set_data("/a", "x")]).collect();
    client.send(&requests).unwrap();

    for round in 0..200 {
        let frames = [(); 3].map(|()| client.receive().unwrap());
        assert!(
            matches!(&frames, [
                Incoming::Reply(Reply { result: Ok(Response::Data { stat, .. }), .. }),
                Incoming::Event(event),
                Incoming::Reply(Reply { result: Ok(Response::Written(_)), .. }),
            ] if stat.version == round && event.kind == EventKind::DataChanged),
            "round {round}: {frames:?}"
        );
    }
}

#[test]
fn writers_on_all_members_share_one_order() {
    let ensemble = trio().start();
    ensemble.client(0).create("/queue", "");
    let requests = vec![create(sequential("/queue/", "")); 500];

    let replies: Vec<Reply> = thread::scope(|scope| {
        let (ensemble, requests) = (&ensemble, &requests);
        let writers = [0, 1, 2].map(|member| scope.spawn(move || ensemble.client(member).pipeline(requests)));
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });

    let by_zxid: BTreeSet<(Zxid, String)> = replies
        .into_iter()
        .map(|reply| match reply.result {
            Ok(Response::Written(OpResult::Created { path, .. })) => (reply.zxid, path),
            other => panic!("create answered {other:?}"),
        })
        .collect();
    assert!(
        by_zxid.into_iter().map(|(_, path)| path).eq((0..1500).map(|number| format!("/queue/{number:010}")))
    );
    wait_for_equal_digests(&ensemble);
}

#[test]
fn sync_then_read_sees_a_write_acknowledged_elsewhere() {
    let ensemble = trio().start();
    let mut clients = [0, 1, 2].map(|member| ensemble.client(member));
    clients[0].create("/a", "");
    for round in 0..150 {
        let stat = clients[round % 3].set("/a", "x");
        let replies = clients[(round + 1) % 3].pipeline(&[sync(), exists("/a")]);
        assert_eq!(replies[1].result, Ok(Response::Stat(stat)));
    }
}
