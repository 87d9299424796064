//! Scatter lists that are longer than the device takes. An RDMA write or read is split into several
//! requests. A send or a receive is one message, so part of its list is replaced by a bounce buffer.

mod bounce;
mod payload;
mod recv;
mod split;

use rdma_sys::ibv_device_attr;

pub use self::{
    bounce::{Bounce, BouncePool},
    payload::{Gathered, HeldPayload, Payload},
    recv::RecvBounce,
};
use crate::transport::{Operation, Sge};

/// Every operation takes at least this many segments, whatever the device's own limits.
const MIN_ADVERTISED_SGE: u32 = 16;

/// How many segments the device itself takes.
#[derive(Clone, Copy)]
pub struct SgeLimits {
    /// In an RDMA read. Never more than `others`.
    pub reads: u32,
    /// In a receive that is posted to an SRQ.
    pub srq: u32,
    /// In every other work request.
    pub others: u32,
}

impl SgeLimits {
    pub fn new(attr: &ibv_device_attr, is_iwarp: bool) -> Self {
        let others = attr.max_sge.max(1);
        let reads = match attr.max_sge_rd {
            // An iWARP read names one buffer on the wire.
            _ if is_iwarp => 1,
            // Some drivers leave it unset.
            ..=0 => others,
            reads => reads.min(others),
        };
        let srq = if attr.max_srq_sge > 0 { attr.max_srq_sge } else { others };
        let [reads, srq, others] = [reads, srq, others].map(i32::cast_unsigned);
        Self { reads, srq, others }
    }

    /// The limit that the adapter reports, for every operation.
    pub fn advertised(self) -> u32 {
        self.reads.min(self.srq).max(MIN_ADVERTISED_SGE)
    }

    pub fn needs_bounce_buffers(self) -> bool {
        self.srq.min(self.others) < MIN_ADVERTISED_SGE
    }

    pub fn of<W>(self, operation: &Operation<'_, W>) -> usize {
        (if matches!(operation, Operation::Read(_)) { self.reads } else { self.others }) as usize
    }
}

/// Removes empty segments: some drivers take one to be 2 GiB long, and some check its key. The list
/// is copied to `storage` only if it has one.
#[inline]
pub fn without_empty<'a>(segments: &'a [Sge], storage: &'a mut Vec<Sge>) -> &'a [Sge] {
    if segments.iter().all(|segment| segment.length > 0) {
        return segments;
    }
    *storage = segments.iter().copied().filter(|segment| segment.length > 0).collect();
    storage
}
