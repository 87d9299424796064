//! Carries out the state machine of one rdma_cm connection.
#![forbid(unsafe_code)]

use std::{
    io, mem,
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rustix_futex_sync::Mutex;

use super::{
    dispatcher::{Dispatcher, EventTarget},
    id::{AttachedQp, CmaEvent, ConnParams, Id, Transitions},
    state::{Action, ResolvePolicy, Stage},
};
use crate::{
    config::Tuning,
    error::{Error, Resource, Result},
    logging::CONNECTION,
    transport::{
        Address, CmEvent, EventHandler, reject_prefix,
        verbs::{
            async_events::QpEvent,
            cm::{Connection, Disconnect},
            qp::Qp,
        },
    },
};

/// InfiniBand's reason for a reject that the peer's consumer or provider sent.
const CONSUMER_REJECT: i32 = 28;
/// Its reason for a request from a QP number that the peer has on record.
const STALE_CONNECTION: i32 = 10;

pub enum Side {
    /// With what gets a reject as stale, in place of the handler.
    Active { on_stale: Option<EventHandler<()>> },
    /// With the flag that keeps the request from being rejected when it is dropped.
    Passive { is_answered: Arc<AtomicBool> },
}

/// The part of a connection that its QP's owner holds.
pub struct CmaConnection {
    qp: Arc<AttachedQp>,
    context: Arc<ConnContext>,
}

/// The part of a connection that handles its events. It may outlive the [`CmaConnection`].
pub struct ConnContext {
    id: Arc<Id>,
    handler: EventHandler<CmEvent>,
    side: Side,
    params: ConnParams,
    policy: ResolvePolicy,
    type_of_service: Option<u8>,
    state: Mutex<ConnState>,
    dispatcher: Arc<Dispatcher>,
}

struct ConnState {
    stage: Stage,
    /// The peer and our private data, from `connect` until the route is resolved.
    destination: Option<(SocketAddr, Vec<u8>)>,
    qp: Weak<AttachedQp>,
    /// On iWARP, destroying a QP or an id blocks while its connect is unanswered. So this holds
    /// both until the answer, even if the consumer has given up.
    connecting_qp: Option<Arc<AttachedQp>>,
    /// On an iWARP adapter, destroying a QP blocks until the peer has answered our close, which
    /// takes a minute if the peer is dead. So this holds the QP until the close has ended.
    closing_qp: Option<Arc<AttachedQp>>,
    was_established: bool,
    /// InfiniBand repeats a lost disconnect request only while the id exists.
    awaits_disconnect_reply: bool,
    /// We have called `disconnect`, so later events are not acted on or reported.
    is_disconnected: bool,
    /// The [`CmaConnection`] has been dropped, and the context is still registered for events.
    is_orphaned: bool,
}

impl CmaConnection {
    pub fn new(
        dispatcher: &Arc<Dispatcher>,
        id: Arc<Id>,
        qp: &Arc<Qp>,
        params: ConnParams,
        tuning: &Tuning,
        side: Side,
        handler: EventHandler<CmEvent>,
    ) -> Result<Self> {
        let transitions = match side {
            Side::Active { .. } if !dispatcher.device.is_iwarp => Transitions::ByCaller,
            _ => Transitions::ByLibrary,
        };
        let attached =
            AttachedQp::new(&id, qp, transitions).map_err(|cause| match cause.raw_os_error() {
                Some(libc::EINVAL) => Error::PeerGone,
                _ => Error::lacking(Resource::Qp, "start a queue pair")(cause),
            })?;
        let attached = Arc::new(attached);
        let context = Arc::new(ConnContext {
            id,
            handler,
            side,
            params,
            policy: ResolvePolicy { address: tuning.address, route: tuning.route },
            type_of_service: tuning.type_of_service,
            state: Mutex::new(ConnState {
                stage: Stage::Idle,
                destination: None,
                qp: Arc::downgrade(&attached),
                connecting_qp: None,
                closing_qp: None,
                was_established: false,
                awaits_disconnect_reply: false,
                is_disconnected: false,
                is_orphaned: false,
            }),
            dispatcher: dispatcher.clone(),
        });
        dispatcher.register(&context.id, EventTarget::Connection(context.clone()));
        let weak = Arc::downgrade(&context);
        qp.set_event_handler(EventHandler::new(move |event| {
            if let Some(context) = weak.upgrade() {
                context.handle_qp_event(event);
            }
        }));
        Ok(Self { qp: attached, context })
    }
}

impl Connection for CmaConnection {
    fn local_port(&self) -> u16 {
        self.context.id.local_port()
    }

    fn connect(&self, peer: Address, private_data: &[u8]) -> Result<(), CmEvent> {
        let peer = peer.socket_address().ok_or(CmEvent::Refused)?;
        let mut state = self.context.state.lock();
        state.stage = Stage::ResolvingAddress { attempt: 1 };
        state.destination = Some((peer, private_data.into()));
        self.context.resolve_address(peer)
    }

    fn accept(&self, private_data: &[u8]) -> Result<(), CmEvent> {
        self.context.state.lock().stage = Stage::Handshake;
        self.qp.accept(self.context.params, private_data).map_err(failure("accept"))?;
        if let Side::Passive { is_answered } = &self.context.side {
            is_answered.store(true, Relaxed);
        }
        Ok(())
    }

    /// An attempt that is not yet established ends later, when its id is destroyed.
    fn disconnect(&self) -> Disconnect {
        let mut state = self.context.state.lock();
        let is_open = !mem::replace(&mut state.is_disconnected, true) && state.was_established;
        if !is_open || self.qp.disconnect().is_err() {
            return Disconnect::NotSent;
        }
        state.awaits_disconnect_reply = !self.context.is_iwarp();
        let must_outlive_close = self.context.dispatcher.device.quirks.error_state_aborts_close;
        state.closing_qp =
            (must_outlive_close && state.stage != Stage::Ended).then(|| self.qp.clone());
        Disconnect::Sent
    }

    fn has_ended(&self) -> bool {
        self.context.state.lock().stage == Stage::Ended
    }
}

impl Drop for CmaConnection {
    fn drop(&mut self) {
        self.context.state.lock().is_orphaned = true;
        self.context.release_unneeded();
    }
}

impl ConnContext {
    pub fn handle(self: &Arc<Self>, event: CmaEvent) {
        let (action, is_disconnected, peer) = {
            let mut state = self.state.lock();
            let action = state.stage.advance(event.kind, event.status, self.policy);
            state.was_established |=
                matches!(action, Action::Established | Action::Closed | Action::ClosedEarly);
            (action, state.is_disconnected, state.destination.as_ref().map(|(peer, _)| *peer))
        };
        if let Some(peer) = peer.or_else(|| self.id.peer()) {
            log::debug!(target: CONNECTION, "port {} with {peer}: {}", self.id.local_port(), event.describe());
        }
        self.report(match action {
            _ if is_disconnected => None,
            Action::Nothing => None,
            Action::ResolveAddress => peer.and_then(|peer| self.resolve_address(peer).err()),
            Action::ResolveRoute => self.resolve_route().err().map(failure("resolve the route")),
            Action::Connect => self.start_connect().err(),
            Action::Establish => self.establish(event.private_data),
            Action::Established => Some(CmEvent::Established(event.private_data)),
            Action::Rejected if !self.is_iwarp() && event.status == STALE_CONNECTION => {
                self.on_stale()
            }
            // A reject by InfiniBand's CM itself carries other things than private data.
            Action::Rejected if !self.is_iwarp() && event.status != CONSUMER_REJECT => {
                Some(CmEvent::Refused)
            }
            Action::Rejected => Some(reject_prefix::event(&event.private_data)),
            Action::Unreachable => Some(CmEvent::Unreachable(event.describe())),
            // InfiniBand's active side sends a DREQ only after its RTU, so the RTU was lost or overtaken.
            Action::ClosedEarly if !self.is_iwarp() => {
                self.report(Some(CmEvent::Established(Vec::new())));
                Some(CmEvent::Closed)
            }
            Action::Closed | Action::ClosedEarly => Some(CmEvent::Closed),
            Action::Broken => Some(CmEvent::Broken(event.describe())),
        });
    }

    /// The lock keeps a disconnect out, which would otherwise miss the connection.
    fn establish(&self, private_data: Vec<u8>) -> Option<CmEvent> {
        let mut state = self.state.lock();
        let qp = state.qp.upgrade().filter(|_| !state.is_disconnected)?;
        let established = qp.establish();
        state.was_established = established.is_ok();
        drop(state);
        Some(
            established.map_or_else(failure("ready the queue pair"), |()| {
                CmEvent::Established(private_data)
            }),
        )
    }

    fn on_stale(&self) -> Option<CmEvent> {
        let Side::Active { on_stale: Some(handler) } = &self.side else {
            return Some(CmEvent::Refused);
        };
        handler.notify(());
        None
    }

    pub fn has_closing_qp(&self) -> bool {
        self.state.lock().closing_qp.is_some()
    }

    fn handle_qp_event(&self, event: QpEvent) {
        match event {
            // iWARP's handshake has no last message that can be lost.
            QpEvent::CommEstablished if self.is_iwarp() => {}
            // This fails if the connection is established already.
            QpEvent::CommEstablished => _ = self.id.notify_established(),
            QpEvent::Error(why) => self.handler.notify(CmEvent::Broken(why.into())),
        }
    }

    fn is_iwarp(&self) -> bool {
        self.dispatcher.device.is_iwarp
    }

    fn report(&self, event: Option<CmEvent>) {
        self.release_unneeded();
        if let Some(event) = event {
            self.handler.notify(event);
        }
    }

    fn resolve_address(&self, peer: SocketAddr) -> Result<(), CmEvent> {
        let timeout_ms = self.policy.address.timeout_ms;
        self.id.resolve_address(peer, timeout_ms).map_err(failure("resolve the address"))
    }

    fn resolve_route(&self) -> io::Result<()> {
        self.type_of_service.map_or(Ok(()), |service| self.id.set_type_of_service(service))?;
        self.id.resolve_route(self.policy.route.timeout_ms)
    }

    /// On iWARP `rdma_connect` can block, so there it runs on a thread of the pool.
    fn start_connect(self: &Arc<Self>) -> Result<(), CmEvent> {
        let mut state = self.state.lock();
        let (Some(qp), Some((_, private_data))) = (state.qp.upgrade(), state.destination.take())
        else {
            return Ok(());
        };
        state.connecting_qp = self.is_iwarp().then(|| qp.clone());
        drop(state);
        if !self.is_iwarp() {
            return self.connect(qp, &private_data);
        }
        let this = self.clone();
        self.dispatcher.pool.run(move || this.report(this.connect(qp, &private_data).err()));
        Ok(())
    }

    fn connect(&self, qp: Arc<AttachedQp>, private_data: &[u8]) -> Result<(), CmEvent> {
        let mut state = self.state.lock();
        // The consumer may have given up while this waited for a thread.
        if state.is_disconnected {
            state.stage = Stage::Ended;
            return Ok(());
        }
        drop(state);
        qp.connect(self.params, private_data).map_err(|cause| {
            self.state.lock().stage = Stage::Ended;
            match cause.kind() {
                // Soft-iWARP learns within the call that nobody listens.
                io::ErrorKind::ConnectionRefused => CmEvent::Refused,
                _ => failure("connect")(cause),
            }
        })
    }

    /// Releases the QP once its connect or its close has been answered, and unregisters an orphaned context once
    /// it awaits no more events.
    fn release_unneeded(&self) {
        let mut state = self.state.lock();
        let stage = state.stage;
        let answered_qp = state.connecting_qp.take_if(|_| stage != Stage::Handshake);
        let closed_qp = state.closing_qp.take_if(|_| stage == Stage::Ended);
        let awaits_event = state.connecting_qp.is_some()
            || state.closing_qp.is_some()
            || state.awaits_disconnect_reply && stage != Stage::Ended;
        // Unregister only once: a request's id may get another context afterwards, under the same key.
        let is_finished = !awaits_event && mem::take(&mut state.is_orphaned);
        drop(state);
        drop((answered_qp, closed_qp));
        if is_finished {
            self.dispatcher.unregister(&self.id);
        }
    }
}

fn failure(what: &'static str) -> impl Fn(io::Error) -> CmEvent {
    move |cause| CmEvent::Unreachable(format!("cannot {what}: {cause}"))
}
