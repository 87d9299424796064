//! A QP with its connection: chooses the path of each post, and takes the steps of a disconnect.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use dapl_cm::QpType;
use rdma_sys::{ibv_ah, ibv_pd};
use rustix_futex_sync::Mutex;

use super::{
    Raw, Verbs,
    cm::{Connection, Disconnect, ReadDepths},
    cq::CompletionHold,
    emulation::{Emulation, PostPath},
    listener::ConnRequest,
    mw::{BoundMws, Mw},
    ordering,
    qp::Qp,
    quirks::Quirks,
    sgl::{Gathered, without_empty},
    wr::{WorkRequest, WrBuilder},
};
use crate::{
    error::{Conflict, Error, Param, Result, ensure},
    logging::CONNECTION,
    transport::{
        self, Address, CmEvent, EventHandler, Flush, Hold, Operation, QpInitAttr, SendWr, Sge,
    },
};

/// How long a disconnect waits for the peer to have placed what was sent.
const DELIVERY_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a disconnect waits for the device, at each of two steps.
const DEVICE_TIMEOUT: Duration = Duration::from_millis(100);

pub struct ConnectedQp {
    builder: WrBuilder,
    /// For RDMA writes and reads.
    rdma_path: FastPath,
    /// For every other request.
    send_path: FastPath,
    recv_path: FastPath,
    /// The PD that the address handle of a datagram must be of.
    pd: Raw<ibv_pd>,
    quirks: Quirks,
    teardown: Mutex<Teardown>,
    hold: Arc<CompletionHold>,
    /// Dropped before the QP, because some drivers erase a QP's completions when it is destroyed.
    emulation: Option<Emulation>,
    qp: Arc<Qp>,
    /// Dropped last, so that the connection manager decides when the QP is destroyed. A UD QP has
    /// none.
    connection: Option<Box<dyn Connection>>,
}

/// Decides whether a post goes straight to the device. It holds the length that a single segment
/// must exceed: 0 while the path is enabled, and `u32::MAX` while it is not. So one comparison also
/// sends an empty segment to the slow path.
struct FastPath(AtomicU32);

impl FastPath {
    fn new(path: PostPath) -> Self {
        Self(AtomicU32::new(if path == PostPath::Direct { 0 } else { u32::MAX }))
    }

    /// Called only within a post, and posts to one queue never overlap.
    fn set(&self, path: PostPath) {
        self.0.store(Self::new(path).0.into_inner(), Relaxed);
    }

    fn is_enabled(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    #[inline(always)]
    fn takes(&self, segments: &[Sge]) -> bool {
        matches!(segments, [only] if only.length > self.0.load(Relaxed))
    }
}

/// The steps of a disconnect, in order. Each wait has its deadline.
#[derive(Clone, Copy)]
enum Teardown {
    NotStarted,
    /// For the peer to have placed what was sent: see [`Quirks::close_drops_unsent_data`].
    AwaitingDelivery(Instant),
    /// For the orderly close to end: see [`Quirks::error_state_aborts_close`].
    AwaitingClose(Instant),
    /// For the QP to complete the last receive that it took from its SRQ. The caller cannot wait for
    /// that itself, because it does not know which of the SRQ's receives this QP took.
    AwaitingLastWqe(Instant),
    Finished(Flush),
}

impl ConnectedQp {
    pub fn new(
        verbs: &Verbs,
        attr: &QpInitAttr<'_, Verbs>,
        qp: Qp,
        request: Option<&ConnRequest>,
        handler: EventHandler<CmEvent>,
    ) -> Result<Self> {
        let (qp, quirks) = (Arc::new(qp), verbs.device.quirks);
        let builder = WrBuilder::new(&qp)?;
        let hold = CompletionHold::new(attr.receives, &qp);
        let handler = hold.release_after(handler);
        let emulation = match attr.is_datagram {
            true => None,
            false => Emulation::new(verbs, attr, request, &qp, &handler)?,
        };
        let (path, handler) = match &emulation {
            Some(emulation) => (emulation.first_path(), emulation.intercept(handler)),
            None => (PostPath::Direct, handler),
        };
        let own = ReadDepths { ird: attr.caps.ird as u8, ord: attr.caps.ord as u8 };
        let connection = match request {
            _ if attr.is_datagram => {
                hold.release();
                qp.mark_started();
                verbs.cm.start_datagrams(&qp, handler)?;
                None
            }
            Some(ConnRequest { incoming, .. }) => {
                let (asked, limits) = (incoming.read_depths(own), &verbs.attributes.limits);
                let (ird, ord) = (asked.ird.min(limits.ird as u8), asked.ord.min(limits.ord as u8));
                Some(incoming.attach(&qp, ReadDepths { ird, ord }, handler)?)
            }
            None => {
                // With credits, either end may post one RDMA read as it disconnects.
                let least = verbs.attributes.features.credits.into();
                let [ird, ord] = [own.ird, own.ord].map(|depth| depth.max(least));
                Some(verbs.cm.attach(&qp, ReadDepths { ird, ord }, handler)?)
            }
        };
        // The slow path refuses the requests that a UD QP does not have.
        let request_path = if attr.is_datagram { PostPath::Emulated } else { path };
        Ok(Self {
            builder,
            rdma_path: FastPath::new(rdma_path(quirks, request_path)),
            send_path: FastPath::new(request_path),
            pd: attr.pd.raw,
            recv_path: FastPath::new(path),
            quirks,
            teardown: Mutex::new(Teardown::NotStarted),
            hold,
            emulation,
            qp,
            connection,
        })
    }

