//! Numbered slots in copy-on-write pages.
//!
//! A page is the unit of a checkpoint and of a snapshot. Freezing the arena clones page pointers, so
//! neither ever stops the tree for longer than that.

use std::collections::BTreeSet;
use std::sync::Arc;

/// How many znodes or sessions share a page.
pub const PAGE_SLOTS: usize = 64;

/// A run of slots that is stored and sent as one.
pub type Page<T> = [Option<T>; PAGE_SLOTS];

/// A hash of everything in a value that replicas must agree on.
pub(crate) trait Fingerprint {
    fn fingerprint(&self, slot: u32) -> u64;
}

/// The values of an arena, to be read. A clone costs a pointer for each page, and does not change with the arena.
#[derive(Clone)]
pub struct Slots<T>(Vec<Arc<Page<T>>>);

impl<T> Slots<T> {
    fn get(&self, slot: u32) -> Option<&T> {
        let (page, offset) = locate(slot);
        self.0.get(page)?[offset].as_ref()
    }
}

impl<T> std::ops::Index<u32> for Slots<T> {
    type Output = T;

    fn index(&self, slot: u32) -> &T {
        self.get(slot).expect("the tree's indexes name only occupied slots")
    }
}

pub(crate) struct Arena<T> {
    slots: Slots<T>,
    /// One bit for each slot of each page.
    occupied: Vec<u64>,
    pages_with_room: BTreeSet<usize>,
    is_changed: Vec<bool>,
    changed_pages: usize,
    len: usize,
    /// The wrapping sum of all fingerprints, so that a change costs two hashes.
    digest: u64,
}

fn locate(slot: u32) -> (usize, usize) {
    (slot as usize / PAGE_SLOTS, slot as usize % PAGE_SLOTS)
}

impl<T: Clone + Fingerprint> Arena<T> {
    pub(crate) fn new() -> Self {
        Self {
            slots: Slots(Vec::new()),
            occupied: Vec::new(),
            pages_with_room: BTreeSet::new(),
            is_changed: Vec::new(),
            changed_pages: 0,
            len: 0,
            digest: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest
    }

    /// The share of pages changed since they were last frozen for a checkpoint.
    pub(crate) fn changed_share(&self) -> f64 {
        self.changed_pages as f64 / self.slots.0.len().max(1) as f64
    }

    pub(crate) fn slots(&self) -> &Slots<T> {
        &self.slots
    }

    pub(crate) fn get(&self, slot: u32) -> Option<&T> {
        self.slots.get(slot)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let slots = self.slots.0.iter().flat_map(|page| page.iter());
        (0..).zip(slots).filter_map(|(slot, value)| Some((slot, value.as_ref()?)))
    }

    /// The lowest free slot. It depends on the contents alone, so every replica picks the same one, and
    /// a queue's churn reuses a few pages instead of walking through new ones.
    pub(crate) fn vacant_slot(&self) -> u32 {
        let slot = match self.pages_with_room.first() {
            Some(&page) => page * PAGE_SLOTS + self.occupied[page].trailing_ones() as usize,
            None => self.slots.0.len() * PAGE_SLOTS,
        };
        slot as u32
    }

    /// Fills or empties a slot and returns what it held.
    pub(crate) fn replace(&mut self, slot: u32, value: Option<T>) -> Option<T> {
        let (page, offset) = locate(slot);
        // A stored tree may skip many pages. They share one until they are written to.
        let mut empty = None;
        while self.slots.0.len() <= page {
            self.pages_with_room.insert(self.slots.0.len());
            self.slots.0.push(empty.get_or_insert_with(|| Arc::new(std::array::from_fn(|_| None))).clone());
            self.occupied.push(0);
            self.is_changed.push(false);
        }
        drop(empty);
        let was_full = self.occupied[page] == u64::MAX;
        self.occupied[page] = self.occupied[page] & !(1 << offset) | u64::from(value.is_some()) << offset;
        match (was_full, self.occupied[page] == u64::MAX) {
            (true, false) => _ = self.pages_with_room.insert(page),
            (false, true) => _ = self.pages_with_room.remove(&page),
            _ => {}
        }
        if let Some(new) = &value {
            self.digest = self.digest.wrapping_add(new.fingerprint(slot));
            self.len += 1;
        }
        let old = std::mem::replace(&mut self.page_mut(page)[offset], value);
        if let Some(old) = &old {
            self.digest = self.digest.wrapping_sub(old.fingerprint(slot));
            self.len -= 1;
        }
        old
    }

    /// Changes the value in a slot, if there is one.
    pub(crate) fn update(&mut self, slot: u32, change: impl FnOnce(&mut T)) {
        let (page, offset) = locate(slot);
        if let Some(value) = &mut self.page_mut(page)[offset] {
            let before = value.fingerprint(slot);
            change(value);
            let difference = value.fingerprint(slot).wrapping_sub(before);
            self.digest = self.digest.wrapping_add(difference);
        }
    }

    fn page_mut(&mut self, page: usize) -> &mut Page<T> {
        if !std::mem::replace(&mut self.is_changed[page], true) {
            self.changed_pages += 1;
        }
        Arc::make_mut(&mut self.slots.0[page])
    }

    /// Every page that holds something.
    pub(crate) fn freeze_all(&self) -> Vec<(u32, Arc<Page<T>>)> {
        self.freeze(|page| self.occupied[page] != 0)
    }

    /// The pages changed since the last call, emptied ones included.
    pub(crate) fn freeze_changed(&mut self) -> Vec<(u32, Arc<Page<T>>)> {
        let pages = self.freeze(|page| self.is_changed[page]);
        self.forget_changes();
        pages
    }

    pub(crate) fn forget_changes(&mut self) {
        self.is_changed.fill(false);
        self.changed_pages = 0;
    }

    fn freeze(&self, wanted: impl Fn(usize) -> bool) -> Vec<(u32, Arc<Page<T>>)> {
        let pages = self.slots.0.iter().enumerate();
        pages
            .filter(|(number, _)| wanted(*number))
            .map(|(number, page)| (number as u32, page.clone()))
            .collect()
    }
}

impl<T: Clone + Fingerprint> std::ops::Index<u32> for Arena<T> {
    type Output = T;

    fn index(&self, slot: u32) -> &T {
        &self.slots[slot]
    }
}
