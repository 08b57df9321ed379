//! Operating zabra: its command, its HTTP port, changes of members, and backups.

mod backup;
mod commands;
mod configuration;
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
