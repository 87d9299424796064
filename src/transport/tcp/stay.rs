//! A post that serves the sockets until its answer has come. [`super::rally`] says which do.
#![forbid(unsafe_code)]

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    time::{Duration, Instant},
};

use rustix_futex_sync::Mutex;

use super::{
    engine::Engine,
    lookout::Lookout,
    rally::{IDLE_TIMEOUT, Rally},
};

/// However busy the sockets are.
const LONGEST_STAY: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Stays {
    rally: Mutex<Rally>,
    /// A copy of `Rally::is_on`, so that a consumer that polls takes no lock here.
    is_on: AtomicBool,
    /// A lost update only makes one stay longer.
    messages: AtomicU32,
    lookout: Lookout,
}

impl Stays {
    /// The consumer is about to see a message, or the answer to a read.
    #[inline]
    pub fn count_message(&self) {
        self.messages.store(self.messages.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// For the provider thread. The consumer may post its next message before `serve` returns.
    pub fn observe(&self, serve: impl FnOnce()) {
        self.change(Rally::begin_service);
        serve();
        self.change(Rally::end_service);
    }

    /// A post begins. If it is to stay, this gives the argument for [`Self::stay`].
    #[inline]
    pub fn note_post(&self, length: u32) -> Option<u32> {
        let messages = self.is_on.load(Relaxed).then(|| self.messages.load(Relaxed))?;
        self.change(|rally, now| rally.post(length, messages, now)).then_some(messages)
    }

    /// The caller holds no connection's lock.
    pub fn stay(&self, engine: &Engine, messages: u32) {
        engine.as_sleeper(|_| {
            let begun = Instant::now();
            let (mut now, mut active) = (begun, begun);
            while self.messages.load(Relaxed) == messages {
                if now - active > IDLE_TIMEOUT || now - begun > LONGEST_STAY {
                    return;
                }
                let has_moved = self.lookout.look(engine).bytes > 0;
                now = Instant::now();
                active = if has_moved { now } else { active };
            }
            self.change(Rally::end_service);
        });
    }

    fn change<R>(&self, change: impl FnOnce(&mut Rally, Instant) -> R) -> R {
        let mut rally = self.rally.lock();
        let result = change(&mut rally, Instant::now());
        self.is_on.store(rally.is_on(), Relaxed);
        result
    }
}
