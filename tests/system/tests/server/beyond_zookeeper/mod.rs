//! Operating zabra: its command, its HTTP port, changes of members, and backups.

mod backup;
mod environment;
mod http;
mod limits;
mod load;
mod lock;
mod membership;
mod overload;
mod program;
mod terminal;
mod znodes;

use std::fs;

use zabra_harness::Ensemble;

/// Rewrites a member's `zoo.cfg`.
fn edit_config(ensemble: &Ensemble, member: usize, edit: impl FnOnce(String) -> String) {
    let path = &ensemble.layout(member).config_file;
    fs::write(path, edit(fs::read_to_string(path).unwrap())).unwrap();
}
