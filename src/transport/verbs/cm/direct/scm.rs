//! scm's wire: a listening socket for each service point, and a socket for each connection.
//!
//! The sockets have no keepalive. They often cross another network than the data does, and a fault
//! of that network must not end a connection.
#![forbid(unsafe_code)]

use std::{
    collections::{BTreeSet, VecDeque},
    mem::MaybeUninit,
    net::{SocketAddr, SocketAddrV4},
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use dapl_cm::{
    ConnParams, Event,
    scm::{Action, Connection, READ_SIZE},
};
use rustc_hash::FxHashMap;
use rustix::{event::epoll::EventFlags, io::Errno, net::Shutdown};

use super::wire::{Ends, TIMER_TOKEN, Token, Wire};
use crate::{
    config::scm_ucm::scm_interface,
    error::{AddressFault, Error, Resource, Result},
    sys::{Descriptor, TcpSocket, TimerTable, ready_in},
    transport::{
        Address,
        local_addr::{is_port_taken, local_addresses, unusable},
    },
};

/// How many sockets are served in one turn, and how many connections one listener accepts.
const BATCH: usize = 64;
/// How many accepted sockets may be waiting for their REQ.
const MAX_AWAITING_REQ: usize = 1024;
/// How long such a socket keeps its place when a newcomer needs it.
const REQ_PRIORITY: Duration = Duration::from_secs(2);
/// How long a listener leaves connections in the kernel's queue when it has no room for them.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The IPv4 address of the interface that `DAPL_SCM_NETDEV` names. Without that it is the stock
/// provider's choice, which prefers Ethernet to IPoIB, or else the loopback address.
pub fn ia_address(place: &str) -> Result<SocketAddrV4> {
    let of_ipv4 = |(name, address)| Some((name, v4(address)?));
    let mut addresses = local_addresses()?.into_iter().filter_map(of_ipv4);
    let Some(wanted) = scm_interface() else {
        let rank =
            |(name, it): &(String, SocketAddrV4)| (it.ip().is_loopback(), name.contains("ib"));
        let best = addresses.min_by_key(rank).map(|(_, address)| address);
        return best.ok_or_else(|| unusable(place, "cm=scm needs an IPv4 address on this host"));
    };
    addresses.find(|(name, _)| *name == wanted).map(|(_, address)| address).ok_or_else(|| {
        log::error!("DAPL_SCM_NETDEV={wanted:?} is no interface with an IPv4 address");
        Error::InvalidAddress(AddressFault::Unreachable)
    })
}

pub struct ScmWire {
    address: SocketAddrV4,
    epoll: Arc<Descriptor>,
    listeners: FxHashMap<Token, ListenSocket>,
    /// Sockets that [`Wire::allocate`] has made, until their connect.
    allocated: FxHashMap<Token, TcpSocket>,
    links: FxHashMap<Token, Link>,
    /// Oldest first, with the time of the accept.
    awaiting_req: BTreeSet<(Instant, Token)>,
    /// The deadlines of links, and the ends of listeners' pauses.
    timers: TimerTable<Token>,
    events: VecDeque<(Token, Event)>,
    last_token: Token,
}

struct ListenSocket {
    socket: TcpSocket,
    port: u16,
    /// The last accept failed, and the log has said so.
    is_failing: bool,
}

/// A connection's state machine with its socket.
struct Link {
    machine: Connection,
    socket: TcpSocket,
    peer: SocketAddr,
    local_port: u16,
    is_dialing: bool,
    has_dialed: bool,
    /// Until the REQ has come.
    accepted_at: Option<Instant>,
}

impl ScmWire {
    pub fn new(address: SocketAddrV4, epoll: &Arc<Descriptor>) -> Self {
        Self {
            address,
            epoll: epoll.clone(),
            listeners: FxHashMap::default(),
            allocated: FxHashMap::default(),
            links: FxHashMap::default(),
            awaiting_req: BTreeSet::new(),
            timers: TimerTable::default(),
            events: VecDeque::new(),
            last_token: TIMER_TOKEN,
        }
    }

    fn new_token(&mut self) -> Token {
        loop {
            self.last_token = self.last_token.wrapping_add(1);
            let token = &self.last_token;
            let is_used = self.links.contains_key(token)
                || self.allocated.contains_key(token)
                || self.listeners.contains_key(token);
            if *token != TIMER_TOKEN && !is_used {
                return *token;
            }
        }
    }

    /// Gives a link its input, and then does what its state machine asks.
    fn drive(&mut self, token: Token, input: impl FnOnce(&mut Link)) {
        let Some(link) = self.links.get_mut(&token) else { return };
        input(link);
        let (epoll, mut is_closed, mut has_reported) = (self.epoll.as_fd(), false, false);
        while let Some(action) = link.machine.poll_action() {
            let outcome = match action {
                Action::Dial => link.dial(epoll, token),
                // The socket's buffer is empty, or holds only our earlier messages.
                Action::Send(bytes) => match link.socket.send(&bytes) {
                    Ok(count) if count < bytes.len() => Err(Errno::NOBUFS),
                    sent => sent.map(drop),
                },
                Action::Close => {
                    is_closed = true;
                    Ok(())
                }
                Action::Report(event) => {
                    has_reported = true;
                    self.events.push_back((token, event));
                    Ok(())
                }
            };
            if let Err(error) = outcome {
                link.machine.on_error(&error.into());
            }
        }
        if let Some(since) = link.accepted_at.take_if(|_| is_closed || has_reported) {
            self.awaiting_req.remove(&(since, token));
        }
        match link.machine.deadline() {
            Some(deadline) => self.timers.set(token, deadline, ()),
            None => self.timers.cancel(token),
        }
        if is_closed {
            link.socket.unwatch(epoll);
            link.socket.shut_down(Shutdown::Both);
            self.links.remove(&token);
        }
    }

    fn serve(&mut self, token: Token, now: Instant) {
        if self.listeners.contains_key(&token) {
            return self.accept_connections(token, now);
        }
        let epoll = self.epoll.clone();
        self.drive(token, |link| {
            if let Err(error) = link.serve(&epoll, token) {
                link.machine.on_error(&error.into());
            }
        });
    }

    fn accept_connections(&mut self, listener: Token, now: Instant) {
        let mut is_blocked = false;
        for turn in 0..BATCH {
            // Only in the first turn is a connection known to be waiting.
            let mut make_room = |it: &mut Self| {
                let has_room = turn == 0 && it.drop_oldest_without_req(now);
                is_blocked = turn == 0 && !has_room;
                has_room
            };
            if self.awaiting_req.len() >= MAX_AWAITING_REQ && !make_room(self) {
                break;
            }
            let Some(ListenSocket { socket, port, is_failing }) = self.listeners.get_mut(&listener)
            else {
                return;
            };
            match socket.accept() {
                Ok((socket, peer)) => {
                    let local = SocketAddrV4::new(*self.address.ip(), *port);
                    *is_failing = false;
                    self.add_passive(socket, local, peer, now);
                }
                Err(Errno::AGAIN) => break,
                Err(Errno::CONNABORTED) => {}
                Err(error) => {
                    if turn == 0 && !std::mem::replace(is_failing, true) {
                        log::error!("cannot accept a connection, which has to wait: {error}");
                    }
                    if !make_room(self) {
                        break;
                    }
                }
            }
        }
        self.set_accepting(listener, !is_blocked, now);
    }

    fn set_accepting(&mut self, listener: Token, is_accepting: bool, now: Instant) {
        let Some(ListenSocket { socket, .. }) = self.listeners.get_mut(&listener) else { return };
        let interest = if is_accepting { EventFlags::IN } else { EventFlags::empty() };
        if socket.watch(self.epoll.as_fd(), listener, interest).is_err() || !is_accepting {
            self.timers.set(listener, now + ACCEPT_PAUSE, ());
        }
    }

    /// Returns whether one socket less is now waiting for its REQ.
    fn drop_oldest_without_req(&mut self, now: Instant) -> bool {
        let oldest = self.awaiting_req.first().filter(|(since, _)| *since + REQ_PRIORITY <= now);
        let Some(&(since, token)) = oldest else { return false };
        // Its REQ may have arrived while this process was stopped.
        self.serve(token, now);
        if self.awaiting_req.contains(&(since, token)) {
            self.close(token);
        }
        true
    }

    fn add_passive(
        &mut self,
        socket: TcpSocket,
        local: SocketAddrV4,
        peer: SocketAddr,
        now: Instant,
    ) {
        let (token, machine) = (self.new_token(), Connection::passive(local, now));
        let (local_port, accepted_at) = (local.port(), Some(now));
        self.links
            .insert(token, Link { local_port, accepted_at, ..Link::new(machine, socket, peer) });
        self.awaiting_req.insert((now, token));
        self.serve(token, now);
    }
}

impl Link {
    fn new(machine: Connection, socket: TcpSocket, peer: SocketAddr) -> Self {
        Self {
            machine,
            socket,
            peer,
            local_port: 0,
            is_dialing: false,
            has_dialed: false,
            accepted_at: None,
        }
    }

    fn dial(&mut self, epoll: impl AsFd, token: Token) -> Result<(), Errno> {
        if std::mem::replace(&mut self.has_dialed, true) {
            self.socket.reset();
        }
        self.socket.connect(self.peer)?;
        (self.local_port, self.is_dialing) = (self.socket.local_address()?.port(), true);
        self.socket.watch(epoll.as_fd(), token, EventFlags::OUT)
    }

    fn serve(&mut self, epoll: impl AsFd, token: Token) -> Result<(), Errno> {
        if self.is_dialing {
            self.socket.take_error()?;
            self.is_dialing = false;
            self.machine.on_connected(v4(self.socket.local_address()?).ok_or(Errno::AFNOSUPPORT)?);
            // The peer says nothing until it has our REQ.
            return self.socket.watch(epoll.as_fd(), token, EventFlags::IN);
        }
        self.socket.watch(epoll.as_fd(), token, EventFlags::IN)?;
        let mut bytes = [0; READ_SIZE];
        match self.socket.receive(&mut bytes) {
            Ok(0) => self.machine.on_eof(),
            Ok(count) => self.machine.on_bytes(&bytes[..count]),
            Err(Errno::AGAIN) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Wire for ScmWire {
    fn address(&self) -> Address {
        Address::Ip(self.address.into())
    }

    fn listen(&mut self, port: u16) -> Result<u16> {
        let (token, address) = (self.new_token(), SocketAddr::from((*self.address.ip(), port)));
        let listen = || -> Result<_, Errno> {
            let mut socket = TcpSocket::new(address)?;
            socket.listen(address)?;
            let port = socket.local_address()?.port();
            socket.watch(self.epoll.as_fd(), token, EventFlags::IN)?;
            Ok(ListenSocket { socket, port, is_failing: false })
        };
        let listener = listen().map_err(|error| match is_port_taken(&error.into()) {
            true => Error::QualifierInUse,
            false => Error::lacking(Resource::Device, "listen")(error),
        })?;
        Ok(self.listeners.entry(token).or_insert(listener).port)
    }

    fn stop_listening(&mut self, port: u16) {
        self.listeners.retain(|&token, listener| {
            if listener.port == port {
                listener.socket.unwatch(self.epoll.as_fd());
                listener.socket.shut_down(Shutdown::Both);
                self.timers.cancel(token);
            }
            listener.port != port
        });
    }

    fn allocate(&mut self) -> Result<Token> {
        let socket = TcpSocket::new(self.address.into())
            .map_err(Error::lacking(Resource::Qp, "create a socket"))?;
        let token = self.new_token();
        self.allocated.insert(token, socket);
        Ok(token)
    }

    fn connect(&mut self, token: Token, peer: Address, own: ConnParams) {
        let (Some(socket), Some(peer)) = (self.allocated.remove(&token), peer.socket_address())
        else {
            return self.events.push_back((token, Event::Refused));
        };
        self.links.insert(token, Link::new(Connection::active(own), socket, peer));
        self.drive(token, |_| {});
    }

    fn accept(&mut self, token: Token, own: ConnParams) {
        self.drive(token, |link| link.machine.accept(own, Instant::now()));
    }

    fn reject(&mut self, token: Token, private_data: &[u8]) {
        self.drive(token, |link| link.machine.reject(private_data));
    }

    fn confirm(&mut self, token: Token) {
        self.drive(token, |link| link.machine.confirm());
    }

    fn close(&mut self, token: Token) {
        self.allocated.remove(&token);
        self.drive(token, |link| link.machine.close());
    }

    fn ends(&self, token: Token) -> Option<Ends> {
        let link = self.links.get(&token)?;
        Some(Ends { peer: link.peer.into(), local_port: link.local_port })
    }

    fn progress(&mut self) {
        let (mut room, now) = ([MaybeUninit::uninit(); BATCH], Instant::now());
        for ready in ready_in(self.epoll.clone(), &mut room, Some(Duration::ZERO)) {
            self.serve({ ready.data }.u64() as Token, now);
        }
        while let Some((token, ())) = self.timers.pop_expired(now) {
            self.set_accepting(token, true, now);
            // What the peer has sent may have waited while this process was stopped.
            if self.links.contains_key(&token) {
                self.serve(token, now);
                self.drive(token, |link| link.machine.on_timeout(now));
            }
        }
    }

    fn deadline(&self) -> Option<Instant> {
        if self.events.is_empty() { self.timers.next_deadline() } else { Some(Instant::now()) }
    }

    fn poll_event(&mut self) -> Option<(Token, Event)> {
        self.events.pop_front()
    }
}

fn v4(address: SocketAddr) -> Option<SocketAddrV4> {
    if let SocketAddr::V4(address) = address { Some(address) } else { None }
}
