//! Counts the memory that each process holds. Every allocation carries the number of the process that made it.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

use mimalloc::MiMalloc;

/// Processes share a count only if this many others have started in between.
const COUNTS: usize = 1024;

const MAX_BYTES: isize = 2 << 30;

thread_local! {
    static OWNER: Cell<usize> = const { Cell::new(0) };
    static HELD: [Cell<isize>; COUNTS] = const { [const { Cell::new(0) }; COUNTS] };
}

/// Charges new allocations to `process`, where 0 is the simulator. Returns who was charged before.
pub(super) fn charge(process: usize) -> usize {
    OWNER.replace(process % COUNTS)
}

/// Runs `work`, whose memory stands for a disk's or the kernel's.
pub(super) fn uncharged<T>(work: impl FnOnce() -> T) -> T {
    let owner = charge(0);
    let result = work();
    charge(owner);
    result
}

pub(super) fn held_by(process: usize) -> usize {
    HELD.with(|held| held[process % COUNTS].get().max(0) as usize)
}

fn count(owner: usize, bytes: isize) {
    HELD.with(|held| held[owner].set(held[owner].get() + bytes));
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The layout with room for the owner's number behind the contents.
fn with_owner(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + size_of::<u16>(), layout.align()).unwrap_or(layout)
}

// SAFETY: each block is allocated and freed with the same enlarged layout, and the number lies within it.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // A loop that never yields would otherwise take the memory of the real machine.
        if HELD.with(|held| held[OWNER.get()].get()) > MAX_BYTES {
            return std::ptr::null_mut();
        }
        let block = unsafe { MiMalloc.alloc(with_owner(layout)) };
        if !block.is_null() {
            unsafe { block.add(layout.size()).cast::<u16>().write_unaligned(OWNER.get() as u16) };
            count(OWNER.get(), layout.size() as isize);
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let owner = unsafe { block.add(layout.size()).cast::<u16>().read_unaligned() };
        count(owner.into(), -(layout.size() as isize));
        unsafe { MiMalloc.dealloc(block, with_owner(layout)) };
    }
}
