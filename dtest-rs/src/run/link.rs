//! One connection's queues: posting, and waiting in each of the four ways.
//!
//! Every wait sleeps in slices. Between two slices it looks for what else could end it: Ctrl-C, the
//! time limit, an error on the other queue, or the end of the connection.

use std::{
    collections::VecDeque,
    hint, thread,
    time::{Duration, Instant},
};

use dat_abi::*;

use super::{Run, connect::Backlog};
use crate::{
    cli::Wait,
    dat::{AddressHandle, Cno, Endpoint, Evd, Event, Operation, Queues, Span, words},
    failure::{Failure, Kind, Result},
    sys,
};

pub const SLICE: Duration = Duration::from_millis(100);

/// A completed receive.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub cookie: u64,
    pub length: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Queue {
    Receives,
    Requests,
}

pub struct Link<'a> {
    pub endpoint: Endpoint,
    pub timeout: Duration,
    /// A new client here shows that the current one has given up.
    pub backlog: Option<&'a Backlog>,
    pub arrived: VecDeque<Arrival>,
    pub run: Run<'a>,
    /// The peer of a UD endpoint, once a connect or an accept has succeeded.
    pub resolved: Option<AddressHandle>,
    cno: Option<Cno>,
    queues: Queues,
    /// Requests are numbered from 1, and complete in order.
    posted: u64,
    signalled: u64,
    completed: u64,
    /// The most telling failed completion so far.
    fault: Option<(Queue, DAT_DTO_COMPLETION_STATUS)>,
    /// The event that ended the connection.
    ended: Option<DAT_EVENT_NUMBER>,
}

impl<'a> Link<'a> {
    /// The queue for requests is as deep as asked only if the device allows.
    pub fn new(run: Run<'a>, receives: u32, requests: u32) -> Result<Self> {
        let info = &run.adapter.info;
        let reads = info.max_reads_in.min(info.max_reads_out).clamp(0, 8) as u32;
        let queues = Queues {
            receives,
            requests: requests.min(info.max_queue_depth.max(1) as u32),
            reads: if info.rdma_read { reads } else { 0 },
            datagram_size: None,
        };
        Self::with_queues(run, queues)
    }

    /// On a UD endpoint, for datagrams of up to `size` bytes.
    pub fn for_datagrams(run: Run<'a>, depth: u32, size: u32) -> Result<Self> {
        Self::with_queues(
            run,
            Queues { receives: depth, requests: depth, reads: 0, datagram_size: Some(size) },
        )
    }

    fn with_queues(run: Run<'a>, queues: Queues) -> Result<Self> {
        let adapter = run.adapter;
        while adapter.errors.dequeue()?.is_some() {} // those of earlier connections
        let cno = match run.args.wait() {
            Wait::Evd | Wait::Poll => None,
            Wait::Cno => Some(Cno::new(adapter)?),
            Wait::Fd => Some(Cno::with_descriptor(adapter)?),
        };
        Ok(Self {
            endpoint: Endpoint::new(adapter, queues, cno.as_ref())?,
            timeout: run.args.timeout,
            backlog: None,
            arrived: VecDeque::with_capacity(queues.receives as usize),
            run,
            resolved: None,
            cno,
            queues,
            posted: 0,
            signalled: 0,
            completed: 0,
            fault: None,
            ended: None,
        })
    }

    /// Waits for room, then posts. A completion is asked for if `signal` is set, and whenever the
    /// queue would otherwise fill up for good.
    pub fn post(&mut self, operation: Operation, buffer: Span, signal: bool) -> Result<()> {
        let room = u64::from(match operation {
            Operation::Read(_) => self.queues.reads.min(self.queues.requests),
            _ => self.queues.requests,
        });
        if self.posted - self.completed >= room {
            self.require(Queue::Requests, |link| link.posted - link.completed < room)?;
        }
        let number = self.posted + 1;
        let signal = signal || number - self.signalled >= room;
        if let Err(failure) = self.endpoint.post(operation, buffer, number, signal) {
            return Err(self.or_why_down(failure));
        }
        self.posted = number;
        if signal {
            self.signalled = number;
        }
        Ok(())
    }

