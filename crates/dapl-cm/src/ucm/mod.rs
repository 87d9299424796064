//! ucm: all the connections of an adapter share one UD queue pair for their messages.
//!
//! A datagram may be lost, repeated or overtaken. REQ, REP and DREQ are sent until they are
//! answered, and every other message is sent again when the peer repeats what it answers.

mod config;
mod receive;
mod record;
mod shutdown;

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

pub use config::{Config, Resending};
use record::{Key, Record, Resend, Role, State};
use rustc_hash::{FxHashMap, FxHashSet};
use timer_table::TimerTable;

use crate::{
    ConnParams, Event, QpAddress,
    message::{Message, Op, VERSION},
};

/// The Q_Key of the queue pair for messages, and of every UD endpoint.
pub const Q_KEY: u32 = 0x7865_4321;

/// Names a connection. It is not used again until 2^32 others have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u32);

/// The two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The peer's IA address.
    pub peer: QpAddress,
    pub peer_port: u16,
    pub local_port: u16,
}

/// A datagram to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transmit {
    pub to: QpAddress,
    pub bytes: Vec<u8>,
}

pub struct Endpoint {
    address: QpAddress,
    config: Config,
    listening: FxHashSet<u16>,
    /// Ids that [`Self::allocate`] gave out, and that have no record yet.
    allocated: FxHashSet<Id>,
    records: FxHashMap<Id, Record>,
    /// Peers choose the keys, so this map has the hasher that resists collisions.
    by_key: HashMap<Key, Id>,
    resend_timers: TimerTable<Id>,
    time_wait_timers: TimerTable<Id>,
    /// How many records are in [`State::Pending`], and how many in [`State::AwaitingDrep`].
    pending: usize,
    closing: usize,
    shutdown: Option<shutdown::Round>,
    last_id: u32,
    last_port: u16,
    random: fastrand::Rng,
    transmits: VecDeque<Transmit>,
    events: VecDeque<(Id, Event)>,
}

