//! The responder's side of the MPA exchange: it accepts sockets and reads their requests.
#![forbid(unsafe_code)]

use std::{collections::VecDeque, net::SocketAddr, os::fd::AsFd, sync::Arc, time::Instant};

use iwarp::mpa::{MpaFrame, Role};
use rustix::{event::epoll::EventFlags, io::Errno, net::Shutdown};
use rustix_futex_sync::Mutex;

use super::{
    engine::{Engine, Source},
    limits::{ACCEPT_PAUSE, HANDSHAKE_PRIORITY, LIMITS, MAX_HANDSHAKES},
    mpa_reader::{HandshakeError, MpaReader},
    socket::Socket,
};
use crate::{
    error::{Error, Resource, Result},
    logging::CONNECTION,
    sys::sleep_on,
    transport::{
        self, Address, EventHandler,
        local_addr::is_port_taken,
        reject_prefix,
        trailer::{Kind, Trailer},
    },
};

/// Connections accepted in one turn.
const CALLS_PER_TURN: usize = 64;

pub struct Listener {
    shared: Arc<ListenSocket>,
    port: u16,
}

struct ListenSocket {
    engine: Arc<Engine>,
    token: u32,
    handler: EventHandler<ConnRequest>,
    /// `None` once the listener is dropped.
    state: Mutex<Option<Listening>>,
}

struct Listening {
    socket: Socket,
    /// Oldest first.
    handshakes: VecDeque<Handshake>,
    paused_until: Option<Instant>,
    /// The last accept failed, and the log has said so.
    failing: bool,
}

/// A connection whose MPA request has not arrived yet. Its initiator may only be stopped, so it has
/// no time limit, and is dropped only to make room.
struct Handshake {
    token: u32,
    socket: Socket,
    peer: SocketAddr,
    since: Instant,
    reader: MpaReader,
}

/// Stands for a handshake among the engine's sources.
struct HandshakeSource(Arc<ListenSocket>, u32);

/// The result of one attempt to take a connection from the kernel's queue.
#[derive(PartialEq, Eq)]
enum Accept {
    /// Another attempt may follow at once.
    Continue,
    QueueEmpty,
    /// A connection waits, and there is no room or no descriptor for it.
    Blocked,
}

impl Listener {
    pub(super) fn new(
        engine: &Arc<Engine>,
        address: SocketAddr,
        handler: EventHandler<ConnRequest>,
    ) -> Result<Self> {
        let lacking = Error::lacking(Resource::Device, "listen");
        let socket = Socket::listening(address).map_err(|error| {
            if is_port_taken(&error.into()) { Error::QualifierInUse } else { lacking(error) }
        })?;
        let (port, token) = (socket.local_address().map_err(&lacking)?.port(), engine.new_token());
        let state =
            Listening { socket, handshakes: VecDeque::new(), paused_until: None, failing: false };
        let shared =
            ListenSocket { engine: engine.clone(), token, handler, state: Some(state).into() };
        let listener = Self { shared: Arc::new(shared), port };
        engine.insert(token, listener.shared.clone())?;
        if let Some(state) = listener.shared.state.lock().as_mut() {
            state.socket.watch(engine.control_set(), token, EventFlags::IN).map_err(lacking)?;
        }
        Ok(listener)
    }
}

impl transport::Listener for Listener {
    fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let shared = &self.shared;
        let Some(mut state) = shared.state.lock().take() else { return };
        state.socket.unwatch(shared.engine.control_set());
        state.socket.shut_down(Shutdown::Both);
        for handshake in state.handshakes {
            shared.drop_handshake(handshake, "the listener is gone");
        }
        shared.engine.remove(shared.token);
    }
}

impl ListenSocket {
    fn serve(self: &Arc<Self>, now: Instant) {
        let mut guard = self.state.lock();
        let Some(state) = guard.as_mut() else { return };
        if state.paused_until.is_none_or(|until| until <= now) {
            let mut attempts = (0..CALLS_PER_TURN).map(|_| self.accept(state, now));
            let is_blocked = attempts.find(|it| *it != Accept::Continue) == Some(Accept::Blocked);
            let interest = if is_blocked { EventFlags::empty() } else { EventFlags::IN };
            let watched = state.socket.watch(self.engine.control_set(), self.token, interest);
            state.paused_until = (is_blocked || watched.is_err()).then(|| now + ACCEPT_PAUSE);
        }
        self.engine.schedule(self.token, state.paused_until);
    }

    /// Ends the oldest handshake, if a new connection waits and that one has had its time.
    fn make_room(&self, state: &mut Listening, now: Instant) -> Accept {
        if sleep_on([state.socket.as_fd()], Some(now)) == Ok([false]) {
            return Accept::QueueEmpty;
        }
        let Some(oldest) = state.take_oldest_if_late(now) else { return Accept::Blocked };
        // Its request may have arrived while this process was stopped.
        if let Some(silent) = self.advance(oldest) {
            self.drop_handshake(
                silent,
                "its MPA request has not come, and a newcomer needs its place",
            );
        }
        Accept::Continue
    }

