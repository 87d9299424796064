//! Who attends to the sockets.
//!
//! A hand-off between threads costs more than a round trip, so a consumer that polls or waits should
//! do the socket work itself, with the provider thread out of the way. But consumers also spin on
//! memory and make no call, and then the provider thread must wake for each arrival.
//!
//! - The provider thread *watches* the sockets unless someone else is known to.
//! - The first thread to sleep in a wait is the *leader*, and watches in its place.
//! - Callers that poll earn *attention*. With enough of it they get a *lease*: the provider thread
//!   stops watching, and looks once a [`TICK`] whether they still poll.
//! - A lease that lapses with input waiting has delayed that input. Unless it had paid for itself,
//!   the next one takes four times the attention. So a consumer that alternates between polling and
//!   spinning on memory soon keeps the provider thread for good.
#![forbid(unsafe_code)]

use std::time::Duration;

pub const TICK: Duration = Duration::from_millis(1);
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
    has_leader: bool,
    followers: u32,
    price: u32,
}

impl Default for Duty {
    fn default() -> Self {
        Self { leased: false, has_leader: false, followers: 0, price: MIN_PRICE }
    }
}

impl Duty {
    pub fn provider_watches(&self) -> bool {
        !self.leased && !self.has_leader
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
        } else if !self.has_leader && input_waits() {
            (self.price * 4).min(MAX_PRICE)
        } else {
            self.price
        };
    }

    /// Says whether the sleeper is the leader.
    pub fn begin_sleep(&mut self) -> bool {
        let leads = !self.has_leader;
        self.has_leader = true;
        self.followers += u32::from(!leads);
        leads
    }

    pub fn end_sleep(&mut self, led: bool) {
        if led {
            self.has_leader = false;
            self.leased &= self.followers == 0;
        } else {
            self.followers -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!([duty.begin_sleep(), duty.begin_sleep()], [true, false]);
        duty.end_sleep(true);
        assert!(duty.provider_watches());
        assert!(duty.begin_sleep());
        assert!(!duty.provider_watches());
    }
}
