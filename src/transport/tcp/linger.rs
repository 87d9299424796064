//! Closing without loss. A close with unread input resets the connection and discards what is still
//! on its way to the peer, so we shut down writing and then drain until the peer closes too.
#![forbid(unsafe_code)]

use std::{sync::Arc, time::Instant};

use rustix::{event::epoll::EventFlags, io::Errno, net::Shutdown};
use rustix_futex_sync::Mutex;

use super::{
    engine::{Engine, Source},
    limits::LINGER,
    socket::{Delivery, Socket},
};

/// Reads in one turn, so that a peer that never stops cannot keep the thread.
const CALLS_PER_TURN: usize = 64;

struct LingeringSocket {
    engine: Arc<Engine>,
    token: u32,
    state: Mutex<Option<Closing>>,
}

struct Closing {
    socket: Socket,
    /// What must be written before the shutdown, or `None` after it.
    final_bytes: Option<Vec<u8>>,
    drained: bool,
}

/// Takes a socket that is in no epoll set.
pub fn linger(engine: &Arc<Engine>, socket: Socket, final_bytes: Vec<u8>) {
    let mut state = Closing { socket, final_bytes: Some(final_bytes), drained: false };
    if state.advance().is_empty() {
        return;
    }
    let token = engine.new_token();
    let state = Mutex::new(Some(state));
    let lingering = Arc::new(LingeringSocket { engine: engine.clone(), token, state });
    if engine.insert(token, lingering.clone()).is_ok() {
        engine.schedule(token, Some(Instant::now() + LINGER));
        lingering.ready(EventFlags::empty());
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        // A peer that has closed, or is gone, wants no more.
        if let (false, 1.., Ok(peer)) =
            (self.drained, self.undelivered(), self.socket.peer_address())
        {
            self.socket.drop_incoming_data();
            let _ = self.discard_input();
            log::warn!(
                "{peer} has not taken all that was sent to it; the rest is left to the kernel"
            );
        }
    }
}

impl Closing {
    fn undelivered(&self) -> usize {
        match &self.final_bytes {
            Some(final_bytes) => final_bytes.len() + self.socket.unacknowledged(),
            None => self.socket.unacknowledged().saturating_sub(1),
        }
    }

    /// Fails if the connection has failed.
    fn discard_input(&mut self) -> Result<(), Errno> {
        for _ in 0..CALLS_PER_TURN {
            match self.socket.receive(&mut [0; 4096]) {
                Ok(1..) => continue,
                Ok(0) => self.drained = true,
                Err(Errno::AGAIN) => {}
                Err(error) => return Err(error),
            }
            break;
        }
        Ok(())
    }

    /// Gives what to wait for next, or nothing when the socket can be closed.
    fn advance(&mut self) -> EventFlags {
        if let Some(final_bytes) = &mut self.final_bytes {
            match if final_bytes.is_empty() { Ok(0) } else { self.socket.send(final_bytes) } {
                Ok(count) => drop(final_bytes.drain(..count)),
                Err(Errno::AGAIN) => {}
                Err(_) => return EventFlags::empty(),
            }
            if final_bytes.is_empty() {
                self.final_bytes = None;
                self.socket.shut_down(Shutdown::Write);
            }
        }
        if self.discard_input().is_err() {
            return EventFlags::empty();
        }
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, !self.drained);
        interest.set(EventFlags::OUT, self.final_bytes.is_some());
        interest
    }
}

impl LingeringSocket {
    fn close(&self, state: &mut Option<Closing>) {
        if let Some(mut state) = state.take() {
            state.socket.unwatch(self.engine.control_set());
        }
        self.engine.remove(self.token);
    }
}

impl Source for LingeringSocket {
    fn ready(self: Arc<Self>, _: EventFlags) -> usize {
        let mut guard = self.state.lock();
        let Some(state) = guard.as_mut() else { return 0 };
        let (interest, set) = (state.advance(), self.engine.control_set());
        if interest.is_empty() || state.socket.watch(set, self.token, interest).is_err() {
            self.close(&mut guard);
        }
        0
    }

    fn expire(self: Arc<Self>, now: Instant) {
        let mut guard = self.state.lock();
        let is_needed = guard.as_ref().is_some_and(|state| match state.socket.delivery() {
            Delivery::Acknowledged => state.final_bytes.is_some(),
            Delivery::Underway => true,
            Delivery::Unanswered => false,
        });
        if is_needed {
            self.engine.schedule(self.token, Some(now + LINGER));
        } else {
            self.close(&mut guard);
        }
    }

    fn undelivered(&self) -> usize {
        self.state.lock().as_ref().map_or(0, Closing::undelivered)
    }
}
