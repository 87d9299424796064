//! The seam between DAT's rules and what moves the bytes.
//!
//! A transport offers what a verbs device offers: zones, registered memory, completion queues and
//! connected channels. It knows nothing of DAT states, cookies or events. The caller checks every
//! argument against [`Attributes`] and never posts more than a queue's depth.
//!
//! # Threads
//!
//! - An [`Observer`] is called on the transport's own thread with none of its locks held, and
//!   never from inside a call on these traits. It may call back: stop, poll, drop.
//! - No call and no drop, but that of the [`Transport`] itself, waits for the transport's thread,
//!   because that thread may be waiting for the caller inside an observer.
//! - Posts, polls and notifications reach no cancellation point: see `sys::without_cancellation`.
//! - An observer may still be called after its object was dropped.
//! - Objects may be dropped in any order, so each keeps alive what it needs.

mod attributes;
mod place;
pub mod tcp;
mod trailer;
pub mod verbs;
mod work;

use std::{
    net::SocketAddr,
    ops::Range,
    os::fd::BorrowedFd,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

pub use attributes::{Attributes, Fabric, Features, Limits, PrivateDataLimits};
pub use work::{
    Access, Completion, Flags, Keys, Operation, Outcome, QueueShape, Remote, Segment, Shape,
    Status, Work, total_length,
};

use crate::{
    config::{Parameters, TransportKind, Tuning},
    error::Result,
};

/// One open adapter. Dropping it ends its threads and closes its descriptors.
pub trait Transport: Sized + Send + Sync + 'static {
    const KIND: TransportKind;

    /// A protection domain.
    type Zone: Send + Sync;
    /// Registered memory. Once it is dropped, the transport never touches that memory again.
    type Region: Keys + Send + Sync;
    /// Remote access to a part of a region, under a key of its own, until it is dropped.
    type Window: Keys + Send + Sync;
    type Completions: Completions;
    type SharedQueue: SharedQueue;
    /// What a channel needs that takes long to make, and that holds no port.
    type Queues: Send + Sync;
    type Channel: Channel<Window = Self::Window>;
    type Listener: Listener;
    type Request: Request;

    fn open(parameters: &Parameters, tuning: &Tuning, observer: Observer<Fault>) -> Result<Self>;

    fn attributes(&self) -> &Attributes;

    fn create_zone(&self) -> Result<Self::Zone>;

    /// `range` is not empty. Local read access is implied.
    fn register(
        &self,
        zone: &Self::Zone,
        range: Range<u64>,
        access: Access,
    ) -> Result<Self::Region>;

    /// `range` is not empty and lies within `region`. The caller posts [`Operation::Bind`] next,
    /// and drops the window before the region. With `only_for`, the window serves that channel,
    /// whose peer may invalidate it; without, every channel of the zone.
    fn open_window(
        &self,
        region: &Self::Region,
        range: Range<u64>,
        access: Access,
        only_for: Option<&Self::Channel>,
    ) -> Result<Self::Window>;

    /// `depth` is a first guess. The queue never overruns, however many channels report to it.
    fn create_completions(&self, depth: u32) -> Result<Self::Completions>;

    fn create_shared_queue(
        &self,
        zone: &Self::Zone,
        shape: QueueShape,
        observer: Observer<SharedQueueEvent>,
    ) -> Result<Self::SharedQueue>;

    /// May refuse sizes that are within the stated limits, as adapters do.
    fn create_queues(&self, plan: &ChannelPlan<'_, Self>) -> Result<Self::Queues>;

    /// Makes a channel that takes receives at once, and will answer `request` or else connect.
    /// `queues` were made for the same plan. Everything else that can run out is taken here. On
    /// failure the request is as it was; one that its peer has withdrawn may give `Error::PEER_GONE`.
    fn create_channel(
        &self,
        plan: &ChannelPlan<'_, Self>,
        queues: Self::Queues,
        request: Option<&Self::Request>,
        observer: Observer<ChannelEvent>,
    ) -> Result<Self::Channel>;

    /// Listens on the adapter's address; port 0 takes any. A busy port gives `Error::PORT_TAKEN`.
    fn listen(&self, port: u16, observer: Observer<Self::Request>) -> Result<Self::Listener>;
}

/// A completion queue. Calls of `poll`, `arm` and `acknowledge` never overlap one another.
pub trait Completions: Send + Sync + 'static {
    type Entry: Completion;
    type Sleep: Sleep;

    /// Fills the front of `batch` and says how far. A batch left short means there was no more.
    fn poll(&self, batch: &mut [Self::Entry]) -> usize;

    /// Asks for a notification at the next completion: with `solicited_only`, at the next failed
    /// or solicited one. Returns whether the caller must poll again before it sleeps.
    fn arm(&self, solicited_only: bool, sleeper: Sleeper) -> bool;

    /// After `arm` for [`Sleeper::Caller`]. Other threads may poll until the sleep is dropped.
    fn begin_sleep(self: Arc<Self>) -> Self::Sleep;

    /// After `arm` for [`Sleeper::Descriptor`]: readable from the notification until `acknowledge`,
    /// with no call from the consumer, and even if a poll has taken the completion since.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Consumes every notification, without blocking.
    fn acknowledge(&self) -> Notifier;
}

