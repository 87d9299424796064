//! Posting to the request queue.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Ep, EpInner,
    machine::Phase,
    work_queue::{Dto, Post, PostLimits, RemoteBuffer, WorkQueue},
};
use crate::{
    dat::{
        counters::EpCounter,
        evd::EvdFlags,
        event::{DtoCompletion, Event, Opcode},
        keys::Key,
        object::Object,
        pz::Pz,
        ring::{PendingBind, PostedWork},
        rmr::Binding,
    },
    error::{Conflict, Error, Param, Privilege, Result, ensure},
    handle::{GateGuard, GateOf, Handle},
    sync::Entry,
    sys::ensure_spare,
    transport::{
        CompletionFlags, Features, Operation, Outcome, Sge, Sgl, Status, Transport, total_length,
    },
};

/// The size and alignment of an atomic's operand.
const ATOMIC_SIZE: u64 = 8;

const BIND_POLL_INTERVAL: Duration = Duration::from_millis(2);

impl<T: Transport> Ep<T> {
    /// The request queue, if it can be posted to without the mutex. `None` leaves the request to
    /// [`Self::post`].
    ///
    /// # Safety
    /// Unless the entry is thread-safe, no other post to this endpoint's request queue overlaps.
    #[inline(always)]
    pub unsafe fn enter_requests(handle: Handle, entry: Entry) -> Option<GateGuard<WorkQueue<T>>> {
        // SAFETY: the caller's promise, and on a thread-safe entry the gate opens only for
        // `Entry::Locked`. Only `new` issues handles with this tag.
        unsafe { handle.enter_gate(Self::TAG, GateOf::Requests, entry) }
    }

    /// Any post, in any state of the endpoint that `handle` names.
    pub fn post(handle: Handle, dto: Dto, post: Post<Sgl<'_>>) -> Result<()> {
        Self::with_lock(handle, |ep, inner| {
            // A UD endpoint may use the handles that another of its zone has resolved.
            if matches!(dto, Dto::SendTo(_)) && ep.is_datagram() {
                ep.start_datagrams(inner, false)?;
            }
            ep.post_locked(inner, dto, post)
        })
    }

    fn post_locked(&self, inner: &EpInner<T>, dto: Dto, post: Post<Sgl<'_>>) -> Result<()> {
        let limits = inner.config.request_limits();
        check_support(self.header.ia.features, limits, dto, &post.segments)?;
        let shortened = shortened_read(dto, &post.segments).map(|it| truncate(&post.segments, it));
        // SAFETY: a read never goes inline.
        let segments = shortened.as_deref().map_or(post.segments, |list| unsafe { Sgl::new(list) });
        let post = Post { segments, ..post };
        let work = limits.check_request(dto, post)?;
        match inner.request_queue(matches!(dto, Dto::SendTo(_)))? {
            Some(queue) => self.requests.exclusively(|| queue.post_dto(dto, post))?,
            None => inner.flush_request(self.flushed(work))?,
        }
        self.count_post(work.opcode, work.length.into());
        Ok(())
    }

    /// An RDMA read whose local buffer is named by an RMR's or LMR's remote key.
    pub fn post_read_to_rmr(
        &self,
        RemoteBuffer { addr, length, rkey }: RemoteBuffer,
        source: RemoteBuffer,
        cookie: u64,
        flags: CompletionFlags,
    ) -> Result<()> {
        let unprivileged = Error::Unprivileged(Privilege::RdmaWrite);
        let extent = self.header.ia.keys.get(Key::Remote(rkey)).ok_or(unprivileged)?;
        let inner = self.lock()?;
        inner.check_pz(extent.pz)?;
        ensure(extent.holds(addr, length), Error::Invalid(Param::Segments))?;
        ensure(extent.remote_write, unprivileged)?;
        let sink = [Sge { addr, length, lkey: extent.lkey }];
        // SAFETY: a read never goes inline.
        let segments = unsafe { Sgl::new(&sink) };
        self.post_locked(&inner, Dto::Read(source), Post { segments, cookie, flags })
    }

    /// Posts the bind of the window that `allocate` makes. A disconnected endpoint makes none.
    pub(in crate::dat) fn post_bind(
        &self,
        rmr: Handle,
        pz: &Pz<T>,
        cookie: u64,
        flags: CompletionFlags,
        allocate: impl FnOnce(&T::ConnectedQp) -> Result<Option<Arc<Binding<T>>>>,
    ) -> Result<Option<Arc<Binding<T>>>> {
        let inner = self.lock()?;
        inner.check_pz(pz.handle())?;
        inner.config.request_limits().check_flags(flags)?;
        let takes_binds = inner.config.requests.evd.takes(EvdFlags::RMR_BIND);
        ensure(takes_binds, Error::InvalidState(Conflict::EpRequestEvd))?;
        let Some(queue) = inner.request_queue(false)? else {
            inner.flush_request(Event::Bind { rmr, cookie, result: Err(Status::Flushed) })?;
            return Ok(None);
        };
        ensure_spare()?;
        let binding = allocate(&queue.qp)?;
        let operation = binding.as_ref().map_or(Operation::Nop, |it| Operation::Bind(&it.mw));
        let work = PostedWork { cookie, length: 0, opcode: Opcode::Bind, flags };
        let signalled = CompletionFlags(flags.0 & CompletionFlags::FENCE.0);
        queue.ring.binds.lock().push_back(PendingBind { rmr, binding: binding.clone() });
        let post = || queue.post_send(work, operation, Sgl::EMPTY, signalled);
        self.requests.exclusively(post).inspect_err(|_| {
            queue.ring.binds.lock().pop_back();
        })?;
        Ok(binding)
    }

