//! The leader's connections to the members: calling them, ordering tests, and noticing deaths.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{
    Job,
    control::{self, Hello, Order, Reply, Writer},
    progress,
    results::{Figures, Link, Results, State},
    schedule::Pair,
};
use crate::{
    failure::{Failure, Kind, Result},
    run::Trial,
    sys,
};

const SLICE: Duration = Duration::from_millis(100);

enum Event {
    Joined {
        writer: Writer,
        hello: Hello,
        is_remote: bool,
    },
    Done(Result<Option<Figures>>),
    /// The node never answered, or has died.
    Gone(State),
}

pub struct Roster<'a> {
    job: &'a Arc<Job>,
    writers: HashMap<usize, Writer>,
    ia_addresses: HashMap<usize, String>,
    sender: Sender<(usize, Event)>,
    events: Receiver<(usize, Event)>,
}

impl<'a> Roster<'a> {
    pub fn new(job: &'a Arc<Job>) -> Self {
        // Each member takes two descriptors. If the limit stays too low, the calls will say so.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
        let (sender, events) = mpsc::channel();
        let (writers, ia_addresses) = Default::default();
        Self { job, writers, ia_addresses, sender, events }
    }

    /// Calls the nodes at `places`, until each has answered or `patience` has passed.
    pub fn gather(
        &mut self,
        mut places: Vec<usize>,
        patience: Duration,
        results: &mut Results,
    ) -> Result<()> {
        let start = Instant::now();
        for &place in &places {
            let (job, sender) = (self.job.clone(), self.sender.clone());
            let pass_on = move |event| _ = sender.send((place, event));
            control::spawn(move || attend(&job, place, start + patience, pass_on))?;
        }
        let (mut has_said, mut spans_machines) = (false, false);
        while !places.is_empty() {
            if let Some((place, event)) = self.next_event()? {
                places.retain(|&it| it != place);
                match event {
                    Event::Joined { writer, hello, is_remote } => {
                        spans_machines |= is_remote;
                        self.writers.insert(place, writer);
                        self.admit(place, hello, results);
                    }
                    Event::Gone(state) => self.remove(place, state, results),
                    Event::Done(_) => {}
                }
            } else if start.elapsed() > Duration::from_secs(2) && !has_said {
                progress::waiting(&self.job.hosts, &places, patience);
                has_said = true;
            }
        }
        if spans_machines {
            exclude_loopback_entries(results);
        }
        Ok(())
    }

    fn admit(&mut self, place: usize, hello: Hello, results: &mut Results) {
        let node = &mut results.nodes[place];
        (node.address, node.settings) = (hello.shown_address, hello.settings);
        node.state = match hello.address {
            Ok(address) => {
                self.ia_addresses.insert(place, address);
                State::Present
            }
            Err(failure) => State::Failed(failure),
        };
        let is_valid = |link: &Link| {
            link.client == place && link.server != place && link.server < self.job.hosts.len()
        };
        hello.links.into_iter().filter(is_valid).for_each(|link| results.record(link));
    }

    fn remove(&mut self, place: usize, state: State, results: &mut Results) {
        self.writers.remove(&place);
        results.nodes[place].state = state;
    }

    /// Tests the pairs at the same time. Gives each link with the time that it took, except those
    /// that failed because a node died.
    pub fn test(&mut self, pairs: &[Pair], results: &mut Results) -> Result<Vec<(Link, Duration)>> {
        let (start, args) = (Instant::now(), &self.job.args);
        let mut running = HashMap::new();
        for &(client, server) in pairs {
            let trial = Trial::new(args.size, args.count);
            let address = self.ia_addresses[&server].clone();
            self.order(server, &Order::Serve(trial));
            self.order(client, &Order::Connect { trial, server, address });
            running.extend([client, server].map(|end| (end, (client, server))));
        }
        let (mut outcomes, mut links) = (HashMap::new(), Vec::new());
        while !running.is_empty() {
            let (place, outcome) = match self.next_event()? {
                Some((place, Event::Done(outcome))) => (place, Some(outcome)),
                Some((place, Event::Gone(state))) => {
                    self.remove(place, state, results);
                    (place, None)
                }
                _ => continue,
            };
            let Some((client, server)) = running.remove(&place) else { continue };
            if place == client && !matches!(outcome, Some(Ok(_))) {
                self.order(server, &Order::Cancel);
            }
            outcomes.extend(outcome.map(|outcome| (place, outcome)));
            if outcomes.contains_key(&client) && outcomes.contains_key(&server) {
                let [at_client, at_server] = [client, server].map(|end| outcomes[&end].clone());
                let link = Link::new((client, server), combine(at_client, at_server));
                links.push((link, start.elapsed()));
            }
        }
        Ok(links)
    }

