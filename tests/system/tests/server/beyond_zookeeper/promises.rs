//! A promise about a session's life is never shortened, even where members grant different timeouts.

use std::io::Write;
use std::time::{Duration, Instant};

use zabra_harness::request::*;
use zabra_harness::{Client, Ensemble, EnsembleBuilder, Session, wait_until};
use zabra_types::Request;
use zabra_wire::ConnectRequest;

use crate::resume;
use crate::support::{figure, server, trio};

const LONG: Duration = Duration::from_secs(9);
const SHORT: Duration = Duration::from_millis(1500);

/// Member 0 grants long sessions and the others short ones, as halfway through a rolling change.
fn uneven(builder: EnsembleBuilder) -> Ensemble {
    let mut ensemble = builder.set("maxSessionTimeout", SHORT.as_millis()).prepare();
    ensemble.edit_config(0, |text| format!("{text}maxSessionTimeout={}\n", LONG.as_millis()));
    ensemble.start_all();
    ensemble
}

/// Waits until `/lock` is gone, and returns a time at which it was.
fn wait_for_expiry(ensemble: &Ensemble, member: usize) -> Instant {
    wait_until("the session to expire", || {
        let asked =
            Client::connect(ensemble.address(member)).ok().map(|mut client| client.try_call(exists("/lock")));
        matches!(asked, Some(Ok(reply)) if reply.result.is_err())
    });
    Instant::now()
}

/// A session with `/lock` is promised a long life, and then resumed by a handshake whose answer nobody reads.
fn assert_promise_is_kept(mut ensemble: Ensemble, then: impl FnOnce(&mut Ensemble)) {
    let mut owner = ensemble.client(0);
    owner.create_node(ephemeral("/lock"));
    let pinged_at = Instant::now();
    owner.must(Request::Ping);
    let Session { id, password, .. } = owner.session().clone();
    let handshake = ConnectRequest {
        last_zxid_seen: 0,
        timeout_ms: 60_000,
        session: id,
        password,
        read_only: None,
        extensions: false,
    };
    let mut frame = Vec::new();
    handshake.encode(&mut frame);
    let mut unread = std::net::TcpStream::connect(ensemble.address(1)).unwrap();
    unread.write_all(&frame).unwrap();
    owner.connection().expect_close();

    then(&mut ensemble);

    let lived = wait_for_expiry(&ensemble, ensemble.leader()) - pinged_at;
    assert!(lived >= LONG, "the session lived for {lived:?} after a ping that promised {LONG:?}");
}

#[test]
fn a_resume_with_a_shorter_timeout_does_not_shorten_what_a_ping_has_promised() {
    assert_promise_is_kept(uneven(trio()), |_| {});
}

#[test]
fn the_promise_outlasts_every_member_that_knew_of_it() {
    let restart_all = |ensemble: &mut Ensemble| {
        ensemble.kill_all();
        ensemble.start_all();
    };
    assert_promise_is_kept(uneven(trio()), restart_all);
    assert_promise_is_kept(uneven(trio().set("zabra.maxEnsembleVersion", 1)), restart_all);
}

#[test]
fn the_shorter_timeout_counts_once_the_promise_has_run_out() {
    let ensemble = uneven(trio());
    wait_until("version 2", || figure(&ensemble, 1, "zk_ensemble_version") == Some(2));
    let mut owner = ensemble.client(0);
    owner.create_node(ephemeral("/lock"));
    let mut owner = resume(&ensemble, 1, owner.session());
    assert_eq!(owner.session().timeout, SHORT);
    // A silent session that is granted the long timeout later is the clock.
    ensemble.client(0).create_node(ephemeral("/clock"));
    owner.sync();
    wait_until("the earlier promise to run out", || owner.stat("/clock").is_none());

    let silent_since = Instant::now();
    let lived = wait_for_expiry(&ensemble, 2) - silent_since;
    assert!(lived < LONG, "the session lived for {lived:?}");
}

#[tokio::test]
async fn a_holder_that_moves_to_a_shorter_timeout_and_is_cut_off_stops_before_the_next_begins() {
    let mut ensemble = uneven(Ensemble::builder(server(), 5));
    let connect =
        async |hosts: String| zabra::Client::connector(&hosts).session_timeout(LONG).connect().await.unwrap();
    let holder = loop {
        let client = connect(format!("{},{}", ensemble.address(0), ensemble.address(1))).await;
        if client.session_timeout() == LONG {
            break client;
        }
    };
    // An election would give the session a fresh timeout.
    super::program::Zabra::operator_of(&ensemble).text(&["leader", "transfer", "5"]);
    let guard = holder.lock("/lock").await.unwrap();
    // It holds the lock under the long timeout first, so that the client has set its timer by that.
    assert!(tokio::time::timeout(SHORT, guard.lost()).await.is_err());
    ensemble.terminate(0);
    wait_until("the holder to move", || holder.session_timeout() == SHORT);
    ensemble.pause(1);
    let cut_off_at = Instant::now();

    let next = connect(ensemble.address(2).to_string()).await;
    tokio::select! {
        biased;
        () = guard.lost() => {}
        _ = next.lock("/lock") => panic!("two hold the lock"),
    }
    assert!(
        cut_off_at.elapsed() < 2 * SHORT,
        "lost() counted by the old timeout: {:?}",
        cut_off_at.elapsed()
    );
}
