//! Finds registered memory by its key, and checks an access against its bounds, as a device does.
//!
//! What else an entry holds, such as its owner and its access rights, is up to the table's user.
#![forbid(unsafe_code)]

use std::{collections::TryReserveError, hash::Hash, ops::Range};

use rustc_hash::FxHashMap;

/// What a key stands for: a memory region or a memory window.
pub trait Registered {
    fn range(&self) -> &Range<u64>;

    /// Checks that the `length` bytes at `address` lie within [`Self::range`].
    #[inline]
    fn check_bounds(&self, address: u64, length: u64) -> Result<(), BoundsError> {
        let (range, end) = (self.range(), address.checked_add(length).ok_or(BoundsError::Wraps)?);
        if address >= range.start && end <= range.end { Ok(()) } else { Err(BoundsError::Outside) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoundsError {
    /// The access runs past the highest address.
    Wraps,
    Outside,
}

/// The hash does not resist chosen collisions, so a peer must not choose the keys that are inserted.
pub struct KeyTable<V, K = u32>(FxHashMap<K, V>);

impl<V, K> Default for KeyTable<V, K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<V: Registered, K: Hash + Eq> KeyTable<V, K> {
    /// Makes sure that the next `insert` does not allocate.
    pub fn try_reserve_one(&mut self) -> Result<(), TryReserveError> {
        self.0.try_reserve(1)
    }

    /// Replaces the entry that `key` had, if any.
    pub fn insert(&mut self, key: K, entry: V) {
        self.0.insert(key, entry);
    }

    pub fn remove(&mut self, key: K) {
        self.0.remove(&key);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        self.0.get(&key)
    }

    /// The entry of `key`, if the `length` bytes at `address` lie within it.
    pub fn get_covering(&self, key: K, address: u64, length: u64) -> Option<&V> {
        self.get(key).filter(|entry| entry.check_bounds(address, length).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Registered for Range<u64> {
        fn range(&self) -> &Range<u64> {
            self
        }
    }

    #[test]
    fn an_access_may_reach_both_ends_and_no_further() {
        let region = 100..200;
        assert_eq!(region.check_bounds(100, 100), Ok(()));
        assert_eq!(region.check_bounds(99, 1), Err(BoundsError::Outside));
        assert_eq!(region.check_bounds(101, 100), Err(BoundsError::Outside));
        assert_eq!(region.check_bounds(150, u64::MAX), Err(BoundsError::Wraps));
    }

    #[test]
    fn a_key_covers_only_its_own_range_and_only_until_it_is_removed() {
        let mut table = KeyTable::<Range<u64>>::default();
        table.insert(1, 100..200);
        table.insert(2, 200..300);
        assert_eq!(table.get_covering(1, 150, 50), Some(&(100..200)));
        assert_eq!(table.get_covering(2, 150, 50), None);
        table.remove(1);
        assert_eq!(table.get_covering(1, 150, 50), None);
    }
}
