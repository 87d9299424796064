//! Receives that are staged, or counted for `flow=credits`: a channel's, or a shared queue's.
#![forbid(unsafe_code)]

use std::{borrow::Cow, sync::Arc};

use parking_lot::Mutex;
use rdma_sys::{ibv_wc, ibv_wc_opcode::IBV_WC_RECV, ibv_wc_status::*};
use rustc_hash::FxHashMap;

use super::{
    desk::{Editor, Tag},
    outbox::Outbox,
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
    /// Hears of every receive that a message uses up.
    counter: Option<Arc<Outbox>>,
    state: Mutex<State>,
}

struct State {
    /// The caller's id for each token.
    posted: FxHashMap<u32, (u64, Option<Staged>)>,
    last_token: u32,
    pool: Pool,
}

impl Inbox {
    pub fn new(zone: &Arc<Zone>, limit: u32, counter: Option<Arc<Outbox>>) -> Arc<Self> {
        let state = State { posted: FxHashMap::default(), last_token: 0, pool: Pool::new(zone) };
        let limit = limit as usize;
        Arc::new(Self { tag: Tag::unique(), limit, counter, state: Mutex::new(state) })
    }

    pub fn report_to(self: &Arc<Self>, completions: &Completions) {
        completions.enrol(self.tag, self.clone());
    }

    /// No segment is empty. `submit` hands a list within the device's limit to the device.
    pub fn post(
        &self,
        id: u64,
        segments: &[Segment],
        submit: impl FnOnce(u64, &[Segment]) -> Result<()>,
    ) -> Result<()> {
        let (mut list, state) = (Cow::from(segments), &mut *self.state.lock());
        state.posted.try_reserve(1)?;
        let is_long = list.len() > self.limit;
        let staged = is_long.then(|| state.pool.stage(list.to_mut(), self.limit)).transpose()?;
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
        let Some((id, staged)) = state.posted.remove(&token) else { return false };
        let succeeded = entry.status == IBV_WC_SUCCESS;
        if let Some(mut staged) = staged {
            // A write with an immediate has a length, but leaves the receive's buffer alone.
            let has_data = succeeded && entry.opcode == IBV_WC_RECV;
            if has_data && !state.pool.scatter(&mut staged, entry.byte_len) {
                entry.status = IBV_WC_LOC_PROT_ERR;
            }
            state.pool.recycle(staged);
        }
        drop(state);
        self.counter.iter().filter(|_| succeeded).for_each(|outbox| outbox.note_used_receive());
        entry.wr_id = id;
        true
    }
}
