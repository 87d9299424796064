//! The cookies of an SRQ's posted receives. They complete in any order, so a receive's id is the
//! index of its slot, and the free slots form a list.
#![forbid(unsafe_code)]

use crate::error::Result;

/// As a slot's `next`: it is not in the list.
const POSTED: u32 = u32::MAX;

struct Slot {
    cookie: u64,
    next: u32,
}

#[derive(Default)]
pub struct SrqSlots {
    slots: Vec<Slot>,
    /// The head of the list. The list ends with the index of the slot that `set_depth` would add next.
    first_free: u32,
    depth: u32,
    /// How many more may be posted. A lowered depth leaves more slots than that free.
    room: u32,
}

impl SrqSlots {
    pub fn posted(&self) -> usize {
        (self.depth - self.room) as usize
    }

    /// `depth` is at least [`Self::posted`]. On failure nothing has changed.
    pub fn set_depth(&mut self, depth: u32) -> Result<()> {
        let added = self.slots.len() as u32..depth;
        self.slots.try_reserve_exact(added.len())?;
        self.slots.extend(added.map(|index| Slot { cookie: 0, next: index + 1 }));
        (self.depth, self.room) = (depth, depth - self.posted() as u32);
        Ok(())
    }

    /// Gives the receive's id, or `None` if the SRQ is full.
    #[inline(always)]
    pub fn record(&mut self, cookie: u64) -> Option<u32> {
        let (index, room) = (self.first_free, self.room.checked_sub(1)?);
        let slot = self.slots.get_mut(index as usize)?;
        (self.first_free, self.room) = (slot.next, room);
        *slot = Slot { cookie, next: POSTED };
        Some(index)
    }

    /// Frees a slot, and gives its cookie. `None` if no receive has that id.
    #[inline(always)]
    pub fn finish(&mut self, index: u32) -> Option<u64> {
        let slot = self.slots.get_mut(index as usize).filter(|slot| slot.next == POSTED)?;
        (slot.next, self.first_free) = (self.first_free, index);
        self.room += 1;
        Some(slot.cookie)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_depth_limits_posts_as_it_grows_and_shrinks() {
        let mut slots = SrqSlots::default();
        let fill =
            |slots: &mut SrqSlots| (10..).map_while(|it| slots.record(it)).collect::<Vec<_>>();
        slots.set_depth(3).unwrap();
        assert_eq!(fill(&mut slots), [0, 1, 2]);
        assert_eq!([1, 1, 0, 7].map(|id| slots.finish(id)), [Some(11), None, Some(10), None]);
        slots.set_depth(2).unwrap();
        assert_eq!(fill(&mut slots), [0]);
        slots.set_depth(5).unwrap();
        assert_eq!((fill(&mut slots), slots.posted()), (vec![1, 3, 4], 5));
    }
}
