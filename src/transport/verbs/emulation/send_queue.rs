//! Posts the requests that leave the backlog, each as one or more work requests, and tracks those
//! that complete under an internal `wr_id`.

use std::{slice, sync::Arc, task::Poll};

use rustc_hash::FxHashMap;

use crate::{
    error::Result,
    transport::{
        CompletionFlags, Operation, Remote, SendWr, Sge, Sgl, total_length,
        verbs::{
            cq::{HandlerId, Verdict},
            credits::Credits,
            mw::Mw,
            ordering::{self, ReadOrder},
            pd::Pd,
            qp::Qp,
            quirks::Quirks,
            sgl::{Bounce, BouncePool, HeldPayload, Payload, SgeLimits},
            wr::{WorkRequest, WrBuilder},
        },
    },
};

/// Entries of the send queue for barriers, and for all but the last piece of a split request. When
/// none is free, those wait.
pub const SPARE_SLOTS: u32 = 32;

pub struct SendQueue {
    pub builder: WrBuilder,
    /// For credit updates and barriers.
    internal_builder: WrBuilder,
    handler_id: HandlerId,
    max_sge: SgeLimits,
    quirks: Quirks,
    /// By the token in the `wr_id`.
    contexts: FxHashMap<u32, WrContext>,
    last_token: u32,
    spare_slots: u32,
    /// The caller's `wr_id` of the request whose failure was last reported.
    last_failed: Option<u64>,
    /// Only with [`Quirks::counts_reads`].
    read_order: Option<ReadOrder>,
    pub qp: Arc<Qp>,
    pool: BouncePool,
}

/// What a work request with an internal `wr_id` is for.
pub enum WrContext {
    CreditUpdate,
    /// Its completion shows that all earlier requests have finished. It takes a spare slot.
    Barrier,
    /// A request of the caller's, or a piece of one. `id` is the caller's `wr_id`.
    Caller {
        id: u64,
        part: Part,
        is_read: bool,
        bounce: Option<Bounce>,
    },
}

/// Which part of the caller's request a work request is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// More pieces follow. This one takes a spare slot.
    Intermediate,
    /// The last or only piece, whose success the caller does not want reported.
    LastUnsignalled,
    LastSignalled,
}

/// A request of the caller's that is kept after its post has returned.
pub struct HeldWr {
    pub id: u64,
    operation: Operation<'static, Mw>,
    /// The window of a bind, which `operation` could only borrow.
    mw: Option<Mw>,
    data: HeldData,
    flags: CompletionFlags,
}

enum HeldData {
    Payload(HeldPayload),
    /// A send whose list has been shortened. It never goes inline.
    Bounced {
        list: Vec<Sge>,
        /// Taken when the send is posted.
        bounce: Option<Bounce>,
        /// The token of the barrier that a fenced send waits for, once that is posted.
        barrier: Option<u32>,
    },
}

impl HeldWr {
    pub fn operation(&self) -> Operation<'_, Mw> {
        self.mw.as_ref().map_or(self.operation, Operation::Bind)
    }
}

impl SendQueue {
    pub fn new(qp: &Arc<Qp>, pd: &Arc<Pd>, handler_id: HandlerId) -> Result<Self> {
        let (builder, quirks) = (WrBuilder::new(qp)?, pd.device.quirks);
        Ok(Self {
            internal_builder: builder.for_internal_wrs(),
            builder,
            handler_id,
            max_sge: pd.device.max_sge,
            quirks,
            contexts: FxHashMap::default(),
            last_token: 0,
            spare_slots: SPARE_SLOTS,
            last_failed: None,
            read_order: quirks.counts_reads().then(ReadOrder::default),
            qp: qp.clone(),
            pool: BouncePool::new(pd),
        })
    }

    pub fn has_reads_in_flight(&self) -> bool {
        self.read_order.as_ref().is_some_and(ReadOrder::has_reads_in_flight)
    }

    pub fn is_out_of_spare_slots(&self) -> bool {
        self.spare_slots == 0
    }

    pub fn can_post_unchanged(&self, wr: &WorkRequest<'_>) -> bool {
        wr.payload.len() <= self.max_sge.of(&wr.operation)
            && !ordering::is_needed(self.quirks, wr)
            && !self.must_wait_for_reads(wr.flags)
    }

    /// For a request that is no read itself.
    fn must_wait_for_reads(&self, flags: CompletionFlags) -> bool {
        self.has_reads_in_flight() && (self.quirks.misorders_reads || flags.fenced())
    }

