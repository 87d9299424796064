//! Loom models of the ring, of an object's users and of every way to wake a waiter.
//!
//! They run the real objects on the real completion queue of the TCP transport. A thread of the
//! model stands for the connection that fills it.

use std::{
    mem::MaybeUninit,
    sync::{Arc, LazyLock},
};

use dat_sys::*;
use loom::sync::mpsc;

use super::{
    cno::Cno,
    ep::Ep,
    evd::{Began, Evd, Stream},
    ia::{AsyncEvd, Entry, Ia},
    object::{Object, Used},
    pz::Pz,
    ring::{Posted, Ring},
    wait::Wait,
};
use crate::{
    error::{Error, Result},
    handle::Table,
    sync::primitives::{check, spawn},
    sys::sleep_on,
    transport::{Flags, tcp::Tcp},
};

const PREEMPTIONS: Option<usize> = Some(3);
const IN_USE: Error = Error::state(DAT_INVALID_STATE_PZ_IN_USE);

static ENTRY: LazyLock<Entry> = LazyLock::new(|| {
    let table = Table::new(Box::leak(Box::default()));
    Entry { name: c"model".into(), version: (2, 0), thread_safe: false, table }
});

/// An EVD, and the ring of one work queue that reports to it.
struct Rig {
    ia: Arc<Ia<Tcp>>,
    pz: Arc<Pz<Tcp>>,
    evd: Arc<Evd<Tcp>>,
    stream: Stream<Tcp>,
    ring: Arc<Ring<Tcp>>,
    other_starts: bool,
}

