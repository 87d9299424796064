//! SrqInner receive queues.
#![forbid(unsafe_code)]

use std::{collections::VecDeque, sync::Arc};

use iwarp::stream::WqeRing;
use rustix::event::epoll::EventFlags;
use rustix_futex_sync::Mutex;

use super::{
    cq::{CqBuffer, Reservation},
    engine::Engine,
};
use crate::{
    error::{Error, Resource, Result},
    transport::{self, EventHandler, QueueCaps, Sge, SrqEvent, srq_room::SrqRoom},
};

#[derive(Clone)]
pub struct Srq(Arc<SrqInner>);

struct SrqInner {
    engine: Arc<Engine>,
    pd: u64,
    handler: EventHandler<SrqEvent>,
    state: Mutex<SrqState>,
}

struct SrqState {
    receives: WqeRing<u64>,
    watermark: u32,
    /// The connections that found no receive, each once, in the order they are served.
    waiting: VecDeque<u32>,
    room: SrqRoom<Reservation>,
}

impl Srq {
    pub(super) fn new(
        engine: Arc<Engine>,
        pd: u64,
        caps: QueueCaps,
        handler: EventHandler<SrqEvent>,
    ) -> Result<Self> {
        let state = SrqState {
            receives: WqeRing::new(caps)?,
            watermark: 0,
            waiting: VecDeque::new(),
            room: SrqRoom::default(),
        };
        Ok(Self(Arc::new(SrqInner { engine, pd, handler, state: Mutex::new(state) })))
    }

    pub(super) fn pd(&self) -> u64 {
        self.0.pd
    }

    pub(super) fn caps(&self) -> QueueCaps {
        self.0.state.lock().receives.caps()
    }

    /// Room in `queue` for all of these receives, shared by the connections that report there.
    pub(super) fn reserve_in(&self, queue: &Arc<CqBuffer>) -> Result<Arc<Reservation>> {
        let mut state = self.0.state.lock();
        let depth = state.receives.caps().depth;
        state
            .room
            .find_or_reserve(|known| Arc::ptr_eq(&known.queue, queue), || queue.reserve(depth))
    }

    /// Moves a receive to a connection's own queue. If there is none, a later post serves it.
    pub(super) fn take_from_srq(&self, token: u32, own: &mut WqeRing<u64>) {
        let mut state = self.0.state.lock();
        if state.receives.hand_to(own).is_none() {
            if !state.waiting.contains(&token) {
                state.waiting.push_back(token);
            }
        } else if state.receives.len() < state.watermark as usize {
            state.watermark = 0;
            drop(state);
            self.0.engine.notify(&self.0.handler, SrqEvent::Low);
        }
    }

    fn next_to_serve(&self) -> Option<u32> {
        let mut state = self.0.state.lock();
        if state.receives.is_empty() { None } else { state.waiting.pop_front() }
    }
}

impl transport::Srq for Srq {
    fn post(&self, id: u64, segments: &[Sge]) -> Result<()> {
        let pushed = self.0.state.lock().receives.push(id, segments);
        pushed.map_err(|_| Error::out_of(Resource::Srq))?;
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
        let SrqState { receives, room, .. } = &mut *self.0.state.lock();
        if depth > receives.caps().depth {
            room.reservations().try_for_each(|it| it.extend(depth))?;
            let mut larger = WqeRing::new(QueueCaps { depth, ..receives.caps() })?;
            while receives.hand_to(&mut larger).is_some() {}
            *receives = larger;
        }
        Ok(())
    }
}
