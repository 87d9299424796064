//! The model: what a consumer knows of its objects, and which events that allows.

use std::{collections::VecDeque, ops::Range, time::Duration};

use support::*;

use super::note;
use crate::{outstanding::Outstanding, random::Random};

/// Of both queues of every endpoint.
pub const DEPTH: usize = 6;
pub const LONGEST: usize = 6000;
/// More than an endpoint can have in use, since the model never overfills a queue by more than one.
const SLOTS: u64 = 16;
/// Every message is a part of these first bytes of a host's memory.
pub const SOURCE: usize = 2 * LONGEST;
pub const ENDS: usize = 6;
/// After the source, an endpoint has slots for receives, slots for reads, and one for writes.
const AREA: usize = (2 * SLOTS as usize + 1) * LONGEST;

pub struct Host {
    pub ia: Ia,
    pub listener: Listener,
    /// Each takes every stream but connection requests.
    pub evds: [Evd; 2],
    /// The software events that each holds.
    pub software: [VecDeque<usize>; 2],
    pub memory: Buffer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Unconnected,
    /// Its request has reached the other host.
    Asking(Cr),
    /// An answer or a disconnect has been given, and an event must follow.
    Connecting,
    Connected,
    Disconnected,
}

#[derive(Debug)]
pub enum Work {
    Plain(usize),
    /// With where the bytes go, and where in the source they come from.
    Read(usize, Range<usize>),
}

/// An endpoint. Those with even numbers are on the first host.
pub struct End {
    pub ep: Ep,
    /// Which of its host's EVDs takes its events.
    pub evd: usize,
    pub phase: Phase,
    pub peer: Option<usize>,
    /// Something has happened that ends the connection, so work may fail and an event is due.
    pub doomed: bool,
    /// We have disconnected it.
    pub leaving: bool,
    /// On iWARP, a server may send only once it has heard from its client.
    pub may_speak: bool,
    /// The events that it may end with.
    pub endings: Vec<DAT_EVENT_NUMBER>,
    pub requests: Outstanding<Work>,
    /// With where each puts its bytes.
    pub receives: Outstanding<usize>,
    /// What the peer has sent to it, and has not arrived.
    pub incoming: VecDeque<Range<usize>>,
    pub posts: [u64; 2],
}

/// Set in the cookies of receives.
pub const RECEIVE: u64 = 1 << 63;

pub struct World {
    pub random: Random,
    pub hosts: [Host; 2],
    pub ends: [Option<End>; ENDS],
    /// An endpoint that was freed a few steps ago.
    pub freed: Option<Ep>,
    source: Vec<u8>,
    /// Connections made, and operations that succeeded and that failed.
    totals: [u64; 3],
}

impl Host {
    fn open(pages: u64, source: &[u8]) -> Self {
        let ia = Ia::open();
        let streams = DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_SOFTWARE_FLAG;
        let memory = ia.register(pages, MEMORY, DAT_MEM_PRIV_ALL_FLAG).unwrap();
        memory.put(0, source);
        let evds = [(); 2].map(|()| ia.evd(256, streams));
        Self { listener: ia.listen(), evds, software: Default::default(), memory, ia }
    }
}

const MEMORY: usize = SOURCE + ENDS / 2 * AREA;

