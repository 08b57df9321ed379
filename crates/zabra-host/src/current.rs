//! Which host the calling thread runs on.

use std::cell::Cell;

use crate::interface::Host;
use crate::real;

thread_local! {
    static HOST: Cell<&'static dyn Host> = const { Cell::new(&real::OperatingSystem) };
}

/// Makes `host` the machine of everything that runs on this thread from now on.
pub fn install(host: &'static dyn Host) {
    HOST.set(host);
}

#[inline]
pub(crate) fn host() -> &'static dyn Host {
    HOST.get()
}
