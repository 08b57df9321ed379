use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use zabra_types::{Acl, Permissions};
use zabra_wire::{Writer, opcode};

use crate::connection::{Connection, Script};

/// How many creates are in flight at once.
const CREATE_DEPTH: usize = 512;

/// Values are cut from this many random bytes.
const NOISE_BYTES: usize = 1 << 20;

/// The znodes that a workload uses: `<root>/<parent>/<number>`. Each value is random but for its first
/// bytes, which are the znode's number.
#[derive(Clone, Debug)]
pub struct Keys {
    root: String,
    pub(crate) count: u32,
    per_parent: u32,
    pub(crate) value_bytes: usize,
    noise: Vec<u8>,
}

impl Keys {
    /// `count` znodes under `root`, `per_parent` to a parent, with values of at least 4 bytes.
    pub fn new(root: &str, count: u32, per_parent: u32, value_bytes: usize) -> Self {
        let value_bytes = value_bytes.max(size_of::<u32>());
        let noise = std::iter::repeat_with(|| fastrand::u8(..)).take(NOISE_BYTES + value_bytes).collect();
        Self { root: root.to_owned(), count: count.max(1), per_parent: per_parent.max(1), value_bytes, noise }
    }

    /// Creates the root, the parents and the znodes through one connection, and returns how long that took.
    pub async fn create(&self, host: &str) -> io::Result<Duration> {
        let mut connection = Connection::open(host).await?;
        let (started, acl) = (Instant::now(), [Acl::anyone(Permissions::ALL)]);
        let parents = self.count.div_ceil(self.per_parent);
        for (depth, numbers) in [(0, 0..1), (1, 0..parents), (2, 0..self.count)] {
            connection
                .play(&mut Creation { keys: self, depth, numbers, acl: &acl, path: Vec::new() }, CREATE_DEPTH)
                .await?;
        }
        let elapsed = started.elapsed();
        connection.close().await.map(|()| elapsed)
    }

    /// The path of a znode.
    pub fn path(&self, key: u32) -> String {
        format!("{}/{:07}/{key:08}", self.root, key / self.per_parent)
    }

    /// Sets `path` to the root followed by these zero-padded numbers, without the cost of `format!`.
    fn spell(&self, path: &mut Vec<u8>, numbers: &[(u32, usize)]) {
        path.clear();
        path.extend_from_slice(self.root.as_bytes());
        for &(mut number, width) in numbers {
            let mut name = *b"/0000000000";
            for digit in name[1..=width].iter_mut().rev() {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
            path.extend_from_slice(&name[..=width]);
        }
    }

    pub(crate) fn spell_key(&self, path: &mut Vec<u8>, key: u32) {
        self.spell(path, &[(key / self.per_parent, 7), (key, 8)]);
    }

    /// Appends a frame whose body is `path`, a fresh value for `key`, and whatever `rest` writes.
    pub(crate) fn write_with_value(
        &self,
        header: (i32, i32),
        path: &[u8],
        key: u32,
        output: &mut Vec<u8>,
        rest: impl FnOnce(&mut Writer<'_>),
    ) {
        let value_at = output.len() + 4 + 8 + 4 + path.len() + 4;
        let value = &self.noise[fastrand::usize(..NOISE_BYTES)..][..self.value_bytes];
        Writer::frame(output, |w| rest(w.int(header.0).int(header.1).buffer(Some(path)).buffer(Some(value))));
        output[value_at..][..4].copy_from_slice(&key.to_be_bytes());
    }
}

/// Creates one level of the znodes.
struct Creation<'a> {
    keys: &'a Keys,
    depth: u8,
    numbers: Range<u32>,
    acl: &'a [Acl],
    path: Vec<u8>,
}

impl Creation<'_> {
    fn spell(&mut self, number: u32) {
        match self.depth {
            0 => self.keys.spell(&mut self.path, &[]),
            1 => self.keys.spell(&mut self.path, &[(number, 7)]),
            _ => self.keys.spell_key(&mut self.path, number),
        }
    }
}

impl Script for Creation<'_> {
    type Note = u32;

    fn request(&mut self, xid: i32, _: Instant, output: &mut Vec<u8>) -> Option<u32> {
        let number = self.numbers.next()?;
        self.spell(number);
        self.keys.write_with_value((xid, opcode::CREATE), &self.path, number, output, |w| {
            _ = w.acl(self.acl).int(0)
        });
        Some(number)
    }

    fn check(&mut self, number: u32, _: i64, body: &[u8], _: Duration) -> bool {
        self.spell(number);
        body.get(4..) == Some(&self.path)
    }
}
