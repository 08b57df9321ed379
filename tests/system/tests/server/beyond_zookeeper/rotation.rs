//! Replacing the secret of a running ensemble.

use std::fs;
use std::path::PathBuf;

use zabra_harness::mode;

use super::load::Load;
use super::program::Zabra;
use crate::support::trio;

#[test]
fn three_rolling_restarts_replace_the_secret_and_the_old_one_then_opens_nothing() {
    let mut ensemble = trio().start();
    let directory = tempfile::tempdir().unwrap();
    let with_old = Zabra::operator_of(&ensemble);
    let old = with_old.secret_file.clone().unwrap();
    let new = directory.path().join("new");
    fs::write(&new, format!("\u{feff}{}\r\n", with_old.text(&["secret"]))).unwrap();
    let with_new = Zabra { secret_file: Some(new.clone()), ..with_old.clone() };
    let load = Load::start(&ensemble);
    let backup = directory.path().join("backup");
    let back_up = ["backup", backup.to_str().unwrap()];
    with_new.refuses(&back_up, "it has a different secret");

    for (presented, accepted) in [(&old, &new), (&new, &old), (&new, &PathBuf::new())] {
        for member in 0..3 {
            ensemble.set(member, "zabra.secretFile", presented.display());
            ensemble.set(member, "zabra.acceptedSecretFile", accepted.display());
            ensemble.terminate(member);
            load.wait_for_writes(&ensemble);
            ensemble.start(member);
        }
        with_new.text(&back_up);
        if accepted.exists() {
            with_old.text(&back_up);
        }
    }
    with_old.refuses(&back_up, "it has a different secret");

    // A member never proves the secret that it only accepts.
    ensemble.terminate(2);
    ensemble.set(2, "zabra.secretFile", old.display());
    ensemble.set(2, "zabra.acceptedSecretFile", new.display());
    ensemble.spawn(2);
    ensemble.process(2).wait_for_output("not ready");
    assert_eq!(mode(ensemble.address(2)), None);
    ensemble.kill(2);
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn an_accepted_secret_may_be_empty_but_neither_short_nor_missing() {
    let ensemble = trio().prepare();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("accepted");
    let zabra = Zabra::default();
    let check = ["check", "--config", ensemble.layout(0).config_file.to_str().unwrap()];
    ensemble.set(0, "zabra.acceptedSecretFile", file.display());
    zabra.refuses(&check, "cannot read");
    fs::write(&file, "short").unwrap();
    assert!(!zabra.run(&check).status.success());
    fs::write(&file, " \r\n").unwrap();
    zabra.text(&check);
}
