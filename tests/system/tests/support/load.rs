//! Writers that go on through whatever happens to an ensemble, and remember what was acknowledged.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use zabra_harness::request::{create, node};
use zabra_harness::{Client, Ensemble, wait_until};
use zabra_types::{Reply, Zxid};

use crate::support::wait_for_equal_digests;

/// Leaves the other tests some of the machine.
const PAUSE: Duration = Duration::from_millis(5);

/// A child of `/load` that a member said it had created.
#[derive(Clone, Debug)]
pub struct Write {
    pub member: usize,
    pub name: String,
    pub zxid: Zxid,
}

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    acknowledged: Mutex<Vec<Write>>,
}

/// One writer for each member, whether or not that is up yet.
pub struct Load {
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<()>>,
}

fn keep_writing(member: usize, address: SocketAddr, shared: &Shared) {
    let mut client: Option<Client> = None;
    for number in (0u64..).take_while(|_| !shared.is_over.load(Ordering::Relaxed)) {
        thread::sleep(PAUSE);
        client = client.or_else(|| Client::connect(address).ok());
        let name = format!("{member}-{number}");
        match client.as_mut().map(|client| client.try_call(create(node(&format!("/load/{name}"), &name)))) {
            Some(Ok(Reply { result: Ok(_), zxid, .. })) => {
                shared.acknowledged.lock().unwrap().push(Write { member, name, zxid });
            }
            Some(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => panic!("{error}"),
            _ => client = None,
        }
    }
}

impl Load {
    /// Returns once every running member has acknowledged writes.
    #[track_caller]
    pub fn start(ensemble: &Ensemble) -> Self {
        ensemble.client(ensemble.leader()).create("/load", "");
        let shared = Arc::new(Shared::default());
        let writer = |member: usize| {
            let (address, shared) = (ensemble.address(member), shared.clone());
            thread::spawn(move || keep_writing(member, address, &shared))
        };
        let writers = (0..ensemble.size()).map(writer).collect();
        let load = Self { shared, writers };
        load.wait_for_writes(ensemble);
        load
    }

    pub fn acknowledged(&self) -> Vec<Write> {
        self.shared.acknowledged.lock().unwrap().clone()
    }

    /// Waits until every running member has acknowledged some more.
    #[track_caller]
    pub fn wait_for_writes(&self, ensemble: &Ensemble) {
        let earlier = self.acknowledged().len();
        for member in ensemble.running() {
            wait_until(&format!("writes through member {member}"), || {
                let acknowledged = self.shared.acknowledged.lock().unwrap();
                acknowledged[earlier..].iter().filter(|write| write.member == member).count() >= 5
            });
        }
    }

    pub fn stop(mut self) -> Vec<Write> {
        self.shared.is_over.store(true, Ordering::Relaxed);
        self.writers.drain(..).for_each(|writer| writer.join().expect("a writer panicked"));
        self.acknowledged()
    }

    /// Asserts that every running member still takes writes, and has all that any member acknowledged.
    #[track_caller]
    pub fn assert_nothing_lost(self, ensemble: &Ensemble) {
        self.wait_for_writes(ensemble);
        assert_present(ensemble, &self.stop());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Ordering::Relaxed);
    }
}

#[track_caller]
pub fn assert_present(ensemble: &Ensemble, writes: &[Write]) {
    for member in ensemble.running() {
        let mut client = ensemble.client(member);
        client.sync();
        let names: BTreeSet<String> = client.children("/load").into_iter().collect();
        let lost: Vec<&Write> = writes.iter().filter(|write| !names.contains(&write.name)).collect();
        assert!(lost.is_empty(), "member {member} lacks {lost:x?}");
    }
    wait_for_equal_digests(ensemble);
}
