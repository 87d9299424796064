//! Completions that need our attention before the caller may see them.
//!
//! Such work is posted under an id of ours: the top bit, its editor's [`Tag`] and a token of the
//! editor's choice. Receives that only need counting keep the caller's id.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use rdma_sys::{ibv_wc, ibv_wc_opcode::IBV_WC_RECV, ibv_wc_status::IBV_WC_SUCCESS};
use rustc_hash::FxHashMap;

use crate::transport::Completion;

const OURS: u32 = 1 << 31;
const BATCH: usize = 16;

pub trait Editor: Send + Sync {
    /// Makes `entry` the caller's, or returns false to drop it. Must not touch a completion queue.
    fn edit(&self, token: u32, entry: &mut ibv_wc) -> bool;
}

/// Hears of each receive of a queue pair that a message has used up. Must not touch a completion queue.
pub type Counter = Box<dyn Fn() + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(u32);

impl Tag {
    pub fn unique() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self(MADE.fetch_add(1, Relaxed) | OURS)
    }

    pub fn id(self, token: u32) -> u64 {
        u64::from(self.0) << 32 | u64::from(token)
    }
}

#[derive(Default)]
pub struct Desk {
    editors: FxHashMap<Tag, Weak<dyn Editor>>,
    /// By the number of the queue pair.
    counters: FxHashMap<u32, Counter>,
    /// Edited, and older than all that the device still has.
    ready: VecDeque<ibv_wc>,
}

impl Desk {
    pub fn enrol(&mut self, tag: Tag, editor: Weak<dyn Editor>) {
        if self.editors.len() == self.editors.capacity() {
            self.editors.retain(|_, editor| editor.strong_count() > 0);
        }
        self.editors.insert(tag, editor);
    }

    pub fn count(&mut self, queue_pair: u32, counter: Option<Counter>) {
        match counter {
            Some(counter) => self.counters.insert(queue_pair, counter),
            None => self.counters.remove(&queue_pair),
        };
    }

    /// Fills the front of `batch` for the caller, and says how far.
    pub fn serve(&mut self, batch: &mut [ibv_wc], poll: impl Fn(&mut [ibv_wc]) -> usize) -> usize {
        let filled = batch.len().min(self.ready.len());
        batch.iter_mut().zip(self.ready.drain(..filled)).for_each(|(place, entry)| *place = entry);
        filled + self.fill(&mut batch[filled..], &poll)
    }

    /// Edits all that the device has, and keeps the caller's part for its next poll.
    pub fn drain(&mut self, poll: impl Fn(&mut [ibv_wc]) -> usize) {
        let mut batch: [ibv_wc; BATCH] = std::array::from_fn(|_| ibv_wc::blank());
        let mut filled = BATCH;
        while filled == BATCH {
            filled = self.fill(&mut batch, &poll);
            let taken = batch[..filled].iter_mut().map(|it| mem::replace(it, ibv_wc::blank()));
            self.ready.extend(taken);
        }
    }

    /// Adds a completion of our making, after those that were drained.
    pub fn append(&mut self, mut entry: ibv_wc) {
        if self.edit(&mut entry) {
            self.ready.push_back(entry);
        }
    }

    /// Leaves `batch` short only if the device has no more.
    fn fill(&self, batch: &mut [ibv_wc], poll: &impl Fn(&mut [ibv_wc]) -> usize) -> usize {
        let mut kept = 0;
        while kept < batch.len() {
            let polled = kept..kept + poll(&mut batch[kept..]);
            for index in polled.clone() {
                if self.edit(&mut batch[index]) {
                    batch.swap(kept, index);
                    kept += 1;
                }
            }
            if polled.end < batch.len() {
                break;
            }
        }
        kept
    }

    fn edit(&self, entry: &mut ibv_wc) -> bool {
        let is_message = entry.status == IBV_WC_SUCCESS && entry.opcode & IBV_WC_RECV != 0;
        if is_message && let Some(counter) = self.counters.get(&entry.qp_num) {
            counter();
        }
        let (tag, token) = ((entry.wr_id >> 32) as u32, entry.wr_id as u32);
        if tag & OURS == 0 {
            return true;
        }
        let editor = self.editors.get(&Tag(tag)).and_then(Weak::upgrade);
        editor.is_some_and(|editor| editor.edit(token, entry))
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, sync::Arc};

    use super::*;

    /// Drops odd tokens, and makes an even one the id.
    struct Evens;

    impl Editor for Evens {
        fn edit(&self, token: u32, entry: &mut ibv_wc) -> bool {
            entry.wr_id = token.into();
            token.is_multiple_of(2)
        }
    }

    #[test]
    fn order_is_kept_and_a_short_batch_means_the_end() {
        let (mut desk, tag, editor) = (Desk::default(), Tag::unique(), Arc::new(Evens));
        desk.enrol(tag, Arc::downgrade(&editor) as _);
        let device = RefCell::new(VecDeque::new());
        let poll = |batch: &mut [ibv_wc]| {
            let ids = std::iter::from_fn(|| device.borrow_mut().pop_front());
            batch.iter_mut().zip(ids).map(|(entry, id)| entry.wr_id = id).count()
        };
        device.borrow_mut().extend((0..50).map(|token| tag.id(token)));
        desk.drain(poll);
        let orphan = Tag::unique().id(52);
        device.borrow_mut().extend([50, orphan].into_iter().chain((51..70).map(|it| tag.id(it))));

        let (mut batch, mut seen) = ([(); 4].map(|()| ibv_wc::blank()), Vec::new());
        let mut filled = batch.len();
        while filled == batch.len() {
            filled = desk.serve(&mut batch, poll);
            seen.extend(batch[..filled].iter().map(Completion::id));
        }
        assert_eq!(seen, (0..70).step_by(2).collect::<Vec<_>>());
    }
}
