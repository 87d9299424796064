//! The counting behind `flow=credits`, with no I/O.
//!
//! Each end advertises how many receives it has ever posted, and sends no more messages than the
//! other has advertised. Counts wrap.
#![forbid(unsafe_code)]

use std::sync::Arc;

use crate::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How much credit is reserved at a time when the peer uses an SRQ, and so sets no limit.
const UNLIMITED_RESERVATION: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Active,
    Passive,
}

/// When the next update should be sent, from the least urgent to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    Never,
    /// The peer still has credit, so the update can wait and cover more receives.
    Later,
    Now,
}

#[derive(Debug)]
pub struct CreditState {
    role: Role,
    has_received_update: bool,
    has_sent_update: bool,
    /// How many receives the peer has advertised. `None` if it uses an SRQ, which sets no limit.
    limit: Option<u32>,
    /// How many messages we have sent, plus the credit that is reserved.
    sent: u32,
    /// The count in our last update or trailer.
    advertised: u32,
    pub receives: Arc<RecvCounts>,
}

/// The counts of our receives, which change without the lock around [`CreditState`].
///
/// The first receive after an update always gives [`Recheck::Needed`], so no receive is forgotten.
/// If a post races with a completion, the worst result is that an update which is due now is sent
/// later.
#[derive(Debug, Default)]
pub struct RecvCounts {
    /// Posted since our last update.
    unadvertised: AtomicU32,
    /// Advertised, and not yet seen to complete. Read as a signed number, it is negative only if
    /// the peer has sent without credit.
    outstanding: AtomicU32,
}

/// Whether [`CreditState::due`] may have changed, so that the caller must take the lock and look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recheck {
    Needed,
    NotNeeded,
}

impl RecvCounts {
    #[inline]
    pub fn on_posted(&self) -> Recheck {
        let is_first = self.unadvertised.fetch_add(1, Relaxed) == 0;
        if is_first || self.due() == Due::Now { Recheck::Needed } else { Recheck::NotNeeded }
    }

    #[inline]
    pub fn on_completed(&self) -> Recheck {
        self.outstanding.fetch_sub(1, Relaxed);
        if self.due() == Due::Now { Recheck::Needed } else { Recheck::NotNeeded }
    }

    #[inline]
    fn due(&self) -> Due {
        match self.unadvertised.load(Relaxed).cast_signed() {
            0 => Due::Never,
            unadvertised if unadvertised >= self.outstanding.load(Relaxed).cast_signed() => {
                Due::Now
            }
            _ => Due::Later,
        }
    }
}

impl CreditState {
    pub fn new(role: Role) -> Self {
        Self {
            role,
            has_received_update: false,
            has_sent_update: false,
            limit: Some(0),
            sent: 0,
            advertised: 0,
            receives: Arc::default(),
        }
    }

    /// Marks every posted receive as advertised, and returns how many have ever been posted.
    pub fn advertise(&mut self) -> u32 {
        let unadvertised = self.receives.unadvertised.swap(0, Relaxed);
        self.receives.outstanding.fetch_add(unadvertised, Relaxed);
        self.advertised = self.advertised.wrapping_add(unadvertised);
        self.advertised
    }

    /// Takes the count of the peer's trailer.
    pub fn set_initial_limit(&mut self, receives: Option<u32>) {
        self.limit = receives;
    }

    /// Takes the content of our mailbox, which the peer may be halfway through writing.
    pub fn on_update(&mut self, word: u64) {
        let count = (word >> 32) as u32;
        if word == encode(count) {
            self.has_received_update = true;
            self.limit = self.limit.and(Some(count));
        }
    }

    /// The word for the peer's mailbox.
    pub fn next_update(&mut self) -> u64 {
        self.has_sent_update = true;
        encode(self.advertise())
    }

    /// iWARP lets the passive end send nothing until something has arrived from the active end.
    pub fn may_transmit(&self) -> bool {
        self.role == Role::Active || self.has_received_update
    }

    pub fn has_credit(&self) -> bool {
        self.limit != Some(self.sent)
    }

    pub fn on_send(&mut self) {
        self.sent = self.sent.wrapping_add(1);
    }

    /// Reserves all our credit for the posting thread, which can then spend it without the lock. What
    /// it does not spend comes back through [`Self::unreserve`].
    pub fn reserve_all(&mut self) -> u32 {
        let reserved =
            self.limit.map_or(UNLIMITED_RESERVATION, |limit| limit.wrapping_sub(self.sent));
        self.sent = self.sent.wrapping_add(reserved);
        reserved
    }

    pub fn unreserve(&mut self, unspent: u32) {
        self.sent = self.sent.wrapping_sub(unspent);
    }

