//! Small posts that come faster than the socket takes them.
//!
//! A write costs microseconds, whatever its size. So after a run of back-to-back posts, the next are
//! only queued, as if the socket were full, and whoever attends to the sockets writes them at once
//! in one call. No timer is involved, and a batch that turns out small ends the habit.
#![forbid(unsafe_code)]

use std::{
    mem,
    time::{Duration, Instant},
};

/// Larger posts gain nothing by sharing a write.
pub const SMALL: u32 = 1024;
/// From the return of one post to the next, for the two to be back to back.
const GAP: Duration = Duration::from_micros(1);
const RUN: u32 = 16;
/// The posts that must join a postponed one for that to have paid.
const WORTHWHILE: u32 = 4;

#[derive(Default)]
pub struct Burst {
    run: u32,
    joined: u32,
    returned: Option<Instant>,
}

impl Burst {
    /// A post has joined others that wait for the socket.
    pub fn join(&mut self) {
        self.joined = self.joined.saturating_add(1);
    }

    /// Whether a post that could be written now is to wait for company.
    pub fn postpones(&mut self, now: Instant) -> bool {
        let is_close = self.returned.take().is_some_and(|then| now.duration_since(then) < GAP);
        self.run = if is_close { self.run + 1 } else { 0 };
        mem::take(&mut self.joined) >= WORTHWHILE || self.run >= RUN
    }

    /// A post that was not postponed is about to return.
    pub fn written(&mut self, now: Instant) {
        self.returned = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many posts, `gap` apart, are written before one is postponed.
    fn written(burst: &mut Burst, gap: Duration) -> Option<u32> {
        let start = Instant::now();
        (0..100).find(|&index| {
            let postponed = burst.postpones(start + index * gap);
            if !postponed {
                burst.written(start + index * gap);
            }
            postponed
        })
    }

    #[test]
    fn only_a_run_of_close_posts_is_batched_and_only_while_that_pays() {
        let mut burst = Burst::default();
        assert_eq!(written(&mut Burst::default(), GAP), None);
        assert_eq!(written(&mut burst, GAP / 2), Some(RUN));
        (0..WORTHWHILE).for_each(|_| burst.join());
        assert_eq!(written(&mut burst, GAP), Some(0));
        (1..WORTHWHILE).for_each(|_| burst.join());
        assert_eq!(written(&mut burst, GAP / 2), Some(RUN));
    }
}
