//! What every node does: it runs the tests that the leader orders, until it is told the verdict.

use std::{
    sync::{Arc, mpsc::Receiver},
    thread::{self, JoinHandle},
    time::Duration,
};

use rdma_node::Node;

use super::{
    Job,
    control::{Hello, Order, Reply, Writer},
    election::Election,
    leader,
    listener::{self, Event},
    results::{Figures, Link},
    settings::{self, Settings},
};
use crate::{
    failure::{Failure, Result},
    run::{Series, Trial},
    sys,
};

const SLICE: Duration = Duration::from_millis(50);
/// How often a server looks for its client's connection request.
const POLL: Duration = Duration::from_millis(2);

struct Member<'a> {
    job: &'a Arc<Job>,
    series: &'a Result<Series<'a>>,
    settings: Settings,
    events: Receiver<Event>,
    /// An event that came while this node waited for a client.
    deferred: Option<Event>,
    /// The leader's name, and the connection to it.
    leader: Option<(String, Writer)>,
    /// The leader's thread, if this node leads.
    leading: Option<JoinHandle<bool>>,
    /// The links that passed with this node as the client, kept for a leader that takes over.
    links: Vec<Link>,
}

/// Gives the verdict on the whole cluster.
pub fn take_part(job: &Arc<Job>, node: &Node, series: &Result<Series>) -> Result<bool> {
    let mut member = Member {
        job,
        series,
        settings: settings::of_this_node(node, series.as_ref().ok().map(Series::info)),
        events: listener::start(job)?,
        deferred: None,
        leader: None,
        leading: None,
        links: Vec::new(),
    };
    let outcome = member.follow_orders();
    // The leader waits for each member to close its connection.
    member.leader = None;
    match member.leading {
        Some(thread) => thread.join().map_err(|_| Failure::new("the leader's thread panicked")),
        None => outcome,
    }
}

impl Member<'_> {
    fn follow_orders(&mut self) -> Result<bool> {
        let mut election = Election::new(self.job);
        while !self.leading.as_ref().is_some_and(JoinHandle::is_finished) {
            sys::check_interrupt()?;
            match self.deferred.take().or_else(|| self.events.recv_timeout(SLICE).ok()) {
                Some(Event::Joined { leader, writer }) => {
                    writer.send(&Reply::Hello(self.hello()));
                    self.leader = Some((leader, writer));
                }
                Some(Event::Order(Order::Serve(trial))) => {
                    let outcome = self.serve(trial);
                    self.reply(outcome.map(|()| None))?;
                }
                Some(Event::Order(Order::Connect { trial, server, address })) => {
                    let outcome = self.connect(trial, server, &address);
                    self.reply(outcome.map(Some))?;
                }
                Some(Event::Order(Order::Cancel)) => {}
                Some(Event::Order(Order::Finish { passed })) => return Ok(passed),
                Some(Event::LeaderLost(failure)) => {
                    if let Some((leader, _)) = self.leader.take() {
                        election.leader_lost(&leader, failure);
                    }
                }
                Some(Event::Mismatch(failure)) if self.leading.is_none() => return Err(failure),
                None if self.leader.is_none() && self.leading.is_none() => {
                    let job = self.job.clone();
                    let lead = |missing| thread::spawn(move || leader::lead(&job, missing));
                    self.leading = election.poll()?.map(lead);
                }
                Some(Event::Mismatch(_)) | None => {}
            }
        }
        Ok(false)
    }

    fn hello(&self) -> Hello {
        let series = self.series.as_ref().map_err(Failure::clone);
        let ia_address = self.series.as_ref().ok().and_then(|series| series.info().ia_address());
        Hello {
            address: series.map(|series| series.address.clone()),
            shown_address: ia_address.map(|address| address.to_string()),
            settings: self.settings.clone(),
            links: self.links.clone(),
        }
    }

    /// Any event cancels the wait for the client, since no other order comes during a test.
    fn serve(&mut self, trial: Trial) -> Result<()> {
        self.series.as_ref().map_err(Failure::clone)?.serve(trial, || {
            self.deferred = self.events.recv_timeout(POLL).ok();
            self.deferred.is_some()
        })
    }

    fn connect(&mut self, trial: Trial, server: usize, address: &str) -> Result<Figures> {
        let report = self.series.as_ref().map_err(Failure::clone)?.connect(trial, address)?;
        let figures = Figures::of(&report)?;
        self.links.push(Link::new((self.job.place, server), Ok(figures)));
        Ok(figures)
    }

    /// An interrupted node sends nothing, so that the report blames it and not its link.
    fn reply(&self, outcome: Result<Option<Figures>>) -> Result<()> {
        sys::check_interrupt()?;
        self.leader.iter().for_each(|(_, writer)| writer.send(&Reply::Done(outcome.clone())));
        Ok(())
    }
}
