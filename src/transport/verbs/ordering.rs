//! The order of RDMA reads and of a write's bytes, for a driver that does not keep it by itself: see
//! [`Quirks::misorders_reads`], [`Quirks::fences_only_sends`] and [`Quirks::misorders_write_bytes`].
#![forbid(unsafe_code)]

use super::{qp::Qp, quirks::Quirks, wr::WorkRequest};
use crate::transport::{CompletionFlags, Operation, total_length};

/// This many bytes at the end of a longer RDMA write go as a separate write.
///
/// Programs such as Intel MPI watch a write's last bytes to learn that all of it has arrived.
/// Soft-iWARP places data with the kernel's memcpy, which on x86 without FSRM copies 32 bytes or more
/// backwards if the source's address compares below the destination's in its low byte. It copies 24
/// bytes forwards, and stores the last word only once.
///
/// Both writes are signalled. The driver sends an unsignalled one from the consumer's pages, which TCP
/// may read after a later completion has told the consumer that they are free.
pub const WRITE_TAIL: u32 = 24;

/// Whether `wr` must go through the emulation to keep its order.
#[inline]
pub fn is_needed(quirks: Quirks, wr: &WorkRequest<'_>) -> bool {
    quirks.counts_reads() && matches!(wr.operation, Operation::Read(_))
        || write_tail(quirks, wr) > 0
}

/// How many of the last bytes of `wr` must go as a separate write.
#[inline]
pub fn write_tail(quirks: Quirks, wr: &WorkRequest<'_>) -> u32 {
    let is_long_write = matches!(wr.operation, Operation::Write(_))
        && total_length(&wr.payload) > WRITE_TAIL.into();
    if quirks.misorders_write_bytes && is_long_write { WRITE_TAIL } else { 0 }
}

/// Counts the RDMA reads in flight on one QP. While there are any, another read may be posted only if
/// it has no fence and the ORD allows it.
#[derive(Default)]
pub struct ReadOrder {
    in_flight: u32,
    /// It is negotiated with the peer, so it is queried at the first read.
    ord: Option<u32>,
}

impl ReadOrder {
    pub fn has_reads_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    pub fn allows_read(&mut self, qp: &Qp, flags: CompletionFlags) -> bool {
        let ord = *self.ord.get_or_insert_with(|| qp.ord());
        self.in_flight == 0 || self.in_flight < ord && !flags.fenced()
    }

    pub fn on_read_posted(&mut self) {
        self.in_flight += 1;
    }

    pub fn on_read_completed(&mut self) {
        self.in_flight -= 1;
    }
}