    pub fn post_receive(&mut self, buffer: Span, cookie: u64) -> Result<()> {
        self.endpoint.post_receive(buffer, cookie).map_err(|failure| self.or_why_down(failure))
    }

    /// Waits for every completion that was asked for.
    pub fn settle(&mut self) -> Result<()> {
        self.require(Queue::Requests, |link| link.completed >= link.signalled)
    }

    pub fn receive(&mut self) -> Result<Arrival> {
        self.receive_within(self.timeout)?.ok_or_else(|| self.timed_out("no message came"))
    }

    pub fn receive_within(&mut self, limit: Duration) -> Result<Option<Arrival>> {
        self.wait(Queue::Receives, limit, |link| !link.arrived.is_empty())?;
        Ok(self.arrived.pop_front())
    }

    /// The next message if it has come already. It stays to be received.
    pub fn peek(&mut self) -> Result<Option<Arrival>> {
        self.look_around()?;
        match self.arrived.front().copied() {
            None if self.is_down() => Err(self.why_down()),
            next => Ok(next),
        }
    }

    /// Spins until the buffer's last byte is `marker`. It makes no DAT call unless a whole slice
    /// passes, so the data has to arrive by itself.
    pub fn watch(&mut self, buffer: Span, marker: u8) -> Result<()> {
        let mut clock = Clock::start();
        while buffer.last_byte() != marker {
            if clock.relax() && clock.slice_is_over() {
                if buffer.last_byte() != marker && clock.start.elapsed() >= self.timeout {
                    return Err(self.timed_out("the peer's write did not land"));
                }
                self.look_around()?;
                if self.is_down() && buffer.last_byte() != marker {
                    return Err(self.why_down());
                }
            }
        }
        sys::check_interrupt()
    }

    /// The next event of the connection, with its private data. A UD endpoint that has resolved its
    /// peer counts as established.
    pub fn connection_event(&mut self, limit: Duration) -> Result<(DAT_EVENT_NUMBER, Vec<u8>)> {
        let start = Instant::now();
        loop {
            if let Some(number) = self.ended {
                return Ok((number, Vec::new()));
            }
            match self.endpoint.connection.wait(SLICE)? {
                Some(Event::Other { number, private_data }) => return Ok((number, private_data)),
                Some(Event::Resolved { handle, private_data }) => {
                    self.resolved = Some(handle);
                    return Ok((DAT_CONNECTION_EVENT_ESTABLISHED, private_data));
                }
                _ => {}
            }
            self.check_abandoned()?;
            if start.elapsed() >= limit {
                return Err(self.timed_out("no connection event came"));
            }
        }
    }

    /// Disconnects, or waits for the peer to.
    pub fn close(&mut self, actively: bool) -> Result<()> {
        if actively {
            self.endpoint.disconnect()?;
        }
        match self.connection_event(self.timeout)? {
            (DAT_CONNECTION_EVENT_DISCONNECTED, _) => Ok(()),
            (number, _) => Err(words::event(number)),
        }
    }

    fn require(&mut self, queue: Queue, done: impl Fn(&Self) -> bool) -> Result<()> {
        self.wait(queue, self.timeout, &done)?;
        if done(self) { Ok(()) } else { Err(self.timed_out("a transfer did not complete")) }
    }

