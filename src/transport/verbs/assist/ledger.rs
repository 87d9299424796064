//! The counting behind `flow=credits`, with no I/O.
//!
//! Each end tells the other how many receives it has ever posted, and sends no more messages than
//! the other has told it. Counts wrap.
#![forbid(unsafe_code)]

use std::sync::Arc;

use crate::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// What is lent at a time towards a shared queue, which sets no limit.
const PLENTY: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Active,
    Passive,
}

/// When the peer should next be told our count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    Never,
    /// The peer has enough for the present, so one write may serve many receives.
    Later,
    Now,
}

#[derive(Debug)]
pub struct Ledger {
    role: Role,
    /// Whether a write of the peer's has arrived, and whether one of ours has left.
    has_heard: bool,
    has_spoken: bool,
    /// The peer's receives, unless they are an SRQ's, and our messages.
    allowed: Option<u32>,
    sent: u32,
    /// The count that the peer has from us.
    told: u32,
    pub receives: Arc<Receives>,
}

/// Our receives, which are counted without the ledger's lock.
///
/// The first untold receive always has the ledger consulted, so none is forgotten. A post and a
/// completion that cross can only leave for later what was due now.
#[derive(Debug, Default)]
pub struct Receives {
    untold: AtomicU32,
    /// Those that the peer knows of and that we have not seen complete. Negative, as a signed
    /// number, only if the peer sends without credit.
    left: AtomicU32,
}

impl Receives {
    /// Says whether to ask [`Ledger::due`].
    #[inline]
    pub fn note_posted(&self) -> bool {
        self.untold.fetch_add(1, Relaxed) == 0 || self.due() == Due::Now
    }

    /// Says whether to ask [`Ledger::due`].
    #[inline]
    pub fn note_used(&self) -> bool {
        self.left.fetch_sub(1, Relaxed);
        self.due() == Due::Now
    }

    #[inline]
    fn due(&self) -> Due {
        match self.untold.load(Relaxed).cast_signed() {
            0 => Due::Never,
            untold if untold >= self.left.load(Relaxed).cast_signed() => Due::Now,
            _ => Due::Later,
        }
    }
}

impl Ledger {
    pub fn new(role: Role) -> Self {
        let (has_heard, has_spoken) = (false, false);
        Self {
            role,
            has_heard,
            has_spoken,
            allowed: Some(0),
            sent: 0,
            told: 0,
            receives: Arc::default(),
        }
    }

    /// The count for our trailer.
    pub fn open(&mut self) -> u32 {
        let untold = self.receives.untold.swap(0, Relaxed);
        self.receives.left.fetch_add(untold, Relaxed);
        self.told = self.told.wrapping_add(untold);
        self.told
    }

    /// Takes the count of the peer's trailer.
    pub fn agree(&mut self, receives: Option<u32>) {
        self.allowed = receives;
    }

    /// Takes the content of our mailbox, which the peer may be halfway through writing.
    pub fn hear(&mut self, word: u64) {
        let count = (word >> 32) as u32;
        if word == encode(count) {
            self.has_heard = true;
            self.allowed = self.allowed.and(Some(count));
        }
    }

    /// The word for the peer's mailbox.
    pub fn speak(&mut self) -> u64 {
        self.has_spoken = true;
        encode(self.open())
    }

    /// iWARP lets the passive end send nothing before something has arrived.
    pub fn is_muted(&self) -> bool {
        self.role == Role::Passive && !self.has_heard
    }

    pub fn has_credit(&self) -> bool {
        self.allowed != Some(self.sent)
    }

    pub fn note_send(&mut self) {
        self.sent = self.sent.wrapping_add(1);
    }

    /// Gives away all our credit. What is not spent comes back through [`Self::take_back`].
    pub fn lend(&mut self) -> u32 {
        let lent = self.allowed.map_or(PLENTY, |allowed| allowed.wrapping_sub(self.sent));
        self.sent = self.sent.wrapping_add(lent);
        lent
    }

    pub fn take_back(&mut self, unspent: u32) {
        self.sent = self.sent.wrapping_sub(unspent);
    }

