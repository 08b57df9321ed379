use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use tokio::task::{LocalSet, spawn_local};
use zabra_types::{ANY_VERSION, Request};
use zabra_wire::{Writer, opcode};

use crate::connection::Script;
use crate::{Connection, Keys};

const STAT_BYTES: usize = 68;

/// getData and setData on znodes picked at random.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// How many connections there are, spread over the hosts.
    pub connections: usize,
    /// How many requests each keeps in flight.
    pub depth: usize,
    /// How many in a hundred are reads.
    pub read_percent: u8,
    /// How long it runs.
    pub duration: Duration,
}

/// What a workload came to.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "percentiles of the latency")]
pub struct Measurement {
    /// Checked replies a second.
    pub rate: f64,
    pub p50: Duration,
    pub p99: Duration,
    pub p999: Duration,
    pub max: Duration,
}

impl Workload {
    /// Runs it against `keys`, which must have been created. Any wrong reply is an error.
    pub async fn run(self, hosts: &[String], keys: &Keys) -> io::Result<Measurement> {
        let open = async |host: &String| {
            let mut connection = Connection::open(host).await?;
            let synced = connection.call(&Request::Sync { path: "/".to_owned() }).await?;
            synced.result.map(|_| connection).map_err(io::Error::other)
        };
        let connections = try_join_all(hosts.iter().cycle().take(self.connections).map(open)).await?;
        let latencies = Histogram::new_with_max(100_000_000, 3).map_err(io::Error::other)?;
        let (keys, latencies, started) =
            (Rc::new(keys.clone()), Rc::new(RefCell::new(latencies)), Instant::now());
        let play = |mut connection: Connection| {
            let (keys, latencies, ends_at) = (keys.clone(), latencies.clone(), started + self.duration);
            let mut script =
                Mix { keys, latencies, ends_at, read_percent: self.read_percent, path: Vec::new() };
            spawn_local(async move { connection.play(&mut script, self.depth).await.map(|()| connection) })
        };
        let played = LocalSet::new()
            .run_until(async { try_join_all(connections.into_iter().map(play)).await })
            .await?;
        let elapsed = started.elapsed();
        for connection in played {
            connection?.close().await?;
        }
        let latencies = latencies.borrow();
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|q| Duration::from_micros(latencies.value_at_quantile(q)));
        Ok(Measurement { rate: latencies.len() as f64 / elapsed.as_secs_f64(), p50, p99, p999, max })
    }
}

struct Mix {
    keys: Rc<Keys>,
    latencies: Rc<RefCell<Histogram<u64>>>,
    ends_at: Instant,
    read_percent: u8,
    path: Vec<u8>,
}

enum Asked {
    Get(u32),
    Set,
}

impl Script for Mix {
    type Note = Asked;

    fn request(&mut self, xid: i32, now: Instant, output: &mut Vec<u8>) -> Option<Asked> {
        let key = (now < self.ends_at).then(|| fastrand::u32(..self.keys.count))?;
        self.keys.spell_key(&mut self.path, key);
        if fastrand::u8(..100) < self.read_percent {
            Writer::frame(output, |w| {
                _ = w.int(xid).int(opcode::GET_DATA).buffer(Some(&self.path)).bool(false)
            });
            return Some(Asked::Get(key));
        }
        self.keys
            .write_with_value((xid, opcode::SET_DATA), &self.path, key, output, |w| _ = w.int(ANY_VERSION));
        Some(Asked::Set)
    }

    fn check(&mut self, asked: Asked, zxid: i64, body: &[u8], latency: Duration) -> bool {
        self.latencies.borrow_mut().saturating_record(latency.as_micros() as u64);
        match asked {
            Asked::Get(key) => {
                body.len() == 4 + self.keys.value_bytes + STAT_BYTES && body[4..8] == key.to_be_bytes()
            }
            // The Stat's mzxid is this very write.
            Asked::Set => body.len() == STAT_BYTES && body[8..16] == zxid.to_be_bytes(),
        }
    }
}
