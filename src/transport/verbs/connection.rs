//! One connection's way through rdma_cm.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Weak, atomic::AtomicBool},
};

use rdma_sys::rdma_cm_event_type::{self, *};
use rustix_futex_sync::Mutex;

use super::{
    cm::{Event, Id, Terms},
    device::Device,
    queue_pair::QueuePair,
    service::Route,
};
use crate::{
    config::{Tuning, variables::Patience},
    logging::CONNECTION,
    transport::{ChannelEvent, Observer},
};

/// InfiniBand's reason for a reject that the peer's consumer or provider sent.
const CONSUMER_REJECT: i32 = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Idle,
    Address {
        attempt: u32,
    },
    Route {
        attempt: u32,
    },
    /// Our connect or accept is on its way.
    Handshake,
    Established,
    /// rdma_cm will say no more that matters.
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    Nothing,
    ResolveAddress,
    ResolveRoute,
    Connect,
    Established,
    Rejected,
    Unreachable,
    Closed,
    Broken,
}

impl Stage {
    /// `limits` are those of resolving the address and the route.
    fn advance(
        &mut self,
        event: rdma_cm_event_type::Type,
        status: i32,
        limits: [Patience; 2],
    ) -> Next {
        use Stage::*;
        let again =
            |attempt, limit: Patience| status == -libc::ETIMEDOUT && attempt < limit.attempts;
        let next;
        (*self, next) = match (*self, event) {
            (Over, _) => return Next::Nothing,
            (Address { .. }, RDMA_CM_EVENT_ADDR_RESOLVED) => {
                (Route { attempt: 1 }, Next::ResolveRoute)
            }
            (Address { attempt }, RDMA_CM_EVENT_ADDR_ERROR) if again(attempt, limits[0]) => {
                (Address { attempt: attempt + 1 }, Next::ResolveAddress)
            }
            (Route { .. }, RDMA_CM_EVENT_ROUTE_RESOLVED) => (Handshake, Next::Connect),
            (Route { attempt }, RDMA_CM_EVENT_ROUTE_ERROR) if again(attempt, limits[1]) => {
                (Route { attempt: attempt + 1 }, Next::ResolveRoute)
            }
            (Handshake, RDMA_CM_EVENT_ESTABLISHED) => (Established, Next::Established),
            (_, RDMA_CM_EVENT_REJECTED) => (Over, Next::Rejected),
            (
                _,
                RDMA_CM_EVENT_ADDR_ERROR
                | RDMA_CM_EVENT_ROUTE_ERROR
                | RDMA_CM_EVENT_UNREACHABLE
                | RDMA_CM_EVENT_CONNECT_ERROR,
            ) => (Over, Next::Unreachable),
            (_, RDMA_CM_EVENT_DISCONNECTED) => (Over, Next::Closed),
            (_, RDMA_CM_EVENT_DEVICE_REMOVAL) => (Over, Next::Broken),
            _ => return Next::Nothing,
        };
        next
    }
}

pub struct Connection {
    device: Arc<Device>,
    pub id: Arc<Id>,
    observer: Observer<ChannelEvent>,
    terms: Terms,
    patience: [Patience; 2],
    type_of_service: Option<u8>,
    /// The device will take no more from the shared queue for this connection.
    pub has_left_shared_queue: AtomicBool,
    state: Mutex<State>,
}

struct State {
    stage: Stage,
    /// Whom we connect to, and with what private data.
    call: Option<(SocketAddr, Vec<u8>)>,
    queue_pair: Weak<QueuePair>,
    /// On iWARP, destroying a queue pair or identifier blocks while its connect is unanswered. So
    /// this holds them until the answer, even if the consumer has given up.
    pinned: Option<Arc<QueuePair>>,
    was_established: bool,
    /// InfiniBand repeats a lost disconnect request only while the identifier lives.
    awaits_disconnect_reply: bool,
    stopped: bool,
    abandoned: bool,
}