    pub fn due(&self) -> Due {
        match self.receives.due() {
            _ if self.is_muted() => Due::Never,
            _ if !self.has_spoken => Due::Now,
            // Soft-iWARP can overlook a frame that follows its MPA reply closely, until the next.
            Due::Never if !self.has_heard => Due::Later,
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
    fn a_receive_that_is_posted_while_the_peer_is_told_is_not_forgotten() {
        check(None, || {
            let mut ledger = Ledger::new(Role::Active);
            (0..8).for_each(|_| _ = ledger.receives.note_posted());
            ledger.open();
            ledger.receives.note_posted();
            let receives = ledger.receives.clone();
            let poster = spawn(move || receives.note_posted());
            let told = ledger.open();
            assert!(poster.join().unwrap() || told == 10);
            assert_eq!(ledger.open(), 10);
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Two ends that have greeted each other, with every count at `start`.
    fn pair(start: u32) -> [Ledger; 2] {
        let [mut active, mut passive] = [Role::Active, Role::Passive].map(|role| Ledger {
            sent: start,
            told: start,
            ..Ledger::new(role)
        });
        passive.hear(active.speak());
        active.hear(passive.speak());
        [active, passive]
    }

    #[test]
    fn the_active_end_speaks_first_and_repeats_until_it_is_answered() {
        let [mut active, mut passive] = [Role::Active, Role::Passive].map(Ledger::new);
        passive.receives.note_posted();
        passive.hear(0);
        assert_eq!((active.due(), passive.due(), passive.is_muted()), (Due::Now, Due::Never, true));
        let greeting = active.speak();
        assert_eq!(active.due(), Due::Later);
        passive.hear(greeting);
        assert_eq!((passive.due(), passive.is_muted()), (Due::Now, false));
        active.hear(passive.speak());
        assert_eq!((active.due(), passive.due()), (Due::Never, Due::Never));
        assert_eq!((active.has_credit(), passive.has_credit()), (true, false));
    }

    #[test]
    fn a_shared_queue_is_never_waited_for() {
        let mut ledger = Ledger::new(Role::Active);
        ledger.agree(None);
        ledger.hear(encode(0));
        assert!(ledger.has_credit());
    }

    #[test]
    fn a_steady_window_takes_two_writes_for_each_turn() {
        let [_, mut receiver] = pair(0);
        (0..100).for_each(|_| _ = receiver.receives.note_posted());
        receiver.speak();
        let mut writes = 0;
        for _ in 0..1000 {
            receiver.receives.note_used();
            receiver.receives.note_posted();
            if receiver.due() == Due::Now {
                receiver.speak();
                writes += 1;
            }
        }
        assert_eq!(writes, 20);
    }

    proptest! {
        #[test]
        fn half_of_a_write_gives_the_old_count_or_the_new(old: u32, new: u32, cut in 0..64u32) {
            for mask in [!0 << cut, !0 >> cut] {
                let mut ledger = Ledger::new(Role::Active);
                ledger.hear(encode(old));
                ledger.hear(encode(new) & mask | encode(old) & !mask);
                prop_assert!([Some(old), Some(new)].contains(&ledger.allowed));
            }
        }

        #[test]
        fn no_message_lacks_a_receive_and_no_receive_stays_untold(
            start in u32::MAX - 40..,
            steps in prop::collection::vec(0..3u8, 0..300),
        ) {
            let [mut sender, mut receiver] = pair(start);
            let (mut free, mut unpolled) = (0, 0);
            for step in steps {
                let (before, mut looks) = (receiver.due(), false);
                match step {
                    0 => {
                        looks = receiver.receives.note_posted();
                        free += 1;
                    }
                    1 if sender.has_credit() => {
                        let lent = sender.lend();
                        prop_assert!(!sender.has_credit());
                        sender.take_back(lent - 1);
                        (free, unpolled) = (free - 1, unpolled + 1);
                    }
                    2 if unpolled > 0 => {
                        looks = receiver.receives.note_used();
                        unpolled -= 1;
                    }
                    _ => {}
                }
                prop_assert!(looks || receiver.due() == before);
                if receiver.due() == Due::Now {
                    sender.hear(receiver.speak());
                }
                prop_assert!(free >= 0);
                if free > 0 && !sender.has_credit() {
                    prop_assert!(unpolled > 0 && receiver.due() == Due::Later);
                }
            }
        }
    }
}
