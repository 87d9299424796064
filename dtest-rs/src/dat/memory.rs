//! Registered memory.
//!
//! A device may write to it at any time, so no reference into it is ever made: bytes are copied in
//! and out.

use std::{
    alloc::{self, Layout},
    ptr::{self, NonNull},
    rc::Rc,
    sync::atomic::{AtomicU8, Ordering},
};

use dat_abi::*;

use super::{Adapter, Object, library::lib};
use crate::{
    failure::{Failure, Result},
    output,
};

/// A place in the peer's memory.
#[derive(Clone, Copy, Default)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

impl Remote {
    pub fn at(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

struct Pages(NonNull<u8>, Layout);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: they were allocated with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) };
    }
}

pub struct Region {
    // Declared first, so that the registration ends before the pages are freed.
    _lmr: Rc<Object>,
    pages: Pages,
    local_key: DAT_LMR_CONTEXT,
    remote_key: DAT_RMR_CONTEXT,
}

impl Region {
    /// Zeroed memory that the peer may read and write if it is `shared`.
    pub(super) fn new(adapter: &Adapter, length: usize, shared: bool) -> Result<Self> {
        let pages = Layout::from_size_align(length.max(1), 4096).ok().and_then(|layout| {
            // SAFETY: the size is not zero.
            Some(Pages(NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?, layout))
        });
        let pages = pages.ok_or_else(|| {
            Failure::new(format!("cannot allocate {}", output::size(length as u64)))
                .because("memory is short; use a smaller -b")
        })?;
        let local = DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
        let (mut local_key, mut remote_key, mut size, mut address) = (0, 0, 0, 0);
        let free = ("dat_lmr_free", lib().dat_lmr_free);
        // SAFETY: the IA and the zone are live, the pages outlive the LMR, and each result has a
        // place.
        let lmr = Object::create("dat_lmr_create", free, &[&adapter.zone], |lmr| unsafe {
            (lib().dat_lmr_create)(
                adapter.ia.handle,
                DAT_MEM_TYPE_VIRTUAL,
                DAT_REGION_DESCRIPTION { for_va: pages.0.as_ptr().cast() },
                pages.1.size() as DAT_VLEN,
                adapter.zone.handle,
                if shared { DAT_MEM_PRIV_ALL_FLAG } else { local },
                DAT_VA_TYPE_VA,
                lmr,
                &mut local_key,
                &mut remote_key,
                &mut size,
                &mut address,
            )
        })?;
        Ok(Self { _lmr: lmr, pages, local_key, remote_key })
    }

    /// # Panics
    /// If the span does not lie within the region.
    pub fn span(&self, offset: usize, length: usize) -> Span<'_> {
        Span { region: self, offset: 0, length: self.pages.1.size() }.part(offset, length)
    }

    /// What the peer needs to reach the region's first byte.
    pub fn remote(&self) -> Remote {
        Remote { address: self.pages.0.as_ptr() as u64, key: self.remote_key }
    }
}

/// A stretch of a [`Region`].
#[derive(Clone, Copy)]
pub struct Span<'a> {
    region: &'a Region,
    offset: usize,
    length: usize,
}

impl Span<'_> {
    pub fn len(self) -> usize {
        self.length
    }

    /// # Panics
    /// If the part does not lie within the span.
    pub fn part(self, offset: usize, length: usize) -> Self {
        assert!(offset <= self.length && length <= self.length - offset, "outside the buffer");
        Self { offset: self.offset + offset, length, ..self }
    }

    pub fn write(self, offset: usize, bytes: &[u8]) {
        let target = self.part(offset, bytes.len()).start();
        // SAFETY: `part` checked the bounds, and no reference into the region exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) };
    }

    pub fn read(self, offset: usize, bytes: &mut [u8]) {
        let source = self.part(offset, bytes.len()).start();
        // SAFETY: as in `write`.
        unsafe { ptr::copy_nonoverlapping(source, bytes.as_mut_ptr(), bytes.len()) };
    }

    /// The last byte as it is now. Later reads see whatever was stored before it.
    pub fn last_byte(self) -> u8 {
        let last = self.part(self.length.wrapping_sub(1), 1).start();
        // SAFETY: `part` checked the bounds, and an atomic allows for the device's stores.
        unsafe { AtomicU8::from_ptr(last) }.load(Ordering::Acquire)
    }

    pub(super) fn triplet(self) -> DAT_LMR_TRIPLET {
        DAT_LMR_TRIPLET {
            virtual_address: self.start() as DAT_VADDR,
            segment_length: self.length as DAT_SEG_LENGTH,
            lmr_context: self.region.local_key,
        }
    }

    fn start(self) -> *mut u8 {
        self.region.pages.0.as_ptr().wrapping_add(self.offset)
    }
}