    pub fn due(&self) -> Due {
        match self.receives.due() {
            _ if !self.may_transmit() => Due::Never,
            _ if !self.has_sent_update => Due::Now,
            // Repeat the first update until it is answered. Soft-iWARP can overlook a frame that
            // closely follows its MPA reply, until another frame arrives.
            Due::Never if !self.has_received_update => Due::Later,
            due => due,
        }
    }
}

/// A count and its complement: neither an empty mailbox nor half of a write has that form.
fn encode(count: u32) -> u64 {
    u64::from(count) << 32 | u64::from(!count)
}

#[cfg(loom)]
mod models {
    use super::*;
    use crate::sync::primitives::{check, spawn};

    #[test]
    fn a_receive_that_is_posted_during_an_update_is_not_forgotten() {
        check(None, || {
            let mut state = CreditState::new(Role::Active);
            (0..8).for_each(|_| _ = state.receives.on_posted());
            state.advertise();
            state.receives.on_posted();
            let receives = state.receives.clone();
            let poster = spawn(move || receives.on_posted());
            let advertised = state.advertise();
            assert!(poster.join().unwrap() == Recheck::Needed || advertised == 10);
            assert_eq!(state.advertise(), 10);
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Two ends that have exchanged their first updates, with every count at `start`.
    fn pair(start: u32) -> [CreditState; 2] {
        let [mut active, mut passive] = [Role::Active, Role::Passive].map(|role| CreditState {
            sent: start,
            advertised: start,
            ..CreditState::new(role)
        });
        passive.on_update(active.next_update());
        active.on_update(passive.next_update());
        [active, passive]
    }

    #[test]
    fn the_active_end_updates_first_and_repeats_until_it_is_answered() {
        let [mut active, mut passive] = [Role::Active, Role::Passive].map(CreditState::new);
        passive.receives.on_posted();
        passive.on_update(0);
        assert_eq!(
            (active.due(), passive.due(), !passive.may_transmit()),
            (Due::Now, Due::Never, true)
        );
        let first_update = active.next_update();
        assert_eq!(active.due(), Due::Later);
        passive.on_update(first_update);
        assert_eq!((passive.due(), !passive.may_transmit()), (Due::Now, false));
        active.on_update(passive.next_update());
        assert_eq!((active.due(), passive.due()), (Due::Never, Due::Never));
        assert_eq!((active.has_credit(), passive.has_credit()), (true, false));
    }

    #[test]
    fn a_shared_queue_is_never_waited_for() {
        let mut state = CreditState::new(Role::Active);
        state.set_initial_limit(None);
        state.on_update(encode(0));
        assert!(state.has_credit());
    }

    #[test]
    fn a_steady_window_takes_two_writes_for_each_turn() {
        let [_, mut receiver] = pair(0);
        (0..100).for_each(|_| _ = receiver.receives.on_posted());
        receiver.next_update();
        let mut writes = 0;
        for _ in 0..1000 {
            receiver.receives.on_completed();
            receiver.receives.on_posted();
            if receiver.due() == Due::Now {
                receiver.next_update();
                writes += 1;
            }
        }
        assert_eq!(writes, 20);
    }

    proptest! {
        #[test]
        fn half_of_a_write_gives_the_old_count_or_the_new(old: u32, new: u32, cut in 0..64u32) {
            for mask in [!0 << cut, !0 >> cut] {
                let mut state = CreditState::new(Role::Active);
                state.on_update(encode(old));
                state.on_update(encode(new) & mask | encode(old) & !mask);
                prop_assert!([Some(old), Some(new)].contains(&state.limit));
            }
        }

        #[test]
        fn no_message_lacks_a_receive_and_every_receive_is_advertised(
            start in u32::MAX - 40..,
            steps in prop::collection::vec(0..3u8, 0..300),
        ) {
            let [mut sender, mut receiver] = pair(start);
            let (mut free, mut unpolled) = (0, 0);
            for step in steps {
                let (before, mut rechecks) = (receiver.due(), false);
                match step {
                    0 => {
                        rechecks = receiver.receives.on_posted() == Recheck::Needed;
                        free += 1;
                    }
                    1 if sender.has_credit() => {
                        let reserved = sender.reserve_all();
                        prop_assert!(!sender.has_credit());
                        sender.unreserve(reserved - 1);
                        (free, unpolled) = (free - 1, unpolled + 1);
                    }
                    2 if unpolled > 0 => {
                        rechecks = receiver.receives.on_completed() == Recheck::Needed;
                        unpolled -= 1;
                    }
                    _ => {}
                }
                prop_assert!(rechecks || receiver.due() == before);
                if receiver.due() == Due::Now {
                    sender.on_update(receiver.next_update());
                }
                prop_assert!(free >= 0);
                if free > 0 && !sender.has_credit() {
                    prop_assert!(unpolled > 0 && receiver.due() == Due::Later);
                }
            }
        }
    }
}
