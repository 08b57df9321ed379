//! Replaces the C library's clock and entropy, for the libraries that do not ask the host.
//!
//! h2 and rustls read the clock, and tokio seeds `select!` from the operating system. Without this no run would repeat.

#![allow(unsafe_code, reason = "only a C symbol can stand in for a C function")]

use libc::{c_int, c_uint, c_void, clockid_t, size_t, ssize_t, timespec};

use super::{clocks, executor};

/// The monotonic clock starts here, so that a library can look back from any reading.
const UPTIME_S: i64 = 1 << 31;

/// # Safety
/// `time` must be valid for a write, as for the function that this replaces.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    let (tv_sec, tv_nsec) = match executor::has_begun() {
        false => return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int },
        true if clock == libc::CLOCK_REALTIME => (clocks::wall_clock_ms() / 1000, 0),
        true => (UPTIME_S + executor::now().as_secs() as i64, executor::now().subsec_nanos().into()),
    };
    unsafe { time.write(timespec { tv_sec, tv_nsec }) };
    0
}

/// # Safety
/// `buffer` must be valid for a write of `length` bytes, as for the function that this replaces.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: size_t, _flags: c_uint) -> ssize_t {
    unsafe { buffer.cast::<u8>().write_bytes(0, length) };
    let bytes = unsafe { std::slice::from_raw_parts_mut(buffer.cast(), length) };
    super::random(|random| random.fill(bytes));
    length as ssize_t
}
