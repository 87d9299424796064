//! Receives that many connections draw on.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use dat_sys::DAT_RESOURCE_SRQ;
use rustix::event::epoll::EventFlags;
use rustix_futex_sync::Mutex;

use super::{
    completions::{Promise, Queue},
    engine::Engine,
    stream::Ring,
};
use crate::{
    error::{Error, Result},
    transport::{self, Observer, QueueShape, Segment, SharedQueueEvent},
};

#[derive(Clone)]
pub struct SharedQueue(Arc<Shared>);

struct Shared {
    engine: Arc<Engine>,
    zone: u64,
    observer: Observer<SharedQueueEvent>,
    state: Mutex<State>,
}

struct State {
    receives: Ring<u64>,
    watermark: u32,
    /// The connections that found no receive, each once, in the order they are served.
    starved: VecDeque<u32>,
    /// Its room in each completion queue that its connections report to.
    promises: Vec<Weak<Promise>>,
}

impl SharedQueue {
    pub(super) fn new(
        engine: Arc<Engine>,
        zone: u64,
        shape: QueueShape,
        observer: Observer<SharedQueueEvent>,
    ) -> Result<Self> {
        let state = State {
            receives: Ring::new(shape)?,
            watermark: 0,
            starved: VecDeque::new(),
            promises: Vec::new(),
        };
        Ok(Self(Arc::new(Shared { engine, zone, observer, state: Mutex::new(state) })))
    }

    pub(super) fn zone(&self) -> u64 {
        self.0.zone
    }

    pub(super) fn shape(&self) -> QueueShape {
        self.0.state.lock().receives.shape()
    }

    /// Room in `queue` for all of these receives, shared by the connections that report there.
    pub(super) fn promise(&self, queue: &Arc<Queue>) -> Result<Arc<Promise>> {
        let mut state = self.0.state.lock();
        state.promises.retain(|promise| promise.strong_count() > 0);
        let mut made = state.promises.iter().filter_map(Weak::upgrade);
        if let Some(promise) = made.find(|promise| Arc::ptr_eq(&promise.queue, queue)) {
            return Ok(promise);
        }
        let promise = Arc::new(queue.promise(state.receives.shape().depth)?);
        state.promises.push(Arc::downgrade(&promise));
        Ok(promise)
    }

    /// Moves a receive to a connection's own queue. If there is none, a later post serves it.
    pub(super) fn draw(&self, token: u32, own: &mut Ring<u64>) {
        let mut state = self.0.state.lock();
        if !state.receives.hand_to(own) {
            if !state.starved.contains(&token) {
                state.starved.push_back(token);
            }
        } else if state.receives.len() < state.watermark as usize {
            state.watermark = 0;
            drop(state);
            self.0.engine.notify(&self.0.observer, SharedQueueEvent::Low);
        }
    }

    fn next_to_serve(&self) -> Option<u32> {
        let mut state = self.0.state.lock();
        if state.receives.is_empty() { None } else { state.starved.pop_front() }
    }
}

impl transport::SharedQueue for SharedQueue {
    fn post(&self, id: u64, segments: &[Segment]) -> Result<()> {
        let pushed = self.0.state.lock().receives.push(id, segments);
        pushed.ok_or(Error::resources(DAT_RESOURCE_SRQ))?;
        while let Some(token) = self.next_to_serve() {
            self.0.engine.serve(token, EventFlags::empty());
        }
        Ok(())
    }

    fn arm(&self, watermark: u32) -> Result<()> {
        self.0.state.lock().watermark = watermark;
        Ok(())
    }

    fn reserve(&self, depth: u32) -> Result<()> {
        let State { receives, promises, .. } = &mut *self.0.state.lock();
        if depth > receives.shape().depth {
            promises.iter().filter_map(Weak::upgrade).try_for_each(|it| it.raise(depth))?;
            let mut larger = Ring::new(QueueShape { depth, ..receives.shape() })?;
            while receives.hand_to(&mut larger) {}
            *receives = larger;
        }
        Ok(())
    }
}