    /// Tells every member the verdict, and gives them time to read it.
    pub fn dismiss(mut self, passed: bool) {
        self.writers.values().for_each(|writer| writer.send(&Order::Finish { passed }));
        let deadline = Instant::now() + self.job.grace();
        while !self.writers.is_empty() && Instant::now() < deadline {
            if let Ok((place, Event::Gone(_))) = self.events.recv_timeout(SLICE) {
                self.writers.remove(&place);
            }
        }
    }

    fn order(&self, place: usize, order: &Order) {
        self.writers.get(&place).into_iter().for_each(|writer| writer.send(order));
    }

    /// An interrupt takes precedence, since it also ends the members and they are not to blame.
    fn next_event(&self) -> Result<Option<(usize, Event)>> {
        let event = self.events.recv_timeout(SLICE).ok();
        sys::check_interrupt().map(|()| event)
    }
}

/// The thread of one member: it calls until the deadline, then passes on the member's replies.
fn attend(job: &Job, place: usize, deadline: Instant, pass_on: impl Fn(Event)) {
    let mut pause = SLICE / 4;
    let (writer, mut reader) = loop {
        let left = deadline.saturating_duration_since(Instant::now());
        match control::call(job, place, true, left.max(job.grace() / 3)) {
            Ok(connection) => break connection,
            Err(failure) if failure.kind == Kind::Peer || Instant::now() + pause >= deadline => {
                return pass_on(Event::Gone(State::of_failed_call(failure)));
            }
            Err(_) => thread::sleep(pause),
        }
        pause = (pause * 2).min(job.grace() / 6);
    };
    let is_remote = reader.peer().is_some_and(|address| !address.is_loopback());
    let listen = || -> Result<()> {
        writer.keep_alive(&mut reader, job.args.timeout)?;
        if let Reply::Hello(hello) = reader.receive()? {
            pass_on(Event::Joined { writer, hello, is_remote });
            while let Reply::Done(outcome) = reader.receive()? {
                pass_on(Event::Done(outcome));
            }
        }
        Ok(())
    };
    let failure = listen().err().unwrap_or_else(|| Failure::new("it replied out of turn"));
    pass_on(Event::Gone(State::Died(failure)));
}

/// A client that connected to a peer's loopback address would reach its own node.
fn exclude_loopback_entries(results: &mut Results) {
    for node in &mut results.nodes {
        let address = node.address.as_ref().and_then(|address| address.parse::<IpAddr>().ok());
        if let Some(address) = address.filter(IpAddr::is_loopback) {
            let failure = Failure::new(format!("its entry has the loopback address {address}"));
            let advice =
                "the entry serves one node only; give -P one that names a network interface";
            node.state = State::Failed(failure.because(advice));
        }
    }
}

/// A link's outcome from those of its two ends. An end that only saw the connection go down knows
/// less than the other.
fn combine(client: Result<Option<Figures>>, server: Result<Option<Figures>>) -> Result<Figures> {
    match (client, server) {
        (Err(Failure { kind: Kind::Peer | Kind::Connection, .. }), Err(failure))
            if matches!(failure.kind, Kind::Error | Kind::TimedOut) =>
        {
            Err(failure)
        }
        (Err(failure), _) | (_, Err(failure)) => Err(failure),
        (Ok(figures), Ok(_)) => figures.ok_or_else(|| Failure::new("the client gave no figures")),
    }
}
