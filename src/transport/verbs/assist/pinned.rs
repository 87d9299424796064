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
        Access, Keys, Remote, Segment,
        verbs::{
            Raw,
            memory::{Region, Zone},
        },
    },
};

pub struct Pinned {
    /// Dropped before the pages are freed.
    region: Arc<Region>,
    pages: Pages,
}

/// Whole pages, because libibverbs may hide registered ones from a forked child.
struct Pages {
    start: Raw<u8>,
    layout: Layout,
}

impl Pinned {
    /// Zeroed, and at least `length` bytes long. `is_remote`: the peer may read and write it.
    pub fn new(zone: &Arc<Zone>, length: usize, is_remote: bool) -> Result<Self> {
        let layout = Layout::from_size_align(length.max(1), rustix::param::page_size());
        let layout = layout.map_err(|_| Error::OUT_OF_MEMORY)?.pad_to_align();
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        let pages = Pages { start: Raw(start.ok_or(Error::OUT_OF_MEMORY)?), layout };
        let address = pages.start.get().expose_provenance() as u64;
        let (remote_read, remote_write) = (is_remote, is_remote);
        let access = Access { local_write: true, remote_read, remote_write, ..Access::default() };
        let region = Region::unlisted(zone, address..address + layout.size() as u64, access)?;
        Ok(Self { region: Arc::new(region), pages })
    }

    pub fn len(&self) -> usize {
        self.pages.layout.size()
    }

    pub fn segment(&self, offset: usize, segment_length: u32) -> Segment {
        let virtual_address = (self.pages.start.key() + offset) as u64;
        Segment { virtual_address, segment_length, lmr_context: self.region.local_key() }
    }

    pub fn remote(&self) -> Remote {
        Remote { address: self.pages.start.key() as u64, key: self.region.remote_key() }
    }

    /// For memory that the device uses at the same time.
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
