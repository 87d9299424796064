//! What the adapters of one process share, for as long as any of them is open.
#![forbid(unsafe_code)]

use std::{
    process,
    sync::{Arc, Weak},
};

use crate::{error::Result, sys::GlobalMutex};

pub struct SharedTable<K, V>(GlobalMutex<Vec<Entry<K, V>>>);

struct Entry<K, V> {
    /// The process that opened it. A forked child lacks its threads, and must open its own.
    pid: u32,
    key: K,
    value: Weak<V>,
}

impl<K: PartialEq, V> SharedTable<K, V> {
    pub const fn new() -> Self {
        Self(GlobalMutex::new(Vec::new()))
    }

    /// Calls `open` unless this process has a value for `key` that `is_usable`.
    pub fn get_or_open(
        &self,
        key: K,
        is_usable: impl Fn(&V) -> bool,
        open: impl FnOnce() -> Result<V>,
    ) -> Result<Arc<V>> {
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.pid == process::id() && entry.value.strong_count() > 0);
        let newest = entries.iter().rfind(|entry| entry.key == key);
        let known = newest.and_then(|entry| entry.value.upgrade());
        if let Some(value) = known.as_ref().filter(|value| is_usable(value)) {
            return Ok(value.clone());
        }
        let opened = open().map(Arc::new);
        if let Ok(value) = &opened {
            entries.push(Entry { pid: process::id(), key, value: Arc::downgrade(value) });
        }
        // `known` may be the last reference by now, and dropping that joins threads.
        drop(entries);
        opened
    }
}
