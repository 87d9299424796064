//! Registered memory of our own.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
    slice,
    sync::{Arc, atomic::AtomicU64},
};

use crate::{
    error::{Error, Result},
    transport::{
        Access, Keys, Remote, Sge,
        verbs::{Raw, mr::Mr, pd::Pd},
    },
};

pub struct RegisteredBuffer {
    /// Dropped before the pages are freed.
    mr: Arc<Mr>,
    pages: Pages,
}

/// Whole pages, because libibverbs may hide registered ones from a forked child.
struct Pages {
    start: Raw<u8>,
    layout: Layout,
}

impl RegisteredBuffer {
    /// Zeroed, and at least `length` bytes long.
    pub fn new(pd: &Arc<Pd>, length: usize, access: Access) -> Result<Self> {
        let layout = Layout::from_size_align(length.max(1), rustix::param::page_size());
        let layout = layout.map_err(|_| Error::OUT_OF_MEMORY)?.pad_to_align();
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        let pages = Pages { start: Raw(start.ok_or(Error::OUT_OF_MEMORY)?), layout };
        let address = pages.start.get().expose_provenance() as u64;
        // SAFETY: the pages outlive the MR, and we reach them only through raw pointers and atomics.
        let mr = unsafe { Mr::internal(pd, address..address + layout.size() as u64, access) }?;
        Ok(Self { mr: Arc::new(mr), pages })
    }

    pub fn len(&self) -> usize {
        self.pages.layout.size()
    }

    pub fn segment(&self, offset: usize, length: u32) -> Sge {
        let addr = (self.pages.start.key() + offset) as u64;
        Sge { addr, length, lkey: self.mr.lkey() }
    }

    pub fn remote(&self) -> Remote {
        Remote { address: self.pages.start.key() as u64, key: self.mr.rkey() }
    }

    /// The content as atomics, for a buffer that the device may use at the same time.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the pages are ours, aligned and initialised.
        unsafe { slice::from_raw_parts(self.pages.start.get().cast(), self.len() / 8) }
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.pages.start.get()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: they were allocated with this layout, and are registered no longer.
        unsafe { alloc::dealloc(self.start.get(), self.layout) };
    }
}
