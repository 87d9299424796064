//! One connection, from its private data to its closing handshake.

use std::{rc::Rc, time::Duration};

use super::{
    Run,
    address_exchange::Server,
    channel::{Channel, Tag},
    connect::{Backlog, accept, blame_order, connect, until_served},
    datagram, p2p,
    plan::{Mode, Plan, Refusal},
    round_trip, stream,
};
use crate::{
    cli::First,
    dat::{Region, Remote, Request},
    failure::{Failure, Kind, Result},
    report::{Report, Skipped},
};

/// A probe of --p2p that has not finished by now never will.
const PROBE_LIMIT: Duration = Duration::from_secs(5);

/// The other end, with what a second connect or accept needs.
#[derive(Clone, Copy)]
pub enum Peer<'a> {
    Server(&'a Server),
    Client(&'a Backlog),
}

pub struct Session<'a> {
    pub run: Run<'a>,
    pub plan: Plan,
    pub peer: Peer<'a>,
    pub is_client: bool,
    pub channel: Channel<'a>,
    /// What this end sends, and what the peer reads.
    pub outgoing: Rc<Region>,
    /// Where the peer's writes and this end's reads land.
    pub incoming: Rc<Region>,
    pub peer_outgoing: Remote,
    pub peer_incoming: Remote,
    /// The queue pair does not resend what is lost.
    pub is_unreliable: bool,
}

impl<'a> Session<'a> {
    fn new(run: Run<'a>, plan: Plan, peer: Peer<'a>) -> Result<Self> {
        let mut channel = Channel::new(run, plan.message_size, plan.slots().max(32) + 2)?;
        if matches!(plan.mode, Mode::Probe | Mode::Verdict) {
            channel.link.timeout = channel.link.timeout.min(PROBE_LIMIT);
        }
        let bytes = plan.slots() as usize * plan.size as usize;
        let outgoing = channel.link.endpoint.register(run.adapter, bytes, true)?;
        let incoming = channel.link.endpoint.register(run.adapter, bytes, true)?;
        let (peer_outgoing, peer_incoming) = Default::default();
        Ok(Self {
            run,
            plan,
            peer,
            is_client: matches!(peer, Peer::Server(_)),
            channel,
            outgoing,
            incoming,
            peer_outgoing,
            peer_incoming,
            is_unreliable: false,
        })
    }

    /// If `patient`, it tries again for as long as nothing listens.
    pub fn connect(run: Run<'a>, plan: Plan, to: &'a Server, patient: bool) -> Result<Self> {
        let attempt = |left: Duration| {
            if patient {
                to.ask(run, left)?;
            }
            let mut session =
                Self::new(run, plan, Peer::Server(to)).map_err(|f| f.during("set up"))?;
            let link = &mut session.channel.link;
            let limit = if patient { left } else { link.timeout } + run.args.delay;
            let answer = connect(link, plan.first, to.address(), to.port, limit, &plan.encode());
            if !answer.map_err(|failure| to.blame_address(failure))?.starts_with(&plan.answer()) {
                return Err(Failure::new("the accept's private data is wrong")
                    .because("another program listens on that port, or the data was corrupted"));
            }
            Ok(session)
        };
        run.step("connect", || {
            if patient {
                until_served(run, to.host, to.port, attempt)
            } else {
                attempt(Duration::ZERO)
            }
        })
    }

    pub fn accept(
        run: Run<'a>,
        backlog: &'a Backlog,
        mut request: Request,
        plan: Plan,
    ) -> Result<Self> {
        run.step("accept", || {
            let too_large = run.args.size.filter(|&limit| plan.size > limit).map(Refusal::TooLarge);
            let mtu = run.adapter.info.max_datagram.unwrap_or(0);
            let exceeds_mtu = plan.mode == Mode::Datagram && plan.size > mtu;
            if let Some(refusal) = too_large.or(exceeds_mtu.then_some(Refusal::Mtu(mtu))) {
                request.reject(&refusal.encode());
                return Err(Failure::new("the client was rejected").because(refusal.reason()));
            }
            let mut session = Self::new(run, plan, Peer::Client(backlog)).map_err(|failure| {
                request.reject(&Refusal::Resources.encode());
                failure.during("set up")
            })?;
            let link = &mut session.channel.link;
            link.backlog = (plan.mode == Mode::Probe).then_some(backlog);
            accept(link, request, &plan.answer()).map_err(|f| blame_order(run, f, plan.first))?;
            Ok(session)
        })
    }

