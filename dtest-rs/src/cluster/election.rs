//! Who leads: the first node of the list that is running.
//!
//! The first node leads at once. Any other waits one --timeout to be called, or until its leader is
//! lost. It then asks the nodes before it whether they run, and leads if none does.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use super::{Job, control, results::State};
use crate::failure::{Failure, Result};

/// How many nodes are asked at a time.
const BATCH: usize = 32;
const PAUSE: Duration = Duration::from_millis(500);

/// The nodes that a new leader need not call, and what became of each.
pub type Missing = BTreeMap<usize, State>;

pub struct Election<'a> {
    job: &'a Job,
    missing: Missing,
    next_try: Instant,
    /// When to stop waiting for a node that runs but does not call.
    deadline: Instant,
}

impl<'a> Election<'a> {
    pub fn new(job: &'a Job) -> Self {
        let now = Instant::now();
        let mut election = Self { job, missing: Missing::new(), next_try: now, deadline: now };
        election.begin_in(if job.place == 0 { Duration::ZERO } else { job.args.timeout });
        election
    }

    pub fn leader_lost(&mut self, leader: &str, failure: Failure) {
        if let Some(place) = self.job.hosts.iter().position(|host| host == leader) {
            self.missing.insert(place, State::Died(failure));
        }
        self.begin_in(Duration::ZERO);
    }

    fn begin_in(&mut self, time: Duration) {
        self.next_try = Instant::now() + time;
        // An earlier node may have started late, or may be waiting on a connection to the dead one.
        self.deadline = self.next_try + self.job.args.timeout + 3 * self.job.grace();
    }

    /// To be called regularly while this node has no leader. It gives a value if this node must lead.
    pub fn poll(&mut self) -> Result<Option<Missing>> {
        if Instant::now() < self.next_try {
            return Ok(None);
        }
        let (job, mut missing) = (self.job, self.missing.clone());
        let earlier: Vec<_> = (0..job.place).filter(|it| !missing.contains_key(it)).collect();
        for batch in earlier.chunks(BATCH) {
            for (&place, answer) in batch.iter().zip(ask(job, batch)) {
                match answer {
                    Err(failure) => _ = missing.insert(place, State::of_failed_call(failure)),
                    Ok(()) if Instant::now() < self.deadline => {
                        self.next_try = Instant::now() + PAUSE;
                        return Ok(None);
                    }
                    Ok(()) => {
                        let error = format!("{} runs the test without this node", job.hosts[place]);
                        return Err(Failure::new(error).because(format!(
                            "this node started late, or a firewall blocks its TCP port {}",
                            job.args.port
                        )));
                    }
                }
            }
        }
        Ok(Some(missing))
    }
}

/// Whether each of the nodes is running.
fn ask(job: &Job, places: &[usize]) -> Vec<Result<()>> {
    thread::scope(|scope| {
        let call = |&place| scope.spawn(move || control::call(job, place, false, job.grace()));
        let calls: Vec<_> = places.iter().map(call).collect();
        calls.into_iter().map(|it| it.join().expect("a call does not panic").map(drop)).collect()
    })
}
