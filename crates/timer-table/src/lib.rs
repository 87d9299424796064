//! Deadlines in the order in which they fall due. The table reads no clock.
#![forbid(unsafe_code)]

use std::{collections::BTreeMap, hash::Hash, time::Instant};

use rustc_hash::FxHashMap;

/// Holds at most one timer for each key, with a value that it returns when the timer expires.
pub struct TimerTable<K, V = ()> {
    by_deadline: BTreeMap<(Instant, K), V>,
    deadlines: FxHashMap<K, Instant>,
}

impl<K, V> Default for TimerTable<K, V> {
    fn default() -> Self {
        Self { by_deadline: BTreeMap::new(), deadlines: FxHashMap::default() }
    }
}

impl<K: Copy + Ord + Hash, V> TimerTable<K, V> {
    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first_key_value().map(|(&(deadline, _), _)| deadline)
    }

    /// Replaces the timer that `key` had, if any.
    pub fn set(&mut self, key: K, deadline: Instant, value: V) {
        self.cancel(key);
        self.deadlines.insert(key, deadline);
        self.by_deadline.insert((deadline, key), value);
    }

    pub fn cancel(&mut self, key: K) {
        if let Some(deadline) = self.deadlines.remove(&key) {
            self.by_deadline.remove(&(deadline, key));
        }
    }

    /// Removes the earliest timer if it is due at `now`.
    pub fn pop_expired(&mut self, now: Instant) -> Option<(K, V)> {
        let first = self.by_deadline.first_entry().filter(|first| first.key().0 <= now)?;
        let ((_, key), value) = first.remove_entry();
        self.deadlines.remove(&key);
        Some((key, value))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn timers_expire_once_and_in_the_order_of_their_latest_deadlines() {
        let (mut timers, start) = (TimerTable::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        for (key, seconds) in [('a', 1), ('b', 2), ('c', 3), ('d', 5), ('a', 4)] {
            timers.set(key, at(seconds), seconds);
        }
        timers.cancel('b');
        let expired: Vec<_> = std::iter::from_fn(|| timers.pop_expired(at(4))).collect();
        assert_eq!(expired, [('c', 3), ('a', 4)]);
        assert_eq!(timers.next_deadline(), Some(at(5)));
    }
}
