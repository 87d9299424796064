//! The seam between DAT's rules and what moves the bytes.
//!
//! A transport offers what a verbs device offers: protection domains, registered memory, completion
//! queues and queue pairs. The caller checks every argument against [`Attributes`] and never posts
//! more than a queue's depth.
//!
//! # Threads
//!
//! - An [`EventHandler`] is called on the transport's own thread with none of its locks held, and
//!   never from inside a call on these traits. It may disconnect, poll and drop.
//! - No call and no drop, but that of the [`Transport`] itself, waits for the transport's thread,
//!   because that thread may be waiting for the caller inside a handler.
//! - Posts, polls and notifications reach no cancellation point: see `sys::without_cancellation`.
//! - A handler may still be called after its object was dropped.
//! - Objects may be dropped in any order, so each keeps alive what it needs.

mod address;
mod attributes;
mod local_addr;
mod refusal;
mod reject_prefix;
mod srq_room;
pub mod tcp;
mod trailer;
pub mod verbs;

use std::{
    ops::Range,
    os::fd::BorrowedFd,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
};

pub use address::Address;
pub use attributes::{Attributes, Fabric, Features, Limits, PrivateDataLimits};
pub use daplrs_stat::Hold;
pub use rdma_types::{
    Access, CompletionFlags, ConsumerRange, Destination, Operation, Outcome, QpCaps, QueueCaps,
    Remote, SendWr, Sge, Sgl, Status, total_length,
};

pub use refusal::{DirectPost, Refusal};

use crate::{
    config::{Parameters, TransportKind, Tuning},
    error::Result,
};

/// The bytes before the payload in a UD receive: room for a global routing header.
pub const GRH_SIZE: usize = 40;

/// One open adapter. Dropping it ends its threads and closes its descriptors.
pub trait Transport: Sized + Send + Sync + 'static {
    const KIND: TransportKind;
    /// Whether events come sooner if the thread that wants them calls [`Progress::poll`].
    const NEEDS_PROGRESS: bool = false;

    /// A protection domain.
    type Pd: Send + Sync;
    /// Registered memory. Once it is dropped, the transport never touches that memory again.
    type Mr: Keys + Send + Sync;
    /// Remote access to a part of a region, under a key of its own, until it is dropped.
    type Mw: Keys + Send + Sync;
    type Cq: Cq;
    type Srq: Srq;
    /// A queue pair with no connection. It may take long to make, and holds no port.
    type Qp: Send + Sync;
    type ConnectedQp: ConnectedQp<Mw = Self::Mw>;
    type Listener: Listener;
    type ConnRequest: ConnRequest;
    /// An address resolution that is under way. Dropping it abandons that.
    type Resolution: Send + Sync;

    fn open(
        parameters: &Parameters,
        tuning: &Tuning,
        handler: EventHandler<DeviceFault>,
    ) -> Result<Self>;

    fn attributes(&self) -> &Attributes;

    /// `Some` with [`Self::NEEDS_PROGRESS`].
    fn progress(&self) -> Option<Weak<dyn Progress>> {
        None
    }

    fn alloc_pd(&self) -> Result<Self::Pd>;

    /// `range` is not empty. Local read access is implied.
    fn reg_mr(&self, pd: &Self::Pd, range: ConsumerRange, access: Access) -> Result<Self::Mr>;

    /// `range` is not empty and lies within `mr`. The caller posts [`Operation::Bind`] next,
    /// and drops the window before the region. With `only_for`, the window serves that QP,
    /// whose peer may invalidate it; without, every QP of the PD.
    fn alloc_mw(
        &self,
        mr: &Self::Mr,
        range: Range<u64>,
        access: Access,
        only_for: Option<&Self::ConnectedQp>,
    ) -> Result<Self::Mw>;

    /// `depth` is a first guess. The queue never overruns, however many QPs report to it.
    fn create_cq(&self, depth: u32) -> Result<Self::Cq>;

    fn create_srq(
        &self,
        pd: &Self::Pd,
        caps: QueueCaps,
        handler: EventHandler<SrqEvent>,
    ) -> Result<Self::Srq>;

    /// May refuse sizes that are within the stated limits, as adapters do.
    fn create_qp(&self, attr: &QpInitAttr<'_, Self>) -> Result<Self::Qp>;

    /// Readies `qp` to take receives at once, and to answer `request` or else to connect.
    /// It was made with the same `attr`. Everything else that can run out is taken here. On
    /// failure the request is as it was; one that its peer has withdrawn may give `Error::PeerGone`.
    ///
    /// A poll of one of the QP's CQs that began before this returned must end before the caller posts
    /// to the QP, connects it or accepts with it.
    ///
    /// A UD QP is given no request, and can send at once. Its handler hears only of its failure.
    fn attach_connection(
        &self,
        attr: &QpInitAttr<'_, Self>,
        qp: Self::Qp,
        request: Option<&Self::ConnRequest>,
        handler: EventHandler<CmEvent>,
    ) -> Result<Self::ConnectedQp>;

    /// Tells a peer's UD QP of ours, and learns of that one. The handler gets one event, which is
    /// [`CmEvent::Resolved`] on success. An attempt that fails at once returns that event.
    fn resolve(
        &self,
        qp: &Self::ConnectedQp,
        by: ResolveBy<'_, Self>,
        private_data: &[u8],
        handler: EventHandler<CmEvent>,
    ) -> Result<Result<Self::Resolution, CmEvent>>;

    /// Listens on the adapter's address; port 0 takes any. A busy port gives `Error::QualifierInUse`.
    fn listen(&self, port: u16, handler: EventHandler<Self::ConnRequest>)
    -> Result<Self::Listener>;
}

