//! This build beside a real build of the first release, which `ZABRA_TEST_RELEASED` names.

#[allow(dead_code, reason = "the server tests use the rest")]
#[path = "../support/load.rs"]
mod load;
mod making;
mod rolling;
#[path = "../support/specimen.rs"]
mod specimen;
#[allow(dead_code, reason = "the server tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

fn released() -> PathBuf {
    let path = std::env::var_os("ZABRA_TEST_RELEASED");
    path.expect("ZABRA_TEST_RELEASED must be the path that tests/system/build-released prints").into()
}
