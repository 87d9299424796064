//! What an endpoint does with a message that has arrived.

use std::time::Instant;

use super::{Endpoint, Id, Key, Record, Role, Route, State, Transmit};
use crate::{
    Event,
    message::{Malformed, Message, Op},
};

impl Endpoint {
    /// A malformed datagram changes nothing.
    pub fn on_datagram(&mut self, datagram: &[u8], now: Instant) -> Result<(), Malformed> {
        let message = Message::decode(datagram)?;
        if message.receiver.cm_qpn != self.address.qpn {
            return Ok(());
        }
        // A DREQ is answered in every state, and also when the connection is unknown.
        if message.op == Op::Dreq {
            self.answer_without_record(message.clone(), Op::Drep);
        }
        if let Some(round) = &mut self.shutdown {
            round.has_drep |= message.op == Op::Drep;
        }
        match (self.find(&message), message.op) {
            (Some(id), Op::Req) if self.records[&id].is_superseded_by(&message) => {
                self.supersede(id);
                self.on_new_request(message);
            }
            (Some(id), _) => self.on_message(id, message, now),
            (None, Op::Req) => self.on_new_request(message),
            (None, Op::Rep) => self.answer_without_record(message, Op::ProviderReject),
            (None, _) => {}
        }
        Ok(())
    }

    /// The ports and the addresses must match, and so must each id that both sides know.
    fn find(&self, message: &Message) -> Option<Id> {
        let passive = Role::Passive(message.sender.id);
        let roles: &[Role] = match message.op {
            Op::Req | Op::Rtu => &[passive],
            Op::Rep | Op::ConsumerReject => &[Role::Active],
            Op::ProviderReject | Op::Dreq | Op::Drep => &[passive, Role::Active],
        };
        let route = Route::back_to_sender_of(message);
        let agree = |one, other| one == other || one == 0 || other == 0;
        let found = roles
            .iter()
            .filter_map(|&role| self.by_key.get(&Key::new(self.address, route, role)).copied());
        found.into_iter().find(|id| {
            let is_ours = message.op == Op::Req || agree(id.0, message.receiver.id);
            is_ours && agree(self.records[id].peer_id, message.sender.id)
        })
    }

    fn on_new_request(&mut self, request: Message) {
        if !self.listening.contains(&request.receiver.port) {
            return self.answer_without_record(request, Op::ProviderReject);
        }
        if self.pending < self.config.max_pending
            && let Some(id) = self.make_room()
        {
            self.events.push_back((id, Event::Request(request.params.clone())));
            self.insert(id, Record::answering(self.address, request));
        }
    }

    /// The peer has forgotten this connection, for it uses the ports and the id for another.
    fn supersede(&mut self, id: Id) {
        let last = match self.records[&id].state {
            State::Connected => Some(Event::Closed),
            State::AwaitingDrep(_) | State::TimeWait(_) => None,
            _ => Some(Event::Refused),
        };
        self.remove(id);
        self.events.extend(last.map(|event| (id, event)));
    }

    fn answer_without_record(&mut self, message: Message, op: Op) {
        let id = Id(message.receiver.id);
        let record = Record::answering(self.address, message);
        let bytes = record.message(self.address.qpn, id, op, 0).encode();
        self.transmits.push_back(Transmit { to: record.route.peer, bytes });
    }

    fn on_message(&mut self, id: Id, message: Message, now: Instant) {
        let Some(record) = self.records.get_mut(&id) else { return };
        let op = message.op;
        record.has_first_req |= op == Op::Req && message.resends == 0;
        let state = record.state;
        match (state, op) {
            (State::AwaitingRep(_), Op::Rep) => {
                (record.peer_id, record.peer) = (message.sender.id, Some(message.params.clone()));
                self.set_state(id, State::Replied);
                self.events.push_back((id, Event::Reply(message.params)));
            }
            (State::AwaitingRep(_), Op::ConsumerReject) => {
                self.finish(id, Some(Event::Rejected(message.params.private_data)), now);
            }
            (State::AwaitingRtu(resend), Op::Req) => self.send(id, Op::Rep, resend.sent),
            (State::AwaitingRtu(_), Op::Rtu) => self.establish_passive(id, now),
            // The active side sends a DREQ only after its RTU, so the RTU was lost.
            (State::AwaitingRtu(_), Op::Dreq) if !record.is_ud() => {
                self.establish_passive(id, now);
                self.finish(id, Some(Event::Closed), now);
            }
            (
                State::AwaitingRep(_) | State::Replied | State::Pending | State::AwaitingRtu(_),
                Op::ProviderReject | Op::Dreq,
            ) => self.finish(id, Some(Event::Refused), now),
            (State::Connected, Op::Dreq) => self.finish(id, Some(Event::Closed), now),
            (State::Connected, Op::Rep) => self.send(id, Op::Rtu, 0),
            // A stock passive side ignores a DREQ until it has the RTU.
            (State::AwaitingDrep(resend), Op::Rep) => {
                self.send(id, Op::Rtu, 0);
                self.send(id, Op::Dreq, resend.sent);
            }
            (State::AwaitingDrep(_), Op::Drep | Op::Dreq) => self.finish(id, None, now),
            (State::TimeWait(Some(answer)), Op::Req | Op::Rep) => self.send(id, answer, 0),
            _ => {}
        }
    }
}