    pub(super) fn qp(&self) -> &Arc<Qp> {
        &self.qp
    }

    fn connection(&self) -> Result<&dyn Connection, CmEvent> {
        self.connection
            .as_deref()
            .ok_or_else(|| CmEvent::Broken("a UD QP has no connection".into()))
    }

    pub(super) fn bound_mws(&self) -> &BoundMws {
        &self.qp.bound_mws
    }

    #[cold]
    fn post_send_slow(&self, wr: WorkRequest<'_>) -> Result<()> {
        let is_datagram = matches!(wr.operation, Operation::SendTo(_));
        ensure(
            is_datagram == self.connection.is_none(),
            Error::InvalidState(Conflict::EpNotReady),
        )?;
        let (mut storage, mut gathered) = (Vec::new(), Gathered::new());
        let mut payload = wr.payload.without_empty(&mut storage);
        if payload.len() > 1 && self.builder.inlines(&wr) {
            payload = gathered.gather(payload);
        }
        let wr = WorkRequest { payload, ..wr };
        let Some(Emulation { backlog, .. }) = &self.emulation else {
            return self.builder.post_send(wr);
        };
        let is_long = wr.payload.len() > self.qp.device().max_sge.of(&wr.operation);
        let may_have_to_wait = !self.send_path.is_enabled() && !backlog.has_reserved_credit();
        if is_long || may_have_to_wait || ordering::is_needed(self.quirks, &wr) {
            let path = backlog.post(wr)?;
            self.send_path.set(path);
            self.rdma_path.set(rdma_path(self.quirks, path));
        } else {
            self.builder.post_send(wr)?;
            backlog.spend_reserved_credit(&wr.operation);
        }
        Ok(())
    }

    #[cold]
    fn post_recv_slow(&self, id: u64, segments: &[Sge]) -> Result<()> {
        let mut storage = Vec::new();
        let list = without_empty(segments, &mut storage);
        let is_long = list.len() > self.qp.device().max_sge.others as usize;
        let post = |id, list: &[Sge]| self.builder.post_recv(id, list);
        match &self.emulation {
            Some(emulation) if is_long || !self.recv_path.is_enabled() => {
                self.recv_path.set(emulation.post_recv(id, list, post)?);
                Ok(())
            }
            _ => post(id, list),
        }
    }