/// Which side of an address resolution we are.
pub enum ResolveBy<'a, T: Transport> {
    Connect(Address),
    Accept(&'a T::ConnRequest),
}

pub trait Progress: Send + Sync {
    /// Does the transport's work on the calling thread, and says whether there was any. It makes system
    /// calls, so the caller holds no lock. It may overlap any call.
    fn poll(&self) -> bool;
}

pub trait Keys {
    /// For a [`Sge`]. A window's serves as the local buffer of an RDMA read.
    fn lkey(&self) -> u32;

    /// For the peer's [`Remote`]. A window's is known once its bind is posted.
    fn rkey(&self) -> u32;
}

/// An entry of a completion queue, in the transport's own layout.
pub trait Wc: Send + 'static {
    /// Something to fill a batch with before the first poll.
    fn blank() -> Self;

    fn wr_id(&self) -> u64;

    /// A cheap test for [`Outcome::Done`]. It may say no when unsure.
    fn is_plain(&self) -> bool;

    fn outcome(&self) -> Outcome;

    /// A transport may have cheaper ways to this and to the next answer.
    fn has_succeeded(&self) -> bool {
        !matches!(self.outcome(), Outcome::Failed(_))
    }

    /// The value in an [`Outcome::Written`].
    fn written_immediate(&self) -> Option<u32> {
        if let Outcome::Written(value) = self.outcome() { Some(value) } else { None }
    }

    /// Bytes received, or written by the peer with an immediate. Valid for receives that succeeded.
    fn byte_len(&self) -> u32;

    /// The QP's number. Valid for receives, failed ones too.
    fn qp_num(&self) -> u32;
}

/// A completion queue. Calls of `poll`, `arm` and `acknowledge` never overlap one another.
pub trait Cq: Send + Sync + 'static {
    type Entry: Wc;
    type Sleep: Sleep;

    /// How many completions a poll would find. Asked only with [`Transport::NEEDS_PROGRESS`].
    fn queued(&self) -> usize {
        0
    }

    /// Fills the front of `batch` and says how far. A batch left short means there was no more.
    fn poll(&self, batch: &mut [Self::Entry]) -> usize;

    /// Asks for a notification at the next completion: with `solicited_only`, at the next failed
    /// or solicited one. Returns whether the caller must poll again before it sleeps.
    fn arm(&self, solicited_only: bool, mode: WaitMode) -> bool;

    /// After `arm` for [`WaitMode::Caller`]. Other threads may poll until the sleep is dropped.
    fn begin_sleep(self: Arc<Self>) -> Self::Sleep;

    /// After `arm` for [`WaitMode::Descriptor`]: readable from the notification until `acknowledge`,
    /// with no call from the consumer, and even if a poll has taken the completion since.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Consumes every notification, without blocking.
    fn acknowledge(&self) -> Notifier;
}

