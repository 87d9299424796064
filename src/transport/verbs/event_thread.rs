//! The thread that dispatches a device's asynchronous events, and its connection manager's.
#![forbid(unsafe_code)]

use std::{
    os::fd::{AsFd, BorrowedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::device::Device;
use crate::{
    error::Result,
    sys::{EventFd, Worker, sleep_on},
};

/// A connection manager's events on one device.
pub trait EventSource: Send + Sync {
    /// Readable while there are events.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Handles every event that is waiting, and does not block.
    fn dispatch(self: Arc<Self>);
}

/// Dropping it ends the thread, and the device's timer thread too.
pub struct EventThread {
    device: Arc<Device>,
    stop: Arc<EventFd>,
    worker: Option<Worker>,
}

impl EventThread {
    pub fn spawn(device: &Arc<Device>, source: Arc<dyn EventSource>) -> Result<Self> {
        let stop = Arc::new(EventFd::new()?);
        let (its_device, its_stop) = (device.clone(), stop.clone());
        let worker = Worker::spawn("daplrs-verbs", move || run(&its_device, &source, &its_stop))?;
        Ok(Self { device: device.clone(), stop, worker: Some(worker) })
    }
}

impl Drop for EventThread {
    fn drop(&mut self) {
        self.stop.set();
        self.worker = None;
        self.device.timer.stop();
    }
}

fn run(device: &Device, source: &Arc<dyn EventSource>, stop: &EventFd) {
    loop {
        let [fetched, unfetched] = device.async_events.descriptors(device);
        let ready = sleep_on([stop.as_fd(), fetched, unfetched, source.descriptor()], None);
        let Ok([stopped, fetched, unfetched, _]) = ready else { continue };
        if stopped {
            return;
        }
        // A panic is logged by the hook, and the device's other connections still need this thread.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            if fetched || unfetched {
                device.async_events.dispatch(device);
            }
            source.clone().dispatch();
        }));
    }
}
