//! A device's thread, which passes connection and asynchronous events to their objects.

use std::{
    ffi::c_void,
    mem,
    net::SocketAddr,
    os::fd::AsFd,
    process, ptr,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use rdma_sys::{ibv_event_type::*, rdma_cm_event_type::*, *};

use super::{Raw, cm, connection::Connection, device::Device, listener::Request};
use crate::{
    error::Result,
    sys::{Bell, Worker, sleep_on},
    transport::{Observer, SharedQueueEvent},
};

/// Who gets the events of one object.
#[derive(Clone)]
pub enum Route {
    Listener(Observer<Request>),
    /// Of an identifier, which the route may keep for a while after its channel is gone.
    Connection(Arc<Connection>),
    QueuePair(Weak<Connection>),
    SharedQueue(Observer<SharedQueueEvent>),
}

pub struct Service {
    pub device: Arc<Device>,
    stop: Arc<Bell>,
    thread: Option<Worker>,
}

/// By process, since a forked child has none of its parent's threads, and by context.
static SERVICES: Mutex<Vec<(u32, usize, Weak<Service>)>> = Mutex::new(Vec::new());

impl Service {
    /// The service of the device that `address` selects, whose context is `context`.
    pub fn of(address: SocketAddr, context: Raw<ibv_context>) -> Result<Arc<Self>> {
        let mut services = SERVICES.lock();
        services
            .retain(|(owner, _, service)| *owner == process::id() && service.strong_count() > 0);
        let running = services.iter().filter(|(_, key, _)| *key == context.key());
        if let Some(service) = running.filter_map(|(.., service)| service.upgrade()).next() {
            return Ok(service);
        }
        let (device, stop) = (Arc::new(Device::open(address)?), Arc::new(Bell::new()?));
        let (its_device, its_stop) = (device.clone(), stop.clone());
        let thread = Worker::spawn("daplrs-verbs", move || serve(&its_device, &its_stop))?;
        let service = Arc::new(Self { device, stop, thread: Some(thread) });
        services.push((process::id(), context.key(), Arc::downgrade(&service)));
        Ok(service)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop.ring();
        self.thread = None;
        self.device.dialer.stop();
        // Connections that waited for a last event. They hold the device.
        let _routes = mem::take(&mut *self.device.routes.lock());
    }
}

fn serve(device: &Arc<Device>, stop: &Bell) {
    let mut is_present = true;
    loop {
        // The descriptor of a device that has been removed is readable for ever.
        let asynchronous = if is_present { device.asynchronous_events() } else { stop.as_fd() };
        let ready = sleep_on([stop.as_fd(), asynchronous, device.events.as_fd()], None);
        let Ok([stopped, has_asynchronous, _]) = ready else { continue };
        if stopped {
            return;
        }
        if has_asynchronous {
            is_present = pass_asynchronous_events(device);
        }
        while let Some((route, event)) =
            device.events.fetch(|key| (key, device.routes.lock().get(&key).cloned()))
        {
            // If an error ended the connection, the device says so first and there.
            if event.kind == RDMA_CM_EVENT_DISCONNECTED && is_present {
                is_present = pass_asynchronous_events(device);
            }
            pass_connection_event(device, route, event);
        }
    }
}

fn pass_connection_event(
    device: &Arc<Device>,
    route: (usize, Option<Route>),
    mut event: cm::Event,
) {
    if let Some(id) = event.request.take() {
        // Dropping a request rejects it.
        let request = Request::new(id, event);
        if let (_, Some(Route::Listener(observer))) = route {
            observer.notify(request);
        }
    } else if let (_, Some(Route::Connection(connection))) = route {
        connection.handle(event);
    } else if route.0 == device.anchor.key() && event.kind == RDMA_CM_EVENT_DEVICE_REMOVAL {
        device.fail("the device is being removed, which waits until the adapter is closed");
    }
}

/// `ibv_async_event` with its type as an integer: newer libraries have types that rdma-sys lacks.
#[repr(C)]
struct AsynchronousEvent {
    element: *mut c_void,
    kind: u32,
}

/// Returns whether the device is still there.
fn pass_asynchronous_events(device: &Device) -> bool {
    const { assert!(size_of::<AsynchronousEvent>() == size_of::<ibv_async_event>()) };
    loop {
        let mut event = AsynchronousEvent { element: ptr::null_mut(), kind: 0 };
        let raw = ptr::from_mut(&mut event).cast();
        // SAFETY: the layouts are the same, and the descriptor does not block.
        if unsafe { ibv_get_async_event(device.context.get(), raw) } != 0 {
            return std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock;
        }
        // The element is only compared, since it may belong to another user of the context.
        let route = device.routes.lock().get(&event.element.addr()).cloned();
        // SAFETY: the event was fetched above. Its object cannot be destroyed until this.
        unsafe { ibv_ack_async_event(ptr::from_mut(&mut event).cast()) };
        pass_asynchronous_event(device, route, &event);
    }
}

fn pass_asynchronous_event(device: &Device, route: Option<Route>, event: &AsynchronousEvent) {
    let is = |kind: ibv_event_type| event.kind == kind as u32;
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
            log::warn!("port {} of {} is down", event.element.addr() as u8, device.name);
        }
        _ => {}
    }
}
