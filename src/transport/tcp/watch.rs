//! Decides whether the provider thread watches the sockets. It has no I/O and no clock.
//!
//! Waking that thread costs more than a round trip, so it keeps out of the way of a consumer that
//! serves the sockets itself. It watches them at all other times, since a consumer may spin on memory
//! and make no call.
//!
//! - **Leader and followers.** The first thread to sleep in a wait is the leader, and watches in the
//!   provider thread's place. A signal handler can keep it away for any length of time, so it is
//!   overdue unless it has served the sockets within a [`LEADER_TIMEOUT`].
//! - **Polling mode.** After enough polls the provider thread stops watching, and checks once a
//!   [`TICK`] that they go on.
//! - **Backoff.** If polling mode ends with input waiting, it has delayed that input. The next time it
//!   takes four times the polls to begin, unless it had saved more than the delay has cost.
#![forbid(unsafe_code)]

use std::{mem, time::Duration};

use super::scheduling::ThreadId;

pub const TICK: Duration = Duration::from_millis(1);
pub const LEADER_TIMEOUT: Duration = Duration::from_millis(10);
/// This many bytes moved count as one more poll, since they take as long.
pub const BYTES_PER_POLL: usize = 2048;
/// What keeps polling mode on. A slower poller is better served by a wake-up.
const POLLS_PER_TICK: u32 = 32;
pub const MIN_THRESHOLD: u32 = 64;
const MAX_THRESHOLD: u32 = 1 << 16;
/// The wake-ups that cost about as much as one delay.
const BREAK_EVEN: u32 = 128;

#[derive(Debug)]
pub struct Watch {
    is_polling: bool,
    /// The polls after which polling mode begins.
    threshold: u32,
    leader: Option<ThreadId>,
    leader_is_overdue: bool,
    /// Since the last `check_leader`.
    leader_has_served: bool,
    /// A `check_leader` is scheduled.
    is_checking: bool,
    followers: u32,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            is_polling: false,
            threshold: MIN_THRESHOLD,
            leader: None,
            leader_is_overdue: false,
            leader_has_served: false,
            is_checking: false,
            followers: 0,
        }
    }
}

impl Watch {
    pub fn provider_watches(&self) -> bool {
        !self.is_polling && (self.leader.is_none() || self.leader_is_overdue)
    }

    pub fn leader(&self) -> Option<ThreadId> {
        self.leader
    }

    pub fn is_polling(&self) -> bool {
        self.is_polling
    }

    /// The polls at which `begin_polling` is due. `None` in polling mode.
    pub fn threshold(&self) -> Option<u32> {
        (!self.is_polling).then_some(self.threshold)
    }

    pub fn begin_polling(&mut self) {
        self.is_polling = true;
    }

    /// Someone is about to sleep who relies on others to serve the sockets.
    pub fn end_polling(&mut self) {
        self.is_polling = false;
    }

    /// There were `polls` in the last tick. Since polling mode began, `saved_wake_ups` have found work.
    pub fn tick(&mut self, polls: u32, saved_wake_ups: u32, input_waits: impl FnOnce() -> bool) {
        if !self.is_polling || polls >= POLLS_PER_TICK {
            return;
        }
        self.is_polling = false;
        if saved_wake_ups >= BREAK_EVEN {
            self.threshold = MIN_THRESHOLD;
        } else if self.leader.is_none() && input_waits() {
            self.threshold = (self.threshold * 4).min(MAX_THRESHOLD);
        }
    }

    /// Says whether the sleeper is the leader, for which `renew_leader` must follow. A leader that
    /// begins another sleep has left its last one by `siglongjmp`, and leads again.
    pub fn begin_sleep(&mut self, thread: ThreadId) -> bool {
        let leads = *self.leader.get_or_insert(thread) == thread;
        self.leader_is_overdue &= !leads;
        self.followers += u32::from(!leads);
        leads
    }

    /// The leader has served the sockets. Says whether the caller must schedule a `check_leader`.
    pub fn renew_leader(&mut self) -> bool {
        (self.leader_is_overdue, self.leader_has_served) = (false, true);
        !mem::replace(&mut self.is_checking, true)
    }

    /// A [`LEADER_TIMEOUT`] has passed. Says whether the caller must schedule another check.
    pub fn check_leader(&mut self) -> bool {
        self.is_checking = mem::take(&mut self.leader_has_served);
        self.leader_is_overdue = !self.is_checking;
        self.is_checking
    }

    pub fn end_sleep(&mut self, led: bool) {
        if led {
            self.leader = None;
            self.is_polling &= self.followers == 0;
        } else {
            self.followers -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: ThreadId = ThreadId::MIN;
    const SECOND: ThreadId = ThreadId::MAX;

    /// Gives the next threshold.
    fn poll_and_stop(watch: &mut Watch, saved_wake_ups: u32, input_waits: bool) -> u32 {
        watch.begin_polling();
        watch.tick(0, saved_wake_ups, || input_waits);
        assert!(watch.provider_watches());
        watch.threshold().unwrap()
    }

    #[test]
    fn polling_mode_lasts_while_callers_poll() {
        let mut watch = Watch::default();
        assert!(watch.provider_watches());
        watch.begin_polling();
        watch.tick(POLLS_PER_TICK, 0, || true);
        assert!(!watch.provider_watches());
        watch.tick(POLLS_PER_TICK - 1, 0, || false);
        assert!(watch.provider_watches());
    }

    #[test]
    fn it_backs_off_only_after_delaying_input_for_little_gain() {
        let mut watch = Watch::default();
        assert_eq!(poll_and_stop(&mut watch, 0, false), MIN_THRESHOLD);
        let thresholds = [(); 6].map(|()| poll_and_stop(&mut watch, BREAK_EVEN - 1, true));
        assert_eq!(thresholds, [256, 1024, 4096, 16_384, MAX_THRESHOLD, MAX_THRESHOLD]);
        assert_eq!(poll_and_stop(&mut watch, BREAK_EVEN, true), MIN_THRESHOLD);
    }

    #[test]
    fn a_follower_is_never_left_to_pollers() {
        let mut watch = Watch::default();
        watch.begin_polling();
        assert_eq!([watch.begin_sleep(FIRST), watch.begin_sleep(SECOND)], [true, false]);
        watch.end_sleep(true);
        assert!(watch.provider_watches());
        assert!(watch.begin_sleep(FIRST));
        assert!(!watch.provider_watches());
    }

    #[test]
    fn a_leader_is_relied_on_only_while_it_serves() {
        let mut watch = Watch::default();
        assert!(watch.begin_sleep(FIRST));
        assert_eq!([watch.renew_leader(), watch.renew_leader()], [true, false]);
        assert!(watch.check_leader() && !watch.provider_watches());
        assert!(!watch.check_leader() && watch.provider_watches());
        assert!(!watch.begin_sleep(SECOND) && watch.provider_watches());
        assert!(watch.renew_leader() && !watch.provider_watches());
    }
}
