//! ZooKeeper as a Rust library.

mod builder;
mod member;
mod node;
mod node_error;
mod runner;

pub use builder::Builder;
pub use member::Member;
pub use node::{Node, generate_secret};
pub use node_error::{NodeError, NodeErrorKind};
pub use zabra_server::{FOUR_LETTER_WORDS, Settings};
