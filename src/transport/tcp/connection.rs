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

use iwarp::{
    mpa::{MpaConfig, Negotiated, Role, Rtr},
    stream::{
        BufferPool, End, Step, Stream, StreamIo, WqeRing,
        memory::{Readable, Registrations, Writable},
    },
};
use rustix::{event::epoll::EventFlags, io::Errno, net::Shutdown};
use rustix_futex_sync::{Mutex, RwLockReadGuard};

use super::{
    cq::{Cqe, Reservation},
    dial::{Dial, Next},
    engine::{Engine, Source},
    limits::{PROBE_EVERY, RESPONDER_HOLD, RTR_REPEAT_AFTER},
    linger::linger,
    listener::PendingRequest,
    progress::UnfinishedWrite,
    socket::{Delivery, Socket},
    srq::Srq,
};
use crate::transport::{CmEvent, EventHandler, Outcome};

pub struct Connection {
    pub engine: Arc<Engine>,
    pub token: u32,
    pub requests: Reservation,
    pub receives: Arc<Reservation>,
    pub shared: Option<Srq>,
    pub handler: EventHandler<CmEvent>,
    pub config: MpaConfig,
    pub local_port: AtomicU16,
    pub state: Mutex<ConnectionState>,
}

pub struct ConnectionState {
    pub phase: Phase,
    pub stream: Stream,
}

pub enum Phase {
    /// Made to connect.
    Idle(Socket),
    /// Made to accept.
    Requested(Arc<PendingRequest>),
    /// The socket is in the control set.
    Dialing(Socket, Box<Dial>),
    /// The socket is in the data set.
    Open(Established),
    /// The handler has been told, or will be. Work stays queued until the disconnect.
    Ended,
    Stopped,
}

