//! A stream joined to its socket, its completion queues and its timers.
//!
//! One lock guards all of a connection. Whoever holds it does the work: a consumer's thread in a
//! post, a poll or a wait, or the provider thread.
#![forbid(unsafe_code)]

use std::{
    io, mem,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
    time::Instant,
};

use rustix::{event::epoll::EventFlags, io::Errno, net::Shutdown};
use rustix_futex_sync::{Mutex, RwLockReadGuard};

use super::{
    burst::{Burst, SMALL},
    completions::{Entry, Promise},
    dial::{Dial, Next},
    engine::{Engine, Source},
    limits::{PROBE_EVERY, READY_AGAIN, RESPONDER_HOLD},
    linger::linger,
    listener::Offer,
    shared_queue::SharedQueue,
    socket::{Delivery, Socket},
    stream::{
        End, Host, Pool, Ring, Step, Stream,
        memory::{Grants, Readable, Writable},
    },
    wire::handshake::{Ready, Role, Terms, Wishes},
};
use crate::transport::{ChannelEvent, Observer, Outcome};

pub struct Connection {
    pub engine: Arc<Engine>,
    pub token: u32,
    pub requests: Promise,
    pub receives: Arc<Promise>,
    pub shared: Option<SharedQueue>,
    pub observer: Observer<ChannelEvent>,
    pub wishes: Wishes,
    pub local_port: AtomicU16,
    pub state: Mutex<State>,
}

pub struct State {
    pub phase: Phase,
    pub stream: Stream,
    pub burst: Burst,
}

pub enum Phase {
    /// Made to connect.
    Idle(Socket),
    /// Made to accept.
    Offered(Arc<Offer>),
    /// The socket is in the control set.
    Dialing(Socket, Box<Dial>),
    /// The socket is in the data set.
    Open(Link),
    /// The observer has been told, or will be. Work stays queued until the stop.
    Ended,
    Stopped,
}

