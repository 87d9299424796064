//! The responder's way from a listening socket to a request that the consumer can answer.
#![forbid(unsafe_code)]

use std::{collections::VecDeque, net::SocketAddr, os::fd::AsFd, sync::Arc, time::Instant};

use dat_sys::DAT_RESOURCE_DEVICE;
use rustix::{event::epoll::EventFlags, io::Errno, net::Shutdown};
use rustix_futex_sync::Mutex;

use super::{
    engine::{Engine, Source},
    inbox::{Inbox, Mishap},
    limits::{ACCEPT_PAUSE, HANDSHAKE_PRIORITY, LIMITS, MAX_HANDSHAKES},
    socket::Socket,
    wire::handshake::{Greeting, Role},
};
use crate::{
    error::{Error, Result},
    logging::CONNECTION,
    sys::sleep_on,
    transport::{
        self, Observer,
        place::is_port_taken,
        trailer::{Kind, Trailer},
    },
};

/// Connections accepted in one turn.
const FAIR_SHARE: usize = 64;

pub struct Listener {
    door: Arc<Door>,
    port: u16,
}

struct Door {
    engine: Arc<Engine>,
    token: u32,
    observer: Observer<Request>,
    /// `None` once the listener is dropped.
    state: Mutex<Option<State>>,
}

struct State {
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
    inbox: Inbox,
}

/// Stands for a handshake among the engine's sources.
struct Knock(Arc<Door>, u32);

impl Listener {
    pub(super) fn new(
        engine: &Arc<Engine>,
        address: SocketAddr,
        observer: Observer<Request>,
    ) -> Result<Self> {
        let lacking = Error::lacking(DAT_RESOURCE_DEVICE, "listen");
        let socket = Socket::listening(address).map_err(|error| {
            if is_port_taken(&error.into()) { Error::PORT_TAKEN } else { lacking(error) }
        })?;
        let (port, token) = (socket.local_address().map_err(&lacking)?.port(), engine.new_token());
        let state =
            State { socket, handshakes: VecDeque::new(), paused_until: None, failing: false };
        let door = Door { engine: engine.clone(), token, observer, state: Some(state).into() };
        let listener = Self { door: Arc::new(door), port };
        engine.insert(token, listener.door.clone())?;
        if let Some(state) = listener.door.state.lock().as_mut() {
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
        let door = &self.door;
        let Some(mut state) = door.state.lock().take() else { return };
        state.socket.unwatch(door.engine.control_set());
        state.socket.shut_down(Shutdown::Both);
        for handshake in state.handshakes {
            door.dismiss(handshake, "the listener is gone");
        }
        door.engine.remove(door.token);
    }
}

impl Door {
    fn serve(self: &Arc<Self>, now: Instant) {
        let mut guard = self.state.lock();
        let Some(state) = guard.as_mut() else { return };
        if state.paused_until.is_none_or(|until| until <= now) {
            let flowing = (0..FAIR_SHARE).map_while(|_| self.accept(state, now)).all(|ok| ok);
            let interest = if flowing { EventFlags::IN } else { EventFlags::empty() };
            let watched = state.socket.watch(self.engine.control_set(), self.token, interest);
            state.paused_until = (!flowing || watched.is_err()).then(|| now + ACCEPT_PAUSE);
        }
        self.engine.schedule(self.token, state.paused_until);
    }

    /// Ends the oldest handshake for a newcomer. Says whether it did, or gives `None` if no
    /// newcomer waits.
    fn make_room(&self, state: &mut State, now: Instant) -> Option<bool> {
        if sleep_on([state.socket.as_fd()], Some(now)) == Ok([false]) {
            return None;
        }
        let Some(oldest) = state.take_displaceable(now) else { return Some(false) };
        // Its request may have arrived while this process was stopped.
        if let Some(silent) = self.advance(oldest) {
            self.dismiss(silent, "its MPA request has not come, and a newcomer needs its place");
        }
        Some(true)
    }

    /// Says whether it could take a connection, or gives `None` if none waits.
    fn accept(self: &Arc<Self>, state: &mut State, now: Instant) -> Option<bool> {
        if state.handshakes.len() >= MAX_HANDSHAKES && !self.make_room(state, now)? {
            return Some(false);
        }
        let (socket, peer) = match state.socket.accept() {
            Ok(accepted) => accepted,
            Err(Errno::AGAIN) => return None,
            Err(Errno::CONNABORTED) => return Some(true),
            Err(Errno::MFILE | Errno::NFILE) if self.make_room(state, now)? => return Some(true),
            Err(error) => {
                if !std::mem::replace(&mut state.failing, true) {
                    log::error!("cannot accept a connection, which has to wait: {error}");
                }
                return Some(false);
            }
        };
        state.failing = false;
        let token = self.engine.new_token();
        let handshake = Handshake { token, socket, peer, since: now, inbox: Inbox::default() };
        let Some(mut handshake) = self.advance(handshake) else { return Some(true) };
        if self.engine.insert(token, Arc::new(Knock(self.clone(), token))).is_ok()
            && handshake.socket.watch(self.engine.control_set(), token, EventFlags::IN).is_ok()
        {
            state.handshakes.push_back(handshake);
        } else {
            self.dismiss(handshake, "there is no memory for it");
        }
        Some(true)
    }

