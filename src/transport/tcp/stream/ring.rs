//! A work queue that takes all its memory when it is made, and touches only what it uses.
#![forbid(unsafe_code)]

use std::collections::{TryReserveError, VecDeque};

use crate::transport::{QueueShape, Segment};

pub struct Ring<T> {
    entries: VecDeque<Entry<T>>,
    segments: Arena<Segment>,
    shape: QueueShape,
}

pub struct Entry<T> {
    pub work: T,
    /// Below the depth, and no other entry's.
    pub slot: u32,
    segments: u32,
}

impl<T> Ring<T> {
    pub fn new(shape: QueueShape) -> Result<Self, TryReserveError> {
        let mut entries = VecDeque::new();
        entries.try_reserve_exact(shape.depth as usize)?;
        Ok(Self { entries, segments: Arena::new(shape.depth, shape.segments)?, shape })
    }

    pub fn shape(&self) -> QueueShape {
        self.shape
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Gives the entry's slot, or `None` if the work does not fit.
    #[inline]
    pub fn push(&mut self, work: T, segments: &[Segment]) -> Option<u32> {
        let QueueShape { depth, segments: width } = self.shape;
        if self.len() == depth as usize || segments.len() > width as usize {
            return None;
        }
        let slot = self.entries.back().map(|last| last.slot + 1).filter(|&slot| slot < depth);
        let slot = slot.unwrap_or(0);
        self.segments.store(slot, 0, segments);
        self.entries.push_back(Entry { work, slot, segments: segments.len() as u32 });
        Some(slot)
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

    /// Moves the oldest entry to `other`, and says whether it did.
    pub fn hand_to(&mut self, other: &mut Self) -> bool
    where
        T: Copy,
    {
        let pushed = self.get(0).and_then(|(entry, segments)| other.push(entry.work, segments));
        pushed.and_then(|_| self.pop()).is_some()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<(&Entry<T>, &[Segment])> {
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