    fn accept(self: &Arc<Self>, state: &mut Listening, now: Instant) -> Accept {
        if state.handshakes.len() >= MAX_HANDSHAKES {
            return self.make_room(state, now);
        }
        let (socket, peer) = match state.socket.accept() {
            Ok(accepted) => accepted,
            Err(Errno::AGAIN) => return Accept::QueueEmpty,
            Err(Errno::CONNABORTED) => return Accept::Continue,
            Err(error) => {
                let lacks_descriptor = matches!(error, Errno::MFILE | Errno::NFILE);
                let next =
                    if lacks_descriptor { self.make_room(state, now) } else { Accept::Blocked };
                if next == Accept::Blocked && !std::mem::replace(&mut state.failing, true) {
                    log::error!("cannot accept a connection, which has to wait: {error}");
                }
                return next;
            }
        };
        state.failing = false;
        let token = self.engine.new_token();
        let handshake = Handshake { token, socket, peer, since: now, reader: MpaReader::default() };
        let Some(mut handshake) = self.advance(handshake) else { return Accept::Continue };
        if self.engine.insert(token, Arc::new(HandshakeSource(self.clone(), token))).is_ok()
            && handshake.socket.watch(self.engine.control_set(), token, EventFlags::IN).is_ok()
        {
            state.handshakes.push_back(handshake);
        } else {
            self.drop_handshake(handshake, "there is no memory for it");
        }
        Accept::Continue
    }

    /// Gives the handshake back if it is still unfinished.
    fn advance(&self, mut handshake: Handshake) -> Option<Handshake> {
        match handshake.reader.read(&handshake.socket, Role::Initiator) {
            Ok(None) => return Some(handshake),
            Ok(Some(mpa_frame)) => {
                let peer = handshake.peer;
                let socket = Mutex::new(Some(self.detach(handshake)));
                let request =
                    ConnRequest { pending: Arc::new(PendingRequest { peer, mpa_frame, socket }) };
                let mpa_frame = &request.pending.mpa_frame;
                if mpa_frame.markers {
                    log::warn!("refused {peer}, which asks for MPA markers");
                } else if mpa_frame.private_data.len() > LIMITS.private_data.connect {
                    log::warn!("refused {peer}, whose private data is too long");
                } else {
                    self.engine.notify(&self.handler, request);
                }
            }
            Err(HandshakeError::Malformed(why)) => self.drop_handshake(handshake, why),
            Err(HandshakeError::PeerClosed | HandshakeError::Failed(_)) => {
                self.drop_handshake(handshake, "it hung up")
            }
        }
        None
    }

    fn detach(&self, mut handshake: Handshake) -> Socket {
        handshake.socket.unwatch(self.engine.control_set());
        self.engine.remove(handshake.token);
        handshake.socket
    }

    /// Any host can cause this, so it is not logged as a warning.
    fn drop_handshake(&self, handshake: Handshake, why: &str) {
        log::debug!(target: CONNECTION, "dropped the connection from {}: {why}", handshake.peer);
        self.detach(handshake).shut_down(Shutdown::Both);
    }
}

impl Listening {
    fn take_oldest_if_late(&mut self, now: Instant) -> Option<Handshake> {
        self.handshakes.front().filter(|oldest| oldest.since + HANDSHAKE_PRIORITY <= now)?;
        self.handshakes.pop_front()
    }
}

impl Source for ListenSocket {
    fn ready(self: Arc<Self>, _: EventFlags) -> usize {
        self.serve(Instant::now());
        0
    }

    fn expire(self: Arc<Self>, now: Instant) {
        self.serve(now);
    }
}

impl Source for HandshakeSource {
    fn ready(self: Arc<Self>, _: EventFlags) -> usize {
        let Self(shared, token) = &*self;
        if let Some(state) = shared.state.lock().as_mut()
            && let Some(index) = state.handshakes.iter().position(|it| it.token == *token)
            && let Some(unfinished) =
                state.handshakes.remove(index).and_then(|it| shared.advance(it))
        {
            state.handshakes.insert(index, unfinished);
        }
        0
    }
}

pub struct ConnRequest {
    pub(super) pending: Arc<PendingRequest>,
}

/// An unanswered request, shared with the QP that is made to accept it. It is rejected when
/// both have dropped it.
pub struct PendingRequest {
    pub peer: SocketAddr,
    pub mpa_frame: MpaFrame,
    socket: Mutex<Option<Socket>>,
}

impl PendingRequest {
    /// Whoever takes the socket must send the MPA reply.
    pub fn take_socket(&self) -> Option<Socket> {
        self.socket.lock().take()
    }

    pub fn local_port(&self) -> u16 {
        let address = self.socket.lock().as_ref().and_then(|socket| socket.local_address().ok());
        address.map_or(0, |address| address.port())
    }

    /// The initiator may send nothing before the reply, so a plain close cannot lose it.
    fn reject(&self, private_data: &[u8]) {
        if let Some(socket) = self.take_socket() {
            // If this fails, there is nobody left to tell.
            let _ = socket.send(&self.mpa_frame.rejection(private_data).encode(Role::Responder));
            socket.shut_down(Shutdown::Write);
        }
    }
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        self.reject(&[]);
    }
}

impl transport::ConnRequest for ConnRequest {
    fn peer(&self) -> Address {
        self.pending.peer.into()
    }

    fn private_data(&self) -> &[u8] {
        // A peer on an iWARP device may offer `flow=credits`, which this transport does not need.
        Trailer::split(Kind::Offer, &self.pending.mpa_frame.private_data).0
    }

    fn reject(self, private_data: &[u8]) {
        self.pending.reject(&reject_prefix::prepend(private_data));
    }
}
