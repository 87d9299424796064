//! Receives whose lists are staged: a channel's, or a shared queue's.
#![forbid(unsafe_code)]

use std::sync::Arc;

use rdma_sys::{ibv_wc, ibv_wc_opcode::IBV_WC_RECV, ibv_wc_status::*};
use rustc_hash::FxHashMap;
use rustix_futex_sync::Mutex;

use super::{
    desk::{Editor, Tag},
    staging::{Pool, Staged},
};
use crate::{
    error::Result,
    transport::{
        Segment,
        verbs::{completions::Completions, memory::Zone},
    },
};

pub struct Inbox {
    tag: Tag,
    /// The device's, of segments.
    pub limit: usize,
    state: Mutex<State>,
}

struct State {
    /// The caller's id for each token.
    posted: FxHashMap<u32, (u64, Staged)>,
    last_token: u32,
    pool: Pool,
}

impl Inbox {
    pub fn new(zone: &Arc<Zone>, limit: u32) -> Arc<Self> {
        let state = State { posted: FxHashMap::default(), last_token: 0, pool: Pool::new(zone) };
        let limit = limit as usize;
        Arc::new(Self { tag: Tag::unique(), limit, state: Mutex::new(state) })
    }

    pub fn report_to(self: &Arc<Self>, completions: &Completions) {
        completions.tap().enrol(self.tag, self.clone());
    }

    /// The list is too long, and no segment is empty. `submit` hands a shorter one to the device.
    pub fn post(
        &self,
        id: u64,
        segments: &[Segment],
        submit: impl FnOnce(u64, &[Segment]) -> Result<()>,
    ) -> Result<()> {
        let (mut list, state) = (segments.to_vec(), &mut *self.state.lock());
        state.posted.try_reserve(1)?;
        let staged = state.pool.stage(&mut list, self.limit)?;
        state.last_token = state.last_token.wrapping_add(1);
        submit(self.tag.id(state.last_token), &list)?;
        state.posted.insert(state.last_token, (id, staged));
        Ok(())
    }

    /// From now on no buffer of the consumer's is touched, and no completion is passed on.
    pub fn close(&self) {
        self.state.lock().posted.clear();
    }
}

impl Editor for Inbox {
    fn edit(&self, token: u32, entry: &mut ibv_wc) -> bool {
        let mut state = self.state.lock();
        let Some((id, mut staged)) = state.posted.remove(&token) else { return false };
        // A write with an immediate has a length, but leaves the receive's buffer alone.
        let has_data = entry.status == IBV_WC_SUCCESS && entry.opcode == IBV_WC_RECV;
        if has_data && !state.pool.scatter(&mut staged, entry.byte_len) {
            entry.status = IBV_WC_LOC_PROT_ERR;
        }
        state.pool.recycle(staged);
        entry.wr_id = id;
        true
    }
}
