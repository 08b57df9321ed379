//! Operating zabra: its command, its HTTP port, changes of members, and backups.

mod backup;
mod commands;
mod configuration;
mod discovery;
mod disks;
mod doors;
mod edits;
mod environment;
mod founding;
mod healing;
mod heavy_work;
mod http;
mod limits;
#[path = "../../support/load.rs"]
mod load;
mod lock;
mod log_file;
mod membership;
mod overload;
mod partial_failures;
mod program;
mod promises;
mod rotation;
#[path = "../../support/specimen.rs"]
mod specimen;
mod systemd;
mod terminal;
mod versions;
mod znodes;
