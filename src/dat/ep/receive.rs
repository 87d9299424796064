//! Posting receives, and the watermarks on how many an endpoint holds.

use std::{
    sync::atomic::Ordering::{Relaxed, Release},
    time::Instant,
};

use dat_sys::*;

use super::{
    Ep, State,
    machine::{Input, Phase},
    port::{Port, Post, Rules},
    setup::Setup,
};
use crate::{
    constants::DAPLRS_ASYNC_WATERMARK,
    dat::{count, object::Object, ring::Posted},
    error::{Error, Result, ensure},
    handle::{GateOf, Handle},
    sys::ensure_spare,
    transport::{Flags, Segment, Transport, total_length},
};

/// A receive posted before there was a channel.
pub struct EarlyReceive {
    segments: Box<[Segment]>,
    cookie: u64,
    flags: Flags,
}

impl EarlyReceive {
    pub fn post(&self) -> Post<'_> {
        Post { segments: &self.segments, cookie: self.cookie, flags: self.flags }
    }
}

/// Holding more receives than `soft` gives one asynchronous event; more than `hard` breaks the
/// connection.
#[derive(Default)]
pub struct Watermarks {
    soft: Option<u32>,
    hard: Option<u32>,
}

impl Watermarks {
    pub fn are_set(&self) -> bool {
        self.soft.is_some() || self.hard.is_some()
    }
}

impl<T: Transport> Ep<T> {
    /// The common receive, which takes no lock. `None` leaves the call to [`Self::post_receive`].
    ///
    /// # Safety
    /// Unless the entry is thread-safe, no other receive posted to this endpoint overlaps.
    #[inline(always)]
    pub unsafe fn try_post_receive(handle: Handle, post: Post<'_>) -> Option<Result<()>> {
        // SAFETY: the caller's promise, and on a thread-safe entry the gate never opens. Only `new`
        // issues handles with this tag.
        unsafe {
            handle.pass_gate(
                Self::TAG,
                GateOf::Receives,
                #[inline(always)]
                |port: &Port<T>| Some(port.receive(post)),
            )
        }
    }

    /// Any receive, in any state of the endpoint that `handle` names.
    pub fn post_receive(handle: Handle, post: Post<'_>) -> Result<()> {
        Self::with_state(handle, |ep, state| ep.post_receive_locked(state, post))
    }

    fn post_receive_locked(&self, state: &mut State<T>, post: Post<'_>) -> Result<()> {
        ensure(state.setup.srq.is_none(), Error::state(DAT_INVALID_STATE_SRQ_IN_USE))?;
        let posted = state.receive_rules().check_receive(post)?;
        let (stream, depth) = (&state.setup.receives, state.setup.shape.receives.depth);
        if let Some(port) = state.link.as_ref().and_then(|link| link.receives.as_ref()) {
            // Nobody else polls an EVD that discards.
            if port.ring.is_full() && stream.discards() {
                stream.evd.settle();
            }
            port.receive(post)?;
        } else if state.phase == Phase::Disconnected {
            stream.flush_post(self.flushed(posted), depth)?;
        } else {
            ensure(state.early.len() < depth as usize, Error::resources(DAT_RESOURCE_TEP))?;
            ensure_spare()?;
            state.early.try_reserve(1)?;
            let Post { segments, cookie, flags } = post;
            state.early.push(EarlyReceive { segments: segments.into(), cookie, flags });
        }
        self.count_post(DAT_DTO_RECEIVE, total_length(post.segments));
        self.check_watermarks(state);
        Ok(())
    }

    /// For a connection that ends before it has had a channel.
    pub(super) fn flush_early_receives(&self, state: &mut State<T>) {
        for EarlyReceive { cookie, flags, .. } in std::mem::take(&mut state.early) {
            let posted = Posted { cookie, length: 0, operation: DAT_DTO_RECEIVE, flags };
            state.setup.receives.flush(self.flushed(posted));
        }
    }

    /// How many receives the endpoint holds. They complete in order, so that is also their span.
    pub fn query_receives(&self) -> Result<DAT_COUNT> {
        Ok(count(self.state()?.unfinished_receives()))
    }

    pub fn set_watermarks(&self, soft: DAT_COUNT, hard: DAT_COUNT) -> Result<()> {
        let parse = |watermark, position| match watermark {
            DAT_WATERMARK_INFINITE => Ok(None),
            _ => u32::try_from(watermark).map(Some).map_err(|_| Error::argument(position)),
        };
        let watermarks = Watermarks { soft: parse(soft, 2)?, hard: parse(hard, 3)? };
        let state = &mut *self.state()?;
        (state.watermarks, state.setup.attributes.srq_soft_hw) = (watermarks, soft);
        self.set_gates(state);
        self.check_watermarks(state);
        Ok(())
    }

    /// An endpoint of an SRQ holds one receive while a message arrives, and none otherwise.
    pub(super) fn check_watermarks(&self, state: &mut State<T>) {
        if !state.watermarks.are_set() {
            return;
        }
        let held = state.unfinished_receives() + u32::from(self.drew_on_srq.swap(false, Relaxed));
        if state.watermarks.soft.take_if(|soft| held > *soft).is_some() {
            let reason = DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT;
            self.core.ia.report(DAPLRS_ASYNC_WATERMARK, self.raw(), reason);
            self.set_gates(state);
        }
        if state.phase == Phase::Connected && state.watermarks.hard.is_some_and(|hard| held > hard)
        {
            log::error!("EP {:p} holds {held} receives, more than its hard watermark", self.raw());
            self.advance(state, Input::Failed, &[]);
        }
    }

    /// Called under an EVD's lock.
    pub(in crate::dat) fn note_shared_receive(&self) {
        if self.watches_srq.load(Relaxed) && !self.drew_on_srq.swap(true, Release) {
            self.core.ia.clock.set_alarm(Instant::now(), self.this.clone());
        }
    }

    /// Counts a completion, if it is a receive's. Called under an EVD's lock.
    pub(in crate::dat) fn count_receive(&self, operation: DAT_DTOS, length: u32) {
        let (receives, data) = match operation {
            DAT_DTO_RECEIVE | DAT_DTO_RECEIVE_WITH_INVALIDATE => (DCNT_EP_RECV, DCNT_EP_RECV_DATA),
            DAT_IB_DTO_RECV_MSG_IMMED => (DCNT_EP_RECV_IMM, DCNT_EP_RECV_IMM_DATA),
            DAT_IB_DTO_RECV_IMMED => (DCNT_EP_RECV_RDMA_IMM, DCNT_EP_RECV_RDMA_IMM_DATA),
            _ => return,
        };
        self.counters.add(receives, 1);
        self.counters.add(data, length.into());
    }
}

impl<T: Transport> State<T> {
    pub(super) fn receive_rules(&self) -> Rules {
        Rules::new(self.setup.shape.receives, self.setup.attributes.recv_completion_flags)
    }

    pub(super) fn unfinished_receives(&self) -> u32 {
        let port = self.link.as_ref().and_then(|link| link.receives.as_ref());
        port.map_or(self.early.len() as u32, |port| port.unfinished(&self.setup.receives))
    }

    /// Whether the receives posted so far could have been posted under `setup`.
    pub(super) fn early_receives_suit(&self, setup: &Setup<T>) -> bool {
        let (shape, flags) = (setup.shape.receives, setup.attributes.recv_completion_flags);
        let suits = |early: &EarlyReceive| {
            flags == self.setup.attributes.recv_completion_flags
                && early.segments.len() <= shape.segments as usize
        };
        self.early.len() <= shape.depth as usize && self.early.iter().all(suits)
    }
}
