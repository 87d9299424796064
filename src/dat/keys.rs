//! Which memory an IA's keys stand for, for the few calls that are given a key and no handle.
#![forbid(unsafe_code)]

use std::ops::Range;

use rdma_types::{KeyTable, Registered};
use rustix_futex_sync::Mutex;

use crate::{handle::Handle, transport::Sge};

/// The memory that a key stands for.
#[derive(Clone)]
pub struct Extent {
    /// The LMR or RMR that the key belongs to.
    pub owner: Handle,
    pub pz: Handle,
    pub range: Range<u64>,
    pub lkey: u32,
    pub remote_write: bool,
}

impl Registered for Extent {
    fn range(&self) -> &Range<u64> {
        &self.range
    }
}

impl Extent {
    pub fn holds(&self, address: u64, length: u32) -> bool {
        self.check_bounds(address, length.into()).is_ok()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Local(u32),
    Remote(u32),
}

#[derive(Default)]
pub struct KeyOwners(Mutex<KeyTable<Extent, Key>>);

impl KeyOwners {
    pub fn insert(&self, key: Key, extent: Extent) {
        self.0.lock().insert(key, extent);
    }

    pub fn remove(&self, key: Key, owner: Handle) {
        let mut keys = self.0.lock();
        if keys.get(key).is_some_and(|extent| extent.owner == owner) {
            keys.remove(key);
        }
    }

    /// Also frees the table's memory.
    pub fn clear(&self) {
        *self.0.lock() = KeyTable::default();
    }

    pub fn get(&self, key: Key) -> Option<Extent> {
        self.0.lock().get(key).cloned()
    }

    /// The LMR that `segment` lies in.
    pub fn lmr_of(&self, segment: &Sge) -> Option<Extent> {
        let key = Key::Local(segment.lkey);
        self.0.lock().get_covering(key, segment.addr, segment.length.into()).cloned()
    }
}
