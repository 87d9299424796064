//! The two connection protocols that uDAPL has besides rdma_cm, as the stock providers speak them.
//!
//! Both exchange a request (REQ), a reply (REP) and a ready-to-use message (RTU), in one format.
//! [`scm`] sends them over a TCP connection, and [`ucm`] as unreliable datagrams. The side that
//! connects is the active side, and the side that accepts is the passive side.
//!
//! The state machines here do no I/O and read no clock. Their owner gives them what has arrived and
//! the time, and takes from them what to send and what to report.
#![forbid(unsafe_code)]

mod address;
pub mod message;
mod params;
pub mod scm;
pub mod ucm;

pub use address::{Gid, QpAddress, QpType};
pub use params::{Agreement, ConnParams, Extension, Mtu};

/// The most private data that a request, a reply or a reject carries.
pub const MAX_PRIVATE_DATA: usize = 68;

/// What happens to one connection. Every event after `Established` in this list is its last, and so
/// is `Established` for a UD queue pair. No event follows the owner's own reject or close.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// On the passive side, once for each attempt. The owner accepts or rejects it.
    Request(ConnParams),
    /// On the active side. The owner moves its queue pair to RTS, and then confirms.
    Reply(ConnParams),
    Established,
    /// By the peer's consumer, with its private data.
    Rejected(Vec<u8>),
    /// Nobody listens, or the peer has given the attempt up.
    Refused,
    /// The peer did not answer. Says why, for the log.
    Unreachable(String),
    /// The peer has closed an established connection.
    Closed,
    /// The peer has violated the protocol. Says how, for the log.
    Broken(String),
}
