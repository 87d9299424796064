//! Receives that use a bounce buffer, on a QP or an SRQ.
#![forbid(unsafe_code)]

use std::sync::Arc;

use rdma_sys::{ibv_wc, ibv_wc_opcode::IBV_WC_RECV, ibv_wc_status::*};
use rustc_hash::FxHashMap;
use rustix_futex_sync::Mutex;

use super::{Bounce, BouncePool};
use crate::{
    error::Result,
    transport::{
        Sge,
        verbs::{
            cq::{Cq, CqeHandler, FilterHandle, HandlerId, Verdict},
            pd::Pd,
        },
    },
};

pub struct RecvBounce {
    handler_id: HandlerId,
    /// The longest list that the device takes.
    pub max_sge: usize,
    posted: Mutex<PostedRecvs>,
}

struct PostedRecvs {
    /// The caller's `wr_id` and the bounce buffer of each receive.
    by_token: FxHashMap<u32, (u64, Bounce)>,
    last_token: u32,
    pool: BouncePool,
}

impl RecvBounce {
    pub fn new(pd: &Arc<Pd>, max_sge: u32) -> Arc<Self> {
        let posted = PostedRecvs {
            by_token: FxHashMap::default(),
            last_token: 0,
            pool: BouncePool::new(pd),
        };
        let max_sge = max_sge as usize;
        Arc::new(Self { handler_id: HandlerId::unique(), max_sge, posted: Mutex::new(posted) })
    }

    pub fn register_with(self: &Arc<Self>, cq: &Cq) -> FilterHandle {
        cq.register_handler(self.handler_id, Arc::downgrade(self) as _)
    }

    /// For a list that is too long and has no empty segment. `post` hands the shortened list to the
    /// device.
    pub fn post(
        &self,
        id: u64,
        segments: &[Sge],
        post: impl FnOnce(u64, &[Sge]) -> Result<()>,
    ) -> Result<()> {
        let (mut list, posted) = (segments.to_vec(), &mut *self.posted.lock());
        posted.by_token.try_reserve(1)?;
        let bounce = posted.pool.shorten(&mut list, self.max_sge)?;
        posted.last_token = posted.last_token.wrapping_add(1);
        post(self.handler_id.wr_id(posted.last_token), &list)?;
        posted.by_token.insert(posted.last_token, (id, bounce));
        Ok(())
    }

    /// From now on no buffer of the consumer's is touched, and no completion is passed on.
    pub fn close(&self) {
        self.posted.lock().by_token.clear();
    }
}

impl CqeHandler for RecvBounce {
    fn handle(&self, token: u32, wc: &mut ibv_wc) -> Verdict {
        let mut posted = self.posted.lock();
        let Some((id, mut bounce)) = posted.by_token.remove(&token) else {
            return Verdict::Discard;
        };
        // A write with an immediate has a length, but leaves the receive's buffer alone.
        let has_data = wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV;
        if has_data && posted.pool.scatter(&mut bounce, wc.byte_len).is_err() {
            wc.status = IBV_WC_LOC_PROT_ERR;
        }
        posted.pool.recycle(bounce);
        wc.wr_id = id;
        Verdict::Deliver
    }
}