pub struct Link {
    socket: Socket,
    peer: SocketAddr,
    terms: Terms,
    /// The observer knows of the connection. Until then nothing is read, so that no completion
    /// comes before the event.
    announced: bool,
    timers: Timers,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Timers {
    /// When to act if no frame has come yet.
    first_frame: Option<Instant>,
    /// When to ask whether what we wrote is being acknowledged.
    delivery: Option<Instant>,
}

impl Connection {
    /// Runs `work` on an open connection, sends what it made sendable, and brings the socket's
    /// interest and the timers up to date. Gives the bytes moved.
    #[inline]
    pub fn drive(
        &self,
        state: &mut State,
        work: impl FnOnce(&mut Stream, &Surroundings<'_>) -> Step<usize>,
    ) -> usize {
        let State { phase: Phase::Open(link), stream, .. } = state else { return 0 };
        let host = self.surroundings(Some(&link.socket));
        let moved = work(stream, &host).and_then(|moved| {
            let can_send = stream.has_output() && !stream.wants_room();
            let sent = if can_send { stream.transmit(&host)? } else { 0 };
            stream.flush_stranded_requests(&host);
            Ok((moved, sent))
        });
        drop(host);
        let settled = moved.and_then(|(moved, sent)| {
            self.settle(link, stream, sent > 0)?;
            Ok(moved + sent)
        });
        settled.unwrap_or_else(|end| {
            self.end(state, &end);
            0
        })
    }

    #[inline]
    fn settle(&self, link: &mut Link, stream: &Stream, has_sent: bool) -> Step {
        let mut timers = link.timers;
        if (has_sent || stream.wants_room()) && timers.delivery.is_none() {
            timers.delivery = Some(Instant::now() + PROBE_EVERY);
        }
        if stream.has_heard() {
            timers.first_frame = None;
        }
        if timers != link.timers {
            link.timers = timers;
            self.schedule(timers);
        }
        let mut interest = EventFlags::empty();
        if link.announced && !stream.has_read_all() {
            interest = if stream.wants_input() { EventFlags::IN } else { EventFlags::RDHUP };
        }
        interest.set(EventFlags::OUT, stream.wants_room());
        link.socket.watch(self.engine.data_set(), self.token, interest).map_err(lost)
    }

    fn schedule(&self, timers: Timers) {
        let due = [timers.first_frame, timers.delivery];
        self.engine.schedule(self.token, due.into_iter().flatten().min());
    }

    /// A request of `length` bytes has been posted.
    #[inline]
    pub fn submit(&self, state: &mut State, length: u32) {
        if state.stream.wants_room() {
            return state.burst.join();
        }
        let postponed = length <= SMALL && state.burst.postpones(Instant::now());
        if postponed {
            state.stream.postpone();
        }
        self.drive(state, |_, _| Ok(0));
        if !postponed {
            state.burst.written(Instant::now());
        }
    }

    /// A receive has been posted, here or to the shared queue.
    #[inline]
    pub fn resume(&self, state: &mut State) -> usize {
        if !state.stream.is_starved() {
            return 0;
        }
        self.drive(state, |stream, host| stream.resume(host).map(|()| 0))
    }

    /// Takes the next step towards a connection. An error is for the caller to report.
    pub fn dial(self: &Arc<Self>, state: &mut State, now: Instant) -> Result<(), ChannelEvent> {
        let Phase::Dialing(socket, dial) = &mut state.phase else { return Ok(()) };
        let (next, set) = (dial.advance(socket, now), self.engine.control_set());
        if let Ok(address) = socket.local_address() {
            self.local_port.store(address.port(), Relaxed);
        }
        let next = match next {
            Next::Await(interest) => match socket.watch(set, self.token, interest) {
                Ok(()) => return Ok(()),
                Err(error) => Err(ChannelEvent::Broken(format!("cannot watch a socket: {error}"))),
            },
            Next::Rest(until) => {
                socket.unwatch(set);
                self.engine.schedule(self.token, Some(until));
                return Ok(());
            }
            Next::Accepted(reply) => Ok(reply),
            Next::Failed(event) => Err(event),
        };
        socket.unwatch(set);
        let Phase::Dialing(socket, dial) = mem::replace(&mut state.phase, Phase::Ended) else {
            return Ok(());
        };
        let reply = next?;
        match self.wishes.conclude(&reply) {
            Ok(terms) => self.open(state, (socket, dial.peer), terms, reply.private_data),
            Err(cause) => {
                linger(&self.engine, socket, cause.encode(&[], self.wishes.crc || reply.crc));
                return Err(ChannelEvent::Broken(format!("the peer's reply holds {cause}")));
            }
        }
        Ok(())
    }

    /// The MPA exchange is over.
    pub fn open(
        self: &Arc<Self>,
        state: &mut State,
        (socket, peer): (Socket, SocketAddr),
        terms: Terms,
        data: Vec<u8>,
    ) {
        socket.unpace_if_local();
        let patience = match (terms.role, terms.ready) {
            (Role::Initiator, ready) => (ready == Some(Ready::Write)).then_some(READY_AGAIN),
            // The initiator may be stopped for any length of time. Keepalive finds a dead host.
            (Role::Responder, Some(_)) => None,
            (Role::Responder, None) => Some(RESPONDER_HOLD),
        };
        let first_frame = patience.map(|patience| Instant::now() + patience);
        let timers = Timers { first_frame, ..Timers::default() };
        state.phase = Phase::Open(Link { socket, peer, terms, announced: false, timers });
        state.stream.start(terms);
        self.schedule(timers);
        let this = self.clone();
        self.engine.defer(move || {
            this.observer.notify(ChannelEvent::Established(data));
            let mut state = this.state.lock();
            if let Phase::Open(link) = &mut state.phase {
                link.announced = true;
            }
            this.drive(&mut state, |_, _| Ok(0));
        });
        self.drive(state, |_, _| Ok(0));
    }

    #[cold]
    fn end(&self, state: &mut State, end: &End) {
        self.hang_up(state, end, Phase::Ended);
        let event = end.describe().map_or(ChannelEvent::Closed, ChannelEvent::Broken);
        self.engine.notify(&self.observer, event);
    }

    /// Gives up the socket, whatever the phase.
    fn hang_up(&self, state: &mut State, end: &End, next: Phase) {
        self.engine.schedule(self.token, None);
        match mem::replace(&mut state.phase, next) {
            Phase::Dialing(mut socket, _) => {
                socket.unwatch(self.engine.control_set());
                socket.reset();
            }
            Phase::Open(Link { mut socket, .. }) => {
                socket.unwatch(self.engine.data_set());
                let farewell = state.stream.end(end, &self.surroundings(Some(&socket)));
                match end {
                    End::Lost(_) => socket.reset(),
                    _ => linger(&self.engine, socket, farewell),
                }
            }
            _ => {}
        }
    }

    pub fn stop(&self, state: &mut State) {
        if let (Phase::Open(link), true) = (&state.phase, state.stream.is_starved()) {
            log::warn!(
                "disconnecting from {}: discarding its sends that found no receive, and all \
                 behind them",
                link.peer
            );
        }
        self.hang_up(state, &End::Closed, Phase::Stopped);
        state.stream.flush(&self.surroundings(None));
    }

    #[inline]
    fn surroundings<'a>(&'a self, socket: Option<&'a Socket>) -> Surroundings<'a> {
        Surroundings { connection: self, socket, grants: self.engine.grants.read() }
    }

    fn redial(self: &Arc<Self>, state: &mut State, now: Instant) {
        if let Err(event) = self.dial(state, now) {
            self.engine.notify(&self.observer, event);
        }
    }

    fn check_timers(link: &mut Link, stream: &mut Stream, now: Instant) {
        let is_due = |timer: &mut Option<Instant>| timer.take_if(|due| *due <= now).is_some();
        if is_due(&mut link.timers.first_frame) {
            match link.terms.role {
                Role::Initiator => stream.repeat_ready(),
                Role::Responder => stream.release_output(),
            }
        }
        if is_due(&mut link.timers.delivery) {
            match link.socket.delivery() {
                Delivery::Acknowledged => {}
                Delivery::Underway => link.timers.delivery = Some(now + PROBE_EVERY),
                Delivery::Unanswered => {
                    // Writes now fail, and reads give what has arrived and then the end.
                    stream.note_error(Errno::TIMEDOUT.raw_os_error());
                    link.socket.shut_down(Shutdown::Both);
                }
            }
        }
    }
}

impl Source for Connection {
    /// With no events, it tries again to draw on its shared queue.
    fn ready(self: Arc<Self>, events: EventFlags) -> usize {
        let state = &mut *self.state.lock();
        let link = match &mut state.phase {
            Phase::Open(_) if events.is_empty() => return self.resume(state),
            Phase::Open(link) => link,
            _ => {
                self.redial(state, Instant::now());
                return 0;
            }
        };
        let trouble = events.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
        if trouble {
            state.stream.note_hang_up();
        }
        let readable = link.announced && (trouble || events.contains(EventFlags::IN));
        let writable = trouble || events.contains(EventFlags::OUT);
        self.drive(state, |stream, host| {
            let received = if readable { stream.receive(host)? } else { 0 };
            Ok(received + if writable && stream.wants_room() { stream.transmit(host)? } else { 0 })
        })
    }