pub struct Established {
    socket: Socket,
    peer: SocketAddr,
    negotiated: Negotiated,
    /// The handler knows of the connection. Until then nothing is read, so that no completion
    /// comes before the event.
    is_reported: bool,
    timers: Deadlines,
    unfinished_write: Option<UnfinishedWrite>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Deadlines {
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
        state: &mut ConnectionState,
        work: impl FnOnce(&mut Stream, &ConnectionIo<'_>) -> Step<usize>,
    ) -> usize {
        let ConnectionState { phase: Phase::Open(open), stream, .. } = state else { return 0 };
        let io = self.io(Some(&open.socket));
        let moved = work(stream, &io).and_then(|moved| {
            let can_send = stream.has_output() && !stream.wants_writable();
            let sent = if can_send { stream.transmit(&io)? } else { 0 };
            stream.flush_requests_if_closed(&io);
            Ok((moved, sent))
        });
        drop(io);
        let updated = moved.and_then(|(moved, sent)| {
            self.update_interest(open, stream, sent > 0)?;
            Ok(moved + sent)
        });
        updated.unwrap_or_else(|end| {
            self.end(state, &end);
            0
        })
    }

    #[inline]
    fn update_interest(&self, open: &mut Established, stream: &Stream, has_sent: bool) -> Step {
        let mut timers = open.timers;
        if (has_sent || stream.wants_writable()) && timers.delivery.is_none() {
            timers.delivery = Some(Instant::now() + PROBE_EVERY);
        }
        if stream.has_received() {
            timers.first_frame = None;
        }
        if timers != open.timers {
            open.timers = timers;
            self.schedule(timers);
        }
        if stream.is_inside_write() != open.unfinished_write.is_some() {
            open.unfinished_write = stream.is_inside_write().then(|| self.engine.begin_write());
        }
        let mut interest = EventFlags::empty();
        if open.is_reported && !stream.has_read_all() {
            interest = if stream.wants_input() { EventFlags::IN } else { EventFlags::RDHUP };
        }
        interest.set(EventFlags::OUT, stream.wants_writable());
        open.socket.watch(self.engine.data_set(), self.token, interest).map_err(lost)
    }

    fn schedule(&self, timers: Deadlines) {
        let due = [timers.first_frame, timers.delivery];
        self.engine.schedule(self.token, due.into_iter().flatten().min());
    }

    /// A receive has been posted, here or to the SRQ.
    #[inline]
    pub fn resume(&self, state: &mut ConnectionState) -> usize {
        if !state.stream.awaits_receive() {
            return 0;
        }
        self.drive(state, |stream, io| stream.resume(io).map(|()| 0))
    }

    /// Takes the next step towards a connection. An error is for the caller to report.
    pub fn dial(
        self: &Arc<Self>,
        state: &mut ConnectionState,
        now: Instant,
    ) -> Result<(), CmEvent> {
        let Phase::Dialing(socket, dial) = &mut state.phase else { return Ok(()) };
        let (next, set) = (dial.advance(socket, now), self.engine.control_set());
        if let Ok(address) = socket.local_address() {
            self.local_port.store(address.port(), Relaxed);
        }
        let next = match next {
            Next::Await(interest) => match socket.watch(set, self.token, interest) {
                Ok(()) => return Ok(()),
                Err(error) => Err(CmEvent::Broken(format!("cannot watch a socket: {error}"))),
            },
            Next::Pause(until) => {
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
        match self.config.negotiate(&reply) {
            Ok(negotiated) => {
                self.report_established(reply.private_data);
                self.open(state, (socket, dial.peer), negotiated);
            }
            Err(cause) => {
                linger(&self.engine, socket, cause.encode(&[], self.config.crc || reply.crc));
                return Err(CmEvent::Broken(format!("the peer's reply holds {cause}")));
            }
        }
        Ok(())
    }

    /// Queues the event, after which the connection's input is read. The caller holds the
    /// connection's lock from before this until [`Self::open`] has returned.
    pub fn report_established(self: &Arc<Self>, private_data: Vec<u8>) {
        let this = self.clone();
        self.engine.defer(move || {
            this.handler.notify(CmEvent::Established(private_data));
            let mut state = this.state.lock();
            if let Phase::Open(open) = &mut state.phase {
                open.is_reported = true;
            }
            this.drive(&mut state, |_, _| Ok(0));
        });
    }

    /// Starts the stream, once the MPA exchange is over.
    pub fn open(
        &self,
        state: &mut ConnectionState,
        (socket, peer): (Socket, SocketAddr),
        negotiated: Negotiated,
    ) {
        socket.unpace_if_local();
        let timeout = match (negotiated.role, negotiated.rtr) {
            (Role::Initiator, rtr) => (rtr == Some(Rtr::Write)).then_some(RTR_REPEAT_AFTER),
            // The initiator may be stopped for any length of time. Keepalive finds a dead host.
            (Role::Responder, Some(_)) => None,
            (Role::Responder, None) => Some(RESPONDER_HOLD),
        };
        let first_frame = timeout.map(|timeout| Instant::now() + timeout);
        let timers = Deadlines { first_frame, ..Deadlines::default() };
        state.phase = Phase::Open(Established {
            socket,
            peer,
            negotiated,
            is_reported: false,
            timers,
            unfinished_write: None,
        });
        state.stream.start(negotiated);
        self.schedule(timers);
        self.drive(state, |_, _| Ok(0));
    }

    #[cold]
    fn end(&self, state: &mut ConnectionState, end: &End) {
        self.hang_up(state, end, Phase::Ended);
        let event = end.describe().map_or(CmEvent::Closed, CmEvent::Broken);
        self.engine.notify(&self.handler, event);
    }

    /// Gives up the socket, whatever the phase.
    fn hang_up(&self, state: &mut ConnectionState, end: &End, next: Phase) {
        self.engine.schedule(self.token, None);
        match mem::replace(&mut state.phase, next) {
            Phase::Dialing(mut socket, _) => {
                socket.unwatch(self.engine.control_set());
                socket.reset();
            }
            Phase::Open(Established { mut socket, .. }) => {
                socket.unwatch(self.engine.data_set());
                let final_bytes = state.stream.end(end, &self.io(Some(&socket)));
                match end {
                    End::Lost(_) => socket.reset(),
                    _ => linger(&self.engine, socket, final_bytes),
                }
            }
            _ => {}
        }
    }

    pub fn stop(&self, state: &mut ConnectionState) {
        if let (Phase::Open(open), true) = (&state.phase, state.stream.awaits_receive()) {
            log::warn!(
                "disconnecting from {}: discarding its sends that found no receive, and all \
                 behind them",
                open.peer
            );
        }
        self.hang_up(state, &End::Closed, Phase::Stopped);
        state.stream.flush(&self.io(None));
    }

    #[inline]
    fn io<'a>(&'a self, socket: Option<&'a Socket>) -> ConnectionIo<'a> {
        ConnectionIo { connection: self, socket, registrations: self.engine.registrations.read() }
    }

    fn redial(self: &Arc<Self>, state: &mut ConnectionState, now: Instant) {
        if let Err(event) = self.dial(state, now) {
            self.engine.notify(&self.handler, event);
        }
    }

    fn check_timers(open: &mut Established, stream: &mut Stream, now: Instant) {
        let is_due = |timer: &mut Option<Instant>| timer.take_if(|due| *due <= now).is_some();
        if is_due(&mut open.timers.first_frame) {
            match open.negotiated.role {
                Role::Initiator => stream.repeat_rtr(),
                Role::Responder => stream.release_output(),
            }
        }
        if is_due(&mut open.timers.delivery) {
            match open.socket.delivery() {
                Delivery::Acknowledged => {}
                Delivery::Underway => open.timers.delivery = Some(now + PROBE_EVERY),
                Delivery::Unanswered => {
                    // Writes now fail, and reads give what has arrived and then the end.
                    stream.note_error(Errno::TIMEDOUT.raw_os_error());
                    open.socket.shut_down(Shutdown::Both);
                }
            }
        }
    }
}

impl Source for Connection {
    /// With no events, it tries again to take a receive from its SRQ.
    fn ready(self: Arc<Self>, events: EventFlags) -> usize {
        let state = &mut *self.state.lock();
        let open = match &mut state.phase {
            Phase::Open(_) if events.is_empty() => return self.resume(state),
            Phase::Open(open) => open,
            _ => {
                self.redial(state, Instant::now());
                return 0;
            }
        };
        let has_hung_up = events.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
        if has_hung_up {
            state.stream.note_hang_up();
        }
        let readable = open.is_reported && (has_hung_up || events.contains(EventFlags::IN));
        let writable = has_hung_up || events.contains(EventFlags::OUT);
        self.drive(state, |stream, io| {
            let received = if readable { stream.receive(io)? } else { 0 };
            Ok(received
                + if writable && stream.wants_writable() { stream.transmit(io)? } else { 0 })
        })
    }

    fn expire(self: Arc<Self>, now: Instant) {
        let state = &mut *self.state.lock();
        if matches!(&state.phase, Phase::Open(open) if open.is_reported) {
            // What has arrived counts, even if this process was not running to see it.
            self.drive(state, |stream, io| stream.receive(io));
        }
        let Phase::Open(open) = &mut state.phase else { return self.redial(state, now) };
        Self::check_timers(open, &mut state.stream, now);
        self.schedule(open.timers);
        self.drive(state, |_, _| Ok(0));
    }
}

#[cold]
fn lost(error: Errno) -> Box<End> {
    End::lost(error.into())
}

/// The I/O of a connection's stream. While it exists, no key can be revoked.
pub struct ConnectionIo<'a> {
    connection: &'a Connection,
    socket: Option<&'a Socket>,
    registrations: RwLockReadGuard<'a, Registrations>,
}

impl StreamIo for ConnectionIo<'_> {
    fn registrations(&self) -> &Registrations {
        &self.registrations
    }

    fn pool(&self) -> &BufferPool {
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

    fn take_from_srq(&self, receives: &mut WqeRing<u64>) {
        if let Some(shared) = &self.connection.shared {
            shared.take_from_srq(self.connection.token, receives);
        }
    }

    #[inline]
    fn request_done(&self, id: u64, outcome: Outcome) {
        let entry = Cqe { id, outcome, length: 0, qp_num: self.connection.token };
        self.connection.requests.queue.push(entry, false);
    }

    #[inline]
    fn receive_done(&self, id: u64, outcome: Outcome, length: u32, solicited: bool) {
        let entry = Cqe { id, outcome, length, qp_num: self.connection.token };
        self.connection.receives.queue.push(entry, solicited);
    }
}