impl Endpoint {
    /// `address` is that of the queue pair for messages. A later process may get the same one, so
    /// ids and ports start where `seed` puts them.
    pub fn new(address: QpAddress, config: Config, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            address,
            config,
            listening: FxHashSet::default(),
            allocated: FxHashSet::default(),
            records: FxHashMap::default(),
            by_key: HashMap::new(),
            resend_timers: TimerTable::default(),
            time_wait_timers: TimerTable::default(),
            pending: 0,
            closing: 0,
            shutdown: None,
            last_id: random.u32(..),
            last_port: random.u16(..),
            random,
            transmits: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.transmits.pop_front()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn poll_event(&mut self) -> Option<(Id, Event)> {
        self.events.pop_front()
    }

    /// When [`Self::on_timeout`] is due.
    pub fn deadline(&self) -> Option<Instant> {
        let timers = [&self.resend_timers, &self.time_wait_timers];
        timers.into_iter().filter_map(TimerTable::next_deadline).min()
    }

    pub fn route(&self, id: Id) -> Option<Route> {
        self.records.get(&id).map(|record| record.route)
    }

    /// How many connections it holds, in any state.
    pub fn connections(&self) -> usize {
        self.records.len() + self.allocated.len()
    }

    /// Starts to take requests for `port`, or for any free port if that is 0. Returns the port, or
    /// `None` if it is in use.
    pub fn listen(&mut self, port: u16) -> Option<u16> {
        let port = if port == 0 { self.next_port(|_, _| true)? } else { port };
        self.listening.insert(port).then_some(port)
    }

    /// Requests that were reported, and connections, live on.
    pub fn stop_listening(&mut self, port: u16) {
        self.listening.remove(&port);
    }

    /// Takes the room for one [`Self::connect`]. `None` if there are too many connections.
    pub fn allocate(&mut self) -> Option<Id> {
        let id = self.make_room()?;
        self.allocated.insert(id);
        Some(id)
    }

    /// Sends the REQ for an id from [`Self::allocate`].
    pub fn connect(&mut self, id: Id, peer: QpAddress, port: u16, own: ConnParams, now: Instant) {
        if !self.allocated.remove(&id) {
            return;
        }
        let route = |local_port| Route { peer, peer_port: port, local_port };
        let key = |it: &Self, local_port| Key::new(it.address, route(local_port), Role::Active);
        let is_free = |it: &Self, local_port| !it.by_key.contains_key(&key(it, local_port));
        let Some(local_port) = self.next_port(is_free) else {
            let why = "every local port has a connection to that listener".into();
            return self.events.push_back((id, Event::Unreachable(why)));
        };
        let record = Record {
            key: key(self, local_port),
            route: route(local_port),
            state: State::Replied,
            peer_id: 0,
            version: VERSION,
            own,
            peer: None,
            has_first_req: false,
        };
        self.insert(id, record);
        self.send_until_answered(id, Op::Req, self.config.req, now);
    }

    /// Answers [`Event::Request`], once the queue pair is in RTS.
    pub fn accept(&mut self, id: Id, own: ConnParams, now: Instant) {
        if let Some(record) = self.record_in(id, State::Pending) {
            record.own = own;
            self.send_until_answered(id, Op::Rep, self.config.rep, now);
        }
    }

    /// Answers [`Event::Request`] for the consumer.
    pub fn reject(&mut self, id: Id, private_data: &[u8], now: Instant) {
        if let Some(record) = self.record_in(id, State::Pending) {
            record.own.private_data = private_data.to_vec();
            self.answer_and_wait(id, Op::ConsumerReject, now);
        }
    }

    /// Answers [`Event::Reply`], once the queue pair is in RTS.
    pub fn confirm(&mut self, id: Id, now: Instant) {
        let Some(record) = self.record_in(id, State::Replied) else { return };
        if record.is_ud() {
            self.answer_and_wait(id, Op::Rtu, now);
        } else {
            self.send(id, Op::Rtu, 0);
            self.set_state(id, State::Connected);
        }
        self.events.push_back((id, Event::Established));
    }

    /// The connection's queue pair has received a packet. That stands in for an RTU that was lost.
    pub fn on_data(&mut self, id: Id, now: Instant) {
        if matches!(self.state(id), Some(State::AwaitingRtu(_))) {
            self.establish_passive(id, now);
        }
    }

    /// Ends the connection or the attempt, in any state. The peer is told in the background.
    pub fn close(&mut self, id: Id, now: Instant) {
        self.allocated.remove(&id);
        let Some(record) = self.records.get(&id) else { return };
        match record.state {
            State::AwaitingRep(_) | State::Replied => {
                self.send(id, Op::ProviderReject, 0);
                self.remove(id);
            }
            State::Pending => self.answer_and_wait(id, Op::ProviderReject, now),
            State::AwaitingRtu(_) if record.is_ud() => {
                self.answer_and_wait(id, Op::ProviderReject, now);
            }
            State::AwaitingRtu(_) | State::Connected => {
                self.send_until_answered(id, Op::Dreq, self.config.dreq, now);
            }
            State::AwaitingDrep(_) | State::TimeWait(_) => {}
        }
    }

    /// Whether any DREQ is still being sent.
    pub fn is_closing(&self) -> bool {
        self.closing > 0
    }

    pub fn on_timeout(&mut self, now: Instant) {
        self.continue_shutdown(now);
        while let Some((id, ())) = self.time_wait_timers.pop_expired(now) {
            self.remove(id);
        }
        while let Some((id, ())) = self.resend_timers.pop_expired(now) {
            let Some(
                State::AwaitingRep(resend)
                | State::AwaitingRtu(resend)
                | State::AwaitingDrep(resend),
            ) = self.state(id)
            else {
                continue;
            };
            if resend.sent < resend.schedule.sends {
                self.send(id, resend.op, resend.sent);
                self.wait_for_answer(id, Resend { sent: resend.sent + 1, ..resend });
            } else {
                self.give_up(id, resend, now);
            }
        }
    }

    fn give_up(&mut self, id: Id, Resend { op, schedule, .. }: Resend, now: Instant) {
        let missing = match op {
            Op::Req => "REP",
            Op::Rep => "RTU",
            _ => return self.finish(id, None, now),
        };
        // The peer may be alive, and only its messages lost.
        self.send(id, if op == Op::Req { Op::ProviderReject } else { Op::Dreq }, 0);
        let (sends, limit) = (schedule.sends, schedule.limit());
        let why = format!("no {missing} came in {limit:.1?}, after {sends} sends");
        self.finish(id, Some(Event::Unreachable(why)), now);
    }

    fn establish_passive(&mut self, id: Id, now: Instant) {
        if self.records[&id].is_ud() {
            self.enter_time_wait(id, None, now + self.config.time_wait);
        } else {
            self.set_state(id, State::Connected);
        }
        self.events.push_back((id, Event::Established));
    }

    /// The active side keeps nothing: it answers a late REP or DREQ as it does any unknown one.
    fn finish(&mut self, id: Id, last: Option<Event>, now: Instant) {
        match self.records[&id].key.role {
            Role::Active => self.remove(id),
            Role::Passive(_) => {
                self.enter_time_wait(id, Some(Op::ProviderReject), now + self.config.time_wait);
            }
        }
        self.events.extend(last.map(|event| (id, event)));
    }

    /// Sends the last message of an exchange, and keeps it for as long as the peer may ask again.
    fn answer_and_wait(&mut self, id: Id, answer: Op, now: Instant) {
        let repeated = if answer == Op::Rtu { self.config.rep } else { self.config.req };
        self.send(id, answer, 0);
        self.enter_time_wait(id, Some(answer), now + self.config.time_wait.max(repeated.limit()));
    }

    fn enter_time_wait(&mut self, id: Id, answer: Option<Op>, end: Instant) {
        self.set_state(id, State::TimeWait(answer));
        self.time_wait_timers.set(id, end, ());
    }

    fn send_until_answered(&mut self, id: Id, op: Op, schedule: Resending, now: Instant) {
        self.send(id, op, 0);
        self.wait_for_answer(id, Resend { op, schedule, first_sent: now, sent: 1 });
    }

    fn wait_for_answer(&mut self, id: Id, resend: Resend) {
        self.set_state(
            id,
            match resend.op {
                Op::Req => State::AwaitingRep(resend),
                Op::Rep => State::AwaitingRtu(resend),
                _ => State::AwaitingDrep(resend),
            },
        );
        let due = resend.schedule.due(resend.sent, &mut self.random);
        self.resend_timers.set(id, resend.first_sent + due, ());
    }

    fn send(&mut self, id: Id, op: Op, resends: u8) {
        let record = &self.records[&id];
        let bytes = record.message(self.address.qpn, id, op, resends).encode();
        self.transmits.push_back(Transmit { to: record.route.peer, bytes });
    }

    fn state(&self, id: Id) -> Option<State> {
        self.records.get(&id).map(|record| record.state)
    }

    fn record_in(&mut self, id: Id, state: State) -> Option<&mut Record> {
        self.records.get_mut(&id).filter(|record| record.state == state)
    }

    /// Every change of state goes through here. It stops the resend timer.
    fn set_state(&mut self, id: Id, state: State) {
        let Some(record) = self.records.get_mut(&id) else { return };
        let old = std::mem::replace(&mut record.state, state);
        if let Some(count) = self.count_of(old) {
            *count -= 1;
        }
        if let Some(count) = self.count_of(state) {
            *count += 1;
        }
        self.resend_timers.cancel(id);
    }

    fn count_of(&mut self, state: State) -> Option<&mut usize> {
        match state {
            State::Pending => Some(&mut self.pending),
            State::AwaitingDrep(_) => Some(&mut self.closing),
            _ => None,
        }
    }

    fn insert(&mut self, id: Id, record: Record) {
        if let Some(count) = self.count_of(record.state) {
            *count += 1;
        }
        self.by_key.insert(record.key, id);
        self.records.insert(id, record);
    }

    fn remove(&mut self, id: Id) {
        self.set_state(id, State::TimeWait(None));
        self.time_wait_timers.cancel(id);
        if let Some(record) = self.records.remove(&id) {
            self.by_key.remove(&record.key);
        }
    }

    /// An id for one more connection, if there is room for it.
    fn make_room(&mut self) -> Option<Id> {
        if self.connections() >= self.config.max_connections {
            let soonest = self.time_wait_timers.next_deadline()?;
            let (id, ()) = self.time_wait_timers.pop_expired(soonest)?;
            self.remove(id);
        }
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            let id = Id(self.last_id);
            if id.0 != 0 && !self.records.contains_key(&id) && !self.allocated.contains(&id) {
                return Some(id);
            }
        }
    }

    /// Ports are taken in turn, so that one is not used again while its messages may be on the way.
    fn next_port(&mut self, is_free: impl Fn(&Self, u16) -> bool) -> Option<u16> {
        let mut ports = (1..=u16::MAX).chain([0]).map(|step| self.last_port.wrapping_add(step));
        self.last_port = ports
            .find(|&port| port != 0 && !self.listening.contains(&port) && is_free(self, port))?;
        Some(self.last_port)
    }
}

impl Route {
    fn back_to_sender_of(message: &Message) -> Self {
        Self {
            peer: QpAddress { qpn: message.sender.cm_qpn, ..message.params.qp },
            peer_port: message.sender.port,
            local_port: message.receiver.port,
        }
    }
}