    fn expire(self: Arc<Self>, now: Instant) {
        let state = &mut *self.state.lock();
        if matches!(&state.phase, Phase::Open(link) if link.announced) {
            // What has arrived counts, even if this process was not running to see it.
            self.drive(state, |stream, host| stream.receive(host));
        }
        let Phase::Open(link) = &mut state.phase else { return self.redial(state, now) };
        Self::check_timers(link, &mut state.stream, now);
        self.schedule(link.timers);
        self.drive(state, |_, _| Ok(0));
    }
}

#[cold]
fn lost(error: Errno) -> Box<End> {
    End::lost(error.into())
}

/// A connection as its stream sees it. While it exists, no key can be revoked.
pub struct Surroundings<'a> {
    connection: &'a Connection,
    socket: Option<&'a Socket>,
    grants: RwLockReadGuard<'a, Grants>,
}

impl Host for Surroundings<'_> {
    fn grants(&self) -> &Grants {
        &self.grants
    }

    fn pool(&self) -> &Pool {
        &self.connection.engine.pool
    }

    #[inline]
    fn read(&self, pieces: &[Writable<'_>]) -> io::Result<usize> {
        self.socket.ok_or(Errno::NOTCONN)?.read(pieces)
    }

    #[inline]
    fn write(&self, pieces: &[Readable<'_>]) -> io::Result<usize> {
        self.socket.ok_or(Errno::NOTCONN)?.write(pieces)
    }

    fn draw(&self, receives: &mut Ring<u64>) {
        if let Some(shared) = &self.connection.shared {
            shared.draw(self.connection.token, receives);
        }
    }

    #[inline]
    fn note_message(&self) {
        self.connection.engine.stays.count_message();
    }

    #[inline]
    fn request_done(&self, id: u64, outcome: Outcome) {
        let entry = Entry { id, outcome, length: 0, channel: self.connection.token };
        self.connection.requests.queue.push(entry, false);
    }

    #[inline]
    fn receive_done(&self, id: u64, outcome: Outcome, length: u32, solicited: bool) {
        let entry = Entry { id, outcome, length, channel: self.connection.token };
        self.connection.receives.queue.push(entry, solicited);
    }
}
