//! scm: each connection has a TCP connection of its own, which it keeps for its life.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddrV4,
    time::{Duration, Instant},
};

use crate::{
    ConnParams, Event, MAX_PRIVATE_DATA, QpAddress, QpType,
    message::{HEADER, Malformed, Message, Op, Party, VERSION, decode_start},
};

/// What is added to a connection qualifier, modulo 65536, to give the TCP port.
pub const PORT_OFFSET: u16 = 1000;
/// No message is longer, so one read of this many bytes shows whether a message has a surplus.
pub const READ_SIZE: usize = HEADER + MAX_PRIVATE_DATA + 8;
/// How long a passive side waits for the REQ, and later for the RTU. Neither involves the peer's
/// consumer, so only a peer that is stopped or is no scm client takes this long.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a TCP connection is tried, if it is refused or is reset before the REP.
const DIALS: u8 = 5;
const DISCONNECT_WORD: [u8; 4] = [0, 0, 0xde, 0xad];
/// Linux's `AF_INET`.
const INET_FAMILY: u16 = 2;

/// What the owner of a [`Connection`] must do, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start a TCP connection to the peer, in place of any earlier one.
    Dial,
    /// Write these bytes with one call: the stock provider takes a short read for a failure.
    Send(Vec<u8>),
    /// Close the socket. Nothing but a report follows.
    Close,
    Report(Event),
}

pub struct Connection {
    state: State,
    /// The socket's own address, which a REQ and a REP carry.
    local: Option<SocketAddrV4>,
    /// The part of a message that has arrived.
    received: Vec<u8>,
    actions: VecDeque<Action>,
}

enum State {
    Dialing {
        request: ConnParams,
        dials: u8,
    },
    AwaitingRep {
        request: ConnParams,
        dials: u8,
    },
    /// The owner has the REP, and has yet to confirm.
    Replied(QpType),
    AwaitingReq {
        deadline: Instant,
    },
    /// The owner has the REQ, and has yet to answer.
    Pending(Box<Message>),
    AwaitingRtu {
        deadline: Instant,
        qp_type: QpType,
    },
    Connected,
    Finished,
}

impl Connection {
    pub fn active(request: ConnParams) -> Self {
        let (state, actions) = (State::Dialing { request, dials: 1 }, [Action::Dial].into());
        Self { state, local: None, received: Vec::new(), actions }
    }