/// Where an endpoint's receive (0) or read (1) with this number, or any write to it (2), goes.
pub fn slot(end: usize, kind: u64, number: u64) -> usize {
    SOURCE + end / 2 * AREA + (kind * SLOTS + number % SLOTS) as usize * LONGEST
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let source = random.bytes(SOURCE);
        let hosts = [(); 2].map(|()| Host::open(map_pages(None, MEMORY), &source));
        Self { random, hosts, ends: Default::default(), freed: None, source, totals: [0; 3] }
    }

    /// Every event that is due must come, and then no other.
    pub fn finish(mut self) -> [u64; 3] {
        self.settle();
        (0..ENDS).for_each(|end| self.free(end));
        for host in self.hosts {
            host.ia.async_evd.is_drained();
            host.listener.evd.is_drained();
            host.evds.into_iter().for_each(|evd| ok!(dat_evd_free(*evd)));
            ok!(dat_psp_free(*host.listener.psp));
            ok!(dat_evd_free(*host.listener.evd));
            ok!(dat_lmr_free(*host.memory.lmr));
            ok!(dat_pz_free(*host.ia.pz));
            host.ia.close(DAT_CLOSE_GRACEFUL_FLAG).ok();
            // SAFETY: the pages were mapped for this host, which ends here.
            assert_eq!(unsafe { libc::munmap(host.memory.address as _, MEMORY) }, 0);
        }
        self.totals
    }

    pub fn end(&mut self, end: usize) -> &mut End {
        self.ends[end].as_mut().unwrap()
    }

    /// The connection of this endpoint is ending, for it and for its peer.
    pub fn doom(&mut self, end: usize) {
        for end in [Some(end), self.end(end).peer].into_iter().flatten() {
            self.end(end).doomed = true;
        }
    }

    /// Takes back a request, whose client is giving up, so that it holds nothing.
    pub fn abandon_request(&mut self, end: usize) {
        if let Phase::Asking(request) = self.end(end).phase {
            request.reject(&[]).ok();
            self.end(end).phase = Phase::Connecting;
        }
    }

    pub fn free(&mut self, index: usize) {
        let Some(End { ep, evd, .. }) = self.ends[index] else { return };
        ok!(dat_ep_free(*ep));
        let was_connected = self.end(index).phase != Phase::Unconnected;
        if was_connected {
            self.doom(index);
            self.end(index).leaving = true;
            self.abandon_request(index);
        }
        self.drain(index % 2, evd);
        if was_connected {
            self.close_the_books(index);
        }
        (self.ends[index], self.freed) = (None, Some(ep));
    }

    /// Closes an adapter abruptly, with whatever it has, and opens another.
    pub fn reopen(&mut self, host: usize) {
        self.hosts[host].ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
        for index in 0..ENDS {
            let Some(End { phase, ep, .. }) = self.ends[index] else { continue };
            if index % 2 == host {
                self.doom(index);
                self.part(index);
                self.abandon_request(index);
                (self.ends[index], self.freed) = (None, Some(ep));
            } else if matches!(phase, Phase::Asking(_)) {
                let end = self.end(index);
                (end.phase, end.doomed) = (Phase::Connecting, true);
                end.endings = vec![DAT_CONNECTION_EVENT_NON_PEER_REJECTED];
            }
        }
        self.hosts[host] = Host::open(self.hosts[host].memory.address, &self.source);
    }

    /// The endpoint has ended and its EVD has been drained, so it may be owed nothing.
    pub fn close_the_books(&mut self, index: usize) {
        self.part(index);
        let end = self.end(index);
        assert_eq!(end.phase, Phase::Disconnected, "endpoint {index} has no last event");
        end.requests.close();
        end.receives.close();
        end.incoming.clear();
    }

    fn part(&mut self, index: usize) {
        if let Some(peer) = self.end(index).peer.take() {
            self.end(peer).peer = None;
        }
    }

    pub fn drain(&mut self, host: usize, evd: usize) {
        while self.take(host, evd, None) {}
        assert!(self.hosts[host].software[evd].is_empty(), "a software event is lost");
    }

    /// Waits for every event that is due.
    pub fn settle(&mut self) {
        (0..ENDS).for_each(|index| self.await_dues(index));
        (0..4).for_each(|evd| self.drain(evd / 2, evd % 2));
    }

    pub fn await_dues(&mut self, index: usize) {
        while let Some(end) = self.ends[index].as_ref().filter(|end| end.is_owed_an_event()) {
            let evd = end.evd;
            assert!(self.take(index % 2, evd, Some(TIMEOUT)), "endpoint {index} waits in vain");
        }
    }

    /// Books an event, if one comes. With no timeout it dequeues.
    pub fn take(&mut self, host: usize, index: usize, timeout: Option<Duration>) -> bool {
        let evd = self.hosts[host].evds[index];
        let event = match timeout.map_or_else(|| evd.dequeue(), |time| evd.wait(time, 1).0) {
            Ok(event) => event,
            Err(status) => {
                let empty = if timeout.is_some() { DAT_TIMEOUT_EXPIRED } else { DAT_QUEUE_EMPTY };
                assert_eq!(status.kind(), empty);
                return false;
            }
        };
        assert_eq!(event.evd_handle, *evd);
        let ep = match event.event_number {
            DAT_SOFTWARE_EVENT => {
                let posted = self.hosts[host].software[index].pop_front();
                assert_eq!(posted, Some(event.software().pointer as usize));
                return true;
            }
            DAT_DTO_COMPLETION_EVENT => event.dto().ep_handle,
            _ => event.connection().ep_handle,
        };
        let is_its = |end: &End| *end.ep == ep && end.evd == index;
        let mut ours = (host..ENDS).step_by(2);
        let end = ours.find(|&end| self.ends[end].as_ref().is_some_and(is_its));
        let end = end.unwrap_or_else(|| panic!("{event:?} is for no endpoint of this EVD"));
        note(format!("  {end} gets {event:?}"));
        match event.event_number {
            DAT_DTO_COMPLETION_EVENT => self.complete(end, &event),
            number => self.change_phase(end, number),
        }
        true
    }

    fn change_phase(&mut self, index: usize, number: DAT_EVENT_NUMBER) {
        let end = self.end(index);
        if number == DAT_CONNECTION_EVENT_ESTABLISHED {
            assert_eq!(end.phase, Phase::Connecting);
            end.phase = Phase::Connected;
            self.totals[0] += index as u64 % 2;
            return;
        }
        assert!(matches!(end.phase, Phase::Connecting | Phase::Connected), "a second last event");
        assert!(end.doomed, "a healthy connection ends");
        let is_ours = end.leaving && number == DAT_CONNECTION_EVENT_DISCONNECTED;
        assert!(is_ours || end.endings.contains(&number), "wanted one of {:x?}", end.endings);
        end.phase = Phase::Disconnected;
    }

    fn complete(&mut self, index: usize, event: &Event) {
        let (memory, status) = (self.hosts[index % 2].memory, event.dto().status);
        let end = self.ends[index].as_mut().unwrap();
        self.totals[1 + usize::from(status != DAT_DTO_SUCCESS)] += 1;
        assert!(status == DAT_DTO_SUCCESS || end.doomed, "work fails on a healthy connection");
        assert!(end.phase != Phase::Disconnected || status == DAT_DTO_ERR_FLUSHED);
        let length = event.dto().transfered_length as usize;
        let placed = if event.cookie() & RECEIVE != 0 {
            let slot = end.receives.complete(event);
            end.may_speak |= slot.is_some();
            slot.map(|slot| (slot, end.incoming.pop_front().expect("a message that nobody sent")))
        } else {
            match end.requests.complete(event) {
                Some(Work::Read(slot, content)) => Some((slot, content)),
                Some(Work::Plain(posted)) => return assert_eq!(length, posted),
                None => None,
            }
        };
        if let Some((slot, content)) = placed {
            assert_eq!(length, content.len());
            memory.holds(slot, &self.source[content]);
        }
    }
}

impl End {
    fn is_owed_an_event(&self) -> bool {
        match self.phase {
            Phase::Unconnected | Phase::Asking(_) => false,
            Phase::Connecting => true,
            Phase::Connected => {
                self.doomed || self.requests.expects_an_event() || !self.incoming.is_empty()
            }
            Phase::Disconnected => self.requests.expects_an_event() || self.receives.len() > 0,
        }
    }
}
