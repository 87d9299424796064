//! Threads that run beside a test, and waiting for them.

use std::{
    fs, process,
    sync::atomic::{AtomicI32, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use crate::TIMEOUT;

/// Blocks until `condition` holds.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "this never came true");
        thread::sleep(Duration::from_micros(500));
    }
}

/// A thread that is inside a blocking call.
pub struct Sleeper(pub(crate) i32);

impl Sleeper {
    /// `None` once the thread has ended.
    fn sleeps(&self) -> Option<bool> {
        let stat = fs::read_to_string(format!("/proc/self/task/{}/stat", self.0)).ok()?;
        Some(stat.rsplit_once(") ")?.1.starts_with('S'))
    }

    /// Asserts that the call goes on blocking.
    #[track_caller]
    pub fn sleeps_on(&self) {
        thread::sleep(crate::A_WHILE);
        eventually(|| self.sleeps().expect("the call has returned"));
    }

    /// Sends it a signal whose handler does nothing.
    pub fn interrupt(&self) {
        extern "C" fn ignore(_: i32) {}
        // SAFETY: the handler is safe in any context, and the thread is ours.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = ignore as *const () as usize;
            assert_eq!(libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()), 0);
            assert_eq!(libc::syscall(libc::SYS_tgkill, process::id(), self.0, libc::SIGUSR1), 0);
        }
    }
}

/// Runs `call` on another thread and, once that sleeps, `meanwhile` on this one. The call must then
/// return well before [`TIMEOUT`], so that a timeout cannot hide a lost wake-up.
#[track_caller]
pub fn while_blocked<T: Send>(
    call: impl FnOnce() -> T + Send,
    meanwhile: impl FnOnce(&Sleeper),
) -> T {
    let id = AtomicI32::new(0);
    thread::scope(|scope| {
        let blocked = scope.spawn(|| {
            // SAFETY: it has no preconditions.
            id.store(unsafe { libc::gettid() }, SeqCst);
            call()
        });
        eventually(|| id.load(SeqCst) != 0);
        let sleeper = Sleeper(id.load(SeqCst));
        eventually(|| sleeper.sleeps().expect("the call did not block"));
        meanwhile(&sleeper);
        let start = Instant::now();
        let result = blocked.join().unwrap();
        assert!(start.elapsed() < TIMEOUT / 2, "the blocked call was not woken");
        result
    })
}

/// Runs `work(0)` to `work(count - 1)` at once.
pub fn in_parallel(count: usize, work: impl Fn(usize) + Sync) {
    let (work, start) = (&work, &std::sync::Barrier::new(count));
    thread::scope(|scope| {
        for index in 0..count {
            scope.spawn(move || {
                start.wait();
                work(index);
            });
        }
    });
}

/// Keeps this thread, and those that it starts from now on, on the processor where it is.
pub fn keep_to_one_processor() {
    // SAFETY: zeroes are an empty set, and the calls keep within it.
    unsafe {
        let mut one: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
    }
}
