//! Endpoints on a simulated fabric that loses, repeats and reorders datagrams.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use dapl_cm::{
    Event, Gid, QpAddress,
    ucm::{Config, Endpoint, Id, Resending},
};

/// The provider's defaults.
pub const CONFIG: Config = Config {
    req: Resending { first_wait: Duration::from_millis(800), sends: 10 },
    rep: Resending { first_wait: Duration::from_millis(800), sends: 10 },
    dreq: Resending { first_wait: Duration::from_millis(200), sends: 10 },
    time_wait: Duration::from_secs(60),
    max_connections: 1 << 18,
    max_pending: 1 << 14,
};

#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// Each copy of a datagram takes a random time of up to this.
    pub delay: Duration,
    /// Node 0 takes this long over each datagram, and drops what finds 500 others waiting.
    pub service_time: Duration,
}

/// What a test does at a time of its choice.
pub enum Step<A> {
    Event(usize, Id, Event),
    Action(A),
}

enum Due<A> {
    Arrival(usize, Vec<u8>),
    Served,
    Timeout(usize),
    Action(A),
}

pub struct Network<A> {
    pub nodes: Vec<Endpoint>,
    pub now: Instant,
    pub random: fastrand::Rng,
    /// Datagrams that found the receive queue of node 0 full.
    pub overflows: usize,
    has_lids: bool,
    faults: Faults,
    /// The number keeps those of one instant in order.
    agenda: BTreeMap<(Instant, u64), Due<A>>,
    scheduled: u64,
    /// The last deadline of each node that is on the agenda.
    timeouts: Vec<Option<Instant>>,
    receive_queue: VecDeque<Vec<u8>>,
    events: VecDeque<Step<A>>,
}

impl<A> Network<A> {
    /// Odd seeds give RoCE, which has no LIDs. Every node has the same QPN, as nodes often do.
    pub fn new(nodes: usize, config: Config, faults: Faults, seed: u64) -> Self {
        let mut network = Self {
            nodes: Vec::new(),
            now: Instant::now(),
            random: fastrand::Rng::with_seed(seed),
            overflows: 0,
            has_lids: seed.is_multiple_of(2),
            faults,
            agenda: BTreeMap::new(),
            scheduled: 0,
            timeouts: vec![None; nodes],
            receive_queue: VecDeque::new(),
            events: VecDeque::new(),
        };
        for node in 0..nodes {
            let endpoint = Endpoint::new(network.address(node), config, network.random.u64(..));
            network.nodes.push(endpoint);
        }
        network
    }

    pub fn address(&self, node: usize) -> QpAddress {
        let number = node as u16 + 1;
        let gid = Gid::new(0xfe80, 0, 0, 0, 0, 0, 0, number);
        QpAddress { lid: if self.has_lids { number } else { 0 }, qpn: 0x11, gid }
    }

    pub fn after(&mut self, delay: Duration, action: A) {
        self.schedule(self.now + delay, Due::Action(action));
    }

    pub fn random_delay(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.random.f64())
    }

    /// Calls an endpoint, and takes up all that it then has to send and to report.
    pub fn call<R>(&mut self, node: usize, call: impl FnOnce(&mut Endpoint, Instant) -> R) -> R {
        let result = call(&mut self.nodes[node], self.now);
        while let Some(transmit) = self.nodes[node].poll_transmit() {
            let to = usize::from(transmit.to.gid.segments()[7]) - 1;
            assert_eq!(transmit.to, self.address(to));
            for _ in 0..1 + u8::from(self.random.f64() < self.faults.duplication) {
                if self.random.f64() >= self.faults.loss {
                    let arrival = self.now + self.random_delay(self.faults.delay);
                    self.schedule(arrival, Due::Arrival(to, transmit.bytes.clone()));
                }
            }
        }
        while let Some((id, event)) = self.nodes[node].poll_event() {
            self.events.push_back(Step::Event(node, id, event));
        }
        let deadline = self.nodes[node].deadline();
        if let Some(deadline) = deadline.filter(|_| deadline != self.timeouts[node]) {
            self.timeouts[node] = Some(deadline);
            self.schedule(deadline, Due::Timeout(node));
        }
        result
    }

    /// Advances the time until the test has something to do. `None` when nothing is left to happen.
    pub fn next_step(&mut self) -> Option<Step<A>> {
        while self.events.is_empty() {
            let ((time, _), due) = self.agenda.pop_first()?;
            self.now = self.now.max(time);
            match due {
                Due::Action(action) => return Some(Step::Action(action)),
                Due::Timeout(node) => self.call(node, |it, now| it.on_timeout(now)),
                Due::Arrival(0, _) if self.receive_queue.len() == 500 => self.overflows += 1,
                Due::Arrival(0, bytes) => {
                    self.receive_queue.push_back(bytes);
                    if self.receive_queue.len() == 1 {
                        self.schedule(self.now + self.faults.service_time, Due::Served);
                    }
                }
                Due::Served => {
                    let bytes = self.receive_queue.pop_front().unwrap();
                    self.call(0, |it, now| it.on_datagram(&bytes, now)).unwrap();
                    if !self.receive_queue.is_empty() {
                        self.schedule(self.now + self.faults.service_time, Due::Served);
                    }
                }
                Due::Arrival(node, bytes) => {
                    self.call(node, |it, now| it.on_datagram(&bytes, now)).unwrap();
                }
            }
        }
        self.events.pop_front()
    }

    fn schedule(&mut self, time: Instant, due: Due<A>) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), due);
    }
}
