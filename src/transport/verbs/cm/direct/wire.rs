//! What differs between scm and ucm: how the messages of an adapter's connections travel.
#![forbid(unsafe_code)]

use std::time::Instant;

use dapl_cm::{ConnParams, Event};

use crate::{error::Result, transport::Address};

/// Names a connection, or an attempt at one. It is not used again until 2^32 others have been.
pub type Token = u32;

/// The member of a dispatcher's epoll set that is its timer. A wire uses the other numbers.
pub const TIMER_TOKEN: Token = 0;

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Ends {
    pub peer: Address,
    /// On the passive side, the listener's.
    pub local_port: u16,
}

/// No method blocks. The calls on one connection are those of the state machines in [`dapl_cm`],
/// and do nothing in a state that they do not suit.
pub trait Wire: Send {
    /// With port 0.
    fn address(&self) -> Address;

    /// Port 0 takes any free one. Returns the port.
    fn listen(&mut self, port: u16) -> Result<u16>;

    fn stop_listening(&mut self, port: u16);

    /// Takes all that can run out for one [`Self::connect`]. [`Self::close`] gives it back.
    fn allocate(&mut self) -> Result<Token>;

    fn connect(&mut self, token: Token, peer: Address, own: ConnParams);

    fn accept(&mut self, token: Token, own: ConnParams);

    fn reject(&mut self, token: Token, private_data: &[u8]);

    fn confirm(&mut self, token: Token);

    /// The connection's QP has received a packet.
    fn on_data(&mut self, _token: Token) {}

    fn close(&mut self, token: Token);

    /// `None` once the connection has ended.
    fn ends(&self, token: Token) -> Option<Ends>;

    /// Takes in a bounded part of what has arrived, and serves the timers that are due.
    fn progress(&mut self);

    /// When [`Self::progress`] or [`Self::poll_event`] has work, if no descriptor shows it before.
    fn deadline(&self) -> Option<Instant>;

    fn poll_event(&mut self) -> Option<(Token, Event)>;

    /// The adapter is closing.
    fn begin_shutdown(&mut self) {}

    /// From then on, while the wire needs progress for its last messages: the latest time for that.
    fn shutdown_deadline(&self) -> Option<Instant> {
        None
    }
}
