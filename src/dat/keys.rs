//! Which memory an IA's keys stand for, for the few calls that are given a key and no handle.
#![forbid(unsafe_code)]

use std::{collections::BTreeMap, ops::Range};

use rustix_futex_sync::Mutex;

use crate::{handle::Handle, transport::Segment};

#[derive(Clone)]
pub struct Extent {
    /// The LMR or RMR that the key belongs to.
    pub owner: Handle,
    pub pz: Handle,
    pub range: Range<u64>,
    pub local_key: u32,
    pub remote_write: bool,
}

impl Extent {
    pub fn holds(&self, address: u64, length: u32) -> bool {
        let end = address.checked_add(length.into());
        address >= self.range.start && end.is_some_and(|end| end <= self.range.end)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Local(u32),
    Remote(u32),
}

#[derive(Default)]
pub struct Directory(Mutex<BTreeMap<Key, Extent>>);

impl Directory {
    pub fn insert(&self, key: Key, extent: Extent) {
        self.0.lock().insert(key, extent);
    }

    pub fn remove(&self, key: Key, owner: Handle) {
        let mut keys = self.0.lock();
        if keys.get(&key).is_some_and(|extent| extent.owner == owner) {
            keys.remove(&key);
        }
    }

    pub fn get(&self, key: Key) -> Option<Extent> {
        self.0.lock().get(&key).cloned()
    }

    /// The LMR that `segment` lies in.
    pub fn around(&self, segment: &Segment) -> Option<Extent> {
        let extent = self.get(Key::Local(segment.lmr_context))?;
        extent.holds(segment.virtual_address, segment.segment_length).then_some(extent)
    }
}