impl Connection {
    pub fn new(
        queue_pair: &Arc<QueuePair>,
        terms: Terms,
        tuning: &Tuning,
        observer: Observer<ChannelEvent>,
    ) -> Arc<Self> {
        let device = queue_pair.device();
        let connection = Arc::new(Self {
            device: device.clone(),
            id: queue_pair.id.clone(),
            observer,
            terms,
            patience: [tuning.address, tuning.route],
            type_of_service: tuning.type_of_service,
            has_left_shared_queue: AtomicBool::new(false),
            state: Mutex::new(State {
                stage: Stage::Idle,
                call: None,
                queue_pair: Arc::downgrade(queue_pair),
                pinned: None,
                was_established: false,
                awaits_disconnect_reply: false,
                stopped: false,
                abandoned: false,
            }),
        });
        device.route(connection.id.key(), Route::Connection(connection.clone()));
        device.route(queue_pair.queues.raw.key(), Route::QueuePair(Arc::downgrade(&connection)));
        connection
    }

    pub fn connect(&self, peer: SocketAddr, private_data: &[u8]) -> Result<(), ChannelEvent> {
        let mut state = self.state.lock();
        (state.stage, state.call) =
            (Stage::Address { attempt: 1 }, Some((peer, private_data.into())));
        self.id
            .resolve_address(peer, self.patience[0].timeout_ms)
            .map_err(failure("resolve the address"))
    }

    /// The queue pair is alive because the caller, its channel, has it.
    pub fn accept(&self, _alive: &QueuePair, private_data: &[u8]) -> Result<(), ChannelEvent> {
        self.state.lock().stage = Stage::Handshake;
        // SAFETY: see above.
        unsafe { self.id.accept(self.terms, private_data) }.map_err(failure("accept"))
    }

    /// Tells the peer, or answers its disconnect. Destroying the identifier ends a mere attempt.
    /// Returns whether an orderly close has begun.
    pub fn stop(&self, _alive: &QueuePair) -> bool {
        let mut state = self.state.lock();
        let is_open = !std::mem::replace(&mut state.stopped, true) && state.was_established;
        // SAFETY: the caller has the queue pair.
        let sent = is_open && unsafe { self.id.disconnect() }.is_ok();
        state.awaits_disconnect_reply |= sent && !self.device.is_iwarp;
        sent
    }

    /// The channel is gone.
    pub fn abandon(&self) {
        self.state.lock().abandoned = true;
        self.tidy();
    }

    pub fn data_has_arrived(&self) {
        // Fails if the connection is established already.
        let _ = self.id.notify_established();
    }

    pub fn fail(&self, why: &str) {
        self.observer.notify(ChannelEvent::Broken(why.into()));
    }

    pub fn handle(self: &Arc<Self>, event: Event) {
        let (next, stopped, peer) = {
            let mut state = self.state.lock();
            let next = state.stage.advance(event.kind, event.status, self.patience);
            state.was_established |= matches!(next, Next::Established | Next::Closed);
            (next, state.stopped, state.call.as_ref().map(|(peer, _)| *peer))
        };
        log::debug!(target: CONNECTION, "port {}: {}", self.id.local_port(), event.describe());
        let outcome = match (next, peer) {
            _ if stopped => Ok(()),
            (Next::ResolveAddress, Some(peer)) => (self.id)
                .resolve_address(peer, self.patience[0].timeout_ms)
                .map_err(failure("resolve the address")),
            (Next::ResolveRoute, _) => self.resolve_route().map_err(failure("resolve the route")),
            (Next::Connect, _) => self.dial(),
            (Next::Established, _) => Err(ChannelEvent::Established(event.private_data)),
            // InfiniBand's own rejects carry other things than private data.
            (Next::Rejected, _) if !self.device.is_iwarp && event.status != CONSUMER_REJECT => {
                Err(ChannelEvent::Rejected(Vec::new()))
            }
            (Next::Rejected, _) => Err(ChannelEvent::Rejected(event.private_data)),
            (Next::Unreachable, _) => Err(ChannelEvent::Unreachable(event.describe())),
            (Next::Closed, _) => Err(ChannelEvent::Closed),
            (Next::Broken, _) => Err(ChannelEvent::Broken(event.describe())),
            (Next::Nothing | Next::ResolveAddress, _) => Ok(()),
        };
        self.report(outcome.err());
    }

    fn report(&self, event: Option<ChannelEvent>) {
        self.tidy();
        event.into_iter().for_each(|event| self.observer.notify(event));
    }

