//! Whole jobs on the simulated fabric. Each attempt carries its number as its private data.

use std::{collections::HashMap, time::Duration};

use dapl_cm::{
    Event, QpType,
    ucm::{Config, Id},
};

use crate::{
    params,
    ucm_network::{CONFIG, Faults, Network, Step},
};

const PORT: u16 = 7;
const ACTIVE: usize = 0;
const PASSIVE: usize = 1;

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Accept,
    Reject,
    Drop,
}

/// What the two consumers of one attempt do.
#[derive(Clone, Copy)]
struct Plan {
    nodes: [usize; 2],
    qp_type: QpType,
    start: Duration,
    answer: Answer,
    /// How long each side stays once it is established. `None` waits for the other side.
    stay: [Option<Duration>; 2],
    /// When the active side closes, whatever the state is then.
    abandon: Option<Duration>,
}

#[derive(Default)]
struct Side {
    id: Option<Id>,
    events: Vec<Event>,
    has_closed: bool,
}

enum Action {
    Connect,
    Answer,
    Confirm,
    Close(usize),
}

struct Outcome {
    sides: Vec<[Side; 2]>,
    most_pending: usize,
    overflows: usize,
    last_established: Duration,
}

/// A listener's consumer answers one request in each `answer_time`.
fn run(
    plans: &[Plan],
    config: Config,
    faults: Faults,
    answer_time: Duration,
    seed: u64,
) -> Outcome {
    let nodes = plans.iter().flat_map(|plan| plan.nodes).max().unwrap() + 1;
    let mut net = Network::new(nodes, config, faults, seed);
    let mut sides: Vec<[Side; 2]> = plans.iter().map(|_| Default::default()).collect();
    let (start, mut busy_until) = (net.now, vec![net.now; nodes]);
    let (mut owners, mut pending, mut most_pending) = (HashMap::new(), 0, 0);
    let mut last_established = Duration::ZERO;
    net.nodes.iter_mut().for_each(|node| assert_eq!(node.listen(PORT), Some(PORT)));
    for (number, plan) in plans.iter().enumerate() {
        net.after(plan.start, (number, Action::Connect));
    }
    while let Some(step) = net.next_step() {
        match step {
            Step::Action((number, action)) => {
                let (plan, data) = (plans[number], number.to_be_bytes());
                let [from, to] = plan.nodes.map(|node| net.address(node));
                let ids = [ACTIVE, PASSIVE].map(|side| sides[number][side].id);
                let side = match action {
                    Action::Connect | Action::Confirm => ACTIVE,
                    Action::Answer => PASSIVE,
                    Action::Close(side) => side,
                };
                let node = plan.nodes[side];
                let id = ids[side].unwrap_or_else(|| net.nodes[node].allocate().unwrap());
                sides[number][side].id = Some(id);
                owners.insert((node, id), (number, side));
                pending -= usize::from(matches!(action, Action::Answer));
                if let (Action::Connect, Some(delay)) = (&action, plan.abandon) {
                    net.after(delay, (number, Action::Close(ACTIVE)));
                }
                sides[number][side].has_closed |= net.call(node, |it, now| {
                    match (&action, plan.answer) {
                        (Action::Connect, _) => {
                            it.connect(id, to, PORT, params(from, plan.qp_type, &data), now);
                        }
                        (Action::Confirm, _) => it.confirm(id, now),
                        (Action::Answer, Answer::Accept) => {
                            it.accept(id, params(to, plan.qp_type, &data), now);
                        }
                        (Action::Answer, Answer::Reject) => {
                            it.reject(id, &data, now);
                            return true;
                        }
                        (Action::Answer, Answer::Drop) | (Action::Close(_), _) => {
                            it.close(id, now);
                            return true;
                        }
                    }
                    false
                });
            }
            Step::Event(node, id, event) => {
                if let Event::Request(theirs) = &event {
                    let number = usize::from_be_bytes(theirs.private_data[..].try_into().unwrap());
                    let earlier = sides[number][PASSIVE].id.replace(id);
                    assert_eq!(earlier, None, "seed {seed}: a second request for {number}");
                    owners.insert((node, id), (number, PASSIVE));
                    busy_until[node] = busy_until[node].max(net.now) + answer_time;
                    net.after(busy_until[node] - net.now, (number, Action::Answer));
                    pending += 1;
                    most_pending = most_pending.max(pending);
                }
                let (number, side) = owners[&(node, id)];
                assert!(!sides[number][side].has_closed, "seed {seed}: {event:?} after a close");
                match &event {
                    Event::Reply(theirs) => {
                        assert_eq!(theirs.private_data, number.to_be_bytes());
                        let delay = net.random_delay(faults.delay);
                        net.after(delay, (number, Action::Confirm));
                    }
                    Event::Established => {
                        last_established = net.now - start;
                        if let Some(stay) = plans[number].stay[side] {
                            net.after(stay, (number, Action::Close(side)));
                        }
                    }
                    _ => {}
                }
                sides[number][side].events.push(event);
            }
        }
    }
    assert!(net.nodes.iter().all(|node| node.connections() == 0), "seed {seed}: records are left");
    Outcome { sides, most_pending, overflows: net.overflows, last_established }
}

impl Side {
    /// The events after the request or the reply.
    fn results(&self) -> &[Event] {
        match &self.events[..] {
            [Event::Request(_) | Event::Reply(_), rest @ ..] | rest => rest,
        }
    }

    fn was_established_and_ended(&self) -> bool {
        match self.results() {
            [Event::Established] => self.has_closed,
            results => results == [Event::Established, Event::Closed],
        }
    }
}

fn plain(from: usize, to: usize, stay: [Option<Duration>; 2]) -> Plan {
    let (qp_type, start, answer) = (QpType::Rc, Duration::ZERO, Answer::Accept);
    Plan { nodes: [from, to], qp_type, start, answer, stay, abandon: None }
}