    /// Runs the plan, and puts each step that finishes in the report.
    pub fn carry_out(mut self, report: &mut Report) -> Result<()> {
        let mut failure = match self.steps(report) {
            Ok(()) => return report.verdict(),
            Err(failure) => self.channel.abandon(failure),
        };
        if self.is_unreliable && failure.kind == Kind::TimedOut {
            failure = failure.because("a message was lost, and a UC queue pair does not resend");
        }
        Err(failure)
    }

    fn steps(&mut self, report: &mut Report) -> Result<()> {
        let (run, plan) = (self.run, self.plan);
        let peer_reads = self
            .exchange_keys()
            .map_err(|failure| blame_order(run, failure, plan.first).during("exchange keys"))?;
        (report.peer, report.qp_type) = self.channel.link.endpoint.query()?;
        self.is_unreliable = report.qp_type.as_deref() == Some("UC");
        if !matches!(plan.mode, Mode::Probe | Mode::Verdict | Mode::Datagram) {
            report.first = Some(plan.first);
        }
        if matches!(plan.mode, Mode::Full | Mode::WriteOnly) {
            report.rdma_write = Some(run.step("RDMA write", || stream::writes(self))?);
        }
        match plan.mode {
            Mode::Full => {
                if run.adapter.info.rdma_read && peer_reads {
                    report.rdma_read = Some(run.step("RDMA read", || stream::reads(self))?);
                } else {
                    let reason = match self.is_unreliable {
                        true => "UC queue pairs have no reads",
                        false => "one of the two providers has no reads",
                    };
                    report.skipped.push(Skipped { step: "RDMA read", reason });
                }
                report.messages = Some(run.step("messages", || round_trip::messages(self))?);
            }
            Mode::PingPong => {
                run.step("write ping-pong", || {
                    round_trip::writes(self, &mut report.write_pingpong)
                })?;
            }
            Mode::Datagram => {
                report.qp_type = Some("UD".into());
                report.datagrams = Some(run.step("datagrams", || datagram::round_trips(self))?);
            }
            Mode::Verdict => run.step("verdict", || p2p::share_score(self, report))?,
            Mode::WriteOnly | Mode::Probe => {}
        }
        run.step("closing handshake", || self.close())
    }

    /// The first message of each end. Tells whether the peer can do reads.
    fn exchange_keys(&mut self) -> Result<bool> {
        let mut ours = vec![u8::from(self.run.adapter.info.rdma_read)];
        for Remote { address, key } in [self.outgoing.remote(), self.incoming.remote()] {
            ours.extend([address, key.into()].map(u64::to_be_bytes).as_flattened());
        }
        let waits = self.plan.first == if self.is_client { First::Server } else { First::Client };
        let theirs = if waits {
            let theirs = self.channel.expect(Tag::Keys)?;
            self.channel.send(Tag::Keys, &ours)?;
            self.channel.link.settle()?;
            theirs
        } else {
            self.channel.exchange(Tag::Keys, &ours)?
        };
        let parsed = theirs.split_first().map(|(reads, rest)| (reads, rest.as_chunks::<8>().0));
        let Some((reads, &[out_address, out_key, in_address, in_key])) = parsed else {
            return Err(Failure::new("the peer's keys are malformed"));
        };
        let remote = |address, key| Remote {
            address: u64::from_be_bytes(address),
            key: u64::from_be_bytes(key) as u32,
        };
        self.peer_outgoing = remote(out_address, out_key);
        self.peer_incoming = remote(in_address, in_key);
        Ok(*reads != 0)
    }

    /// On iWARP a completion does not mean that the data has landed, so each end needs the other's
    /// word. The client disconnects once it has the server's, which answers its own.
    fn close(&mut self) -> Result<()> {
        if self.is_client {
            self.channel.exchange(Tag::Done, &[])?;
        } else {
            self.channel.expect(Tag::Done)?;
            // The disconnect may overtake this send's acknowledgement, so it is not awaited.
            self.channel.send(Tag::Done, &[])?;
        }
        self.channel.link.close(self.is_client)
    }
}