    /// For a socket that a listener has accepted.
    pub fn passive(local: SocketAddrV4, now: Instant) -> Self {
        let state = State::AwaitingReq { deadline: now + PEER_TIMEOUT };
        Self { state, local: Some(local), received: Vec::new(), actions: VecDeque::new() }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When [`Self::on_timeout`] is due. The active side has none: its consumer sets the limit.
    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::AwaitingReq { deadline } | State::AwaitingRtu { deadline, .. } => Some(deadline),
            _ => None,
        }
    }

    /// The TCP connection of the last [`Action::Dial`] is open.
    pub fn on_connected(&mut self, local: SocketAddrV4) {
        if let State::Dialing { request, dials } = &self.state {
            let (request, dials) = (request.clone(), *dials);
            self.local = Some(local);
            self.send(VERSION, Op::Req, request.clone());
            self.state = State::AwaitingRep { request, dials };
        }
    }

    pub fn on_bytes(&mut self, bytes: &[u8]) {
        self.received.extend(bytes);
        match self.state {
            State::AwaitingReq { .. } => self.read_request(),
            State::AwaitingRep { .. } => self.read_reply(),
            State::AwaitingRtu { qp_type, .. } => self.read_rtu(qp_type),
            // The peer has nothing to say in these states but that it is leaving.
            _ => self.on_eof(),
        }
    }

    pub fn on_eof(&mut self) {
        match self.state {
            State::Finished => self.received.clear(),
            State::AwaitingReq { .. } => self.finish(None),
            State::Connected => {
                self.actions.push_back(Action::Send(DISCONNECT_WORD.into()));
                self.finish(Some(Event::Closed));
            }
            _ => self.finish(Some(Event::Refused)),
        }
    }

    /// A connect, a read or a write has failed.
    pub fn on_error(&mut self, error: &io::Error) {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset};
        let (State::Dialing { request, dials } | State::AwaitingRep { request, dials }) =
            &self.state
        else {
            return self.on_eof();
        };
        if !matches!(error.kind(), ConnectionRefused | ConnectionReset | BrokenPipe) {
            self.finish(Some(Event::Unreachable(error.to_string())));
        } else if *dials < DIALS && self.received.is_empty() {
            self.state = State::Dialing { request: request.clone(), dials: dials + 1 };
            self.actions.push_back(Action::Dial);
        } else {
            self.finish(Some(Event::Refused));
        }
    }

    pub fn on_timeout(&mut self, now: Instant) {
        match self.state {
            State::AwaitingReq { deadline } if deadline <= now => self.finish(None),
            State::AwaitingRtu { deadline, .. } if deadline <= now => {
                let why = format!("no RTU came within {} s", PEER_TIMEOUT.as_secs());
                self.finish(Some(Event::Unreachable(why)));
            }
            _ => {}
        }
    }

    /// Answers [`Event::Request`], once the queue pair is in RTS.
    pub fn accept(&mut self, reply: ConnParams, now: Instant) {
        if let State::Pending(request) = &self.state {
            let (version, qp_type) = (request.version.min(VERSION), reply.qp_type);
            self.send(version, Op::Rep, reply);
            self.state = State::AwaitingRtu { deadline: now + PEER_TIMEOUT, qp_type };
        }
    }

    /// Answers [`Event::Request`] for the consumer.
    pub fn reject(&mut self, private_data: &[u8]) {
        self.send_reject(Op::ConsumerReject, private_data);
    }

    /// Answers [`Event::Reply`], once the queue pair is in RTS.
    pub fn confirm(&mut self) {
        if let State::Replied(qp_type) = self.state {
            let rtu = [VERSION, Op::Rtu as u16].map(u16::to_be_bytes).concat();
            self.actions.push_back(Action::Send(rtu));
            self.establish(qp_type);
        }
    }

    /// Ends the connection or the attempt, in any state.
    pub fn close(&mut self) {
        match self.state {
            State::Finished => {}
            State::Pending(_) => self.send_reject(Op::ProviderReject, &[]),
            State::Connected => {
                self.actions.push_back(Action::Send(DISCONNECT_WORD.into()));
                self.finish(None);
            }
            _ => self.finish(None),
        }
    }

    fn read_request(&mut self) {
        match self.take_message() {
            Ok(None) => {}
            // A surplus means that the private data is not where the header says. The stock
            // provider sends such a REQ when it dials for the second time.
            Ok(Some(request)) if request.op == Op::Req && !self.received.is_empty() => {
                self.state = State::Pending(request.into());
                self.send_reject(Op::ProviderReject, &[]);
            }
            Ok(Some(request)) if request.op == Op::Req => {
                self.actions.push_back(Action::Report(Event::Request(request.params.clone())));
                self.state = State::Pending(request.into());
            }
            Ok(Some(_)) | Err(_) => self.finish(None),
        }
    }

    fn read_reply(&mut self) {
        match self.take_message() {
            Ok(None) => {}
            Ok(Some(Message { op: Op::Rep, params, .. })) if self.received.is_empty() => {
                self.state = State::Replied(params.qp_type);
                self.actions.push_back(Action::Report(Event::Reply(params)));
            }
            Ok(Some(Message { op: Op::ConsumerReject, params, .. })) => {
                self.finish(Some(Event::Rejected(params.private_data)));
            }
            Ok(Some(_)) | Err(Malformed::Op(_)) => self.finish(Some(Event::Refused)),
            Err(what) => self.finish(Some(Event::Broken(format!("the peer sent {what}")))),
        }
    }

    fn read_rtu(&mut self, qp_type: QpType) {
        let Some((start, rest)) = self.received.split_first_chunk() else { return };
        let (is_rtu, is_followed) =
            (matches!(decode_start(*start), Ok((_, Op::Rtu))), !rest.is_empty());
        if is_rtu {
            self.received = Vec::new();
            self.establish(qp_type);
        }
        if !is_rtu || is_followed {
            self.on_eof();
        }
    }

    /// Takes one message off the front of what has arrived, if all of it is there.
    fn take_message(&mut self) -> Result<Option<Message>, Malformed> {
        // Another service's greeting may be shorter than a header.
        self.received.first_chunk().copied().map(decode_start).transpose()?;
        let Some((header, rest)) = self.received.split_first_chunk() else { return Ok(None) };
        let (mut message, length) = Message::decode_header(header)?;
        let filler = message.scm_filler();
        let Some(data) = rest.get(filler..filler + length) else { return Ok(None) };
        message.params.private_data = data.to_vec();
        self.received = self.received.split_off(HEADER + filler + length);
        Ok(Some(message))
    }

    /// For a UD queue pair the exchange only resolves an address, and nothing is left to keep open.
    fn establish(&mut self, qp_type: QpType) {
        if qp_type == QpType::Ud {
            return self.finish(Some(Event::Established));
        }
        self.state = State::Connected;
        self.actions.push_back(Action::Report(Event::Established));
    }

    fn send_reject(&mut self, op: Op, private_data: &[u8]) {
        if let State::Pending(request) = &self.state {
            let private_data = private_data.to_vec();
            let params = ConnParams { private_data, extension: None, ..request.params.clone() };
            self.send(request.version.min(VERSION), op, params);
            self.finish(None);
        }
    }

    fn send(&mut self, version: u16, op: Op, params: ConnParams) {
        let mut destination_block = [0; QpAddress::BYTES];
        if let Some(local) = self.local {
            destination_block[..2].copy_from_slice(&INET_FAMILY.to_ne_bytes());
            destination_block[2..4].copy_from_slice(&local.port().to_be_bytes());
            destination_block[4..8].copy_from_slice(&local.ip().octets());
        }
        let (sender, receiver) = (Party::default(), Party::default());
        let message =
            Message { version, op, sender, receiver, resends: 0, params, destination_block };
        let mut bytes = message.encode();
        bytes.splice(HEADER..HEADER, vec![0; message.scm_filler()]);
        self.actions.push_back(Action::Send(bytes));
    }

    fn finish(&mut self, last: Option<Event>) {
        (self.state, self.received) = (State::Finished, Vec::new());
        self.actions.push_back(Action::Close);
        self.actions.extend(last.map(Action::Report));
    }
}