    fn resolve_route(&self) -> io::Result<()> {
        self.type_of_service.map_or(Ok(()), |service| self.id.set_type_of_service(service))?;
        self.id.resolve_route(self.patience[1].timeout_ms)
    }

    fn dial(self: &Arc<Self>) -> Result<(), ChannelEvent> {
        let mut state = self.state.lock();
        let (Some(queue_pair), Some((_, data))) = (state.queue_pair.upgrade(), state.call.take())
        else {
            return Ok(());
        };
        state.pinned = self.device.is_iwarp.then(|| queue_pair.clone());
        drop(state);
        let this = self.clone();
        let connect = move || {
            let _alive = queue_pair;
            let mut state = this.state.lock();
            // The consumer has given up while this waited for a thread.
            if state.stopped {
                state.stage = Stage::Over;
                return Ok(());
            }
            drop(state);
            // SAFETY: we hold the queue pair.
            unsafe { this.id.connect(this.terms, &data) }.map_err(|cause| {
                this.state.lock().stage = Stage::Over;
                match cause.kind() {
                    // Soft-iWARP learns at once that nobody listens.
                    io::ErrorKind::ConnectionRefused => ChannelEvent::Rejected(Vec::new()),
                    _ => failure("connect")(cause),
                }
            })
        };
        if !self.device.is_iwarp {
            return connect();
        }
        let this = self.clone();
        self.device.dialer.run(move || this.report(connect().err()));
        Ok(())
    }

    /// Lets go of whatever no longer waits for an event.
    fn tidy(&self) {
        let mut state = self.state.lock();
        let stage = state.stage;
        let unpinned = state.pinned.take_if(|_| stage != Stage::Handshake);
        let waits = state.pinned.is_some() || state.awaits_disconnect_reply && stage != Stage::Over;
        // Only once: the key may be another connection's afterwards, on the same request.
        let ends = !waits && std::mem::take(&mut state.abandoned);
        drop(state);
        drop(unpinned);
        if ends {
            self.device.unroute(self.id.key());
        }
    }
}

fn failure(what: &'static str) -> impl Fn(io::Error) -> ChannelEvent {
    move |cause| ChannelEvent::Unreachable(format!("cannot {what}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: [Patience; 2] =
        [Patience { timeout_ms: 1, attempts: 3 }, Patience { timeout_ms: 1, attempts: 2 }];
    const TIMEOUT: i32 = -libc::ETIMEDOUT;

    fn steps(mut stage: Stage, events: &[(rdma_cm_event_type::Type, i32)]) -> Vec<Next> {
        events.iter().map(|&(event, status)| stage.advance(event, status, LIMITS)).collect()
    }

    #[test]
    fn each_resolution_has_its_own_number_of_attempts() {
        let start = Stage::Address { attempt: 1 };
        assert_eq!(
            steps(start, &[(RDMA_CM_EVENT_ADDR_ERROR, TIMEOUT); 4]),
            [Next::ResolveAddress, Next::ResolveAddress, Next::Unreachable, Next::Nothing]
        );
        let lost = (RDMA_CM_EVENT_ROUTE_ERROR, TIMEOUT);
        assert_eq!(
            steps(start, &[(RDMA_CM_EVENT_ADDR_RESOLVED, 0), lost, lost]),
            [Next::ResolveRoute, Next::ResolveRoute, Next::Unreachable]
        );
    }

    #[test]
    fn only_a_timeout_is_tried_again() {
        let refused = [(RDMA_CM_EVENT_ADDR_ERROR, -libc::ENODEV)];
        assert_eq!(steps(Stage::Address { attempt: 1 }, &refused), [Next::Unreachable]);
    }

    #[test]
    fn a_connection_ends_once() {
        let events = [
            RDMA_CM_EVENT_ESTABLISHED,
            RDMA_CM_EVENT_ADDR_CHANGE,
            RDMA_CM_EVENT_DISCONNECTED,
            RDMA_CM_EVENT_DEVICE_REMOVAL,
        ];
        assert_eq!(
            steps(Stage::Handshake, &events.map(|event| (event, 0))),
            [Next::Established, Next::Nothing, Next::Closed, Next::Nothing]
        );
    }
}
