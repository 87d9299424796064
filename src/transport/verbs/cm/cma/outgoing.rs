//! A connection that we ask for, which is tried a second time if the peer rejects it as stale.
//!
//! InfiniBand's CM rejects a request from a QP number that it still has on record, as it has after
//! the client's reboot, or when a device gives a number out again at once. The reject also clears the
//! record. An id connects only once, so the second try has a new one, with the same QP.
#![forbid(unsafe_code)]

use std::sync::{Arc, Weak};

use rustix_futex_sync::Mutex;

use super::{
    MAX_RETRIES,
    bind::Binder,
    connection::{CmaConnection, Side},
    id::ConnParams,
};
use crate::{
    error::{Resource, Result},
    logging::CONNECTION,
    transport::{
        Address, CmEvent, EventHandler,
        verbs::{
            cm::{Connection, Disconnect, ReadDepths},
            qp::Qp,
        },
    },
};

pub struct Outgoing(Arc<Mutex<Tries>>);

struct Tries {
    /// `None` only while this is being made.
    current: Option<CmaConnection>,
    /// All that a try needs. It is taken for the second one, and by a disconnect.
    template: Option<Box<Template>>,
}

struct Template {
    binder: Binder,
    qp: Arc<Qp>,
    reads: ReadDepths,
    handler: EventHandler<CmEvent>,
    /// The peer and our private data, from the connect on.
    request: Option<(Address, Vec<u8>)>,
}

impl Outgoing {
    pub fn new(
        binder: &Binder,
        qp: &Arc<Qp>,
        reads: ReadDepths,
        handler: EventHandler<CmEvent>,
    ) -> Result<Self> {
        let template =
            Template { binder: binder.clone(), qp: qp.clone(), reads, handler, request: None };
        let tries = Arc::new(Mutex::new(Tries { current: None, template: None }));
        let weak = Arc::downgrade(&tries);
        let first = template.open(Some(EventHandler::new(move |()| try_again(&weak))))?;
        *tries.lock() = Tries { current: Some(first), template: Some(template.into()) };
        Ok(Self(tries))
    }
}

impl Template {
    fn open(&self, on_stale: Option<EventHandler<()>>) -> Result<CmaConnection> {
        let Self { binder, qp, reads, handler, .. } = self;
        let id = binder.bind_outgoing().map_err(binder.error(Resource::Qp, "get a local port"))?;
        let params = ConnParams {
            reads: *reads,
            flow_control: 1,
            retry_count: MAX_RETRIES,
            rnr_retry_count: MAX_RETRIES,
        };
        let (side, handler) = (Side::Active { on_stale }, handler.clone());
        CmaConnection::new(
            &binder.dispatcher,
            Arc::new(id),
            qp,
            params,
            &binder.tuning,
            side,
            handler,
        )
    }
}

fn try_again(tries: &Weak<Mutex<Tries>>) {
    let Some(tries) = tries.upgrade() else { return };
    let mut locked = tries.lock();
    let Some(template) = locked.template.take() else { return };
    let Some((peer, private_data)) = &template.request else { return };
    log::debug!(target: CONNECTION, "{peer} still had our queue pair's number on record; connecting once more");
    let started = match template.open(None) {
        Ok(second) => locked.current.insert(second).connect(*peer, private_data),
        Err(_) => Err(CmEvent::Refused),
    };
    drop(locked);
    if let Err(event) = started {
        template.handler.notify(event);
    }
}

impl Connection for Outgoing {
    fn local_port(&self) -> u16 {
        self.0.lock().current.as_ref().map_or(0, CmaConnection::local_port)
    }

    fn connect(&self, peer: Address, private_data: &[u8]) -> Result<(), CmEvent> {
        let Tries { current, template } = &mut *self.0.lock();
        let (current, template) =
            current.as_ref().zip(template.as_mut()).ok_or(CmEvent::Refused)?;
        template.request = Some((peer, private_data.into()));
        current.connect(peer, private_data)
    }

    fn accept(&self, _: &[u8]) -> Result<(), CmEvent> {
        Err(CmEvent::Broken("the QP was not made to accept".into()))
    }

    fn disconnect(&self) -> Disconnect {
        let mut tries = self.0.lock();
        tries.template = None;
        tries.current.as_ref().map_or(Disconnect::NotSent, CmaConnection::disconnect)
    }

    fn has_ended(&self) -> bool {
        self.0.lock().current.as_ref().is_none_or(CmaConnection::has_ended)
    }
}