/// The state of [`Cq::descriptor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notifier {
    Working,
    /// The device is gone. The descriptor is readable for ever, and means nothing.
    Failed,
}

/// A thread's wait for a notification. The thread itself sleeps: until [`Self::is_notified`], it polls
/// [`Self::descriptors`] and calls [`Self::wake`]. It may drop the sleep at any point.
pub trait Sleep {
    /// Consumes the notification, if that has come. With `solicited_only`, other completions give none.
    fn is_notified(&mut self) -> bool;

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2];

    /// Does the work for the descriptors that were `readable`.
    fn wake(&mut self, readable: [bool; 2]);
}

/// Who waits for a notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitMode {
    /// The calling thread, in a [`Sleep`], where it can do the transport's work.
    Caller,
    /// Someone who only watches [`Cq::descriptor`].
    Descriptor,
}

/// A queue pair with its connection. Each queue completes in order. Two posts to one queue
/// never overlap, and no post overlaps `disconnect`.
///
/// [`CmEvent::Established`] comes before any completion. No receive of the QP, its SRQ's included, can
/// be polled until one of these has happened: its handler has returned from `Established`, or from the
/// event that ended the attempt, or the caller has called `disconnect`. Receives that completed
/// earlier can then be polled in order: see [`CmEvent::ReceivesReleased`].
///
/// Dropping it disconnects it at once, without the waits behind [`Flush::NotBegun`]. From then on its
/// buffers are not touched. The caller polls once more, and reports as flushed whatever the transport
/// has not reported.
pub trait ConnectedQp: Send + Sync + 'static {
    type Mw;

    /// Names the QP in completions from an SRQ. Unique among an adapter's live QPs.
    fn qp_num(&self) -> u32;

    fn local_port(&self) -> u16;

    /// False for an unreliable connected queue pair.
    fn is_reliable(&self) -> bool;

    /// Why the transport holds this connection's traffic back, if it does. It changes nothing and does
    /// not block: `None` if it would have to wait for a lock.
    fn holds(&self) -> Option<Vec<Hold>>;

    /// Starts connecting to an address from [`Address::peer_at`], and does not block.
    /// The caller keeps the deadline. An attempt that fails at once returns its last event, and the
    /// caller ignores any that the handler gets.
    fn connect(&self, peer: Address, private_data: &[u8]) -> Result<(), CmEvent>;

    /// Accepts the request that the QP was made for. Failure is as for `connect`.
    fn accept(&self, private_data: &[u8]) -> Result<(), CmEvent>;

    /// On a UD QP, anything but [`Operation::SendTo`] is refused. On another, that is never posted,
    /// and the rest only after [`CmEvent::Established`]. A bad key or range fails the completion, not the
    /// post. Work posted after the connection has failed is accepted, and may never complete.
    fn post_send(&self, wr: SendWr<'_, Self::Mw>) -> Result<()>;

    /// `segments` may be empty, and is the consumer's again on return.
    fn post_recv(&self, id: u64, segments: &[Sge]) -> Result<()>;

    /// A cheaper way to post the usual requests, which cannot panic. If the transport can give `wr` to
    /// its device as it is, it calls `record` for the request's id and posts it. `None` from either
    /// leaves the request to [`Self::post_send`]. `wr.id` means nothing.
    fn try_post_send(
        &self,
        _wr: SendWr<'_, Self::Mw>,
        _record: impl FnOnce() -> Option<u64>,
    ) -> Option<DirectPost> {
        None
    }

    /// The same for [`Self::post_recv`].
    fn try_post_recv(
        &self,
        _: &[Sge],
        _record: impl FnOnce() -> Option<u64>,
    ) -> Option<DirectPost> {
        None
    }

    /// The result that the usual post would have had.
    fn explain(&self, refusal: Refusal) -> Result<()> {
        Err(refusal.into_error())
    }

    /// Ends the connection or the attempt, and tells the peer. It does not block. Work reported complete is
    /// still delivered. Each unfinished request, signalled or not, completes as
    /// [`Status::Flushed`], for that is how the caller learns which unsignalled ones succeeded.
    fn disconnect(&self) -> Flush;
}

