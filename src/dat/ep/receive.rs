//! Posting receives, and the watermarks on how many an endpoint holds.

use std::{
    sync::atomic::Ordering::{Relaxed, Release},
    time::Instant,
};

use super::{
    Ep, EpInner,
    config::EpConfig,
    machine::{Input, Phase},
    work_queue::{Post, WorkQueue},
};
use crate::{
    dat::{
        counters::EpCounter,
        event::{AsyncEvent, DtoCompletion, Opcode},
        object::Object,
        ring::PostedWork,
    },
    error::{Conflict, Error, Resource, Result, ensure},
    handle::{GateGuard, GateOf, Handle},
    sync::Entry,
    sys::ensure_spare,
    transport::{Outcome, Sge, Transport, total_length},
};

/// A receive that was posted before connect or accept.
pub struct EarlyReceive(Post<Box<[Sge]>>);

impl EarlyReceive {
    pub fn post(&self) -> Post<&[Sge]> {
        Post { segments: &self.0.segments, cookie: self.0.cookie, flags: self.0.flags }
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
    /// The receive queue, if a receive can be posted to it without the mutex. `None` leaves the receive to
    /// [`Self::post_recv`].
    ///
    /// # Safety
    /// Unless the entry is thread-safe, no other receive posted to this endpoint overlaps.
    #[inline(always)]
    pub unsafe fn enter_receives(handle: Handle, entry: Entry) -> Option<GateGuard<WorkQueue<T>>> {
        // SAFETY: the caller's promise, and on a thread-safe entry the gate opens only for
        // `Entry::Locked`. Only `new` issues handles with this tag.
        unsafe { handle.enter_gate(Self::TAG, GateOf::Receives, entry) }
    }

    /// Any receive, in any state of the endpoint that `handle` names.
    pub fn post_recv(handle: Handle, post: Post<&[Sge]>) -> Result<()> {
        Self::with_lock(handle, |ep, inner| ep.post_recv_locked(inner, post))
    }

    fn post_recv_locked(&self, inner: &mut EpInner<T>, post: Post<&[Sge]>) -> Result<()> {
        ensure(inner.config.srq.is_none(), Error::InvalidState(Conflict::SrqInUse))?;
        let work = inner.config.receive_limits().check_receive(post)?;
        let (stream, depth) = (&inner.config.receives, inner.config.caps.receives.depth);
        if let Some(queue) = inner.receive_queue() {
            queue.make_room(stream);
            self.receives.exclusively(|| queue.post_recv(post))?;
        } else if inner.phase == Phase::Disconnected {
            stream.flush_post(self.flushed(work), depth)?;
        } else {
            ensure(inner.early_receives.len() < depth as usize, Error::out_of(Resource::Qp))?;
            ensure_spare()?;
            inner.early_receives.try_reserve(1)?;
            let (segments, Post { cookie, flags, .. }) = (post.segments.into(), post);
            inner.early_receives.push(EarlyReceive(Post { segments, cookie, flags }));
        }
        self.count_post(Opcode::Receive, total_length(post.segments));
        self.check_watermarks(inner);
        Ok(())
    }

    /// Flushes the receives of an accept that fails before the QP has a connection.
    pub(super) fn flush_early_receives(&self, inner: &mut EpInner<T>) {
        for EarlyReceive(Post { cookie, flags, .. }) in std::mem::take(&mut inner.early_receives) {
            inner.config.receives.flush(self.flushed(PostedWork::receive(cookie, flags)));
        }
    }

    pub fn outstanding_receives(&self) -> Result<u32> {
        Ok(self.lock()?.outstanding_receives())
    }

    /// `None` turns a watermark off.
    pub fn set_watermarks(&self, soft: Option<u32>, hard: Option<u32>) -> Result<()> {
        let inner = &mut *self.lock()?;
        inner.watermarks = Watermarks { soft, hard };
        inner.config.attributes.set_soft_watermark(soft);
        self.set_gates(inner);
        self.check_watermarks(inner);
        Ok(())
    }

    pub(super) fn check_watermarks(&self, inner: &mut EpInner<T>) {
        if !inner.watermarks.are_set() {
            return;
        }
        // An endpoint of an SRQ holds one receive while a message arrives, and none otherwise.
        let held =
            inner.outstanding_receives() + u32::from(self.took_from_srq.swap(false, Relaxed));
        if inner.watermarks.soft.take_if(|soft| held > *soft).is_some() {
            self.header.ia.report(AsyncEvent::EpSoftWatermark, self.handle());
            self.set_gates(inner);
        }
        if inner.phase.takes_requests() && inner.watermarks.hard.is_some_and(|hard| held > hard) {
            log::error!("EP {:p} holds {held} receives, more than its hard watermark", self.raw());
            self.advance(inner, Input::Failed);
        }
    }

    #[inline(always)]
    pub(in crate::dat) fn has_watermarks(&self) -> bool {
        self.has_watermarks.load(Relaxed)
    }

    /// Has the timer thread check the watermarks after a receive from the SRQ. Called under an EVD's
    /// lock.
    pub(in crate::dat) fn note_srq_receive(&self) {
        if self.has_watermarks() && !self.took_from_srq.swap(true, Release) {
            self.header.ia.timer.schedule(Instant::now(), self.weak());
        }
    }

    /// Counts a completion, if it is the success of a receive. Called under an EVD's lock.
    pub(in crate::dat) fn count_receive(&self, completion: &DtoCompletion) {
        use EpCounter::*;
        let (receives, data) = match (completion.opcode, completion.outcome) {
            (Opcode::Receive, Outcome::Done | Outcome::Invalidated(_)) => (Recv, RecvData),
            (Opcode::Receive, Outcome::Immediate(_)) => (RecvImm, RecvImmData),
            (Opcode::Receive, Outcome::Written(_)) => (RecvRdmaImm, RecvRdmaImmData),
            (Opcode::ReceiveUd, Outcome::Done) => (RecvUd, RecvUdData),
            _ => return,
        };
        self.counters.add(receives, 1);
        self.counters.add(data, completion.length.into());
    }
}

impl<T: Transport> EpInner<T> {
    fn receive_queue(&self) -> Option<&WorkQueue<T>> {
        self.queues.as_ref()?.receives.as_ref()
    }

    pub(super) fn outstanding_receives(&self) -> u32 {
        match self.receive_queue() {
            Some(queue) => queue.outstanding(&self.config.receives),
            None => self.early_receives.len() as u32,
        }
    }

    /// Whether the receives posted so far could have been posted under `config`.
    pub(super) fn early_receives_suit(&self, config: &EpConfig<T>) -> bool {
        let (caps, flags) = (config.caps.receives, config.attributes.recv_completion_flags);
        let suits = |early: &EarlyReceive| {
            flags == self.config.attributes.recv_completion_flags
                && early.0.segments.len() <= caps.segments as usize
        };
        self.early_receives.len() <= caps.depth as usize && self.early_receives.iter().all(suits)
    }
}