impl Rig {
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
            let evd = Evd::create(&ia, 4, None, DAT_EVD_DTO_FLAG | DAT_EVD_SOFTWARE_FLAG).unwrap();
            let ep = Ep::create_tentative(&ia).unwrap();
            let stream = Stream::new(evd.clone(), 0).unwrap();
            let ring = stream.open_ring(depth, false, &ep).unwrap();
            let rig = Arc::new(Self { ia, pz, evd, stream, ring, other_starts });
            model(&rig);
            // One model has closed it already.
            let _ = rig.ia.close(false);
        });
    }

    /// Runs `theirs` on another thread while `ours` runs on this one.
    fn race<A, B: Send + 'static>(
        self: &Arc<Self>,
        ours: impl FnOnce(&Self) -> A,
        theirs: impl FnOnce(&Self) -> B + Send + 'static,
    ) -> (A, B) {
        let rig = self.clone();
        let other = spawn(move || theirs(&rig));
        if self.other_starts {
            loom::thread::yield_now();
        }
        (ours(self), other.join().unwrap())
    }

    fn post(&self, cookie: u64, submit: impl FnOnce(u64)) -> Result<()> {
        let posted = Posted { cookie, length: 8, operation: DAT_DTO_SEND, flags: Flags::default() };
        self.ring.record(posted).map(submit)
    }

    /// Posts an operation that completes before its post returns.
    fn complete(&self, cookie: u64) {
        self.post(cookie, |id| self.stream.completions().unwrap().complete(id)).unwrap();
    }

    fn wait(&self, threshold: DAT_COUNT) -> Result<u64> {
        let waited =
            match Evd::<Tcp>::wait(self.evd.core().handle, DAT_TIMEOUT_INFINITE, threshold)? {
                Began::Over(waited) => waited,
                Began::Blocked(wait) => finish(wait),
            };
        cookie_of(|out| waited.write(out))
    }

    /// As the entry point does it: directly if that can be done.
    fn dequeue(&self) -> Result<u64> {
        cookie_of(|out| {
            if let Some(mut direct) = Evd::<Tcp>::direct(self.evd.core().handle) {
                match if direct.has_polled() { Some(true) } else { direct.poll() } {
                    Some(false) => return Err(Error::BARE_QUEUE_EMPTY),
                    Some(true) => {
                        if direct.take(self.evd.raw(), out).is_some() {
                            return Ok(());
                        }
                    }
                    None => {}
                }
            }
            Evd::<Tcp>::dequeue(self.evd.core().handle, out)
        })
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
fn cookie_of(take: impl FnOnce(&mut MaybeUninit<DAT_EVENT>) -> Result<()>) -> Result<u64> {
    let mut event = MaybeUninit::zeroed();
    take(&mut event)?;
    // SAFETY: an event is plain data, and all of this one is initialised.
    Ok(unsafe { event.assume_init().event_data.dto_completion_event_data.user_cookie.as_64 })
}

#[test]
fn a_ring_reuses_no_slot_before_its_completion_is_read() {
    Rig::check(1, |rig| {
        let (device, completions) = mpsc::channel();
        let poster = move |rig: &Rig| {
            for cookie in 1..=3 {
                while rig.post(cookie, |id| device.send(id as u32).unwrap()).is_err() {
                    loom::thread::yield_now();
                }
            }
        };
        let reaper = |rig: &Rig| {
            for cookie in 1..=3 {
                let number = completions.recv().unwrap();
                assert!(rig.ring.holds(number));
                assert_eq!(rig.ring.get(number).cookie, cookie);
                rig.ring.finish(number);
                assert!(rig.ring.outstanding() <= 1);
            }
        };
        rig.race(reaper, poster);
    });
}

#[test]
fn a_ring_counts_only_operations_that_can_be_read() {
    Rig::check(2, |rig| {
        let flusher = |rig: &Rig| {
            for number in 0..rig.ring.outstanding() {
                assert_eq!(rig.ring.get(number).cookie, 1 + u64::from(number));
            }
        };
        // Only on the other thread does loom let the flusher see stale slots.
        rig.race(|rig| [1, 2].map(|cookie| rig.post(cookie, drop).unwrap()), flusher);
    });
}

#[test]
fn an_object_is_either_freed_or_taken_into_use() {
    Rig::check(1, |rig| {
        let (freed, used) = rig.race(|rig| rig.pz.free(), |rig| Used::new(rig.pz.clone()));
        assert_eq!(freed, if used.is_ok() { Err(IN_USE) } else { Ok(()) });
    });
}

#[test]
fn each_completion_wakes_the_waiter() {
    Rig::check(2, |rig| {
        let complete_two = |rig: &Rig| [1, 2].map(|cookie| rig.complete(cookie));
        let (cookies, _) = rig.race(|rig| [rig.wait(1), rig.wait(1)], complete_two);
        assert_eq!(cookies, [Ok(1), Ok(2)]);
    });
}

#[test]
fn a_completion_and_a_software_event_meet_a_threshold_together() {
    Rig::check(1, |rig| {
        let (first, ()) = rig.race(
            |rig| rig.wait(2),
            |rig| {
                rig.complete(1);
                rig.evd.post_software_event(std::ptr::null_mut()).unwrap();
            },
        );
        assert_eq!(first.unwrap() + rig.dequeue().unwrap(), 1);
    });
}

#[test]
fn a_completion_that_another_thread_collects_wakes_the_waiter() {
    Rig::check(1, |rig| {
        let disconnect = |rig: &Rig| {
            rig.post(1, drop).unwrap();
            rig.stream.close_ring(&rig.ring, true);
        };
        assert_eq!(rig.race(|rig| rig.wait(1), disconnect).0, Ok(1));
    });
}

#[test]
fn a_waiter_and_a_dequeue_never_get_the_same_completion() {
    Rig::check(2, |rig| {
        let (waited, dequeued) = rig.race(
            |rig| rig.wait(1).unwrap(),
            |rig| {
                rig.complete(1);
                let dequeued = rig.dequeue();
                rig.complete(2);
                dequeued
            },
        );
        let other = dequeued.or_else(|_| rig.dequeue()).unwrap();
        assert!(matches!((waited, other), (1, 2) | (2, 1)));
    });
}

#[test]
fn unwaitable_and_close_release_the_waiter() {
    Rig::check(1, |rig| {
        let (waited, ()) = rig.race(|rig| rig.wait(1), |rig| rig.evd.set_waitable(false));
        assert_eq!(waited, Err(Error::state(DAT_INVALID_STATE_EVD_UNWAITABLE)));
    });
    Rig::check(1, |rig| {
        let (waited, ()) = rig.race(|rig| rig.wait(1), |rig| rig.evd.destroy());
        assert!(matches!(waited, Err(Error::ABORTED | super::object::FREED)));
    });
}

#[test]
fn each_completion_wakes_the_cno() {
    Rig::check(2, |rig| {
        let cno = Cno::create(&rig.ia, None).unwrap();
        rig.evd.set_cno(Some(cno.clone())).unwrap();
        let take = |rig: &Rig| {
            assert!(
                finish(cno.clone().wait(DAT_TIMEOUT_INFINITE).unwrap()).unwrap()
                    == Some(rig.evd.core().handle)
            );
            rig.dequeue()
        };
        let complete_two = |rig: &Rig| [1, 2].map(|cookie| rig.complete(cookie));
        assert_eq!(rig.race(|rig| [take(rig), take(rig)], complete_two).0, [Ok(1), Ok(2)]);
    });
}
