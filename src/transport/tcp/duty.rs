//! Who attends to the sockets.
//!
//! A hand-off between threads costs more than a round trip, so a consumer that polls or waits should
//! do the socket work itself, with the provider thread out of the way. But consumers also spin on
//! memory and make no call, and then the provider thread must wake for each arrival.
//!
//! - The provider thread *watches* the sockets unless someone else is known to.
//! - The first thread to sleep in a wait is the *leader*, and watches in its place. A signal handler
//!   can keep it away for any length of time, so its turn lapses unless it has attended within a
//!   [`LEADER_TERM`]. The provider thread then watches too, until the leader attends again.
//! - Callers that poll earn *attention*. With enough of it they get a *lease*: the provider thread
//!   stops watching, and looks once a [`TICK`] whether they still poll.
//! - A lease that lapses with input waiting has delayed that input. Unless it had paid for itself,
//!   the next one takes four times the attention. So a consumer that alternates between polling and
//!   spinning on memory soon keeps the provider thread for good.
#![forbid(unsafe_code)]

use std::{mem, time::Duration};

use super::scheduling::ThreadId;

pub const TICK: Duration = Duration::from_millis(1);
pub const LEADER_TERM: Duration = Duration::from_millis(10);
/// Attention is counted in polls. This many bytes moved count as one, since they take as long.
pub const BYTES_PER_POLL: usize = 2048;
/// What a tick must see for the lease to go on. A slower poller is better served by a wake-up.
const UPKEEP: u32 = 32;
const MIN_PRICE: u32 = 64;
const MAX_PRICE: u32 = 1 << 16;
/// The wake-ups that cost about as much as one lapse.
const BREAK_EVEN: u32 = 128;

#[derive(Debug)]
pub struct Duty {
    leased: bool,
    leader: Option<ThreadId>,
    /// The leader's turn has lapsed.
    leader_is_overdue: bool,
    /// Since the last `check_leader`.
    leader_has_attended: bool,
    /// A `check_leader` is scheduled.
    is_checking: bool,
    followers: u32,
    price: u32,
}

impl Default for Duty {
    fn default() -> Self {
        Self {
            leased: false,
            leader: None,
            leader_is_overdue: false,
            leader_has_attended: false,
            is_checking: false,
            followers: 0,
            price: MIN_PRICE,
        }
    }
}

impl Duty {
    pub fn provider_watches(&self) -> bool {
        !self.leased && (self.leader.is_none() || self.leader_is_overdue)
    }

    pub fn leader(&self) -> Option<ThreadId> {
        self.leader
    }

    pub fn is_leased(&self) -> bool {
        self.leased
    }

    /// The attention at which `lease` is due.
    pub fn threshold(&self) -> u32 {
        if self.leased { u32::MAX } else { self.price }
    }

    pub fn lease(&mut self) {
        self.leased = true;
    }

    /// Someone is about to sleep who relies on others to do the socket work.
    pub fn revoke(&mut self) {
        self.leased = false;
    }

    /// `attention` was earned in the last tick, and callers found `arrivals` during the lease.
    pub fn tick(&mut self, attention: u32, arrivals: u32, input_waits: impl FnOnce() -> bool) {
        if !self.leased || attention >= UPKEEP {
            return;
        }
        self.leased = false;
        self.price = if arrivals >= BREAK_EVEN {
            MIN_PRICE
        } else if self.leader.is_none() && input_waits() {
            (self.price * 4).min(MAX_PRICE)
        } else {
            self.price
        };
    }

    /// Says whether the sleeper is the leader, for which `renew_leader` must follow. A leader that
    /// begins another sleep has left its last one by `siglongjmp`, and leads again.
    pub fn begin_sleep(&mut self, thread: ThreadId) -> bool {
        let leads = *self.leader.get_or_insert(thread) == thread;
        self.leader_is_overdue &= !leads;
        self.followers += u32::from(!leads);
        leads
    }

    /// The leader has attended. Says whether the caller must schedule a `check_leader`.
    pub fn renew_leader(&mut self) -> bool {
        (self.leader_is_overdue, self.leader_has_attended) = (false, true);
        !mem::replace(&mut self.is_checking, true)
    }

    /// A [`LEADER_TERM`] has passed. Says whether the caller must schedule another check.
    pub fn check_leader(&mut self) -> bool {
        self.is_checking = mem::take(&mut self.leader_has_attended);
        self.leader_is_overdue = !self.is_checking;
        self.is_checking
    }

    pub fn end_sleep(&mut self, led: bool) {
        if led {
            self.leader = None;
            self.leased &= self.followers == 0;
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

    fn lapse(duty: &mut Duty, arrivals: u32, input_waits: bool) -> u32 {
        duty.lease();
        duty.tick(0, arrivals, || input_waits);
        assert!(duty.provider_watches());
        duty.threshold()
    }

    #[test]
    fn a_lease_lasts_while_callers_poll() {
        let mut duty = Duty::default();
        assert!(duty.provider_watches());
        duty.lease();
        duty.tick(UPKEEP, 0, || true);
        assert!(!duty.provider_watches());
        duty.tick(UPKEEP - 1, 0, || false);
        assert!(duty.provider_watches());
    }

    #[test]
    fn only_leases_that_delay_input_for_little_gain_raise_the_price() {
        let mut duty = Duty::default();
        assert_eq!(lapse(&mut duty, 0, false), MIN_PRICE);
        let prices = [(); 6].map(|()| lapse(&mut duty, BREAK_EVEN - 1, true));
        assert_eq!(prices, [256, 1024, 4096, 16_384, MAX_PRICE, MAX_PRICE]);
        assert_eq!(lapse(&mut duty, BREAK_EVEN, true), MIN_PRICE);
    }

    #[test]
    fn a_follower_is_never_left_to_a_lease() {
        let mut duty = Duty::default();
        duty.lease();
        assert_eq!([duty.begin_sleep(FIRST), duty.begin_sleep(SECOND)], [true, false]);
        duty.end_sleep(true);
        assert!(duty.provider_watches());
        assert!(duty.begin_sleep(FIRST));
        assert!(!duty.provider_watches());
    }

    #[test]
    fn a_leader_keeps_its_turn_only_while_it_attends() {
        let mut duty = Duty::default();
        assert!(duty.begin_sleep(FIRST));
        assert_eq!([duty.renew_leader(), duty.renew_leader()], [true, false]);
        assert!(duty.check_leader() && !duty.provider_watches());
        assert!(!duty.check_leader() && duty.provider_watches());
        assert!(!duty.begin_sleep(SECOND) && duty.provider_watches());
        assert!(duty.renew_leader() && !duty.provider_watches());
    }
}
