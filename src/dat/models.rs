//! Loom models of the ring, of an object's users and of every way to wake a waiter.
//!
//! They run the real objects on the real completion queue of the TCP transport. A thread of the
//! model stands for the connection that fills it.

use std::sync::{Arc, LazyLock};

use loom::sync::mpsc;

use super::{
    CloseMode,
    cno::Cno,
    ep::Ep,
    evd::{Evd, EvdFlags, EventStream, Polled, WaitStart},
    event::{Event, Opaque, Opcode},
    ia::{AsyncEvd, ConfEntry, Ia},
    object::{InUse, Object},
    pz::Pz,
    ring::{PostedWork, QueueKind, WorkRing},
    wait::Wait,
};
use crate::{
    error::{Conflict, Error, Result},
    handle::Table,
    sync::primitives::{check, spawn},
    sys::sleep_on,
    transport::{CompletionFlags, Flush, tcp::Tcp},
};

const PREEMPTIONS: Option<usize> = Some(3);
const IN_USE: Error = Error::InvalidState(Conflict::PzInUse);

static ENTRY: LazyLock<ConfEntry> = LazyLock::new(|| {
    let table = Table::new(&0);
    ConfEntry { name: c"model".into(), version: (2, 0), thread_safe: false, table }
});

/// An EVD, and the ring of one work queue that reports to it.
struct Fixture {
    ia: Arc<Ia<Tcp>>,
    pz: Arc<Pz<Tcp>>,
    evd: Arc<Evd<Tcp>>,
    stream: EventStream<Tcp>,
    ring: Arc<WorkRing<Tcp>>,
    other_starts: bool,
}

impl Fixture {
    /// Loom remembers one access to each atomic, so it can miss a race with a thread that loads
    /// before it stores. Letting each thread start in turn makes up for that.
    fn check(depth: u32, model: fn(&Arc<Self>)) {
        [false, true].into_iter().for_each(|other_starts| Self::run(depth, other_starts, model));
    }

    fn run(depth: u32, other_starts: bool, model: fn(&Arc<Self>)) {
        check(PREEMPTIONS, move || {
            let parameters = "127.0.0.1 transport=tcp".parse().unwrap();
            let ia = Ia::open(&ENTRY, &parameters, AsyncEvd::Elsewhere).unwrap();
            let pz = Pz::create(&ia).unwrap();
            let evd = Evd::create(&ia, 4, None, EvdFlags::DTO | EvdFlags::SOFTWARE).unwrap();
            let ep = Ep::create_tentative(&ia).unwrap();
            let stream = EventStream::new(evd.clone(), CompletionFlags::NONE).unwrap();
            let ring = stream.open_ring(QueueKind::Receives, depth, &ep).unwrap();
            let fixture = Arc::new(Self { ia, pz, evd, stream, ring, other_starts });
            model(&fixture);
            // One model has closed it already.
            let _ = fixture.ia.close(CloseMode::Abrupt);
        });
    }

    /// Runs `theirs` on another thread while `ours` runs on this one.
    fn race<A, B: Send + 'static>(
        self: &Arc<Self>,
        ours: impl FnOnce(&Self) -> A,
        theirs: impl FnOnce(&Self) -> B + Send + 'static,
    ) -> (A, B) {
        let fixture = self.clone();
        let other = spawn(move || theirs(&fixture));
        if self.other_starts {
            loom::thread::yield_now();
        }
        (ours(self), other.join().unwrap())
    }

    fn post(&self, cookie: u64, submit: impl FnOnce(u64)) -> Result<()> {
        let posted = PostedWork {
            cookie,
            length: 8,
            opcode: Opcode::Send,
            flags: CompletionFlags::default(),
        };
        self.ring.record(posted, None).map(submit)
    }

    /// Posts an operation that completes before its post returns.
    fn complete(&self, cookie: u64) {
        self.post(cookie, |id| self.stream.cq().unwrap().complete(id)).unwrap();
    }

    fn wait(&self, threshold: i32) -> Result<u64> {
        let waited = match Evd::<Tcp>::wait(self.evd.handle(), None, threshold)? {
            WaitStart::Over(waited) => waited,
            WaitStart::Blocked(wait) => finish(wait),
        };
        waited.event.map(cookie_of)
    }

    /// As the entry point does it: directly if that can be done.
    fn dequeue(&self) -> Result<u64> {
        if let Some(mut direct) = Evd::<Tcp>::direct(self.evd.handle()) {
            match if direct.has_polled() { Polled::Completion } else { direct.poll() } {
                Polled::Nothing => return Err(Error::NothingPolled),
                Polled::Completion => {
                    if let Some(completion) = direct.take() {
                        return Ok(completion.cookie);
                    }
                }
                Polled::NotDirect => {}
            }
        }
        Evd::<Tcp>::dequeue(self.evd.handle()).map(cookie_of)
    }
}

/// Sleeps between the steps, as the entry points do.
fn finish<W: Wait>(mut wait: W) -> W::Outcome {
    let mut woken = None;
    loop {
        if let Some(outcome) = wait.step(woken) {
            return outcome;
        }
        // The first is always there, and stands in for those that are not.
        let set = wait.descriptors();
        let readable = sleep_on(set.map(|fd| fd.or(set[0]).unwrap()), None).unwrap();
        woken = Some(Ok(std::array::from_fn(|index| readable[index] && set[index].is_some())));
    }
}

