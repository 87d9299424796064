//! One connection from its connect or accept on: readies the QP for the peer that the wire has
//! found, and turns the wire's events into the seam's.
#![forbid(unsafe_code)]

use std::{io, mem, sync::Arc};

use dapl_cm::{ConnParams, Event, QpType};

use super::{
    dispatcher::{Dispatcher, State},
    local_port::LocalPort,
    transitions,
    wire::Token,
};
use crate::transport::{
    Address, CmEvent, Destination, EventHandler,
    verbs::{cm::ReadDepths, qp::Qp},
};

/// How often a verb is tried whose ARP request got no answer within its second.
const ARP_TRIES: usize = 5;

pub struct Attempt {
    pub handler: EventHandler<CmEvent>,
    qp: Arc<Qp>,
    peer: Address,
    /// On the active side, from the connect until the reply.
    request: Option<Box<Setup>>,
    /// For the event that follows the RTU.
    private_data: Vec<u8>,
    destination: Option<Destination>,
}

/// Our part of a connection.
#[derive(Clone)]
pub struct Setup {
    pub own: ConnParams,
    pub reads: ReadDepths,
}

/// What the wire does once the QP is ready.
#[derive(Clone, Copy)]
pub enum Then {
    Accept,
    Confirm,
}

impl Attempt {
    /// `request` is `None` on the passive side.
    pub fn new(
        qp: &Arc<Qp>,
        peer: Address,
        request: Option<Setup>,
        handler: &EventHandler<CmEvent>,
    ) -> Self {
        let (handler, qp, request) = (handler.clone(), qp.clone(), request.map(Box::new));
        Self { handler, qp, peer, request, private_data: Vec::new(), destination: None }
    }

    /// Returns the event to report, if there is one yet.
    pub fn on_event(
        &mut self,
        dispatcher: &Arc<Dispatcher>,
        token: Token,
        event: Event,
    ) -> Option<CmEvent> {
        Some(match event {
            Event::Request(_) => return None,
            Event::Reply(theirs) if theirs.qp_type != self.qp.kind() => CmEvent::Broken(format!(
                "the peer has accepted our {} request with a {} queue pair",
                self.qp.kind(),
                theirs.qp_type
            )),
            Event::Reply(theirs) => {
                let mut setup = *self.request.take()?;
                setup.reads.ord = setup.reads.ord.min(theirs.ird.unwrap_or(u8::MAX));
                self.ready_qp(dispatcher, token, setup, theirs, Then::Confirm);
                return None;
            }
            Event::Established => {
                let (private_data, peer) = (mem::take(&mut self.private_data), self.peer);
                match self.destination {
                    Some(destination) => CmEvent::Resolved { destination, peer, private_data },
                    None => CmEvent::Established(private_data),
                }
            }
            Event::Rejected(private_data) => CmEvent::Rejected(private_data),
            Event::Refused => CmEvent::Refused,
            Event::Unreachable(why) => CmEvent::Unreachable(why),
            Event::Closed => CmEvent::Closed,
            Event::Broken(why) => CmEvent::Broken(why),
        })
    }

    /// The verbs can wait for the peer's MAC address, so they run on a thread of the pool.
    pub fn ready_qp(
        &mut self,
        dispatcher: &Arc<Dispatcher>,
        token: Token,
        setup: Setup,
        mut theirs: ConnParams,
        then: Then,
    ) {
        // The passive side of a connection has seen the data in its request. That of an address
        // resolution gets it again.
        if matches!(then, Then::Confirm) || self.qp.kind() == QpType::Ud {
            self.private_data = mem::take(&mut theirs.private_data);
        }
        let (this, qp) = (dispatcher.clone(), Arc::downgrade(&self.qp));
        dispatcher.pool.run(move || {
            let Some(qp) = qp.upgrade() else { return };
            let readied = setup.apply(&qp, &this.local, &theirs);
            let goes_on = this.with_state(|state| go_on(state, token, setup.own, readied, then));
            // A disconnect has put the QP into the error state, and we may have taken it out again.
            if !goes_on && qp.kind() != QpType::Ud {
                let _ = qp.set_error_state();
            }
        });
    }
}

/// Returns false if the owner has disconnected meanwhile.
fn go_on(
    state: &mut State,
    token: Token,
    own: ConnParams,
    readied: io::Result<Option<Destination>>,
    then: Then,
) -> bool {
    let Some(attempt) = state.attempts.get_mut(&token) else { return false };
    match readied {
        Ok(destination) => {
            attempt.destination = destination;
            match then {
                Then::Accept => state.wire.accept(token, own),
                Then::Confirm => state.wire.confirm(token),
            }
        }
        Err(cause) => {
            state.wire.close(token);
            let why = format!("the device has no path to the peer's LID or GID: {cause}");
            state.failures.push_back((token, CmEvent::Unreachable(why)));
        }
    }
    true
}

impl Setup {
    /// Takes a connected QP to RTS. A UD QP is there already, and gets a destination.
    fn apply(
        &self,
        qp: &Qp,
        local: &LocalPort,
        theirs: &ConnParams,
    ) -> io::Result<Option<Destination>> {
        let agreed = self.own.agree_with(theirs);
        if qp.kind() == QpType::Ud {
            let path = local.path(agreed.own_gid, agreed.peer);
            return with_arp_tries(|| qp.pd().destination(path, agreed.peer.qpn)).map(Some);
        }
        let mtu = local.agreed_mtu(theirs.mtu);
        with_arp_tries(|| transitions::ready_to_receive(qp, local, agreed, mtu, self.reads))?;
        transitions::ready_to_send(qp, local, agreed.send_psn, self.reads).map(|()| None)
    }
}

fn with_arp_tries<R>(verb: impl Fn() -> io::Result<R>) -> io::Result<R> {
    let is_final = |result: &io::Result<R>| {
        result.as_ref().err().is_none_or(|cause| cause.kind() != io::ErrorKind::TimedOut)
    };
    (1..ARP_TRIES).map(|_| verb()).find(is_final).unwrap_or_else(verb)
}