/// The state of [`Completions::descriptor`].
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
pub enum Sleeper {
    /// The calling thread, in a [`Sleep`], where it can do the transport's work.
    Caller,
    /// Someone who only watches [`Completions::descriptor`].
    Descriptor,
}

/// One connection with its two work queues. Each queue completes in order. Two posts to one queue
/// never overlap, and no post overlaps `stop`.
///
/// Dropping a channel stops it, and from then on its buffers are not touched. The caller polls
/// once more, and reports as flushed whatever the transport has not reported.
pub trait Channel: Send + Sync + 'static {
    type Window;

    /// Names the channel in completions from a shared queue. Unique among an adapter's live channels.
    fn number(&self) -> u32;

    fn local_port(&self) -> u16;

    /// False for an unreliable connected queue pair, as the device itself reports it.
    fn is_reliable(&self) -> bool;

    /// Starts connecting and does not block. The caller keeps the deadline. An attempt that fails
    /// at once returns the event that the observer would have got.
    fn connect(&self, peer: SocketAddr, private_data: &[u8]) -> Result<(), ChannelEvent>;

    /// Accepts the request that the channel was made for. Failure is as for `connect`.
    fn accept(&self, private_data: &[u8]) -> Result<(), ChannelEvent>;

    /// Only after [`ChannelEvent::Established`]. A bad key or range fails the completion, not the
    /// post. Work posted after the connection has failed is accepted, and may never complete.
    fn post(&self, work: Work<'_, Self::Window>) -> Result<()>;

    /// `segments` may be empty, and is the consumer's again on return.
    fn post_receive(&self, id: u64, segments: &[Segment]) -> Result<()>;

    /// Ends the connection or the attempt at once, and tells the peer. Work reported complete is
    /// still delivered. Each unfinished request, signalled or not, completes as
    /// [`Status::Flushed`], for that is how the caller learns which unsignalled ones succeeded.
    fn stop(&self) -> Flush;
}

/// When the flushed completions of a stopped channel can be polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// All that will ever come are there.
    Done,
    /// They are on their way, and one for an [`Operation::Nothing`] posted now will follow them.
    Pending,
    /// The device is gone.
    Never,
}

/// What happens to a connection. Every event but `Established` ends it; later ones are ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChannelEvent {
    /// With the peer's private data on the connecting side.
    Established(Vec<u8>),
    /// With the private data as it came; empty when nobody listens.
    Rejected(Vec<u8>),
    /// The peer could not be reached or did not answer. Says why, for the log.
    Unreachable(String),
    /// The peer closed the connection. All that it sent before has been placed, or never will be.
    Closed,
    /// Says why, for the log.
    Broken(String),
}

pub struct ChannelPlan<'a, T: Transport> {
    pub zone: &'a T::Zone,
    pub shape: Shape,
    /// These two may be the same queue.
    pub requests: &'a T::Completions,
    pub receives: &'a T::Completions,
    /// Takes the place of the channel's own receive queue.
    pub shared: Option<&'a T::SharedQueue>,
}

/// Receives that many channels draw on. One that a channel has begun to fill when it stops is
/// reported as flushed. Calls never overlap.
pub trait SharedQueue: Send + Sync + 'static {
    fn post(&self, id: u64, segments: &[Segment]) -> Result<()>;

    /// Asks for one [`SharedQueueEvent::Low`] when a message leaves fewer than `watermark` receives.
    fn arm(&self, watermark: u32) -> Result<()>;

    /// Makes room for at least `depth` receives, and keeps those posted.
    fn reserve(&self, depth: u32) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedQueueEvent {
    Low,
    Failed,
}

/// Dropping it frees the port. Requests already reported, and connections, live on.
pub trait Listener: Send + Sync + 'static {
    fn port(&self) -> u16;
}

/// A peer that asks to connect. Dropping one that is unanswered rejects it with no private data.
pub trait Request: Send + Sync + 'static {
    fn peer(&self) -> SocketAddr;

    fn private_data(&self) -> &[u8];

    fn reject(self, private_data: &[u8]);
}

/// The adapter as a whole is in trouble. Says why, for the log.
#[derive(Clone, Debug)]
pub struct Fault(pub String);

/// Where a transport reports what happens by itself.
pub struct Observer<E>(Arc<dyn Fn(E) + Send + Sync>);

impl<E> Observer<E> {
    pub fn new(observe: impl Fn(E) + Send + Sync + 'static) -> Self {
        Self(Arc::new(observe))
    }

    pub fn notify(&self, event: E) {
        // A panic is logged by the hook, and must not end a thread that serves other connections.
        let _ = catch_unwind(AssertUnwindSafe(|| (self.0)(event)));
    }
}

impl<E> Clone for Observer<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