    fn with_trailer<'a>(&self, private_data: &'a [u8]) -> Cow<'a, [u8]> {
        match &self.emulation {
            Some(emulation) => emulation.with_trailer(private_data),
            None => private_data.into(),
        }
    }

    /// Takes the steps of the disconnect until one has to wait, and returns the step reached. A wait
    /// ends early if `is_expired` holds for its deadline.
    fn run_teardown(&self, is_expired: fn(Instant) -> bool) -> Teardown {
        let mut step = self.teardown.lock();
        while let Some(next) = self.next_step(*step, is_expired) {
            *step = next;
        }
        *step
    }

    /// `None` if `step` must go on waiting, or is the last.
    fn next_step(&self, step: Teardown, is_expired: fn(Instant) -> bool) -> Option<Teardown> {
        let backlog = self.emulation.as_ref().map(|emulation| &emulation.backlog);
        match step {
            Teardown::NotStarted => {
                self.hold.release();
                if let Some(backlog) = backlog {
                    backlog.stop();
                }
                Some(Teardown::AwaitingDelivery(Instant::now() + DELIVERY_TIMEOUT))
            }
            Teardown::AwaitingDelivery(deadline) => {
                let must_wait = self.quirks.close_drops_unsent_data
                    && !is_expired(deadline)
                    && backlog.is_some_and(|backlog| backlog.poll_delivery().is_pending());
                (!must_wait).then(|| match self.connection.as_ref().map(|it| it.disconnect()) {
                    Some(Disconnect::Sent) if self.quirks.error_state_aborts_close => {
                        Teardown::AwaitingClose(Instant::now() + DEVICE_TIMEOUT)
                    }
                    _ => self.start_flush(),
                })
            }
            Teardown::AwaitingClose(deadline) => {
                // irdma goes on reporting the closing state after the close has ended.
                let has_ended = self.connection().is_ok_and(Connection::has_ended);
                let is_closing = !has_ended && self.qp.is_closing();
                if is_closing && Instant::now() >= deadline {
                    log::debug!(target: CONNECTION, "gave up waiting for the close");
                }
                (!is_closing || is_expired(deadline)).then(|| self.start_flush())
            }
            Teardown::AwaitingLastWqe(deadline) => {
                let may_hold_receive = self.qp.may_hold_srq_receive();
                if may_hold_receive && Instant::now() >= deadline {
                    log::debug!(target: CONNECTION, "gave up waiting for the last receive from the SRQ");
                    self.qp.device().async_events.note_missed_last_wqe();
                }
                let must_wait = may_hold_receive && !is_expired(deadline);
                // A UD QP has no request that could follow the others. An unsignalled send that is
                // cut off then counts as sent, and is lost as any datagram may be.
                let flush = if self.connection.is_some() { Flush::Pending } else { Flush::Done };
                (!must_wait).then(|| self.finish_teardown(flush))
            }
            Teardown::Finished(_) => None,
        }
    }

    fn start_flush(&self) -> Teardown {
        match self.qp.set_error_state() {
            _ if self.quirks.flushes_only_once => self.finish_teardown(Flush::Done),
            Ok(()) => Teardown::AwaitingLastWqe(Instant::now() + DEVICE_TIMEOUT),
            Err(_) => self.finish_teardown(Flush::Never),
        }
    }

    fn finish_teardown(&self, flush: Flush) -> Teardown {
        if let Some(emulation) = &self.emulation {
            emulation.backlog.flush_cancelled(flush);
        }
        Teardown::Finished(flush)
    }
}

/// The path of RDMA writes and reads, when other requests take `path`.
fn rdma_path(quirks: Quirks, path: PostPath) -> PostPath {
    if quirks.misorders_rdma() { PostPath::Emulated } else { path }
}

impl transport::ConnectedQp for ConnectedQp {
    type Mw = Mw;

    fn qp_num(&self) -> u32 {
        self.qp.qp_num()
    }

    fn local_port(&self) -> u16 {
        self.connection().map_or(0, Connection::local_port)
    }

    fn is_reliable(&self) -> bool {
        self.qp.kind() == QpType::Rc
    }

    fn holds(&self) -> Option<Vec<Hold>> {
        let lacks_credit =
            self.emulation.as_ref().map_or(Some(false), |it| it.backlog.lacks_credit())?;
        Some(lacks_credit.then_some(Hold::NoCredit).into_iter().collect())
    }

    fn connect(&self, peer: Address, private_data: &[u8]) -> Result<(), CmEvent> {
        if let Some(emulation) = &self.emulation {
            emulation.set_peer(peer);
        }
        self.qp.mark_started();
        self.connection()?.connect(peer, &self.with_trailer(private_data))
    }

    fn accept(&self, private_data: &[u8]) -> Result<(), CmEvent> {
        self.qp.mark_started();
        self.connection()?.accept(&self.with_trailer(private_data))
    }

    #[inline(always)]
    fn post_send(&self, wr: SendWr<'_, Mw>) -> Result<()> {
        let is_direct = match wr.operation {
            Operation::SendTo(to) => {
                // SAFETY: the handle of a destination is alive, and its PD never changes.
                let pd = unsafe { (*to.ah::<ibv_ah>()).pd };
                ensure(pd == self.pd.get(), Error::Invalid(Param::RemoteBuffer))?;
                matches!(*wr.segments, [only] if only.length > 0)
            }
            Operation::Write(_) | Operation::Read(_) => self.rdma_path.takes(&wr.segments),
            _ => self.send_path.takes(&wr.segments),
        };
        if is_direct {
            self.builder.post_send(self.builder.prepare(wr))
        } else {
            self.post_send_slow(self.builder.prepare(wr))
        }
    }

    #[inline(always)]
    fn post_recv(&self, id: u64, segments: &[Sge]) -> Result<()> {
        if self.recv_path.takes(segments) {
            self.builder.post_recv(id, segments)
        } else {
            self.post_recv_slow(id, segments)
        }
    }

    fn disconnect(&self) -> Flush {
        match self.run_teardown(|deadline| Instant::now() >= deadline) {
            Teardown::Finished(Flush::Pending) if self.qp.has_refused_work() => Flush::Never,
            Teardown::Finished(flush) => flush,
            _ => Flush::NotBegun,
        }
    }
}

impl Drop for ConnectedQp {
    /// Any thread may drop a QP, so this skips the waits of a disconnect that is not yet finished.
    fn drop(&mut self) {
        self.run_teardown(|_| true);
    }
}
