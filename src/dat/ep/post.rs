//! Posting to the request queue.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dat_sys::*;

use super::{
    Ep, State,
    machine::Phase,
    port::{Port, Post, Request, Rules, holds},
};
use crate::{
    dat::{
        event::{Event, Transfer},
        keys::Key,
        object::Object,
        pz::Pz,
        ring::{PendingBind, Posted},
        rmr::Binding,
    },
    error::{Error, Result, ensure},
    handle::{GateOf, Handle},
    sys::ensure_spare,
    transport::{Features, Flags, Operation, Segment, Transport, total_length},
};

/// The size and alignment of an atomic's operand.
const WORD: u32 = 8;

const BIND_POLL_INTERVAL: Duration = Duration::from_millis(2);

impl<T: Transport> Ep<T> {
    /// The common post, which takes no lock. `None` leaves the call to [`Self::post`].
    ///
    /// # Safety
    /// Unless the entry is thread-safe, no other post to this endpoint's request queue overlaps.
    #[inline(always)]
    pub unsafe fn try_post(
        handle: Handle,
        request: Request<'_>,
        post: Post<'_>,
    ) -> Option<Result<()>> {
        // SAFETY: the caller's promise, and on a thread-safe entry the gate never opens. Only `new`
        // issues handles with this tag.
        unsafe {
            handle.pass_gate(
                Self::TAG,
                GateOf::Requests,
                #[inline(always)]
                |port: &Port<T>| {
                    let is_usual = matches!(request, Request::Send | Request::Write(_))
                        || check_support(port.features, port.rules, request, post).is_ok()
                            && trimmed_length(request, post).is_none();
                    if is_usual { Some(port.request(request, post)) } else { None }
                },
            )
        }
    }

    /// Any post, in any state of the endpoint that `handle` names.
    pub fn post(handle: Handle, request: Request<'_>, post: Post<'_>) -> Result<()> {
        // Waiting for the connection's event lets go of the lock, and so needs a reference.
        let lagging = Self::with_state(handle, |ep, state| match state.may_lag() {
            true => Ok(ep.this.upgrade()),
            false => ep.post_locked(state, request, post).map(|()| None),
        })?;
        lagging.map_or(Ok(()), |ep| ep.post_locked(&*ep.current_state()?, request, post))
    }

    fn post_locked(&self, state: &State<T>, request: Request<'_>, post: Post<'_>) -> Result<()> {
        check_support(self.core.ia.features, state.request_rules(), request, post)?;
        let trimmed =
            trimmed_length(request, post).map(|length| first_bytes(post.segments, length));
        let post = Post { segments: trimmed.as_deref().unwrap_or(post.segments), ..post };
        let posted = state.request_rules().check_request(request, post)?;
        match state.request_port()? {
            Some(port) => port.request(request, post)?,
            None => state.flush_request(self.flushed(posted))?,
        }
        self.count_post(posted.operation, posted.length.into());
        Ok(())
    }

