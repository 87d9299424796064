//! `--ud`: round trips of unreliable datagrams.
//!
//! The session's own connection carries the control messages, so that none of those is lost. Each
//! end makes a UD endpoint, and the client's connects to the server's service point, which gives
//! both an address handle. The private data is the session's, with request and answer swapped.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use super::{
    channel::{Channel, Tag},
    connect::{accept, connect},
    link::{Arrival, Link},
    plan::{Plan, Refusal},
    round_trip::check_echo,
    session::{Peer, Session},
};
use crate::{
    cli::First,
    dat::{AdapterInfo, Operation, Region, Span},
    failure::{Failure, Kind, Result},
    report::{Meter, RoundTrips, Samples},
};

/// The key of the patterns, after those of the other steps.
const DATAGRAM: u8 = 4;
/// The room for a global routing header, which comes before the payload in each receive.
const GRH: usize = 40;
const RECEIVES: u32 = 16;
/// A datagram whose echo takes longer than this is sent again.
const RESEND_AFTER: Duration = Duration::from_millis(200);

/// Fails unless this end's entry can send datagrams of `size` bytes.
pub fn require_support(info: &AdapterInfo, size: u32) -> Result<()> {
    let failure = match info.max_datagram {
        Some(mtu) if size <= mtu => return Ok(()),
        Some(mtu) => Failure::new(format!("{size} bytes exceed the MTU of {}, {mtu}", info.entry))
            .because(format!("a datagram is one packet; give -b {mtu} or less")),
        None => Failure::new(format!("{} has no UD: it lacks the attribute DAT_IB_UD", info.entry))
            .because("only scm and ucm entries have UD, on InfiniBand or RoCE; `dtest-rs conf` prints one for each such port"),
    };
    Err(failure.during("--ud"))
}

/// The server sends each datagram back as it came, and the client checks it.
pub fn round_trips(session: &mut Session) -> Result<RoundTrips> {
    let mut endpoint = session.run.step("resolve addresses", || UdEndpoint::resolve(session))?;
    let Session { plan, channel, is_client, .. } = session;
    let (mut meter, mut samples) = (Meter::default(), Samples::new());
    channel.exchange(Tag::Ready, &[])?;
    let lost = meter.time(|| match is_client {
        true => endpoint.send_all(plan, channel, &mut samples),
        false => endpoint.echo_all(channel).map(|()| 0),
    })?;
    // Only the client knows what was lost.
    let theirs = channel.exchange(Tag::Sent, &lost.to_be_bytes())?;
    let lost = lost.max(theirs.first_chunk().copied().map_or(0, u32::from_be_bytes));
    let trips = RoundTrips::new(plan.size, plan.count, &samples, &meter);
    Ok(RoundTrips { lost: Some(lost), ..trips })
}

struct UdEndpoint<'a> {
    link: Link<'a>,
    /// The receive buffers, then the client's datagram.
    memory: Rc<Region>,
    size: usize,
}

impl<'a> UdEndpoint<'a> {
    fn resolve(session: &Session<'a>) -> Result<Self> {
        let Session { run, plan, .. } = *session;
        let (mut link, size) = (Link::for_datagrams(run, RECEIVES, plan.size)?, plan.size as usize);
        let bytes = (RECEIVES as usize + 1) * (GRH + size);
        let memory = link.endpoint.register(run.adapter, bytes, false)?;
        let mut endpoint = Self { link, memory, size };
        (0..RECEIVES).try_for_each(|cookie| endpoint.post_receive(cookie.into()))?;
        let link = &mut endpoint.link;
        match session.peer {
            Peer::Server(server) => {
                let (to, limit) = (server.address(), link.timeout);
                let answer = connect(link, First::Client, to, server.port, limit, &plan.answer())?;
                if !answer.starts_with(&plan.encode()) {
                    return Err(Failure::new("the accept's private data is wrong"));
                }
            }
            Peer::Client(backlog) => {
                let is_ours = |bytes: &[u8]| {
                    bytes.starts_with(&plan.answer()).then_some(()).ok_or(Refusal::Busy)
                };
                accept(link, backlog.next(run, is_ours)?.0, &plan.encode())?;
            }
        }
        Ok(endpoint)
    }

