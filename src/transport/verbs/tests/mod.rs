//! Tests of what a consumer cannot bring about at will: a port that is opened without rdma_cm, and a
//! message that arrives before its connection's event. tests/lab/verbs-seam-suite runs them.

mod manual_cm;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use rdma_sys::ibv_wc;

use self::manual_cm::{Attachment, ManualCm};
use super::{
    Verbs, async_events::QpEvent, connected_qp::ConnectedQp, cq::Cq, mr::Mr, pd::Pd, srq::Srq,
};
use crate::{
    config::{Manager, Parameters, Tuning},
    transport::{
        Access, CmEvent, CompletionFlags, ConnectedQp as _, ConsumerRange, Cq as _, EventHandler,
        Keys, Operation, Outcome, QpCaps, QpInitAttr, QueueCaps, SendWr, Sge, Sgl, Srq as _,
        Status, Transport, Wc,
    },
};

const DEVICE: &str = "rxe0";
const TIMEOUT: Duration = Duration::from_secs(20);
const QUEUE: QueueCaps = QueueCaps { depth: 4, segments: 1 };
const ESTABLISHED: CmEvent = CmEvent::Established(Vec::new());

struct Adapter {
    verbs: Verbs,
    attachments: mpsc::Receiver<Attachment>,
    pd: Arc<Pd>,
    /// Every receive is placed in this word.
    sink: &'static AtomicU64,
    mr: Arc<Mr>,
}

/// A QP that has a CQ to itself.
struct End {
    qp: ConnectedQp,
    cq: Arc<Cq>,
    cm: Attachment,
    /// Each event that the handler has had, with what it could poll during that call.
    events: mpsc::Receiver<(CmEvent, Vec<(u64, Outcome)>)>,
}

impl Adapter {
    fn open() -> Self {
        let (cm, attachments) = ManualCm::open(DEVICE, 1).unwrap();
        let (parameters, tuning) = (Parameters::default(), Tuning::from_environment(Manager::Cma));
        let verbs = Verbs::with_cm(Box::new(cm), &parameters, &tuning, EventHandler::new(drop));
        let verbs = verbs.unwrap();
        let (pd, sink) = (verbs.alloc_pd().unwrap(), &*Box::leak(Box::<AtomicU64>::default()));
        let address = sink.as_ptr().expose_provenance() as u64;
        // SAFETY: the word is never freed, and we use it only as an atomic.
        let range = unsafe { ConsumerRange::new(address..address + 8) };
        let mr = verbs.reg_mr(&pd, range, Access { local_write: true, ..Access::default() });
        Self { verbs, attachments, pd, sink, mr: mr.unwrap() }
    }

    fn sink(&self) -> [Sge; 1] {
        [Sge { addr: self.sink.as_ptr().addr() as u64, length: 8, lkey: self.mr.lkey() }]
    }

    fn end(&self, shared: Option<&Srq>) -> End {
        let cq = Arc::new(self.verbs.create_cq(16).unwrap());
        let caps = QpCaps { requests: QUEUE, receives: QUEUE, ird: 0, ord: 0 };
        let attr = QpInitAttr {
            is_datagram: false,
            pd: &self.pd,
            caps,
            requests: &*cq,
            receives: &*cq,
            shared,
        };
        let (its_cq, (sender, events)) = (cq.clone(), mpsc::channel());
        let handler = EventHandler::new(move |event| sender.send((event, poll(&its_cq))).unwrap());
        let qp = self.verbs.create_qp(&attr).unwrap();
        let qp = self.verbs.attach_connection(&attr, qp, None, handler).unwrap();
        End { qp, cq, cm: self.attachments.recv().unwrap(), events }
    }

    /// Connects a new QP to `receiver`, and returns when that has acknowledged all of `messages`.
    /// The receiver's handler is told nothing.
    fn send_to(&self, receiver: &End, messages: &[u64]) {
        let sender = self.end(None);
        for (from, to) in [(&sender, receiver), (receiver, &sender)] {
            from.qp.connect(ManualCm::address_of(to.qp.qp_num()), &[]).unwrap();
        }
        sender.cm.handler.notify(ESTABLISHED);
        for message in messages {
            let addr = std::ptr::from_ref(message).expose_provenance() as u64;
            let segments = [Sge { addr, length: 8, lkey: 0 }];
            // SAFETY: the segment is `message`.
            let segments = unsafe { Sgl::new(&segments) };
            let (operation, flags) = (Operation::Send, CompletionFlags::default());
            sender.qp.post_send(SendWr { id: 0, operation, segments, length: 8, flags }).unwrap();
            assert_eq!(await_completions(&sender.cq), [(0, Outcome::Done)]);
        }
    }
}

