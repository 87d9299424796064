//! Protection domains.

use std::{collections::HashMap, ops::Range, sync::Arc};

use rdma_sys::*;
use rdma_types::{KeyTable, Registered};
use rustix_futex_sync::{Mutex, RwLock};

use super::{
    Raw,
    ah::{Path, RawAh},
    destroy,
    device::Device,
};
use crate::{
    error::{Error, Resource, Result},
    transport::{Access, Sge},
};

pub struct Pd {
    pub(super) raw: Raw<ibv_pd>,
    pub(super) device: Arc<Device>,
    /// Empty unless the device needs bounce buffers. No MR in it is deregistered while it is locked.
    pub(super) mrs: RwLock<MrTable>,
    /// See [`Self::destination`].
    pub(super) address_handles: Mutex<HashMap<Path, RawAh>>,
}

/// The consumer's MRs by local key. When we copy a segment to or from a bounce buffer, the device
/// never sees its key, so we check the key here.
#[derive(Default)]
pub struct MrTable(KeyTable<MrEntry>);

pub struct MrEntry {
    range: Range<u64>,
    is_writable: bool,
}

impl MrEntry {
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }
}

impl Registered for MrEntry {
    fn range(&self) -> &Range<u64> {
        &self.range
    }
}

impl MrTable {
    /// # Safety
    /// Until the key is removed, `range` may be read, and written if `access` allows that.
    pub unsafe fn insert(&mut self, lkey: u32, range: Range<u64>, access: Access) {
        self.0.insert(lkey, MrEntry { range, is_writable: access.local_write });
    }

    pub fn remove(&mut self, lkey: u32) {
        self.0.remove(lkey);
    }

    /// The MR of the segment's key, if the segment lies within it.
    pub fn covering(&self, segment: &Sge) -> Option<&MrEntry> {
        self.0.get_covering(segment.lkey, segment.addr, segment.length.into())
    }
}

impl Pd {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        // SAFETY: the device keeps its context open.
        let raw = Raw::new(unsafe { ibv_alloc_pd(device.context.raw()) })
            .map_err(Error::lacking(Resource::Pd, "create a protection domain"))?;
        Ok(Self {
            raw,
            device: device.clone(),
            mrs: RwLock::default(),
            address_handles: Mutex::default(),
        })
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        self.address_handles.get_mut().clear();
        // SAFETY: every other object in the PD holds it, so none is left.
        destroy("a protection domain", || unsafe { ibv_dealloc_pd(self.raw.get()) });
    }
}
