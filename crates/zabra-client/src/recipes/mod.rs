//! Locks, elections, groups and other things built from znodes.
//!
//! Each starts from a method of [`Client`](crate::Client), creates the parents it needs, and waits through
//! lost connections. Whatever a recipe has put in the tree is removed when its value is dropped, or when
//! the call that was making it is cancelled.

mod barrier;
mod cache;
mod counter;
mod election;
mod group;
mod guard;
mod live;
mod lock;
mod owned;
mod queue;
mod support;
mod ticket;
mod value;

pub use barrier::Barrier;
pub use cache::{Cache, Tree};
pub use counter::Counter;
pub use election::{Election, Leader, Leadership};
pub use group::{Group, Members, Membership};
pub use guard::Guard;
pub use live::Live;
pub use lock::{RwLock, Semaphore};
pub use queue::{Claim, Queue};

pub use crate::changes::Value;
