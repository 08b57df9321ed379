//! kazoo. The scenario is in `clients/python`.

use std::process::Command;

use zabra_harness::Process;

use crate::CLIENTS;
use crate::support::trio;

#[test]
fn kazoo_operations_watches_and_recipes_work() {
    let ensemble = trio().start();
    let mut python = Command::new(std::env::var_os("ZABRA_TEST_PYTHON").unwrap_or("python3".into()));
    python.arg(format!("{CLIENTS}/python/kazoo_work.py")).arg(ensemble.connect_string());
    Process::spawn("kazoo", &mut python).succeed();
}
