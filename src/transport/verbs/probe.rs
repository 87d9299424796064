//! Learns what a device can do by trying it, where its attributes are silent or untrue.

use std::{cell::RefCell, io, mem, ptr, sync::Arc};

use rdma_sys::*;

use super::{
    Raw,
    context::Context,
    destroy,
    inline::{MAX_INLINE, create_with_most_inline},
    qp::RawQp,
    quirks::Quirks,
    shortage::is_shortage,
};

/// If a context's first CQ has this many entries, its mapping spans the offset at which no queue can
/// start: see [`Quirks::has_unusable_mmap_offset`].
const SPACER_CQ_ENTRIES: i32 = 24 * 1024;

/// A PD and a CQ for trial objects.
pub struct Probe {
    pd: Raw<ibv_pd>,
    cq: Raw<ibv_cq>,
    _context: Arc<Context>,
}

impl Probe {
    /// Must come before any other queue is created on `context`.
    pub fn new(context: &Arc<Context>, quirks: Quirks) -> io::Result<Self> {
        let entries = if quirks.has_unusable_mmap_offset { SPACER_CQ_ENTRIES } else { 1 };
        // SAFETY: the context is open, and each object is ours once made.
        unsafe {
            let cq = ibv_create_cq(context.raw(), entries, ptr::null_mut(), ptr::null_mut(), 0);
            let cq = Raw::new(cq)?;
            let pd = Raw::new(ibv_alloc_pd(context.raw())).inspect_err(|_| {
                ibv_destroy_cq(cq.get());
            })?;
            Ok(Self { pd, cq, _context: context.clone() })
        }
    }

    /// The largest inline size, up to `wanted`, that the device grants to its smallest QP. It fails
    /// if the device has no QPs of this type, and at any shortage, which must not pass for a limit.
    pub fn max_inline(&self, wanted: u32, qp_type: ibv_qp_type::Type) -> io::Result<u32> {
        let shortage = RefCell::new(None);
        let trial = |size| {
            self.create_qp(size, qp_type).map_err(|cause| match is_shortage(&cause) {
                true => shortage.replace(Some(cause)).unwrap_or(io::ErrorKind::Other.into()),
                false => cause,
            })
        };
        let found = create_with_most_inline(wanted.min(MAX_INLINE), trial);
        shortage.into_inner().map_or(found.map(|(_, granted)| granted), Err)
    }

    /// Whether a window of this type can be allocated. A device may claim windows that only the
    /// kernel's own users get.
    pub fn has_mws(&self, mw_type: ibv_mw_type::Type) -> io::Result<bool> {
        // SAFETY: the PD is alive, and nobody else sees the window.
        unsafe {
            match ibv_alloc_mw(self.pd.get(), mw_type).map(Raw::new) {
                Some(Ok(trial)) => destroy("a trial memory window", || ibv_dealloc_mw(trial.get())),
                Some(Err(cause)) if is_shortage(&cause) => return Err(cause),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// With the inline size that the driver wrote back.
    fn create_qp(&self, max_inline: u32, qp_type: ibv_qp_type::Type) -> io::Result<(RawQp, u32)> {
        // SAFETY: zeroes are valid attributes. The PD and the CQ outlive the trial.
        unsafe {
            let mut attr: ibv_qp_init_attr = mem::zeroed();
            (attr.send_cq, attr.recv_cq, attr.qp_type) = (self.cq.get(), self.cq.get(), qp_type);
            attr.cap = ibv_qp_cap {
                max_send_wr: 1,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: max_inline,
            };
            let qp = RawQp(Raw::new(ibv_create_qp(self.pd.get(), &mut attr))?);
            Ok((qp, attr.cap.max_inline_data))
        }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // SAFETY: no trial object outlives its call, and we hold the context.
        unsafe {
            destroy("a completion queue", || ibv_destroy_cq(self.cq.get()));
            destroy("a protection domain", || ibv_dealloc_pd(self.pd.get()));
        }
    }
}