const MILLISECOND: Duration = Duration::from_millis(1);
const BAD_FABRIC: Faults = Faults {
    loss: 0.1,
    duplication: 0.2,
    delay: Duration::from_millis(1500),
    service_time: Duration::ZERO,
};

#[test]
fn crossing_connects_and_disconnects_on_a_bad_fabric_each_establish_and_end_once() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut plan = |number: usize| {
            let mut stay = [(); 2].map(|()| Some(MILLISECOND * random.u32(..2000)));
            if let Some(patient) = stay.get_mut(random.usize(..4)) {
                *patient = None;
            }
            plain(number % 2, number / 2 % 2, stay)
        };
        let plans: Vec<_> = (0..400).map(&mut plan).collect();
        for (number, sides) in
            run(&plans, CONFIG, BAD_FABRIC, MILLISECOND, seed).sides.iter().enumerate()
        {
            for side in sides {
                assert!(side.was_established_and_ended(), "{seed} {number}: {:?}", side.events);
            }
        }
    }
}

#[test]
fn rejects_abandoned_attempts_and_ud_on_a_bad_fabric_each_give_one_last_event() {
    let mut seen = HashMap::<_, usize>::new();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut plan = |_| Plan {
            nodes: [random.usize(..3), random.usize(..3)],
            qp_type: random.choice([QpType::Rc, QpType::Ud]).unwrap(),
            start: MILLISECOND * random.u32(..5000),
            answer: random.choice([Answer::Accept, Answer::Reject, Answer::Drop]).unwrap(),
            stay: [Some(MILLISECOND * random.u32(..2000)), None],
            abandon: random.bool().then(|| MILLISECOND * random.u32(..4000)),
        };
        let plans: Vec<_> = (0..400).map(&mut plan).collect();
        let outcome = run(&plans, CONFIG, BAD_FABRIC, MILLISECOND, seed);
        for (number, ([active, passive], plan)) in outcome.sides.iter().zip(&plans).enumerate() {
            let context = format!("{seed} {number}: {:?} {:?}", active.events, passive.events);
            let (is_ud, gave_up) = (plan.qp_type == QpType::Ud, plan.abandon.is_some());
            let kind = match (active.results(), plan.answer) {
                ([], _) if gave_up => "abandoned",
                ([Event::Established], Answer::Accept) => "established",
                ([Event::Rejected(data)], Answer::Reject) if *data == number.to_be_bytes() => {
                    "rejected"
                }
                ([Event::Refused], Answer::Drop) => "refused",
                _ => panic!("{context}"),
            };
            *seen.entry(kind).or_default() += 1;
            let is_right = match passive.results() {
                [Event::Established] => kind == "established" && is_ud,
                [Event::Established, Event::Closed] => kind == "established" && !is_ud,
                [Event::Refused] => gave_up && kind != "established",
                [] => passive.has_closed || passive.events.is_empty() && kind == "abandoned",
                _ => false,
            };
            assert!(is_right, "{context}");
        }
    }
    assert!(seen.len() == 4 && seen.values().all(|&count| count > 1000), "{seen:?}");
}

#[test]
fn four_thousand_ranks_that_connect_to_one_slow_listener_at_once_all_establish_and_end_once() {
    let faults =
        Faults { loss: 0.1, duplication: 0.0, delay: MILLISECOND, service_time: MILLISECOND / 5 };
    let stay = [Some(Duration::from_secs(1)), None];
    let plans: Vec<_> = (1..=4096).map(|rank| plain(rank, 0, stay)).collect();
    for (seed, max_pending) in (0..).zip([CONFIG.max_pending, CONFIG.max_pending, 1024, 1024]) {
        // The consumer alone needs 41 s.
        let outcome = run(&plans, Config { max_pending, ..CONFIG }, faults, 10 * MILLISECOND, seed);
        assert!(outcome.sides.iter().flatten().all(Side::was_established_and_ended));
        assert!(outcome.overflows > 3000, "the receive queue held nearly all");
        assert!((1024..=max_pending).contains(&outcome.most_pending));
        println!("{max_pending} may be pending: all are up after {:.0?}", outcome.last_established);
    }
}

#[test]
fn a_client_that_shuts_down_tells_a_slow_server_of_more_disconnects_than_its_queue_holds() {
    const CONNECTIONS: usize = 2000;
    let faults = Faults { service_time: MILLISECOND, ..Faults::default() };
    let mut network = Network::<()>::new(2, CONFIG, faults, 0);
    let (server, own) =
        (network.address(0), [0, 1].map(|it| params(network.address(it), QpType::Rc, &[])));
    network.call(0, |it, _| it.listen(PORT));
    let ids: Vec<_> = (0..CONNECTIONS).map(|_| network.nodes[1].allocate().unwrap()).collect();
    for &id in &ids {
        network.call(1, |it, now| it.connect(id, server, PORT, own[1].clone(), now));
    }
    while let Some(Step::Event(node, id, event)) = network.next_step() {
        network.call(node, |it, now| match event {
            Event::Request(_) => it.accept(id, own[0].clone(), now),
            Event::Reply(_) => it.confirm(id, now),
            other => assert_eq!(other, Event::Established),
        });
    }
    network.overflows = 0;
    network.call(1, |it, now| {
        ids.iter().for_each(|&id| it.close(id, now));
        it.begin_shutdown(now);
    });
    let steps = std::iter::from_fn(|| network.next_step());
    let closed = steps.filter(|step| matches!(step, Step::Event(0, _, Event::Closed))).count();
    assert_eq!(closed, CONNECTIONS);
    assert!(network.overflows > CONNECTIONS);
}
