//! One rdma_cm event channel for each device, and the delivery of its events to listeners and
//! connections.
#![forbid(unsafe_code)]

use std::{
    io, mem,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use rdma_sys::{ibv_qp_type, rdma_cm_event_type::*};
use rustc_hash::FxHashMap;
use rustix_futex_sync::Mutex;

use super::{
    connection::ConnContext,
    id::{CmaEvent, EventChannel, Id},
    listener::CmaRequest,
    lookup::LocalPort,
};
use crate::{
    config::Tuning,
    error::{Error, Resource, Result},
    sys::Worker,
    transport::{
        EventHandler,
        verbs::{
            cm::{IncomingRequest, pool::CallPool, shared::SharedTable},
            device::Device,
            event_thread::{EventSource, EventThread},
        },
    },
};

/// What gets the events of one id.
#[derive(Clone)]
pub enum EventTarget {
    /// With the tuning of the listener's adapter, for the connections that it accepts.
    Listener(EventHandler<Box<dyn IncomingRequest>>, Tuning),
    /// It stays registered after its QP is gone, for as long as it awaits a last event.
    Connection(Arc<ConnContext>),
    /// Is told when the interface that has the id's address changes its hardware address.
    Address(EventHandler<()>),
}

pub struct Dispatcher {
    pub device: Arc<Device>,
    pub channel: Arc<EventChannel>,
    pub pool: CallPool,
    /// By [`Id::key`].
    targets: Mutex<FxHashMap<usize, EventTarget>>,
    /// Bound to the device only to keep it open in librdmacm, and to get the event of its removal.
    pin_id: Id,
}

/// What the adapters on one device share. Its threads end when the last of them closes.
pub struct SharedDevice {
    pub dispatcher: Arc<Dispatcher>,
    thread: Option<EventThread>,
}

/// By [`LocalPort::device_key`].
static OPEN_DEVICES: SharedTable<usize, SharedDevice> = SharedTable::new();

impl SharedDevice {
    /// Opens the device of `local`, unless this process has it open already.
    pub fn open(local: &LocalPort) -> Result<Arc<Self>> {
        OPEN_DEVICES.get_or_open(local.device_key, |_| true, || Self::new(local))
    }

    fn new(local: &LocalPort) -> Result<Self> {
        let device = Arc::new(Device::open(&local.device_name)?);
        let dispatcher = Dispatcher::new(&device, local)
            .map_err(Error::lacking(Resource::Device, "open the RDMA device"))?;
        let thread = Some(EventThread::spawn(&device, dispatcher.clone())?);
        Ok(Self { dispatcher, thread })
    }
}

impl Drop for SharedDevice {
    fn drop(&mut self) {
        self.thread = None;
        self.dispatcher.pool.stop();
        self.dispatcher.pin_id.release_device_if_removed();
        // Connections that still await a last event hold the dispatcher, so this breaks a cycle.
        let targets = mem::take(&mut *self.dispatcher.targets.lock());
        let is_closing = |target: &EventTarget| matches!(target, EventTarget::Connection(it) if it.has_closing_qp());
        if targets.values().any(is_closing) {
            // With no thread to spare, they are dropped here.
            let _ = Worker::spawn("daplrs-close", move || drop(targets)).map(Worker::detach);
        }
    }
}

impl Dispatcher {
    fn new(device: &Arc<Device>, local: &LocalPort) -> io::Result<Arc<Self>> {
        let channel = EventChannel::new()?;
        let pin_id = Id::bind(&channel, local.address, ibv_qp_type::IBV_QPT_UD)?;
        let (pool, targets) = Default::default();
        Ok(Arc::new(Self { device: device.clone(), channel, pool, targets, pin_id }))
    }

    pub fn register(&self, id: &Id, target: EventTarget) {
        let _replaced = self.targets.lock().insert(id.key(), target);
    }

    /// Must come before the id is destroyed, since a new id may then get its key.
    pub fn unregister(&self, id: &Id) {
        // Dropped outside the lock: it may hold the last reference to an id.
        let _target = self.targets.lock().remove(&id.key());
    }

    fn deliver(self: &Arc<Self>, key: usize, target: Option<EventTarget>, mut event: CmaEvent) {
        match (event.new_id.take(), target) {
            (Some(id), Some(EventTarget::Listener(handler, tuning))) => {
                handler.notify(Box::new(CmaRequest::new(self, id, event, tuning)));
            }
            // The listener has been dropped.
            (Some(id), _) => CmaRequest::reject_id(&id, &[]),
            (None, Some(EventTarget::Connection(context))) => context.handle(event),
            (None, Some(EventTarget::Address(handler)))
                if event.kind == RDMA_CM_EVENT_ADDR_CHANGE =>
            {
                handler.notify(())
            }
            _ if key == self.pin_id.key() && event.kind == RDMA_CM_EVENT_DEVICE_REMOVAL => {
                self.device.report_fault(
                    "the device is being removed, which waits until the adapter is closed",
                )
            }
            _ => {}
        }
    }
}

impl EventSource for Dispatcher {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    fn dispatch(self: Arc<Self>) {
        while let Some(((key, target), event)) =
            self.channel.fetch(|key| (key, self.targets.lock().get(&key).cloned()))
        {
            // If a QP error caused the disconnect, its asynchronous event must be reported first.
            if event.kind == RDMA_CM_EVENT_DISCONNECTED {
                self.device.async_events.dispatch(&self.device);
            }
            self.deliver(key, target, event);
        }
    }
}
