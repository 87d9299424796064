//! A device's thread, which passes connection and asynchronous events to their objects.
#![forbid(unsafe_code)]

use std::{
    mem,
    net::SocketAddr,
    os::fd::AsFd,
    process,
    sync::{Arc, Weak},
};

use rdma_sys::{rdma_cm_event_type::*, *};

use super::{
    Raw, cm, connection::Connection, device::Device, listener::Request, probe::release_if_removed,
};
use crate::{
    error::Result,
    sys::{Bell, GlobalMutex, Worker, sleep_on},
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
static SERVICES: GlobalMutex<Vec<(u32, usize, Weak<Service>)>> = GlobalMutex::new(Vec::new());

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
        self.device.clock.stop();
        release_if_removed(self.device.context);
        // Connections that waited for a last event. They hold the device.
        let _routes = mem::take(&mut *self.device.routes.lock());
    }
}

fn serve(device: &Arc<Device>, stop: &Bell) {
    loop {
        let [fetched, unfetched] = device.asynchronous.descriptors(device);
        let ready = sleep_on([stop.as_fd(), fetched, unfetched, device.events.as_fd()], None);
        let Ok([stopped, fetched, unfetched, _]) = ready else { continue };
        if stopped {
            return;
        }
        if fetched || unfetched {
            device.asynchronous.pass(device);
        }
        while let Some((route, event)) =
            device.events.fetch(|key| (key, device.routes.lock().get(&key).cloned()))
        {
            // If an error ended the connection, the device says so first and there.
            if event.kind == RDMA_CM_EVENT_DISCONNECTED {
                device.asynchronous.pass(device);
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
        let request = Request::new(id, event, device.is_iwarp);
        if let (_, Some(Route::Listener(observer))) = route {
            observer.notify(request);
        }
    } else if let (_, Some(Route::Connection(connection))) = route {
        connection.handle(event);
    } else if route.0 == device.anchor.key() && event.kind == RDMA_CM_EVENT_DEVICE_REMOVAL {
        device.fail("the device is being removed, which waits until the adapter is closed");
    }
}