impl End {
    fn polled_in_handler(&self) -> Vec<(u64, Outcome)> {
        self.events.try_iter().flat_map(|(_, polled)| polled).collect()
    }
}

fn poll(cq: &Cq) -> Vec<(u64, Outcome)> {
    let mut batch = [(); 8].map(|()| ibv_wc::blank());
    let filled = cq.poll(&mut batch);
    batch[..filled].iter().map(|wc| (wc.wr_id(), wc.outcome())).collect()
}

fn await_completions(cq: &Cq) -> Vec<(u64, Outcome)> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let completions = poll(cq);
        if !completions.is_empty() || Instant::now() >= deadline {
            return completions;
        }
        thread::yield_now();
    }
}

#[test]
#[ignore = "needs soft-RoCE"]
fn a_port_that_is_opened_by_name_and_number_carries_a_message() {
    let adapter = Adapter::open();
    let attributes = adapter.verbs.attributes();
    assert_eq!((&*attributes.device, attributes.port), (DEVICE, 1));
    let receiver = adapter.end(None);
    receiver.qp.post_recv(1, &adapter.sink()).unwrap();
    adapter.send_to(&receiver, &[0x0102_0304_0506_0708]);
    receiver.cm.handler.notify(ESTABLISHED);
    assert_eq!(receiver.polled_in_handler(), [(1, Outcome::Done)]);
    assert_eq!(adapter.sink.load(SeqCst), 0x0102_0304_0506_0708);

    assert!(ManualCm::open(DEVICE, 2).is_err());
    assert!(ManualCm::open("no-such-device", 1).is_err());
}

#[test]
#[ignore = "needs soft-RoCE"]
fn early_messages_wait_for_established_and_are_then_announced() {
    let adapter = Adapter::open();
    let srq = adapter.verbs.create_srq(&adapter.pd, QUEUE, EventHandler::new(drop)).unwrap();
    for srq in [None, Some(&srq)] {
        let receiver = adapter.end(srq);
        for id in [1, 2] {
            match srq {
                Some(srq) => srq.post(id, &adapter.sink()).unwrap(),
                None => receiver.qp.post_recv(id, &adapter.sink()).unwrap(),
            }
        }
        adapter.send_to(&receiver, &[10, 20]);

        assert_eq!(poll(&receiver.cq), []);
        let event = receiver.cm.qp_events.recv_timeout(TIMEOUT);
        assert!(matches!(event, Ok(QpEvent::CommEstablished)), "{event:?}");

        receiver.cm.handler.notify(ESTABLISHED);
        let released = (CmEvent::ReceivesReleased, vec![(1, Outcome::Done), (2, Outcome::Done)]);
        let events: Vec<_> = receiver.events.try_iter().collect();
        assert_eq!(events, [(ESTABLISHED, Vec::new()), released]);
    }
}

#[test]
#[ignore = "needs soft-RoCE"]
fn a_connection_that_never_comes_up_still_delivers_its_receives() {
    let end_the_attempt: [fn(&End); 2] =
        [|end| end.cm.handler.notify(CmEvent::Refused), |end| _ = end.qp.disconnect()];
    let adapter = Adapter::open();
    for end_the_attempt in end_the_attempt {
        let receiver = adapter.end(None);
        for id in [1, 2] {
            receiver.qp.post_recv(id, &adapter.sink()).unwrap();
        }
        adapter.send_to(&receiver, &[10]);
        assert_eq!(poll(&receiver.cq), []);
        end_the_attempt(&receiver);
        let mut completions = [receiver.polled_in_handler(), poll(&receiver.cq)].concat();
        assert_eq!(completions.first(), Some(&(1, Outcome::Done)));

        receiver.qp.disconnect();
        if completions.len() == 1 {
            completions.extend(await_completions(&receiver.cq));
        }
        assert_eq!(completions[1..], [(2, Outcome::Failed(Status::Flushed))]);
    }
}