    /// An RDMA read whose local buffer is named by an RMR's or LMR's remote key.
    pub fn post_read_to_key(
        &self,
        sink: &DAT_RMR_TRIPLET,
        source: &DAT_RMR_TRIPLET,
        cookie: u64,
        flags: Flags,
    ) -> Result<()> {
        let &DAT_RMR_TRIPLET { virtual_address, segment_length, rmr_context } = sink;
        let unprivileged = Error::new(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
        let extent = self.core.ia.keys.get(Key::Remote(rmr_context)).ok_or(unprivileged)?;
        self.state()?.check_pz(extent.pz)?;
        ensure(extent.holds(virtual_address, segment_length), Error::argument(2))?;
        ensure(extent.remote_write, unprivileged)?;
        let segments =
            &[Segment { virtual_address, segment_length, lmr_context: extent.local_key }];
        self.post_locked(
            &*self.current_state()?,
            Request::Read(source),
            Post { segments, cookie, flags },
        )
    }

    /// Posts the bind of the window that `open` makes. On a disconnected endpoint it makes none.
    pub(in crate::dat) fn post_bind(
        &self,
        rmr: Handle,
        pz: &Pz<T>,
        cookie: u64,
        flags: Flags,
        open: impl FnOnce(&T::Channel) -> Result<Option<Arc<Binding<T>>>>,
    ) -> Result<Option<Arc<Binding<T>>>> {
        let state = self.current_state()?;
        state.check_pz(pz.core().handle)?;
        state.request_rules().check(Post { segments: &[], cookie, flags }, 8)?;
        let evd = &state.setup.requests.evd;
        ensure(evd.takes(DAT_EVD_RMR_BIND_FLAG), Error::state(DAT_INVALID_STATE_EP_EVD_REQUEST))?;
        let Some(port) = state.request_port()? else {
            state.flush_request(Event::Bind { rmr, cookie, status: DAT_DTO_ERR_FLUSHED })?;
            return Ok(None);
        };
        ensure_spare()?;
        let binding = open(&port.channel)?;
        let operation =
            binding.as_ref().map_or(Operation::Nothing, |it| Operation::Bind(&it.window));
        let posted = Posted { cookie, length: 0, operation: DAT_DTO_BIND_MW, flags };
        let signalled = Flags(flags.0 & DAT_COMPLETION_BARRIER_FENCE_FLAG);
        port.ring.binds.lock().push_back(PendingBind { rmr, window: binding.clone() });
        port.submit(posted, operation, &[], signalled).inspect_err(|_| {
            port.ring.binds.lock().pop_back();
        })?;
        Ok(binding)
    }

    /// An RMR has let go of a window whose bind is not known to have completed.
    pub(in crate::dat) fn bind_revoked(&self) {
        if let Ok(state) = self.state() {
            self.reap_revoked_binds(&state);
        }
    }

    /// Such a window closes with its bind's completion. A consumer that suppressed that may never
    /// poll for it, so we do.
    pub(super) fn reap_revoked_binds(&self, state: &State<T>) {
        let Some(link) = &state.link else { return };
        let is_revoked = |window: &Arc<Binding<T>>| Arc::strong_count(window) == 1;
        let any =
            || link.requests.ring.binds.lock().iter().flat_map(|it| &it.window).any(is_revoked);
        if any() && link.requests.unfinished(&state.setup.requests) > 0 && any() {
            self.core.ia.clock.set_alarm(Instant::now() + BIND_POLL_INTERVAL, self.weak());
        }
    }

    pub(super) fn flushed(&self, Posted { cookie, operation, .. }: Posted) -> Event {
        let (ep, status) = (self.core.handle, DAT_DTO_ERR_FLUSHED);
        Event::Transfer(Transfer { ep, cookie, status, length: 0, operation, value: 0 })
    }

    pub(super) fn count_post(&self, operation: DAT_DTOS, bytes: u64) {
        if !self.core.ia.is_counting() {
            return;
        }
        let (posts, data) = match operation {
            DAT_DTO_SEND => (DCNT_EP_POST_SEND, Some(DCNT_EP_POST_SEND_DATA)),
            DAT_DTO_RECEIVE => (DCNT_EP_POST_RECV, Some(DCNT_EP_POST_RECV_DATA)),
            DAT_DTO_RDMA_WRITE => (DCNT_EP_POST_WRITE, Some(DCNT_EP_POST_WRITE_DATA)),
            DAT_DTO_RDMA_READ => (DCNT_EP_POST_READ, Some(DCNT_EP_POST_READ_DATA)),
            DAT_IB_DTO_RDMA_WRITE_IMMED => {
                (DCNT_EP_POST_WRITE_IMM, Some(DCNT_EP_POST_WRITE_IMM_DATA))
            }
            DAT_IB_DTO_FETCH_ADD => (DCNT_EP_POST_FETCH_ADD, None),
            _ => (DCNT_EP_POST_CMP_SWAP, None),
        };
        self.counters.add(posts, 1);
        data.inspect(|&data| self.counters.add(data, bytes));
    }
}

impl<T: Transport> State<T> {
    pub(super) fn request_rules(&self) -> Rules {
        Rules::new(self.setup.shape.requests, self.setup.attributes.request_completion_flags)
    }

    /// `None` on a disconnected endpoint, where a request is flushed at once.
    fn request_port(&self) -> Result<Option<&Port<T>>> {
        match (self.phase, &self.link) {
            (Phase::Disconnected, _) => Ok(None),
            (Phase::Connected, Some(link)) => {
                // Nobody else polls an EVD that discards.
                if link.requests.ring.is_full() && self.setup.requests.discards() {
                    self.setup.requests.evd.settle();
                }
                Ok(Some(&link.requests))
            }
            _ => Err(self.phase.refusal()),
        }
    }

    fn flush_request(&self, event: Event) -> Result<()> {
        self.setup.requests.flush_post(event, self.setup.shape.requests.depth)
    }

    fn check_pz(&self, pz: Handle) -> Result<()> {
        let is_ours = self.setup.pz.as_ref().is_some_and(|own| own.core().handle == pz);
        ensure(is_ours, Error::plain(DAT_PROTECTION_VIOLATION))
    }
}

#[inline(always)]
fn check_support(
    features: Features,
    rules: Rules,
    request: Request<'_>,
    post: Post<'_>,
) -> Result<()> {
    let offered = match request {
        Request::Send | Request::Write(_) => true,
        Request::SendInvalidate(_) => features.invalidation,
        Request::WriteImmediate(..) => features.immediates,
        Request::Read(_) => features.reads,
        Request::FetchAdd(..) | Request::CompareSwap { .. } => features.atomics,
    };
    ensure(offered, Error::NOT_SUPPORTED)?;
    rules.check_list(post)?;
    if let Request::FetchAdd(at, _) | Request::CompareSwap { at, .. } = request {
        let is_word = total_length(post.segments) == WORD.into() && holds(at, WORD.into());
        ensure(is_word, Error::LENGTH)?;
        ensure(at.virtual_address % u64::from(WORD) == 0, Error::plain(DAT_INVALID_PARAMETER))?;
    }
    Ok(())
}

/// The length to which a read is cut, if it has more local room than its remote buffer has bytes.
#[inline(always)]
fn trimmed_length(request: Request<'_>, post: Post<'_>) -> Option<u32> {
    match request {
        Request::Read(at) if !holds(at, total_length(post.segments)) => Some(at.segment_length),
        _ => None,
    }
}

/// The front of a list, `length` bytes long.
fn first_bytes(segments: &[Segment], mut length: u32) -> Vec<Segment> {
    let cut = |segment: &Segment| {
        let segment_length = segment.segment_length.min(length);
        length -= segment_length;
        Segment { segment_length, ..*segment }
    };
    segments.iter().map(cut).filter(|segment| segment.segment_length > 0).collect()
}