    /// Copies the request, and takes all the memory that it needs, so that posting it later cannot
    /// fail for lack of any. The request has no empty segment.
    pub fn hold(&mut self, wr: WorkRequest<'_>) -> Result<HeldWr> {
        let WorkRequest { id, operation, payload, flags } = wr;
        let (tail, limit) = (ordering::write_tail(self.quirks, &wr), self.max_sge.others as usize);
        // A request that uses up a receive cannot be split, because each piece would use up one.
        let data = if self.builder.inlines(&wr) {
            HeldData::Payload(HeldPayload::copied(payload, tail))
        } else if operation.uses_receive() && payload.len() > limit {
            let mut list = payload.to_vec();
            let bounce = Some(self.pool.shorten(&mut list, limit)?);
            HeldData::Bounced { list, bounce, barrier: None }
        } else {
            HeldData::Payload(HeldPayload::by_key(&payload, tail))
        };
        let (operation, mw) = detach(operation);
        Ok(HeldWr { id, operation, mw, data, flags })
    }

    /// Posts as much of a request as can go now. `Pending` means that the rest waits for one of our
    /// completions. The request was made by this queue's [`Self::hold`].
    pub fn post_held(&mut self, held: &mut HeldWr) -> Result<Poll<()>> {
        let &mut HeldWr { id, operation, flags, .. } = held;
        let operation = held.mw.as_ref().map_or(operation, Operation::Bind);
        let wr = WorkRequest { operation, flags, ..WorkRequest::nop(id) };
        if self.must_wait_for_reads(flags) && !matches!(operation, Operation::Read(_)) {
            return Ok(Poll::Pending);
        }
        match &mut held.data {
            HeldData::Payload(payload) => self.post_pieces(wr, payload),
            HeldData::Bounced { list, bounce, barrier } => {
                // A fence delays the device's reading of the data, but not our copying of it. So the
                // copy waits for a fenced barrier.
                if flags.fenced() && self.poll_barrier(barrier, None)?.is_pending() {
                    return Ok(Poll::Pending);
                }
                if let Some(bounce) = bounce.take() {
                    self.post_bounced(wr, list, bounce)?;
                }
                Ok(Poll::Ready(()))
            }
        }
    }

    /// Posts the next update of `credits`, if it has a free slot.
    pub fn post_credit_update(&mut self, credits: &mut Credits) -> Result<()> {
        let Some(update) = credits.next_update() else { return Ok(()) };
        let segments = [update.local];
        let wr = SendWr {
            id: self.new_wr_id(update.is_signalled.then_some(WrContext::CreditUpdate)),
            operation: Operation::Write(update.remote),
            // SAFETY: the segment lies in the buffer of `credits`.
            segments: unsafe { Sgl::new(&segments) },
            length: update.local.length,
            flags: CompletionFlags::default().signalled_if(update.is_signalled),
        };
        self.internal_builder.post_send(self.internal_builder.prepare(wr))
    }

    /// Posts a barrier, unless `token` shows that this has been done, and is ready once the barrier
    /// has completed. The barrier is the RDMA read `read` if that is given, and else a fenced no-op.
    pub fn poll_barrier(
        &mut self,
        token: &mut Option<u32>,
        read: Option<(Sge, Remote)>,
    ) -> Result<Poll<()>> {
        if token.is_none() && self.spare_slots > 0 {
            self.spare_slots -= 1;
            let nop = WorkRequest::nop(self.new_wr_id(Some(WrContext::Barrier)));
            *token = Some(self.last_token);
            self.internal_builder.post_send(match &read {
                Some((sink, source)) => WorkRequest {
                    operation: Operation::Read(*source),
                    payload: Payload::by_key(slice::from_ref(sink)),
                    ..nop
                },
                None => WorkRequest { flags: CompletionFlags::FENCE, ..nop },
            })?;
        }
        let has_completed = token.is_some_and(|token| !self.contexts.contains_key(&token));
        Ok(if has_completed { Poll::Ready(()) } else { Poll::Pending })
    }

    /// An internal `wr_id` whose completion is reported as that of the caller's request `id`.
    pub fn wr_id_for(&mut self, id: u64) -> u64 {
        let part = Part::LastSignalled;
        self.new_wr_id(Some(WrContext::Caller { id, part, is_read: false, bounce: None }))
    }

    /// Frees what the work request with this token has held, and returns what it was for.
    pub fn complete(&mut self, token: u32) -> Option<WrContext> {
        let mut context = self.contexts.remove(&token)?;
        match &mut context {
            WrContext::CreditUpdate => {}
            WrContext::Barrier => self.spare_slots += 1,
            WrContext::Caller { part, is_read, bounce, .. } => {
                self.spare_slots += u32::from(*part == Part::Intermediate);
                if let Some(order) = self.read_order.as_mut().filter(|_| *is_read) {
                    order.on_read_completed();
                }
                if let Some(bounce) = bounce.take() {
                    self.pool.recycle(bounce);
                }
            }
        }
        Some(context)
    }

