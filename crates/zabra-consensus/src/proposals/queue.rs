//! A member's commands, from being given until being seen applied.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use zabra_host::time::Instant;

use crate::Histogram;

/// A batch takes no more commands once it weighs this much. Its *weight* is its length, and more if it is slow to apply.
const BATCH_BYTES: usize = 128 << 10;

/// With this much weight unapplied, callers are asked to wait.
const CAPACITY_BYTES: usize = 4 << 20;

/// Where a member puts the commands it wants replicated.
///
/// Commands join an open batch, which is sealed the moment the stream to the leader can take it. So batches
/// grow with load, and none waits to be filled.
pub struct ProposalQueue {
    queue: Mutex<Queue>,
    unapplied_bytes: AtomicUsize,
    has_commands: Notify,
    has_room: Notify,
    /// Its one permit goes to those who wait for room, in the order they came.
    line: Semaphore,
    pub(crate) commit_latency: Histogram,
}

/// The head of the line for a proposal queue that has room. The next in line waits until this is dropped.
pub struct Admission<'a> {
    _place: Option<SemaphorePermit<'a>>,
}

/// The batches that have not been seen applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unapplied {
    pub(crate) oldest_sealed_at: Option<Instant>,
    /// Since when some have been waiting with none applied.
    pub(crate) stalled_since: Option<Instant>,
    pub(crate) bytes: u64,
}

/// A batch has been applied under a number that this proposal queue has not given out.
#[derive(Debug)]
pub(crate) struct NeverSent;

impl Default for ProposalQueue {
    fn default() -> Self {
        Self {
            queue: Mutex::default(),
            unapplied_bytes: AtomicUsize::new(0),
            has_commands: Notify::new(),
            has_room: Notify::new(),
            line: Semaphore::new(1),
            commit_latency: Histogram::default(),
        }
    }
}

#[derive(Default)]
struct Queue {
    open: Vec<u8>,
    open_weight: usize,
    /// They are numbered from `confirmed + 1`.
    sealed: VecDeque<Sealed>,
    confirmed: u64,
    confirmed_at: Option<Instant>,
}

struct Sealed {
    commands: Bytes,
    weight: usize,
    sealed_at: Instant,
}

impl Queue {
    fn seal(&mut self) {
        let commands = std::mem::take(&mut self.open).into();
        let weight = std::mem::take(&mut self.open_weight);
        self.sealed.push_back(Sealed { commands, weight, sealed_at: Instant::now() });
    }
}

impl ProposalQueue {
    /// Appends whatever `write` adds to the open batch. It is taken even if there is no room. Applying it is expected to
    /// take as long as `extra_weight` more bytes of small writes would.
    pub fn push(&self, extra_weight: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let mut queue = self.queue.lock();
        let length_before = queue.open.len();
        write(&mut queue.open);
        let weight = queue.open.len() - length_before + extra_weight;
        self.unapplied_bytes.fetch_add(weight, Ordering::Relaxed);
        queue.open_weight += weight;
        if queue.open_weight >= BATCH_BYTES {
            queue.seal();
        }
        drop(queue);
        if length_before == 0 {
            self.has_commands.notify_waiters();
        }
    }

    /// Whether callers should hold further commands back until they have an [`Admission`].
    pub fn is_crowded(&self) -> bool {
        self.is_full() || self.line.available_permits() == 0
    }

    fn is_full(&self) -> bool {
        self.unapplied_bytes.load(Ordering::Relaxed) >= CAPACITY_BYTES
    }

    /// Waits in line until it is not full. Dropping the future gives up the place.
    pub async fn admission(&self) -> Admission<'_> {
        let _place = self.line.acquire().await.ok();
        loop {
            let confirmed = self.has_room.notified();
            if !self.is_full() {
                return Admission { _place };
            }
            confirmed.await;
        }
    }

    pub(crate) fn unapplied(&self) -> Unapplied {
        let mut queue = self.queue.lock();
        // Without a stream to the leader nothing else would seal it, and its wait would never show.
        if queue.sealed.is_empty() && !queue.open.is_empty() {
            queue.seal();
        }
        let oldest_sealed_at = queue.sealed.front().map(|batch| batch.sealed_at);
        Unapplied {
            oldest_sealed_at,
            stalled_since: oldest_sealed_at.and(oldest_sealed_at.max(queue.confirmed_at)),
            bytes: self.unapplied_bytes.load(Ordering::Relaxed) as u64,
        }
    }

    /// The batches up to `sequence` have been applied.
    pub(crate) fn confirm(&self, sequence: u64) -> Result<(), NeverSent> {
        let mut queue = self.queue.lock();
        let count = sequence.saturating_sub(queue.confirmed) as usize;
        if count > queue.sealed.len() {
            return Err(NeverSent);
        }
        queue.confirmed += count as u64;
        if count > 0 {
            queue.confirmed_at = Some(Instant::now());
        }
        let mut freed = 0;
        for Sealed { weight, sealed_at, .. } in queue.sealed.drain(..count) {
            freed += weight;
            self.commit_latency.record(sealed_at.elapsed(), 1);
        }
        drop(queue);
        if self.unapplied_bytes.fetch_sub(freed, Ordering::Relaxed) >= CAPACITY_BYTES {
            self.has_room.notify_waiters();
        }
        Ok(())
    }

    /// Every unapplied batch and then every new one, with its sequence number.
    pub(crate) fn batches(self: Arc<Self>) -> impl Stream<Item = (u64, Bytes)> + Send {
        stream::unfold((self, 0), |(proposals, sent)| async move {
            let batch = loop {
                let pushed = proposals.has_commands.notified();
                match proposals.batch_after(sent) {
                    Some(batch) => break batch,
                    None => pushed.await,
                }
            };
            let sequence = batch.0;
            Some((batch, (proposals, sequence)))
        })
    }

    fn batch_after(&self, sent: u64) -> Option<(u64, Bytes)> {
        let mut queue = self.queue.lock();
        let position = sent.saturating_sub(queue.confirmed);
        if position as usize == queue.sealed.len() && !queue.open.is_empty() {
            queue.seal();
        }
        Some((queue.confirmed + position + 1, queue.sealed.get(position as usize)?.commands.clone()))
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_command_that_nothing_has_sent_counts_as_waiting() {
        let proposals = ProposalQueue::default();
        assert_eq!(proposals.unapplied(), Unapplied::default());
        proposals.push(0, |batch| batch.push(0));
        assert!(matches!(proposals.unapplied(), Unapplied { stalled_since: Some(_), bytes: 1, .. }));
    }

    #[test]
    fn room_goes_to_whoever_has_waited_longest() {
        let proposals = ProposalQueue::default();
        proposals.push(CAPACITY_BYTES, |batch| batch.push(0));
        let mut first = pin!(proposals.admission());
        let mut second = pin!(proposals.admission());
        assert!(first.as_mut().now_or_never().is_none() && second.as_mut().now_or_never().is_none());
        proposals.confirm(1).unwrap();
        assert!(proposals.is_crowded() && second.as_mut().now_or_never().is_none());
        drop(first.now_or_never().unwrap());
        drop(second.now_or_never().unwrap());
        assert!(!proposals.is_crowded());
    }
}
