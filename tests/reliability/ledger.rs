//! The first promise, as a check: each operation of a work queue ends exactly once and in order.

use std::collections::VecDeque;

use support::*;

/// What one queue still owes. `T` is whatever its owner needs to check an operation's result.
#[derive(Debug)]
pub struct Ledger<T> {
    owed: VecDeque<Entry<T>>,
    has_failed: bool,
}

#[derive(Debug)]
struct Entry<T> {
    cookie: u64,
    suppressed: bool,
    what: T,
}

impl<T: std::fmt::Debug> Ledger<T> {
    pub fn new() -> Self {
        Self { owed: VecDeque::new(), has_failed: false }
    }

    pub fn len(&self) -> usize {
        self.owed.len()
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Whether an event is due even if all goes well.
    pub fn expects_an_event(&self) -> bool {
        self.owed.iter().any(|entry| !entry.suppressed)
    }

    pub fn post(&mut self, cookie: u64, flags: DAT_COMPLETION_FLAGS, what: T) {
        let suppressed = flags & DAT_COMPLETION_SUPPRESS_FLAG != 0;
        self.owed.push_back(Entry { cookie, suppressed, what });
    }

    /// Books a completion, and gives the operation if it succeeded.
    #[track_caller]
    pub fn complete(&mut self, event: &Event) -> Option<T> {
        let succeeded = event.dto().status == DAT_DTO_SUCCESS;
        assert!(!(succeeded && self.has_failed), "{event:?} succeeds after a failure");
        loop {
            let entry = self.owed.pop_front().unwrap_or_else(|| panic!("{event:?} is not owed"));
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
        assert!(self.owed.is_empty() || all_succeeded, "these never ended: {:?}", self.owed);
        *self = Self::new();
    }
}