    /// Gives the handshake back if it is still unfinished.
    fn advance(&self, mut handshake: Handshake) -> Option<Handshake> {
        match handshake.inbox.read(&handshake.socket, Role::Initiator) {
            Ok(None) => return Some(handshake),
            Ok(Some(greeting)) => {
                let peer = handshake.peer;
                let socket = Mutex::new(Some(self.forget(handshake)));
                let request = Request { offer: Arc::new(Offer { peer, greeting, socket }) };
                let greeting = &request.offer.greeting;
                if greeting.markers {
                    log::warn!("refused {peer}, which asks for MPA markers");
                } else if greeting.private_data.len() > LIMITS.private_data.connect {
                    log::warn!("refused {peer}, whose private data is too long");
                } else {
                    self.engine.notify(&self.observer, request);
                }
            }
            Err(Mishap::Malformed(why)) => self.dismiss(handshake, why),
            Err(Mishap::Deserted | Mishap::Failed(_)) => self.dismiss(handshake, "it hung up"),
        }
        None
    }

    fn forget(&self, mut handshake: Handshake) -> Socket {
        handshake.socket.unwatch(self.engine.control_set());
        self.engine.remove(handshake.token);
        handshake.socket
    }

    /// Anyone can cause this, so it is no warning.
    fn dismiss(&self, handshake: Handshake, why: &str) {
        log::debug!(target: CONNECTION, "dropped the connection from {}: {why}", handshake.peer);
        self.forget(handshake).shut_down(Shutdown::Both);
    }
}

impl State {
    fn take_displaceable(&mut self, now: Instant) -> Option<Handshake> {
        self.handshakes.front().filter(|oldest| oldest.since + HANDSHAKE_PRIORITY <= now)?;
        self.handshakes.pop_front()
    }
}

impl Source for Door {
    fn ready(self: Arc<Self>, _: EventFlags) -> usize {
        self.serve(Instant::now());
        0
    }

    fn expire(self: Arc<Self>, now: Instant) {
        self.serve(now);
    }
}

impl Source for Knock {
    fn ready(self: Arc<Self>, _: EventFlags) -> usize {
        let Self(door, token) = &*self;
        if let Some(state) = door.state.lock().as_mut()
            && let Some(index) = state.handshakes.iter().position(|it| it.token == *token)
            && let Some(unfinished) = state.handshakes.remove(index).and_then(|it| door.advance(it))
        {
            state.handshakes.insert(index, unfinished);
        }
        0
    }
}

pub struct Request {
    pub(super) offer: Arc<Offer>,
}

/// An unanswered request, shared with the channel that is made to answer it. When the last of the
/// two lets go, it is refused.
pub struct Offer {
    pub peer: SocketAddr,
    pub greeting: Greeting,
    socket: Mutex<Option<Socket>>,
}

impl Offer {
    /// Whoever takes the socket owes the answer.
    pub fn take_socket(&self) -> Option<Socket> {
        self.socket.lock().take()
    }

    pub fn local_port(&self) -> u16 {
        let address = self.socket.lock().as_ref().and_then(|socket| socket.local_address().ok());
        address.map_or(0, |address| address.port())
    }

    /// The initiator may send nothing before the reply, so a plain close cannot lose it.
    fn refuse(&self, private_data: &[u8]) {
        if let Some(socket) = self.take_socket() {
            // If this fails, there is nobody left to tell.
            let _ = socket.send(&self.greeting.refusal(private_data).encode(Role::Responder));
            socket.shut_down(Shutdown::Write);
        }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.refuse(&[]);
    }
}

impl transport::Request for Request {
    fn peer(&self) -> SocketAddr {
        self.offer.peer
    }

    fn private_data(&self) -> &[u8] {
        // A peer on an iWARP device may offer `flow=credits`, which this transport does not need.
        Trailer::split(Kind::Offer, &self.offer.greeting.private_data).0
    }

    fn reject(self, private_data: &[u8]) {
        self.offer.refuse(private_data);
    }
}
