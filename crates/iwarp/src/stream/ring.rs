//! A work queue that takes all its memory when it is made, and touches only what it uses.
#![forbid(unsafe_code)]

use std::collections::{TryReserveError, VecDeque};

use rdma_types::{QueueCaps, Sge};

pub struct WqeRing<T> {
    entries: VecDeque<RingEntry<T>>,
    segments: Arena<Sge>,
    caps: QueueCaps,
}

/// The queue has no room for the request, or for that many segments.
#[derive(Debug)]
pub struct QueueFull;

pub struct RingEntry<T> {
    pub work: T,
    /// An index below the depth, which no other entry has.
    pub slot: u32,
    segments: u32,
}

impl<T> WqeRing<T> {
    pub fn new(caps: QueueCaps) -> Result<Self, TryReserveError> {
        let mut entries = VecDeque::new();
        entries.try_reserve_exact(caps.depth as usize)?;
        Ok(Self { entries, segments: Arena::new(caps.depth, caps.segments)?, caps })
    }

    pub fn caps(&self) -> QueueCaps {
        self.caps
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the entry's slot.
    #[inline]
    pub fn push(&mut self, work: T, segments: &[Sge]) -> Result<u32, QueueFull> {
        let QueueCaps { depth, segments: width } = self.caps;
        if self.len() == depth as usize || segments.len() > width as usize {
            return Err(QueueFull);
        }
        let slot = self.entries.back().map(|last| last.slot + 1).filter(|&slot| slot < depth);
        let slot = slot.unwrap_or(0);
        self.segments.store(slot, 0, segments);
        self.entries.push_back(RingEntry { work, slot, segments: segments.len() as u32 });
        Ok(slot)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let entry = self.entries.pop_front()?;
        if self.entries.is_empty() {
            // Starts again at the front, which is in the cache.
            self.entries.clear();
        }
        Some(entry.work)
    }

    /// Moves the oldest entry to `other`, if there is one and it fits, and returns its work.
    pub fn hand_to(&mut self, other: &mut Self) -> Option<T>
    where
        T: Copy,
    {
        let (entry, segments) = self.get(0)?;
        other.push(entry.work, segments).ok()?;
        self.pop()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<(&RingEntry<T>, &[Sge])> {
        let entry = self.entries.get(index)?;
        Some((entry, self.segments.get(entry.slot, entry.segments as usize)))
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.entries.get_mut(index).map(|entry| &mut entry.work)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|entry| &entry.work)
    }
}

/// Room for `width` items in each slot.
pub struct Arena<T> {
    items: Vec<T>,
    width: usize,
}

impl<T: Copy> Arena<T> {
    pub fn new(slots: u32, width: u32) -> Result<Self, TryReserveError> {
        let mut items = Vec::new();
        items.try_reserve_exact(slots as usize * width as usize)?;
        Ok(Self { items, width: width as usize })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    #[inline]
    pub fn store(&mut self, slot: u32, offset: usize, items: &[T]) {
        let Some(&filler) = items.first() else { return };
        let start = slot as usize * self.width + offset;
        if self.items.len() < start + items.len() {
            self.items.resize(start + items.len(), filler);
        }
        self.items[start..][..items.len()].copy_from_slice(items);
    }

    #[inline]
    pub fn get(&self, slot: u32, count: usize) -> &[T] {
        if count == 0 { &[] } else { &self.items[slot as usize * self.width..][..count] }
    }
}