    /// A piece of the caller's request `id` has failed. Only the request's first failure is delivered.
    pub fn on_piece_failed(&mut self, id: u64) -> Verdict {
        if self.last_failed.replace(id) == Some(id) { Verdict::Discard } else { Verdict::Deliver }
    }

    /// A completion with this `wr_id` is discarded if there is no `context`.
    fn new_wr_id(&mut self, context: Option<WrContext>) -> u64 {
        self.last_token = self.last_token.wrapping_add(1);
        self.contexts.extend(context.map(|context| (self.last_token, context)));
        self.handler_id.wr_id(self.last_token)
    }

    /// Posts `wr` with `held` as its payload, in several pieces if need be.
    fn post_pieces(&mut self, wr: WorkRequest<'_>, held: &mut HeldPayload) -> Result<Poll<()>> {
        let whole = WorkRequest { payload: held.whole(), ..wr };
        let limit = self.max_sge.of(&wr.operation);
        let (start, piece): (_, fn(Remote) -> Operation<'static, Mw>) = match wr.operation {
            Operation::Write(at) if !self.can_post_unchanged(&whole) => (at, Operation::Write),
            Operation::Read(at) if !self.can_post_unchanged(&whole) => (at, Operation::Read),
            _ => return self.builder.post_send(whole).map(Poll::Ready),
        };
        let is_read = matches!(wr.operation, Operation::Read(_));
        loop {
            let (posted, payload) = (held.posted(), held.next_piece(limit));
            let is_last = posted.len() + payload.len() == held.whole().len();
            // Only the first piece of a read needs the fence. Each piece of a write keeps the flags.
            let has_flags = posted.is_empty() || !is_read;
            let flags =
                if has_flags { wr.flags.signalled_if(true) } else { CompletionFlags::default() };
            if !is_last && self.is_out_of_spare_slots() {
                return Ok(Poll::Pending);
            }
            if let Some(order) = self.read_order.as_mut().filter(|_| is_read) {
                if !order.allows_read(&self.qp, flags) {
                    return Ok(Poll::Pending);
                }
                order.on_read_posted();
            }
            self.spare_slots -= u32::from(!is_last);
            let part = if is_last { self.last_part(&wr) } else { Part::Intermediate };
            let id =
                self.new_wr_id(Some(WrContext::Caller { id: wr.id, part, is_read, bounce: None }));
            let address = start.address.wrapping_add(total_length(posted));
            let operation = piece(Remote { address, ..start });
            self.builder.post_send(WorkRequest { id, operation, payload, flags })?;
            held.mark_posted(payload.len());
            if is_last {
                return Ok(Poll::Ready(()));
            }
        }
    }

    /// Fills the bounce buffer, and posts `wr` with the shortened `list` as its payload.
    fn post_bounced(
        &mut self,
        wr: WorkRequest<'_>,
        list: &[Sge],
        mut bounce: Bounce,
    ) -> Result<()> {
        // If the consumer's key is bad, we post a bad segment instead. The device then fails the
        // request in its turn and ends the connection, as it would have for that key.
        let bad = [bounce.out_of_bounds()];
        let payload =
            Payload::by_key(if self.pool.gather(&mut bounce).is_ok() { list } else { &bad });
        let (id, part, bounce) = (wr.id, self.last_part(&wr), Some(bounce));
        let id = self.new_wr_id(Some(WrContext::Caller { id, part, is_read: false, bounce }));
        let flags = wr.flags.signalled_if(true);
        self.builder.post_send(WorkRequest { id, payload, flags, ..wr })
    }

    fn last_part(&self, wr: &WorkRequest<'_>) -> Part {
        if self.builder.signals(wr) { Part::LastSignalled } else { Part::LastUnsignalled }
    }
}

/// Makes an operation independent of its post, by taking a reference to the window of a bind.
fn detach(operation: Operation<'_, Mw>) -> (Operation<'static, Mw>, Option<Mw>) {
    use Operation::*;
    let detached = match operation {
        Bind(mw) => return (Nop, Some(mw.clone())),
        Send => Send,
        SendTo(destination) => SendTo(destination),
        SendInvalidate(key) => SendInvalidate(key),
        Write(at) => Write(at),
        WriteImmediate(at, value) => WriteImmediate(at, value),
        Read(at) => Read(at),
        FetchAdd(at, add) => FetchAdd(at, add),
        CompareSwap { at, expected, new } => CompareSwap { at, expected, new },
        Nop => Nop,
    };
    (detached, None)
}