    /// Gives the number of datagrams whose echo never came.
    fn send_all(
        &mut self,
        plan: &Plan,
        channel: &mut Channel,
        samples: &mut Samples,
    ) -> Result<u32> {
        let (memory, size, timeout) = (self.memory.clone(), self.size, self.link.timeout);
        let datagram = memory.span(RECEIVES as usize * (GRH + size), size);
        let pattern = |number: u32| plan.pattern(DATAGRAM, true, number.into());
        let progress = self.link.run.progress("datagrams", plan.count.into());
        // The number of each datagram that had to be sent again, until its first echo comes late.
        let mut unanswered = Vec::new();

        for number in 0..plan.count {
            pattern(number).fill(datagram);
            let start = self.send(datagram)?;
            let mut sent = start;
            loop {
                let Some(arrival) = self.link.receive_within(RESEND_AFTER.min(timeout / 4))? else {
                    has_message(channel)?;
                    if start.elapsed() >= timeout {
                        return Err(silence(
                            &format!("no echo of datagram {}", number + 1),
                            timeout,
                        ));
                    }
                    unanswered.push(number);
                    self.link.settle()?;
                    sent = self.send(datagram)?;
                    continue;
                };
                let (time, echo) = (sent.elapsed(), self.payload(&memory, arrival)?);
                let verdict = check_echo(echo, size, pattern(number));
                let is_its_echo = |&old: &u32| check_echo(echo, size, pattern(old)).is_ok();
                let late =
                    verdict.is_err().then(|| unanswered.iter().rposition(is_its_echo)).flatten();
                self.post_receive(arrival.cookie)?;
                match late {
                    Some(at) => _ = unanswered.remove(at),
                    None => break verdict.map(|()| samples.record(time))?,
                }
            }
            self.link.settle()?;
            progress.inc(1);
        }
        Ok(unanswered.len() as u32)
    }

    /// Echoes until a control message comes, and leaves that for the caller.
    fn echo_all(&mut self, channel: &mut Channel) -> Result<()> {
        let (memory, mut last) = (self.memory.clone(), Instant::now());
        loop {
            if let Some(arrival) = self.link.receive_within(Duration::ZERO)? {
                last = self.send(self.payload(&memory, arrival)?)?;
                self.link.settle()?;
                self.post_receive(arrival.cookie)?;
            } else if has_message(channel)? {
                return Ok(());
            } else if last.elapsed() >= self.link.timeout {
                return Err(silence("no datagram", self.link.timeout));
            }
        }
    }

    /// Gives the time of the post. The buffer is busy until the link has settled.
    fn send(&mut self, datagram: Span) -> Result<Instant> {
        let to = self.link.resolved.ok_or_else(|| Failure::new("no address handle came"))?;
        let start = Instant::now();
        self.link.post(Operation::SendTo(to), datagram, true).map(|()| start)
    }

    fn post_receive(&mut self, cookie: u64) -> Result<()> {
        let slot = GRH + self.size;
        self.link.post_receive(self.memory.span(cookie as usize * slot, slot), cookie)
    }

    /// `memory` is a clone of [`Self::memory`], so that `self` stays free.
    fn payload<'m>(
        &self,
        memory: &'m Region,
        Arrival { cookie, length }: Arrival,
    ) -> Result<Span<'m>> {
        let slot = GRH + self.size;
        if cookie >= RECEIVES.into() || !(GRH..=slot).contains(&length) {
            return Err(Failure::new("a UD receive completed with a wrong cookie or length"));
        }
        Ok(memory.span(cookie as usize * slot + GRH, length - GRH))
    }
}

/// Whether a control message waits. Fails if the connection has ended or the peer has failed.
fn has_message(channel: &mut Channel) -> Result<bool> {
    channel.link.peek()?.map_or(Ok(false), |arrival| channel.control(arrival).map(|_| true))
}

fn silence(what: &str, limit: Duration) -> Failure {
    Failure::of(Kind::TimedOut, format!("{what} came within {limit:?}")).because(
        "the peer died, the link is down, or the fabric drops these datagrams, as it does those \
         above a switch's MTU",
    )
}
