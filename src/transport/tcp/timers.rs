//! One timer for each of an adapter's sources, by its token.
#![forbid(unsafe_code)]

use std::{collections::BTreeSet, time::Instant};

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Timers {
    by_time: BTreeSet<(Instant, u32)>,
    by_token: FxHashMap<u32, Instant>,
}

impl Timers {
    pub fn first(&self) -> Option<Instant> {
        self.by_time.first().map(|&(due, _)| due)
    }

    /// Sets or clears a timer, and says whether it is now due before all that were set.
    pub fn set(&mut self, token: u32, due: Option<Instant>) -> bool {
        let first = self.first();
        if let Some(before) = self.by_token.remove(&token) {
            self.by_time.remove(&(before, token));
        }
        let Some(due) = due else { return false };
        self.by_token.insert(token, due);
        self.by_time.insert((due, token));
        first.is_none_or(|first| due < first)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<u32> {
        self.first().filter(|&due| due <= now)?;
        let (_, token) = self.by_time.pop_first()?;
        self.by_token.remove(&token);
        Some(token)
    }
}
