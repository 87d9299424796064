//! Running out of memory without taking the process down.
//!
//! Rust aborts when an ordinary allocation fails. So whatever a consumer can make large is reserved
//! fallibly, and the rest falls back on a reserve that is part of the library's image. A call that
//! would keep memory first asks [`ensure_spare`], which leaves the reserve to calls that end things,
//! to events and to the log.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    hint::black_box,
    mem::MaybeUninit,
    ptr::{self, NonNull},
};

use linked_list_allocator::Heap;

use super::GlobalMutex;
use crate::error::{Error, Result, ensure};

/// It takes address space, but no page until it is used.
const RESERVE_SIZE: usize = 4 << 20;
/// Larger allocations are queues and buffers, which can fail. They leave a part to the small ones.
const SMALL: usize = 4096;
const KEPT_FOR_SMALL: usize = 1 << 20;
/// What the C heap must have to spare before we make anything that lasts.
const SPARE: usize = 32 << 10;

static mut RESERVE: [MaybeUninit<u8>; RESERVE_SIZE] = [MaybeUninit::uninit(); RESERVE_SIZE];
static HEAP: GlobalMutex<Heap> = GlobalMutex::new(Heap::empty());

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

struct WithReserve;

// SAFETY: a piece goes back to the allocator that it came from, which its address tells.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let piece = unsafe { System.alloc(layout) };
        if piece.is_null() { from_reserve(layout) } else { piece }
    }

    unsafe fn dealloc(&self, piece: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            match is_reserved(piece) {
                true => with_heap(|heap| heap.deallocate(NonNull::new_unchecked(piece), layout)),
                false => System.dealloc(piece, layout),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. A failed `realloc` leaves the old piece as it was.
        unsafe {
            if !is_reserved(old)
                && let Some(grown) = NonNull::new(System.realloc(old, layout, size))
            {
                return grown.as_ptr();
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, size.min(layout.size()));
                self.dealloc(old, layout);
            }
            new
        }
    }
}

fn is_reserved(piece: *mut u8) -> bool {
    piece.addr().wrapping_sub((&raw const RESERVE).addr()) < RESERVE_SIZE
}

#[cold]
fn from_reserve(layout: Layout) -> *mut u8 {
    with_heap(|heap| {
        if layout.size() > SMALL && layout.size() + KEPT_FOR_SMALL > heap.free() {
            return ptr::null_mut();
        }
        heap.allocate_first_fit(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    })
}

#[cold]
fn with_heap<R>(work: impl FnOnce(&mut Heap) -> R) -> R {
    let mut heap = HEAP.lock();
    if heap.size() == 0 {
        // SAFETY: this happens once, and nothing else uses the reserve.
        unsafe { heap.init((&raw mut RESERVE).cast(), RESERVE_SIZE) };
    }
    work(&mut heap)
}

/// Fails if the C heap is all but full.
pub fn ensure_spare() -> Result<()> {
    // SAFETY: the piece is freed at once, and freeing null does nothing.
    let has_spare = unsafe {
        let piece = black_box(libc::malloc(SPARE));
        let has_spare = !piece.is_null();
        libc::free(piece);
        has_spare
    };
    ensure(has_spare, Error::OUT_OF_MEMORY)
}

/// Fails unless `size` more bytes can be mapped.
pub(super) fn ensure_mappable(size: usize) -> Result<()> {
    let (rights, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is a new one, and is removed at once.
    let mapped = unsafe {
        let start = libc::mmap(ptr::null_mut(), size, rights, kind, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, size) == 0
    };
    ensure(mapped, Error::OUT_OF_MEMORY)
}
