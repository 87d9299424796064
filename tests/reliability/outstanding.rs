//! The first promise, as a check: each operation of a work queue ends exactly once and in order.

use std::collections::VecDeque;

use support::*;

/// The operations of one queue that have not ended. `T` is whatever its owner needs to check an operation's result.
#[derive(Debug)]
pub struct Outstanding<T> {
    entries: VecDeque<Entry<T>>,
    has_failed: bool,
}

#[derive(Debug)]
struct Entry<T> {
    cookie: u64,
    suppressed: bool,
    what: T,
}

impl<T: std::fmt::Debug> Outstanding<T> {
    pub fn new() -> Self {
        Self { entries: VecDeque::new(), has_failed: false }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Whether an event is due even if all goes well.
    pub fn expects_an_event(&self) -> bool {
        self.entries.iter().any(|entry| !entry.suppressed)
    }

    pub fn post(&mut self, cookie: u64, flags: DAT_COMPLETION_FLAGS, what: T) {
        let suppressed = flags & DAT_COMPLETION_SUPPRESS_FLAG != 0;
        self.entries.push_back(Entry { cookie, suppressed, what });
    }

    /// Books a completion, and gives the operation if it succeeded.
    #[track_caller]
    pub fn complete(&mut self, event: &Event) -> Option<T> {
        let succeeded = event.dto().status == DAT_DTO_SUCCESS;
        assert!(!(succeeded && self.has_failed), "{event:?} succeeds after a failure");
        loop {
            let entry =
                self.entries.pop_front().unwrap_or_else(|| panic!("{event:?} is not entries"));
            if entry.cookie == event.cookie() {
                assert!(!(succeeded && entry.suppressed), "{event:?} was to be suppressed");
                self.has_failed = !succeeded;
                return succeeded.then_some(entry.what);
            }
            assert!(entry.suppressed && !self.has_failed, "{event:?} overtakes {entry:?}");
        }
    }

    /// No more events will come, so only suppressed successes may be left.
    #[track_caller]
    pub fn close(&mut self) {
        let all_succeeded = !self.has_failed && !self.expects_an_event();
        assert!(self.entries.is_empty() || all_succeeded, "these never ended: {:?}", self.entries);
        *self = Self::new();
    }
}
