//! A caller's look at the sockets, with as few system calls as the traffic allows.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::event::epoll::EventFlags;

use super::engine::{Engine, NOBODY, Progress};

/// While one connection has all the traffic, one look in this many asks epoll about the others.
const OTHERS_EVERY: u32 = 8;

/// Its fields only steer a heuristic, so a lost update does no harm.
#[derive(Default)]
pub struct Lookout {
    /// The connection in which epoll last found something.
    latest: AtomicU32,
    /// The same, if that happened twice running. Reading it unasked saves a system call a message.
    favourite: AtomicU32,
    looks: AtomicU32,
}

impl Lookout {
    #[inline]
    pub fn look(&self, engine: &Engine) -> Progress {
        let (favourite, looks) = (self.favourite.load(Relaxed), self.looks.load(Relaxed));
        self.looks.store(looks.wrapping_add(1), Relaxed);
        if favourite == NOBODY || looks.is_multiple_of(OTHERS_EVERY) {
            self.ask_epoll(engine)
        } else {
            engine.serve(favourite, EventFlags::IN)
        }
    }

    pub fn ask_epoll(&self, engine: &Engine) -> Progress {
        let progress = engine.serve_ready();
        if progress.bytes > 0 {
            let again = self.latest.load(Relaxed) == progress.token;
            self.latest.store(progress.token, Relaxed);
            self.favourite.store(if again { progress.token } else { NOBODY }, Relaxed);
        }
        progress
    }
}