/// 0 for a software event.
fn cookie_of(event: Event) -> u64 {
    if let Event::Dto(completion) = event { completion.cookie } else { 0 }
}

#[test]
fn a_ring_reuses_no_slot_before_its_completion_is_read() {
    Fixture::check(1, |fixture| {
        let (device, completions) = mpsc::channel();
        let poster = move |fixture: &Fixture| {
            for cookie in 1..=3 {
                while fixture.post(cookie, |id| device.send(id as u32).unwrap()).is_err() {
                    loom::thread::yield_now();
                }
            }
        };
        let poller = |fixture: &Fixture| {
            for cookie in 1..=3 {
                let number = completions.recv().unwrap();
                assert!(fixture.ring.is_outstanding(number));
                assert_eq!(fixture.ring.get(number).cookie, cookie);
                fixture.ring.finish(number);
                assert!(fixture.ring.outstanding() <= 1);
            }
        };
        fixture.race(poller, poster);
    });
}

#[test]
fn a_ring_counts_only_operations_that_can_be_read() {
    Fixture::check(2, |fixture| {
        let flusher = |fixture: &Fixture| {
            for number in 0..fixture.ring.outstanding() {
                assert_eq!(fixture.ring.get(number).cookie, 1 + u64::from(number));
            }
        };
        // Only on the other thread does loom let the flusher see stale slots.
        fixture.race(|fixture| [1, 2].map(|cookie| fixture.post(cookie, drop).unwrap()), flusher);
    });
}

#[test]
fn an_object_is_either_freed_or_taken_into_use() {
    Fixture::check(1, |fixture| {
        let (freed, used) =
            fixture.race(|fixture| fixture.pz.free(), |fixture| InUse::new(fixture.pz.clone()));
        assert_eq!(freed, if used.is_ok() { Err(IN_USE) } else { Ok(()) });
    });
}

#[test]
fn each_completion_wakes_the_waiter() {
    Fixture::check(2, |fixture| {
        let complete_two = |fixture: &Fixture| [1, 2].map(|cookie| fixture.complete(cookie));
        let (cookies, _) = fixture.race(|fixture| [fixture.wait(1), fixture.wait(1)], complete_two);
        assert_eq!(cookies, [Ok(1), Ok(2)]);
    });
}

#[test]
fn a_completion_and_a_software_event_meet_a_threshold_together() {
    Fixture::check(1, |fixture| {
        let (first, ()) = fixture.race(
            |fixture| fixture.wait(2),
            |fixture| {
                fixture.complete(1);
                fixture.evd.post_software_event(Opaque::NULL).unwrap();
            },
        );
        assert_eq!(first.unwrap() + fixture.dequeue().unwrap(), 1);
    });
}

#[test]
fn a_completion_that_another_thread_collects_wakes_the_waiter() {
    Fixture::check(1, |fixture| {
        let disconnect = |fixture: &Fixture| {
            fixture.post(1, drop).unwrap();
            fixture.stream.close_ring(&fixture.ring, Flush::Done);
        };
        assert_eq!(fixture.race(|fixture| fixture.wait(1), disconnect).0, Ok(1));
    });
}

#[test]
fn a_waiter_and_a_dequeue_never_get_the_same_completion() {
    Fixture::check(2, |fixture| {
        let (waited, dequeued) = fixture.race(
            |fixture| fixture.wait(1).unwrap(),
            |fixture| {
                fixture.complete(1);
                let dequeued = fixture.dequeue();
                fixture.complete(2);
                dequeued
            },
        );
        let other = dequeued.or_else(|_| fixture.dequeue()).unwrap();
        assert!(matches!((waited, other), (1, 2) | (2, 1)));
    });
}

#[test]
fn unwaitable_and_close_release_the_waiter() {
    Fixture::check(1, |fixture| {
        let (waited, ()) =
            fixture.race(|fixture| fixture.wait(1), |fixture| fixture.evd.set_waitable(false));
        assert_eq!(waited, Err(Error::InvalidState(Conflict::EvdUnwaitable)));
    });
    Fixture::check(1, |fixture| {
        let (waited, ()) = fixture.race(|fixture| fixture.wait(1), |fixture| fixture.evd.destroy());
        assert!(matches!(waited, Err(Error::Aborted | Error::FREED)));
    });
}

#[test]
fn each_completion_wakes_the_cno() {
    Fixture::check(2, |fixture| {
        let cno = Cno::create(&fixture.ia, None).unwrap();
        fixture.evd.set_cno(Some(cno.clone())).unwrap();
        let take = |fixture: &Fixture| {
            assert!(finish(cno.clone().wait(None).unwrap()).unwrap() == Some(fixture.evd.handle()));
            fixture.dequeue()
        };
        let complete_two = |fixture: &Fixture| [1, 2].map(|cookie| fixture.complete(cookie));
        assert_eq!(
            fixture.race(|fixture| [take(fixture), take(fixture)], complete_two).0,
            [Ok(1), Ok(2)]
        );
    });
}
