//! Replaces the C library's clocks and random bytes, on the thread of a simulation and while it runs.
//!
//! The product takes both as inputs, but its libraries do not. Hash tables and `select!` draw their order from
//! `getrandom`, and hyper and h2 read the clocks. Without this module, two runs of one seed differ within the first second.
//! It works on Linux. Elsewhere a simulation runs, but does not replay.

use std::{cell::Cell, time::Duration};

thread_local! {
    static TIME: Cell<Option<Duration>> = const { Cell::new(None) };
    static RANDOM: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Dropping it gives the thread the real system back.
pub struct Replaced(());

impl Replaced {
    pub fn with_seed(seed: u64) -> Self {
        RANDOM.set(Some(seed));
        TIME.set(Some(Duration::ZERO));
        Self(())
    }

    pub fn set_time(&self, elapsed: Duration) {
        TIME.set(Some(elapsed));
    }
}

impl Drop for Replaced {
    fn drop(&mut self) {
        RANDOM.set(None);
        TIME.set(None);
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only a symbol of the same name can replace a function of the C library")]
mod symbols {
    use std::{slice, time::Duration};

    use libc::{SYS_clock_gettime, SYS_getrandom, c_int, c_uint, clockid_t, syscall, timespec};

    use super::{RANDOM, TIME};
    use crate::world::START_MS;

    /// # Safety
    /// `buffer` must have room for `length` bytes, as the C function demands.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, flags: c_uint) -> isize {
        let Some(mut random) = RANDOM.get().filter(|_| length > 0).map(fastrand::Rng::with_seed) else {
            return unsafe { syscall(SYS_getrandom, buffer, length, flags) as isize };
        };
        random.fill(unsafe { slice::from_raw_parts_mut(buffer, length) });
        RANDOM.set(Some(random.get_seed()));
        length as isize
    }

    /// # Safety
    /// `time` must point to a `timespec`, as the C function demands.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
        let Some(now) = TIME.get().map(|elapsed| Duration::from_millis(START_MS) + elapsed) else {
            return unsafe { syscall(SYS_clock_gettime, clock, time) as c_int };
        };
        unsafe { time.write(timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos() as _ }) };
        0
    }
}
