//! What an endpoint keeps about one connection, and the messages that it builds from that.

use std::time::Instant;

use super::{Id, Resending, Route};
use crate::{
    ConnParams, Gid, QpAddress, QpType,
    message::{Message, Op, Party, VERSION},
};

pub struct Record {
    pub key: Key,
    pub route: Route,
    pub state: State,
    /// 0 until the peer has sent it.
    pub peer_id: u32,
    pub version: u16,
    /// As in our REQ or REP. Until there is one, it names the adapter and no queue pair.
    pub own: ConnParams,
    /// As in the peer's REQ or REP.
    pub peer: Option<ConnParams>,
    /// Whether a REQ with no resends counted has arrived.
    pub has_first_req: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    AwaitingRep(Resend),
    /// The owner has the REP, and has yet to confirm.
    Replied,
    /// The owner has the REQ, and has yet to answer.
    Pending,
    AwaitingRtu(Resend),
    Connected,
    /// The owner has closed the connection, and hears no more of it.
    AwaitingDrep(Resend),
    /// With the answer to a REQ or REP that the peer sends again.
    TimeWait(Option<Op>),
}

/// A message that is sent until it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resend {
    pub op: Op,
    pub schedule: Resending,
    pub first_sent: Instant,
    pub sent: u8,
}

/// What tells a connection from all others when a message does not carry our id for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub host: Host,
    pub peer_qpn: u32,
    pub peer_port: u16,
    pub local_port: u16,
    pub role: Role,
}

/// The port of a peer. On InfiniBand the GID plays no part: consumers pass addresses without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Lid(u16),
    Gid(Gid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Active,
    /// With the id that the active side gave the attempt.
    Passive(u32),
}

impl Key {
    /// `own` is the address of the endpoint, which shows the kind of fabric.
    pub fn new(own: QpAddress, route: Route, role: Role) -> Self {
        let Route { peer, peer_port, local_port } = route;
        let host = if own.lid == 0 { Host::Gid(peer.gid) } else { Host::Lid(peer.lid) };
        Self { host, peer_qpn: peer.qpn, peer_port, local_port, role }
    }
}

impl Record {
    /// For a message from a peer that has no record yet.
    pub fn answering(own: QpAddress, message: Message) -> Self {
        let route = Route::back_to_sender_of(&message);
        Self {
            key: Key::new(own, route, Role::Passive(message.sender.id)),
            route,
            state: State::Pending,
            peer_id: message.sender.id,
            version: message.version.min(VERSION),
            // The stock provider picks RC or UD events by the type in the answer.
            own: bare_params(QpAddress { qpn: 0, ..own }, message.params.qp_type),
            has_first_req: message.resends == 0,
            peer: Some(message.params),
        }
    }

    pub fn is_ud(&self) -> bool {
        self.own.qp_type == QpType::Ud
    }

    /// Whether `request`, which has this record's key, begins a new attempt. daplrs gives each
    /// attempt a new id, so only a stock peer's can: it reuses its ids and ports.
    pub fn is_superseded_by(&self, request: &Message) -> bool {
        let is_answered = !matches!(self.state, State::Pending | State::AwaitingRtu(_));
        let is_second_first = self.has_first_req && request.resends == 0;
        self.peer.as_ref() != Some(&request.params)
            || is_answered && is_second_first && request.params.extension.is_none()
    }

    pub fn message(&self, own_qpn: u32, id: Id, op: Op, resends: u8) -> Message {
        let Route { peer, peer_port, local_port } = self.route;
        let params = match op {
            Op::Req | Op::Rep | Op::ConsumerReject => self.own.clone(),
            _ => bare_params(self.own.qp, self.own.qp_type),
        };
        Message {
            version: self.version,
            op,
            sender: Party { port: local_port, cm_qpn: own_qpn, id: id.0 },
            receiver: Party { port: peer_port, cm_qpn: peer.qpn, id: self.peer_id },
            resends,
            params,
            destination_block: match &self.peer {
                Some(theirs) => theirs.qp.to_block(theirs.qp_type),
                // A stock "nobody listens" returns this block as its source.
                None => QpAddress { qpn: 0, ..peer }.to_block(self.own.qp_type),
            },
        }
    }
}

fn bare_params(qp: QpAddress, qp_type: QpType) -> ConnParams {
    ConnParams { qp, qp_type, ird: None, mtu: None, extension: None, private_data: Vec::new() }
}