    /// An RMR has dropped a window whose bind is not known to have completed.
    pub(in crate::dat) fn bind_revoked(&self) {
        if let Ok(inner) = self.lock() {
            self.poll_revoked_binds(&inner);
        }
    }

    /// Polls for the completions of binds whose RMR has dropped the window. The window stays valid
    /// until then, and a consumer that suppressed the completion may never poll.
    pub(super) fn poll_revoked_binds(&self, inner: &EpInner<T>) {
        let Some(queue) = inner.queues.as_ref().map(|queues| &queues.requests) else { return };
        let is_revoked = |binding: &Arc<Binding<T>>| Arc::strong_count(binding) == 1;
        let any = || queue.ring.binds.lock().iter().flat_map(|it| &it.binding).any(is_revoked);
        if any() && queue.outstanding(&inner.config.requests) > 0 && any() {
            self.header.ia.timer.schedule(Instant::now() + BIND_POLL_INTERVAL, self.weak());
        }
    }

    /// The event of an operation that is flushed without reaching a QP.
    pub(super) fn flushed(&self, PostedWork { cookie, opcode, .. }: PostedWork) -> Event {
        let (opcode, outcome) =
            (opcode.on_endpoint(self.is_datagram()), Outcome::Failed(Status::Flushed));
        Event::Dto(DtoCompletion { ep: self.handle(), cookie, opcode, outcome, length: 0 })
    }

    pub(super) fn count_post(&self, opcode: Opcode, bytes: u64) {
        use EpCounter::*;
        if !self.header.ia.is_counting() {
            return;
        }
        let (posts, data) = match opcode.on_endpoint(self.is_datagram()) {
            Opcode::SendUd => (PostSendUd, Some(PostSendUdData)),
            Opcode::Send => (PostSend, Some(PostSendData)),
            Opcode::Receive | Opcode::ReceiveUd => (PostRecv, Some(PostRecvData)),
            Opcode::Write => (PostWrite, Some(PostWriteData)),
            Opcode::Read => (PostRead, Some(PostReadData)),
            Opcode::WriteImmediate => (PostWriteImm, Some(PostWriteImmData)),
            Opcode::FetchAdd => (PostFetchAdd, None),
            Opcode::CompareSwap => (PostCmpSwap, None),
            Opcode::Bind | Opcode::Nop => return,
        };
        self.counters.add(posts, 1);
        if let Some(data) = data {
            self.counters.add(data, bytes);
        }
    }
}

impl<T: Transport> WorkQueue<T> {
    /// Whether [`Self::post_dto`] checks all that this request needs. If not, [`Ep::post`] must.
    #[inline(always)]
    pub fn checks_enough(&self, dto: Dto, segments: &[Sge]) -> bool {
        matches!(dto, Dto::Send | Dto::SendTo(_) | Dto::Write(_))
            || check_support(self.features, self.limits, dto, segments).is_ok()
                && shortened_read(dto, segments).is_none()
    }
}

impl<T: Transport> EpInner<T> {
    /// `None` on a disconnected endpoint, where a request is flushed at once.
    fn request_queue(&self, is_datagram: bool) -> Result<Option<&WorkQueue<T>>> {
        match (self.phase, &self.queues) {
            (Phase::Disconnected, _) => Ok(None),
            (phase, Some(queues))
                if phase.takes_requests() && is_datagram == self.config.is_datagram() =>
            {
                queues.requests.make_room(&self.config.requests);
                Ok(Some(&queues.requests))
            }
            _ => Err(self.phase.refusal()),
        }
    }

    fn flush_request(&self, event: Event) -> Result<()> {
        self.config.requests.flush_post(event, self.config.caps.requests.depth)
    }

    fn check_pz(&self, pz: Handle) -> Result<()> {
        let is_ours = self.config.pz.as_ref().is_some_and(|own| own.handle() == pz);
        ensure(is_ours, Error::ProtectionViolation)
    }
}

/// Checks that the adapter has the operation, and that an atomic's operands are 8 aligned bytes.
#[inline(always)]
fn check_support(features: Features, limits: PostLimits, dto: Dto, segments: &[Sge]) -> Result<()> {
    let is_supported = match dto {
        Dto::Send | Dto::SendTo(_) | Dto::Write(_) => true,
        Dto::SendInvalidate(_) => features.invalidation,
        Dto::WriteImmediate(..) => features.immediates,
        Dto::Read(_) => features.reads,
        Dto::FetchAdd(..) | Dto::CompareSwap { .. } => features.atomics,
    };
    ensure(is_supported, Error::NotSupported)?;
    limits.check_count(segments)?;
    if let Dto::FetchAdd(at, _) | Dto::CompareSwap { at, .. } = dto {
        ensure(total_length(segments) == ATOMIC_SIZE && at.holds(ATOMIC_SIZE), Error::Length)?;
        ensure(at.addr % ATOMIC_SIZE == 0, Error::Invalid(Param::Unnamed))?;
    }
    Ok(())
}

/// The length of a read whose local segments are longer than its remote buffer.
#[inline(always)]
fn shortened_read(dto: Dto, segments: &[Sge]) -> Option<u32> {
    match dto {
        Dto::Read(at) if !at.holds(total_length(segments)) => Some(at.length),
        _ => None,
    }
}

/// The segments that hold the first `left` bytes of a list.
fn truncate(segments: &[Sge], mut left: u32) -> Vec<Sge> {
    let cut = |segment: &Sge| {
        let length = segment.length.min(left);
        left -= length;
        Sge { length, ..*segment }
    };
    segments.iter().map(cut).filter(|segment| segment.length > 0).collect()
}