    /// Takes completions until `done` or until `limit` has passed.
    fn wait(&mut self, queue: Queue, limit: Duration, done: impl Fn(&Self) -> bool) -> Result<()> {
        sys::check_interrupt()?;
        let mut clock = Clock::start();
        while !done(self) {
            if self.is_down() {
                // What was awaited may have completed just before the end.
                self.drain()?;
                return if done(self) { Ok(()) } else { Err(self.why_down()) };
            }
            let event = match self.run.args.wait() {
                Wait::Evd => self.evd(queue).wait(SLICE)?,
                Wait::Poll => self.evd(queue).dequeue()?,
                Wait::Cno | Wait::Fd => {
                    // Both queues: an event left on either would wake us again at once.
                    self.drain()?;
                    match &self.cno {
                        Some(cno) if !done(self) && !self.is_down() => cno.wait(SLICE)?,
                        _ => continue,
                    }
                    None
                }
            };
            if let Some(event) = event {
                self.take(queue, event)?;
            } else if (self.run.args.wait() != Wait::Poll || clock.relax()) && clock.slice_is_over()
            {
                self.look_around()?;
                if clock.start.elapsed() >= limit && !self.is_down() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn evd(&self, queue: Queue) -> &Evd {
        match queue {
            Queue::Receives => &self.endpoint.receives,
            Queue::Requests => &self.endpoint.requests,
        }
    }

    fn take(&mut self, queue: Queue, event: Event) -> Result<()> {
        let Event::Completion { cookie, status, length } = event else {
            return Err(Failure::new("a queue for completions gave another kind of event"));
        };
        if status != DAT_DTO_SUCCESS {
            if self.fault.is_none_or(|(_, status)| status == DAT_DTO_ERR_FLUSHED) {
                self.fault = Some((queue, status));
            }
        } else if queue == Queue::Receives {
            self.arrived.push_back(Arrival { cookie, length });
        } else if (self.completed + 1..=self.posted).contains(&cookie) {
            self.completed = cookie;
        } else {
            return Err(Failure::new(format!("request {cookie} completed out of turn")));
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        for queue in [Queue::Receives, Queue::Requests] {
            while let Some(event) = self.evd(queue).dequeue()? {
                self.take(queue, event)?;
            }
        }
        Ok(())
    }

    fn look_around(&mut self) -> Result<()> {
        self.check_abandoned()?;
        for evd in [&self.endpoint.connection, &self.run.adapter.errors] {
            if let Some(Event::Other { number, .. }) = evd.dequeue()? {
                self.ended.get_or_insert(number);
            }
        }
        self.drain()
    }

    fn check_abandoned(&self) -> Result<()> {
        sys::check_interrupt()?;
        match self.backlog {
            Some(backlog) if backlog.has_request()? => Err(Failure::new("the client moved on")),
            _ => Ok(()),
        }
    }

    fn is_down(&self) -> bool {
        self.fault.is_some() || self.ended.is_some()
    }

    /// The connection's last event can lag behind the first sign of its end.
    fn await_the_end(&mut self) {
        self.ended = self.connection_event(3 * SLICE).ok().map(|(number, _)| number);
    }

    fn why_down(&mut self) -> Failure {
        self.await_the_end();
        self.cause_of_the_end()
    }

    /// A failed transfer says most, then the connection's event. A flush only follows from those.
    fn cause_of_the_end(&self) -> Failure {
        match (self.fault, self.ended) {
            (None | Some((_, DAT_DTO_ERR_FLUSHED)), Some(number)) => words::event(number),
            (Some((Queue::Receives, status)), _) => words::completion("a receive", status),
            (Some((Queue::Requests, status)), _) => words::completion("a transfer", status),
            (None, None) => words::event(DAT_CONNECTION_EVENT_BROKEN),
        }
    }

    /// A post is refused on a connection that has ended, and then the end is the news.
    fn or_why_down(&mut self, failure: Failure) -> Failure {
        self.await_the_end();
        if self.look_around().is_ok() && self.is_down() { self.cause_of_the_end() } else { failure }
    }

    fn timed_out(&self, what: &str) -> Failure {
        Failure::of(Kind::TimedOut, format!("{what} within {:?}", self.timeout))
            .because("the peer is stopped or gone, the link is down, or --timeout is too short")
    }
}

/// The passing of one wait.
struct Clock {
    start: Instant,
    slice: Instant,
    spins: u32,
}

impl Clock {
    fn start() -> Self {
        let start = Instant::now();
        Self { start, slice: start, spins: 0 }
    }

    /// One turn of a spin. Now and then it yields, since the peer or the provider's thread may need
    /// this processor, and returns true.
    fn relax(&mut self) -> bool {
        self.spins = self.spins.wrapping_add(1);
        let yields = self.spins.is_multiple_of(64);
        if yields {
            thread::yield_now()
        } else {
            hint::spin_loop()
        }
        yields
    }

    /// A sleep may end a little early, so half a slice counts.
    fn slice_is_over(&mut self) -> bool {
        let now = Instant::now();
        let is_over = now - self.slice >= SLICE / 2;
        if is_over {
            self.slice = now;
        }
        is_over
    }
}