/// When the flushed completions of a disconnected QP can be polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// The device needs a moment first. The caller calls `disconnect` again, and posts nothing
    /// meanwhile. The transport keeps its own limit on how long that goes on.
    NotBegun,
    /// All that will ever come are there.
    Done,
    /// They are on their way, and one for an [`Operation::Nop`] posted now will follow them. A later
    /// `disconnect` says whether that still holds.
    Pending,
    /// Some will not come: the device is gone, or has refused work since the connection ended.
    Never,
}

/// What happens to a connection. Every event but the first two ends it; later ones are ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CmEvent {
    /// With the peer's private data on the connecting side.
    Established(Vec<u8>),
    /// Follows the first event if receives had completed before it. They can be polled now, and the
    /// CQ gives no notification of them.
    ReceivesReleased,
    /// An address resolution has succeeded. `destination` is valid for the life of the QP's PD.
    Resolved { destination: Destination, peer: Address, private_data: Vec<u8> },
    /// By the peer's consumer, with its private data.
    Rejected(Vec<u8>),
    /// Nobody listens, or the peer's provider has refused or has given the attempt up.
    Refused,
    /// The peer could not be reached or did not answer. Says why, for the log.
    Unreachable(String),
    /// The peer closed the connection. All that it sent before has been placed, or never will be.
    Closed,
    /// Says why, for the log.
    Broken(String),
}

pub struct QpInitAttr<'a, T: Transport> {
    pub pd: &'a T::Pd,
    /// A UD QP, which needs [`Features::datagrams`].
    pub is_datagram: bool,
    pub caps: QpCaps,
    /// These two may be the same queue.
    pub requests: &'a T::Cq,
    pub receives: &'a T::Cq,
    /// Takes the place of the QP's own receive queue.
    pub shared: Option<&'a T::Srq>,
}

/// Receives that many QPs draw on. One that a QP has begun to fill when it disconnects is
/// reported as flushed. Calls of this trait never overlap.
pub trait Srq: Send + Sync + 'static {
    fn post(&self, id: u64, segments: &[Sge]) -> Result<()>;

    /// As [`ConnectedQp::try_post_recv`].
    fn try_post(&self, _: &Sge, _record: impl FnOnce() -> Option<u64>) -> Option<DirectPost> {
        None
    }

    /// Asks for one [`SrqEvent::Low`] when a message leaves fewer than `watermark` receives.
    fn arm(&self, watermark: u32) -> Result<()>;

    /// Makes room for at least `depth` receives, and keeps those posted.
    fn reserve(&self, depth: u32) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SrqEvent {
    Low,
    Failed,
}

/// Dropping it frees the port. Requests already reported, and connections, live on.
pub trait Listener: Send + Sync + 'static {
    fn port(&self) -> u16;
}

/// A peer that asks to connect. Dropping one that is unanswered gives the peer [`CmEvent::Refused`].
pub trait ConnRequest: Send + Sync + 'static {
    fn peer(&self) -> Address;

    fn private_data(&self) -> &[u8];

    /// Whether it is from a UD QP, and so is answered with [`Transport::resolve`].
    fn is_datagram(&self) -> bool {
        false
    }

    fn reject(self, private_data: &[u8]);
}

/// The adapter as a whole is in trouble. Says why, for the log.
#[derive(Clone, Debug)]
pub struct DeviceFault(pub String);

/// Where a transport reports what happens by itself.
pub struct EventHandler<E>(Arc<dyn Fn(E) + Send + Sync>);

impl<E> EventHandler<E> {
    pub fn new(observe: impl Fn(E) + Send + Sync + 'static) -> Self {
        Self(Arc::new(observe))
    }

    pub fn notify(&self, event: E) {
        // A panic is logged by the hook, and must not end a thread that serves other connections.
        let _ = catch_unwind(AssertUnwindSafe(|| (self.0)(event)));
    }
}

impl<E> Clone for EventHandler<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
