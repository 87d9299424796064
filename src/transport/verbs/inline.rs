//! Finds the largest inline size that a device grants. No attribute gives it, and it may depend on
//! the QP's other sizes, so the only way is to create QPs.

use std::{io, ptr, sync::Arc};

use rdma_sys::*;

use super::{Raw, context::Context, destroy, quirks::Quirks};

/// A bound for the search. No device comes near it.
const MAX_INLINE: u32 = 1 << 16;

/// If a context's first CQ has this many entries, its mapping spans the offset at which no queue can
/// start: see [`Quirks::has_unusable_mmap_offset`].
const SPACER_CQ_ENTRIES: i32 = 24 * 1024;

/// Creates a QP with the largest inline size, up to `wanted`, that `create` succeeds with. Returns
/// the QP and that size. No two QPs exist at once, because the device may have only one left.
pub fn create_with_most_inline<Q>(
    wanted: u32,
    create: impl Fn(u32) -> io::Result<Q>,
) -> io::Result<(Q, u32)> {
    if let Ok(qp) = create(wanted) {
        return Ok((qp, wanted));
    }
    drop(create(0)?);
    let (mut granted, mut refused) = (0u32, wanted);
    while granted + 1 < refused {
        let size = granted.midpoint(refused);
        if create(size).is_ok() {
            granted = size;
        } else {
            refused = size;
        }
    }
    Ok((create(granted)?, granted))
}

/// A PD and a CQ for trial QPs, from which an adapter learns its inline size when it is opened.
pub struct InlineProbe {
    pd: Raw<ibv_pd>,
    cq: Raw<ibv_cq>,
    _context: Arc<Context>,
}

impl InlineProbe {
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

    /// The largest inline size, up to `wanted`, that the device grants to its smallest QP.
    pub fn max_inline(&self, wanted: u32, qp_type: ibv_qp_type::Type) -> u32 {
        let trial = |max_inline| self.create_and_destroy(max_inline, qp_type);
        create_with_most_inline(wanted.min(MAX_INLINE), trial).map_or(0, |((), granted)| granted)
    }

    fn create_and_destroy(
        &self,
        max_inline_data: u32,
        qp_type: ibv_qp_type::Type,
    ) -> io::Result<()> {
        let mut init_attr = ibv_qp_init_attr {
            qp_context: ptr::null_mut(),
            send_cq: self.cq.get(),
            recv_cq: self.cq.get(),
            srq: ptr::null_mut(),
            cap: ibv_qp_cap {
                max_send_wr: 1,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data,
            },
            qp_type,
            sq_sig_all: 0,
        };
        // SAFETY: the PD and the CQ are alive, and nobody else sees the QP.
        unsafe {
            let trial = Raw::new(ibv_create_qp(self.pd.get(), &mut init_attr))?;
            destroy("a trial queue pair", || ibv_destroy_qp(trial.get()));
        }
        Ok(())
    }
}

impl Drop for InlineProbe {
    fn drop(&mut self) {
        // SAFETY: no trial QP outlives its call, and we hold the context.
        unsafe {
            destroy("a completion queue", || ibv_destroy_cq(self.cq.get()));
            destroy("a protection domain", || ibv_dealloc_pd(self.pd.get()));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_qp_has_the_wanted_size_or_else_the_limit(wanted in 0..2000u32, limit in 0..2000u32) {
            let refusal = || io::Error::from_raw_os_error(libc::EINVAL);
            let create = |size| if size <= limit { Ok(size) } else { Err(refusal()) };
            let best = wanted.min(limit);
            prop_assert_eq!(create_with_most_inline(wanted, create).unwrap(), (best, best));
        }
    }
}
