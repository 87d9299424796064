//! The counting behind `flow=credits`, with no I/O.
//!
//! Each end tells the other how many receives it has ever posted, and sends no more messages than
//! the other has told it. Counts wrap.
#![forbid(unsafe_code)]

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
    /// Our receives: all, those that the peer knows of, and those that we have seen complete.
    posted: u32,
    told: u32,
    used: u32,
}

impl Ledger {
    pub fn new(role: Role) -> Self {
        let (has_heard, has_spoken) = (false, false);
        Self { role, has_heard, has_spoken, allowed: Some(0), sent: 0, posted: 0, told: 0, used: 0 }
    }

    /// The count for our trailer.
    pub fn open(&mut self) -> u32 {
        self.told = self.posted;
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

    pub fn note_posted_receive(&mut self) {
        self.posted = self.posted.wrapping_add(1);
    }

    pub fn note_used_receive(&mut self) {
        self.used = self.used.wrapping_add(1);
    }

    pub fn due(&self) -> Due {
        let untold = self.posted.wrapping_sub(self.told);
        // Negative only if the peer sends without credit.
        let left = self.told.wrapping_sub(self.used).cast_signed();
        match untold {
            _ if self.is_muted() => Due::Never,
            _ if !self.has_spoken => Due::Now,
            1.. if untold.cast_signed() >= left => Due::Now,
            1.. => Due::Later,
            // Soft-iWARP can overlook a frame that follows its MPA reply closely, until the next.
            0 if !self.has_heard => Due::Later,
            0 => Due::Never,
        }
    }
}

/// A count and its complement: neither an empty mailbox nor half of a write has that form.
fn encode(count: u32) -> u64 {
    u64::from(count) << 32 | u64::from(!count)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Two ends that have greeted each other, with every count at `start`.
    fn pair(start: u32) -> [Ledger; 2] {
        let [mut active, mut passive] = [Role::Active, Role::Passive].map(|role| Ledger {
            sent: start,
            posted: start,
            used: start,
            ..Ledger::new(role)
        });
        passive.hear(active.speak());
        active.hear(passive.speak());
        [active, passive]
    }

    #[test]
    fn the_active_end_speaks_first_and_repeats_until_it_is_answered() {
        let [mut active, mut passive] = [Role::Active, Role::Passive].map(Ledger::new);
        passive.note_posted_receive();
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
        (0..100).for_each(|_| receiver.note_posted_receive());
        receiver.speak();
        let mut writes = 0;
        for _ in 0..1000 {
            receiver.note_used_receive();
            receiver.note_posted_receive();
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
                match step {
                    0 => {
                        receiver.note_posted_receive();
                        free += 1;
                    }
                    1 if sender.has_credit() => {
                        sender.note_send();
                        (free, unpolled) = (free - 1, unpolled + 1);
                    }
                    2 if unpolled > 0 => {
                        receiver.note_used_receive();
                        unpolled -= 1;
                    }
                    _ => {}
                }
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
