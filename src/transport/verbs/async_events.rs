//! A device's asynchronous events.
//!
//! Any thread may fetch them, because a thread that disconnects a QP looks for that QP's
//! `IBV_EVENT_QP_LAST_WQE_REACHED`. That thread holds locks, so only the event thread calls handlers.

use std::{
    ffi::c_void,
    io, mem,
    os::fd::{AsFd, BorrowedFd},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rdma_sys::{ibv_event_type::*, *};
use rustc_hash::FxHashMap;
use rustix_futex_sync::Mutex;

use super::device::Device;
use crate::{
    error::Result,
    sys::EventFd,
    transport::{EventHandler, SrqEvent},
};

pub struct AsyncEvents {
    /// By the address of the QP or SRQ.
    targets: Mutex<FxHashMap<usize, AsyncTarget>>,
    /// Acknowledged, and not yet dispatched.
    fetched: Mutex<Vec<(Option<AsyncTarget>, AsyncEvent)>>,
    /// Readable while `fetched` is not empty.
    eventfd: EventFd,
    is_device_gone: AtomicBool,
    /// Whether `IBV_EVENT_QP_LAST_WQE_REACHED` has ever come, and whether a wait for it has ever
    /// been in vain. Some drivers have SRQs and never raise it.
    has_raised_last_wqe: AtomicBool,
    has_missed_last_wqe: AtomicBool,
}

/// What gets the asynchronous events of one object.
#[derive(Clone)]
pub enum AsyncTarget {
    Qp { handler: EventHandler<QpEvent>, last_wqe_reached: Arc<AtomicBool> },
    Srq(EventHandler<SrqEvent>),
}

#[derive(Clone, Copy, Debug)]
pub enum QpEvent {
    /// A message has arrived before the connection manager has reported the connection.
    CommEstablished,
    /// The QP has entered the error state. Says why, for the log.
    Error(&'static str),
}

/// `ibv_async_event` with its type as an integer: newer libraries have types that rdma-sys lacks.
#[repr(C)]
struct AsyncEvent {
    /// A port's number or an object's address.
    element: usize,
    kind: u32,
}

impl AsyncEvent {
    fn is(&self, kind: ibv_event_type) -> bool {
        self.kind == kind as u32
    }
}

impl AsyncEvents {
    pub fn new() -> Result<Self> {
        Ok(Self {
            targets: Mutex::default(),
            fetched: Mutex::default(),
            eventfd: EventFd::new()?,
            is_device_gone: AtomicBool::new(false),
            has_raised_last_wqe: AtomicBool::new(false),
            has_missed_last_wqe: AtomicBool::new(false),
        })
    }

    pub fn register(&self, key: usize, target: AsyncTarget) {
        let _replaced = self.targets.lock().insert(key, target);
    }

    /// Must come before the object is destroyed, since a new one may then get its address.
    pub fn unregister(&self, key: usize) {
        // Dropped outside the lock, because dropping a handler may destroy other objects.
        let _target = self.targets.lock().remove(&key);
    }

    /// Readable for events that have been fetched, and for those that have not.
    pub fn descriptors<'a>(&'a self, device: &'a Device) -> [BorrowedFd<'a>; 2] {
        // The descriptor of a device that has been removed is readable for ever.
        let eventfd = self.eventfd.as_fd();
        [
            eventfd,
            if self.is_device_gone.load(Relaxed) { eventfd } else { device.context.async_fd() },
        ]
    }

    /// Reads and acknowledges the waiting events, and calls no handler.
    pub fn fetch(&self, device: &Device) {
        const { assert!(size_of::<AsyncEvent>() == size_of::<ibv_async_event>()) };
        let mut fetched = self.fetched.lock();
        loop {
            let mut event = AsyncEvent { element: 0, kind: 0 };
            let raw = ptr::from_mut(&mut event).cast::<c_void>();
            // SAFETY: the layouts are the same, and the descriptor does not block.
            if unsafe { ibv_get_async_event(device.context.raw(), raw.cast()) } != 0 {
                let is_device_gone = io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock;
                self.is_device_gone.store(is_device_gone, Relaxed);
                return;
            }
            let target = self.targets.lock().get(&event.element).cloned();
            // SAFETY: the event was fetched above, and its object cannot be destroyed before this
            // call.
            unsafe { ibv_ack_async_event(raw.cast()) };
            match target {
                Some(AsyncTarget::Qp { last_wqe_reached, .. })
                    if event.is(IBV_EVENT_QP_LAST_WQE_REACHED) =>
                {
                    self.has_raised_last_wqe.store(true, Relaxed);
                    last_wqe_reached.store(true, Relaxed);
                }
                target => {
                    fetched.push((target, event));
                    self.eventfd.set();
                }
            }
        }
    }

    pub fn may_raise_last_wqe(&self) -> bool {
        self.has_raised_last_wqe.load(Relaxed) || !self.has_missed_last_wqe.load(Relaxed)
    }

    pub fn note_missed_last_wqe(&self) {
        self.has_missed_last_wqe.store(true, Relaxed);
    }

    /// Queues an `IBV_EVENT_COMM_EST` for the QP with this key. The device itself raises that only for
    /// a QP in RTR, and rdma_cm moves a QP on to RTS before it accepts.
    pub fn raise_comm_established(&self, key: usize) {
        let mut fetched = self.fetched.lock();
        let target = self.targets.lock().get(&key).cloned();
        fetched.push((target, AsyncEvent { element: key, kind: IBV_EVENT_COMM_EST as u32 }));
        self.eventfd.set();
    }

    /// Only for the event thread.
    pub fn dispatch(&self, device: &Device) {
        self.fetch(device);
        let mut fetched = self.fetched.lock();
        let events = mem::take(&mut *fetched);
        if !events.is_empty() {
            self.eventfd.clear();
        }
        drop(fetched);
        for (target, event) in events {
            deliver(device, target, &event);
        }
    }
}

fn deliver(device: &Device, target: Option<AsyncTarget>, event: &AsyncEvent) {
    let is = |kind| event.is(kind);
    match target {
        Some(AsyncTarget::Qp { handler, .. }) => {
            if is(IBV_EVENT_COMM_EST) {
                handler.notify(QpEvent::CommEstablished);
            } else if is(IBV_EVENT_QP_FATAL) {
                handler
                    .notify(QpEvent::Error("the device reports a fatal error of the queue pair"));
            } else if is(IBV_EVENT_QP_REQ_ERR) {
                handler.notify(QpEvent::Error("the device reports an invalid request"));
            } else if is(IBV_EVENT_QP_ACCESS_ERR) {
                handler.notify(QpEvent::Error(
                    "the device reports an RDMA access with a wrong key, range or right",
                ));
            }
        }
        Some(AsyncTarget::Srq(handler)) if is(IBV_EVENT_SRQ_LIMIT_REACHED) => {
            handler.notify(SrqEvent::Low);
        }
        Some(AsyncTarget::Srq(handler)) => handler.notify(SrqEvent::Failed),
        _ if is(IBV_EVENT_DEVICE_FATAL) => device.report_fault("the device has failed or is gone"),
        _ if is(IBV_EVENT_CQ_ERR) => device.report_fault("a completion queue has failed"),
        // Connections survive a short loss of the link, so this is not a fault of the device.
        _ if is(IBV_EVENT_PORT_ERR) => {
            log::warn!("port {} of {} is down", event.element as u8, device.name);
        }
        _ => {}
    }
}
