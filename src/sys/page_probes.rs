//! Has the kernel try accesses to our memory, which gives `EFAULT` where we would get a signal.
//!
//! These probes take less time than opening `/proc/self/maps`. Before Linux 6.11 that file must also be
//! read as text, which takes milliseconds when there are thousands of mappings.

use std::{ffi::c_long, io, ops::Range};

use rustix::param::page_size;

/// The error is `errno`.
type Probe = Result<(), i32>;

/// True only if all of `range` is mapped with these rights. It may be false for a range that is, if
/// that spans several mappings.
///
/// A mapping has one set of rights, and if any of its pages is past the end of its file, the last one
/// is. So one page stands for all before it in its mapping.
pub fn probes_show_mapped(range: &Range<u64>, writable: bool) -> bool {
    let probe = if writable { probe_write } else { probe_read };
    let (first_page, last_page) = (page_of(range.start), page_of(range.end - 1));
    probe(range.end - 1).is_ok()
        && (first_page == last_page
            || probe(last_page - 1).is_ok() && is_one_mapping(first_page..last_page))
}

/// Compares the word at `address`, and wakes nobody.
pub fn probe_read(address: u64) -> Probe {
    match futex(libc::FUTEX_CMP_REQUEUE, word_of(address), own_word(), 0) {
        // The word is not 0.
        Err(libc::EAGAIN) => Ok(()),
        result => result,
    }
}

/// ORs 0 into the word at `address` atomically. As when an adapter registers it, the page becomes dirty.
fn probe_write(address: u64) -> Probe {
    let operation = libc::FUTEX_OP(libc::FUTEX_OP_OR, 0, libc::FUTEX_OP_CMP_EQ, 0);
    futex(libc::FUTEX_WAKE_OP, own_word(), word_of(address), operation)
}

/// Asks mremap(2) to grow `pages` in place over the next page, which the caller has found mapped. So it
/// always fails: with `EFAULT` unless `pages` lie in one mapping, and otherwise with `ENOMEM`.
///
/// Near `vm.max_map_count`, some kernels give `ENOMEM` before they look at the mappings. They then
/// also refuse a call that changes nothing.
fn is_one_mapping(pages: Range<u64>) -> bool {
    let remap = |length: usize, growth: usize| {
        // SAFETY: without MREMAP_MAYMOVE, a call that does not shrink leaves each mapped page as it is.
        checked(unsafe {
            libc::syscall(libc::SYS_mremap, pages.start, length, length + growth, 0usize, 0usize)
        })
    };
    remap((pages.end - pages.start) as usize, page_size()) == Err(libc::ENOMEM)
        && remap(page_size(), 0).is_ok()
}

fn futex(operation: i32, first: u64, second: u64, value: i32) -> Probe {
    let (operation, value) =
        (c_long::from(operation | libc::FUTEX_PRIVATE_FLAG), c_long::from(value));
    // SAFETY: the kernel checks both addresses, and neither operation changes a word. At worst a futex
    // waiter wakes for nothing, which each must allow for.
    checked(unsafe {
        libc::syscall(libc::SYS_futex, first, operation, 0usize, 0usize, second, value)
    })
}

/// The second address that both operations need.
fn own_word() -> u64 {
    static WORD: u32 = 0;
    &raw const WORD as u64
}

fn word_of(address: u64) -> u64 {
    address & !3
}

fn page_of(address: u64) -> u64 {
    address & !(page_size() as u64 - 1)
}

fn checked(result: c_long) -> Probe {
    if result >= 0 { Ok(()) } else { Err(io::Error::last_os_error().raw_os_error().unwrap_or(0)) }
}
