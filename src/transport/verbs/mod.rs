//! The transport over libibverbs and librdmacm, and the only place that names them.
//!
//! Completions go from the device to the consumer's thread. One thread for each device handles
//! connection and asynchronous events, for all the adapters that are open on it. What a device
//! cannot do by itself is in [`assist`].

mod assist;
mod asynchronous;
mod channel;
mod cm;
mod completions;
mod connection;
mod describe;
mod device;
mod dialer;
mod listener;
mod memory;
mod outcome;
mod ports;
mod poster;
mod probe;
mod queue_pair;
mod service;
mod shared_queue;
mod trials;

use std::{io, ops::Range, ptr::NonNull, sync::Arc};

use rdma_sys::ibv_qp_type;

use self::{
    channel::Channel,
    completions::Completions,
    device::Device,
    listener::{Listener, Request},
    memory::{Region, Window, Zone},
    queue_pair::Queues,
    service::Service,
    shared_queue::SharedQueue,
};
use super::{
    Access, Attributes, ChannelEvent, ChannelPlan, Fault, Observer, QueueShape, SharedQueueEvent,
    Transport,
};
use crate::{
    config::{Parameters, TransportKind, Tuning},
    error::Result,
    sys::without_cancellation,
};

pub struct Verbs {
    attributes: Attributes,
    tuning: Tuning,
    qp_type: ibv_qp_type::Type,
    device: Arc<Device>,
    /// The device holds it weakly.
    _observer: Arc<Observer<Fault>>,
    _service: Arc<Service>,
}

impl Transport for Verbs {
    const KIND: TransportKind = TransportKind::Verbs;

    type Zone = Arc<Zone>;
    type Region = Arc<Region>;
    type Window = Window;
    type Completions = Completions;
    type SharedQueue = SharedQueue;
    type Queues = Queues;
    type Channel = Channel;
    type Listener = Listener;
    type Request = Request;

    fn open(parameters: &Parameters, tuning: &Tuning, observer: Observer<Fault>) -> Result<Self> {
        let found = probe::find(parameters)?;
        let service = Service::of(found.address, found.context)?;
        let device = service.device.clone();
        let qp_type =
            if parameters.unreliable { ibv_qp_type::IBV_QPT_UC } else { ibv_qp_type::IBV_QPT_RC };
        let mut attributes = describe::describe(&device, &found, parameters)?;
        let granted = |wanted| device.largest_inline(wanted, qp_type);
        attributes.max_inline = tuning.inline_size(&device.name, granted);
        let observer = Arc::new(observer);
        device.subscribe(&observer);
        let tuning = *tuning;
        Ok(Self { attributes, tuning, qp_type, device, _observer: observer, _service: service })
    }

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn create_zone(&self) -> Result<Arc<Zone>> {
        Zone::new(&self.device).map(Arc::new)
    }

    fn register(&self, zone: &Arc<Zone>, range: Range<u64>, access: Access) -> Result<Arc<Region>> {
        Region::new(zone, range, access).map(Arc::new)
    }

    fn open_window(
        &self,
        region: &Arc<Region>,
        range: Range<u64>,
        access: Access,
        only_for: Option<&Channel>,
    ) -> Result<Window> {
        Window::new(region, range, access, only_for.map(Channel::windows))
    }

    fn create_completions(&self, depth: u32) -> Result<Completions> {
        Completions::new(&self.device, depth)
    }

    fn create_shared_queue(
        &self,
        zone: &Arc<Zone>,
        shape: QueueShape,
        observer: Observer<SharedQueueEvent>,
    ) -> Result<SharedQueue> {
        SharedQueue::new(zone, shape, observer)
    }

    fn create_queues(&self, plan: &ChannelPlan<'_, Self>) -> Result<Queues> {
        let Attributes { max_inline, features, .. } = self.attributes;
        Queues::new(plan, self.qp_type, features.credits, max_inline)
    }

    fn create_channel(
        &self,
        plan: &ChannelPlan<'_, Self>,
        queues: Queues,
        request: Option<&Request>,
        observer: Observer<ChannelEvent>,
    ) -> Result<Channel> {
        Channel::new(self, plan, queues, request, observer)
    }

    fn listen(&self, port: u16, observer: Observer<Request>) -> Result<Listener> {
        Listener::new(self, port, observer)
    }
}

/// An object of libibverbs or librdmacm, whose calls are thread-safe.
pub struct Raw<V>(NonNull<V>);

// SAFETY: see above. The owner of each orders its destruction after every other use.
unsafe impl<V> Send for Raw<V> {}
// SAFETY: as for `Send`.
unsafe impl<V> Sync for Raw<V> {}

impl<V> Clone for Raw<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Raw<V> {}

impl<V> Raw<V> {
    /// For calls that fail with a null pointer and `errno`.
    fn new(pointer: *mut V) -> io::Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(io::Error::last_os_error)
    }

    #[inline(always)]
    fn get(self) -> *mut V {
        self.0.as_ptr()
    }

    /// Names the object in maps.
    fn key(self) -> usize {
        self.0.addr().get()
    }
}

/// For calls of librdmacm, which fail with -1 and `errno`.
fn cm_result(code: i32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// For calls of libibverbs, which return the error number. Some drivers negate it, and some fail
/// with -1 and `errno`.
fn verbs_result(code: i32) -> io::Result<()> {
    match code {
        0 | -1 => cm_result(code),
        _ => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// Runs a verb that destroys an object, which a post or a poll may do too. That fails only when the
/// device is gone, and then there is nothing left to do.
fn destroy(what: &str, verb: impl FnOnce() -> i32) {
    if let Err(cause) = verbs_result(without_cancellation(verb)) {
        log::debug!(target: crate::logging::ADAPTER, "cannot destroy {what}: {cause}");
    }
}

fn set_nonblocking(descriptor: std::os::fd::BorrowedFd<'_>) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(descriptor, true)?)
}
