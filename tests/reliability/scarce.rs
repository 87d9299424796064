//! Ways to leave the process without a resource.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs::{self, File},
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use support::*;

pub trait Scarce {
    /// Leaves none.
    fn take_all(&mut self);

    /// Gives a little back. `times` counts the calls since `take_all`.
    fn give(&mut self, times: u32);

    fn give_all(&mut self);
}

#[derive(Default)]
pub struct Descriptors(Vec<File>);

impl Scarce for Descriptors {
    fn take_all(&mut self) {
        set_limit(libc::RLIMIT_NOFILE, 256);
        self.0.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
    }

    fn give(&mut self, _: u32) {
        self.0.pop().expect("no number of descriptors is enough");
    }

    fn give_all(&mut self) {
        self.0.clear();
    }
}

/// `ulimit -v`, with every free piece of the C heap taken as well.
pub struct Memory {
    hoard: Vec<usize>,
    limit: u64,
}

impl Memory {
    /// Before any thread starts.
    pub fn new() -> Self {
        // SAFETY: these only tune malloc: no thread has a heap of its own, with address space to
        // spare, and the one heap grows by pages.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1);
            libc::mallopt(libc::M_TOP_PAD, 0);
        }
        // The main thread's stack grows on demand, which takes address space too.
        black_box(&mut [0u8; MIB]);
        Self { hoard: Vec::with_capacity(MIB), limit: 0 }
    }
}

impl Scarce for Memory {
    fn take_all(&mut self) {
        self.limit = status_bytes("VmSize");
        set_limit(libc::RLIMIT_AS, self.limit);
        for size in [1 << 16, 1 << 12].into_iter().chain((1..=65).rev().map(|it| 16 * it - 8)) {
            // SAFETY: it has no preconditions.
            let pieces = std::iter::repeat_with(|| black_box(unsafe { libc::malloc(size) }));
            self.hoard.extend(pieces.map(|piece| piece as usize).take_while(|&piece| piece != 0));
        }
    }

    /// A page at first, and then a quarter more each time.
    fn give(&mut self, times: u32) {
        self.limit += 4096 * 1.25f64.powi(times as i32) as u64;
        set_limit(libc::RLIMIT_AS, self.limit);
    }

    fn give_all(&mut self) {
        set_limit(libc::RLIMIT_AS, libc::RLIM_INFINITY);
        // SAFETY: each piece came from malloc, and is freed once.
        self.hoard.drain(..).for_each(|piece| unsafe { libc::free(piece as _) });
    }
}

/// A figure of /proc/self/status.
pub fn status_bytes(name: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    1024 * line.trim_matches(|letter: char| !letter.is_ascii_digit()).parse::<u64>().unwrap()
}

/// The test's own allocator, which outlasts malloc. The provider, a shared library, cannot use it.
struct Stubborn;

#[global_allocator]
static ALLOCATOR: Stubborn = Stubborn;

const SPARE_SIZE: usize = 32 * MIB;
static mut SPARE: [u8; SPARE_SIZE] = [0; SPARE_SIZE];
static SPENT: AtomicUsize = AtomicUsize::new(0);

// SAFETY: each part of `SPARE` is handed out once, and the rest is the system's allocator.
unsafe impl GlobalAlloc for Stubborn {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let piece = unsafe { System.alloc(layout) };
        if !piece.is_null() {
            return piece;
        }
        let size = layout.size() + layout.align();
        let start = SPENT.fetch_add(size, Relaxed);
        let piece = (&raw mut SPARE).cast::<u8>().wrapping_add(start);
        match start + size <= SPARE_SIZE {
            true => piece.wrapping_add(piece.align_offset(layout.align())),
            false => null_mut(),
        }
    }

    unsafe fn dealloc(&self, piece: *mut u8, layout: Layout) {
        if piece.addr().wrapping_sub((&raw const SPARE).addr()) >= SPARE_SIZE {
            // SAFETY: it came from the system's allocator.
            unsafe { System.dealloc(piece, layout) }
        }
    }
}
