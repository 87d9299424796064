//! A device's asynchronous events.
//!
//! Any thread may fetch them, since one that stops a channel waits for such an event while it holds
//! locks. Only the device's thread passes them on to observers.

use std::{
    ffi::c_void,
    io, mem,
    os::fd::{AsFd, BorrowedFd},
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rdma_sys::{ibv_event_type::*, *};
use rustix_futex_sync::Mutex;

use super::{device::Device, service::Route};
use crate::{error::Result, sys::Bell, transport::SharedQueueEvent};

pub struct Asynchronous {
    fetched: Mutex<Vec<(Option<Route>, Event)>>,
    /// Rings while there are fetched events.
    bell: Bell,
    is_gone: AtomicBool,
}

/// `ibv_async_event` with its type as an integer: newer libraries have types that rdma-sys lacks.
#[repr(C)]
struct Event {
    /// A port's number or an object's address. The object may belong to another user of the context.
    element: usize,
    kind: u32,
}

impl Event {
    fn is(&self, kind: ibv_event_type) -> bool {
        self.kind == kind as u32
    }
}

impl Asynchronous {
    pub fn new() -> Result<Self> {
        Ok(Self { fetched: Mutex::default(), bell: Bell::new()?, is_gone: AtomicBool::new(false) })
    }

    /// One of these is readable when there is something to pass on.
    pub fn descriptors<'a>(&'a self, device: &'a Device) -> [BorrowedFd<'a>; 2] {
        // The descriptor of a device that has been removed is readable for ever.
        let bell = self.bell.as_fd();
        [bell, if self.is_gone.load(Relaxed) { bell } else { device.asynchronous_descriptor() }]
    }

    pub fn fetch(&self, device: &Device) {
        const { assert!(size_of::<Event>() == size_of::<ibv_async_event>()) };
        let mut fetched = self.fetched.lock();
        loop {
            let mut event = Event { element: 0, kind: 0 };
            let raw = ptr::from_mut(&mut event).cast::<c_void>();
            // SAFETY: the layouts are the same, and the descriptor does not block.
            if unsafe { ibv_get_async_event(device.context.get(), raw.cast()) } != 0 {
                let is_gone = io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock;
                return self.is_gone.store(is_gone, Relaxed);
            }
            let route = device.routes.lock().get(&event.element).cloned();
            // SAFETY: the event was fetched above. Its object cannot be destroyed until this.
            unsafe { ibv_ack_async_event(raw.cast()) };
            match route {
                Some(Route::QueuePair(connection)) if event.is(IBV_EVENT_QP_LAST_WQE_REACHED) => {
                    connection
                        .upgrade()
                        .inspect(|it| it.has_left_shared_queue.store(true, Relaxed));
                }
                route => {
                    fetched.push((route, event));
                    self.bell.ring();
                }
            }
        }
    }

    pub fn pass(&self, device: &Device) {
        self.fetch(device);
        let mut fetched = self.fetched.lock();
        let events = mem::take(&mut *fetched);
        if !events.is_empty() {
            self.bell.silence();
        }
        drop(fetched);
        events.into_iter().for_each(|(route, event)| pass_on(device, route, &event));
    }
}

fn pass_on(device: &Device, route: Option<Route>, event: &Event) {
    let is = |kind| event.is(kind);
    match route {
        Some(Route::QueuePair(connection)) => {
            let Some(connection) = connection.upgrade() else { return };
            if is(IBV_EVENT_COMM_EST) {
                connection.data_has_arrived();
            } else if is(IBV_EVENT_QP_FATAL) {
                connection.fail("the device reports a fatal error of the queue pair");
            } else if is(IBV_EVENT_QP_REQ_ERR) {
                connection.fail("the device reports an invalid request");
            } else if is(IBV_EVENT_QP_ACCESS_ERR) {
                connection
                    .fail("the device reports an RDMA access with a wrong key, range or right");
            }
        }
        Some(Route::SharedQueue(observer)) if is(IBV_EVENT_SRQ_LIMIT_REACHED) => {
            observer.notify(SharedQueueEvent::Low);
        }
        Some(Route::SharedQueue(observer)) => observer.notify(SharedQueueEvent::Failed),
        _ if is(IBV_EVENT_DEVICE_FATAL) => device.fail("the device has failed or is gone"),
        _ if is(IBV_EVENT_CQ_ERR) => device.fail("a completion queue has failed"),
        // Connections outlive a short loss of the link, so this is no catastrophe.
        _ if is(IBV_EVENT_PORT_ERR) => {
            log::warn!("port {} of {} is down", event.element as u8, device.name);
        }
        _ => {}
    }
}
