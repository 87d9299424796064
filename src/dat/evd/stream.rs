//! An endpoint's link to the EVD that takes the completions of one of its queues.
#![forbid(unsafe_code)]

use std::sync::{Arc, Weak};

use dat_sys::*;

use super::Evd;
use crate::{
    dat::{
        ep::Ep,
        event::Event,
        object::{FREED, Used},
        ring::Ring,
        srq::Srq,
    },
    error::{Error, Result, ensure},
    transport::Transport,
};

/// Who decides which completions of a stream wake a sleeper.
#[derive(Clone, Copy)]
enum Mode {
    /// The waiter, by its threshold.
    Threshold,
    /// The poster, with `DAT_COMPLETION_UNSIGNALLED_FLAG`.
    Poster,
    /// The peer, with `DAT_COMPLETION_SOLICITED_WAIT_FLAG`.
    Peer,
}

/// How many streams of each mode feed an EVD.
#[derive(Default)]
pub struct Streams([usize; 3]);

impl Streams {
    fn has(&self, mode: Mode) -> bool {
        self.0[mode as usize] > 0
    }

    /// With any other stream on the EVD, every completion must wake us.
    pub fn solicited_only(&self) -> bool {
        self.has(Mode::Peer) && !self.has(Mode::Poster) && !self.has(Mode::Threshold)
    }

    pub fn check_threshold(&self, threshold: usize) -> Result<()> {
        let refuse = |mode, why| ensure(threshold == 1 || !self.has(mode), Error::state(why));
        refuse(Mode::Poster, DAT_INVALID_STATE_EVD_CONFIG_NOTIFY)?;
        refuse(Mode::Peer, DAT_INVALID_STATE_EVD_CONFIG_SOLICITED)
    }

    pub fn configuration(&self) -> DAT_EVD_STATE {
        let modes = [
            (Mode::Poster, DAT_EVD_STATE_CONFIG_NOTIFY),
            (Mode::Peer, DAT_EVD_STATE_CONFIG_SOLICITED),
            (Mode::Threshold, DAT_EVD_STATE_CONFIG_THRESHOLD),
        ];
        modes.into_iter().find(|&(mode, _)| self.has(mode)).map_or(0, |(_, state)| state)
    }
}

pub struct Stream<T: Transport> {
    pub evd: Used<Evd<T>>,
    mode: Mode,
}

impl<T: Transport> Stream<T> {
    /// `flags` are the endpoint's completion flags for this queue.
    pub fn new(evd: Arc<Evd<T>>, flags: DAT_COMPLETION_FLAGS) -> Result<Self> {
        let mode = match flags {
            _ if flags & DAT_COMPLETION_UNSIGNALLED_FLAG != 0 => Mode::Poster,
            _ if flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG != 0 => Mode::Peer,
            _ => Mode::Threshold,
        };
        let evd = Used::new(evd)?;
        evd.lock().change_streams(|streams| streams.0[mode as usize] += 1);
        Ok(Self { evd, mode })
    }

    pub fn discards(&self) -> bool {
        self.evd.lock().discards
    }

    pub fn completions(&self) -> Result<Arc<T::Completions>> {
        self.evd.lock().reaper.source().cloned().ok_or(FREED)
    }

    /// Makes the ring of a new channel's queue, whose completions the EVD then recognises.
    pub fn open_ring(&self, depth: u32, has_hidden: bool, ep: &Ep<T>) -> Result<Arc<Ring<T>>> {
        let mut queue = self.evd.lock();
        let more = (queue.length + depth) as usize;
        queue.make_room(more)?;
        let ring = queue.reaper.admit(|tag| Ring::new(tag, depth, has_hidden, ep))?;
        queue.promised += depth as usize;
        Ok(ring)
    }

    /// Once the ring's channel is gone: reports what the transport did, then flushes the rest.
    pub fn close_ring(&self, ring: &Ring<T>, was_flushed: bool) {
        let queue = &mut *self.evd.lock();
        queue.collect();
        queue.reaper.flush(ring, was_flushed, &mut queue.backlog);
        queue.dismiss(ring);
    }

    /// For a channel that never started: its work goes back to the endpoint, with no event.
    pub fn abandon_ring(&self, ring: &Ring<T>) {
        self.evd.lock().dismiss(ring);
    }

    /// Receives from `srq` that complete on this channel are the endpoint's.
    pub fn open_shared(&self, channel: u32, srq: Arc<Srq<T>>, ep: Weak<Ep<T>>) {
        self.evd.lock().reaper.shared.insert(channel, (srq, ep));
    }

    /// Once the channel is gone. By then another may have got its number.
    pub fn close_shared(&self, channel: u32, ep: &Weak<Ep<T>>) {
        let mut queue = self.evd.lock();
        queue.collect();
        if queue.reaper.shared.get(&channel).is_some_and(|(_, owner)| owner.ptr_eq(ep)) {
            queue.reaper.shared.remove(&channel);
        }
    }

    /// Queues the flush of an operation that never reached a channel.
    pub fn flush(&self, event: Event) {
        self.evd.lock().push(event, true);
    }

    /// For a post after the connection's end. A consumer that goes on posting and never dequeues is
    /// stopped `depth` events past the EVD's length.
    pub fn flush_post(&self, event: Event, depth: u32) -> Result<()> {
        let mut queue = self.evd.lock();
        ensure(queue.len() < (queue.length + depth) as usize, Error::resources(DAT_RESOURCE_TEVD))?;
        queue.make_room(1)?;
        queue.push(event, true);
        Ok(())
    }
}

impl<T: Transport> Drop for Stream<T> {
    fn drop(&mut self) {
        self.evd.lock().change_streams(|streams| streams.0[self.mode as usize] -= 1);
    }
}
