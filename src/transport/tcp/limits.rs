//! The sizes and times that docs/tcp.md promises.
#![forbid(unsafe_code)]

use std::time::Duration;

use iwarp::{mpa::MAX_READS, stream::MAX_SEGMENTS};

use crate::transport::{Limits, PrivateDataLimits};

const MANY: u32 = 1 << 20;

pub const LIMITS: Limits = Limits {
    qps: MANY,
    depth: 1 << 16,
    segments: MAX_SEGMENTS as u32,
    message_size: 1 << 31,
    ird: MAX_READS as u32,
    ord: MAX_READS as u32,
    total_ird: MANY * MAX_READS as u32,
    cqs: MANY,
    cq_depth: 4 * MANY,
    pds: MANY,
    mrs: 16 * MANY,
    mr_size: 1 << 47,
    mws: 16 * MANY,
    srqs: MANY,
    srq_depth: 1 << 16,
    private_data: PrivateDataLimits::IWARP,
};

pub const MAX_INLINE: u32 = 1024;

/// Stock servers release their client before they listen, and their clients never try again.
pub const REDIAL_FOR: Duration = Duration::from_millis(250);
pub const REDIAL_EVERY: Duration = Duration::from_millis(10);

/// Connections of one listener whose MPA request has not arrived yet.
pub const MAX_HANDSHAKES: usize = 256;
/// A handshake this old is dropped for a new connection when the listener is full or out of descriptors.
pub const HANDSHAKE_PRIORITY: Duration = Duration::from_secs(1);
/// How long a listener pauses when it is full or out of descriptors.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// Without peer-to-peer mode, a responder waits this long for the initiator to send first.
/// Soft-iWARP refuses a connection if a frame follows the MPA reply too closely.
pub const RESPONDER_HOLD: Duration = Duration::from_millis(200);
/// Soft-iWARP overlooks a frame that follows its MPA reply too closely, until another arrives.
/// An initiator that has received nothing for this long repeats its RTR, once.
pub const RTR_REPEAT_AFTER: Duration = Duration::from_millis(200);

/// How long we wait for the peer's close after our own. The wait is renewed while the peer's host
/// answers and has yet to take some of what was written.
pub const LINGER: Duration = Duration::from_secs(30);
/// A closing adapter leaves its sockets to the kernel once no peer has taken a byte for this long.
pub const LINGER_AT_CLOSE: Duration = Duration::from_secs(2);

/// A peer's host that has answered nothing for this long is dead.
pub const DEAD_AFTER: Duration = Duration::from_secs(30);
pub const PROBE_AFTER: Duration = Duration::from_secs(10);
pub const PROBE_EVERY: Duration = Duration::from_secs(5);
