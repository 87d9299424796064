//! A listening rdma_cm id, and the connection requests that it receives.
#![forbid(unsafe_code)]

use std::{
    io,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    bind::{Binder, TRIES_FOR_ANY_PORT},
    connection::{CmaConnection, Side},
    dispatcher::{Dispatcher, EventTarget},
    id::{CmaEvent, ConnParams, Id},
};
use crate::{
    config::Tuning,
    error::{Error, Resource, Result},
    logging::CONNECTION,
    transport::{
        Address, CmEvent, EventHandler, Listener,
        local_addr::is_port_taken,
        reject_prefix,
        verbs::{
            cm::{Connection, IncomingRequest, ReadDepths},
            qp::Qp,
        },
    },
};

type RequestHandler = EventHandler<Box<dyn IncomingRequest>>;

pub struct CmaListener {
    id: Id,
    dispatcher: Arc<Dispatcher>,
}

impl CmaListener {
    pub fn new(binder: &Binder, port: u16, handler: &RequestHandler) -> Result<Self> {
        for _ in 0..if port == 0 { TRIES_FOR_ANY_PORT } else { 1 } {
            match Self::try_new(binder, port, handler.clone()) {
                Err(cause) if is_port_taken(&cause) => {
                    log::debug!(target: CONNECTION, "cannot listen on port {port}: {cause}");
                }
                outcome => return outcome.map_err(binder.error(Resource::Device, "listen")),
            }
        }
        Err(Error::QualifierInUse)
    }

    fn try_new(binder: &Binder, port: u16, handler: RequestHandler) -> io::Result<Self> {
        let listener = Self { id: binder.bind(port)?, dispatcher: binder.dispatcher.clone() };
        listener.dispatcher.register(&listener.id, EventTarget::Listener(handler, binder.tuning));
        listener.id.listen()?;
        Ok(listener)
    }
}

impl Listener for CmaListener {
    fn port(&self) -> u16 {
        self.id.local_port()
    }
}

impl Drop for CmaListener {
    fn drop(&mut self) {
        self.dispatcher.unregister(&self.id);
    }
}

pub struct CmaRequest {
    id: Arc<Id>,
    params: ConnParams,
    private_data: Vec<u8>,
    tuning: Tuning,
    /// Set by a reject, or by the accept of a connection that was attached to this request.
    is_answered: Arc<AtomicBool>,
    dispatcher: Arc<Dispatcher>,
}

impl CmaRequest {
    pub fn new(dispatcher: &Arc<Dispatcher>, id: Id, event: CmaEvent, tuning: Tuning) -> Self {
        Self {
            id: Arc::new(id),
            params: event.params,
            private_data: event.private_data,
            tuning,
            is_answered: Arc::default(),
            dispatcher: dispatcher.clone(),
        }
    }

    fn reject_once(&self, wire: &[u8]) {
        if !self.is_answered.swap(true, Relaxed) {
            Self::reject_id(&self.id, wire);
        }
    }

    pub fn reject_id(id: &Id, private_data: &[u8]) {
        if let Err(cause) = id.reject(private_data) {
            log::debug!(target: CONNECTION, "the peer is gone before our reject: {cause}");
        }
    }
}

impl IncomingRequest for CmaRequest {
    fn peer(&self) -> Address {
        self.id.peer().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()).into()
    }

    fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    fn read_depths(&self, _: ReadDepths) -> ReadDepths {
        self.params.reads
    }

    fn attach(
        &self,
        qp: &Arc<Qp>,
        reads: ReadDepths,
        handler: EventHandler<CmEvent>,
    ) -> Result<Box<dyn Connection>> {
        Ok(Box::new(CmaConnection::new(
            &self.dispatcher,
            self.id.clone(),
            qp,
            ConnParams { reads, ..self.params },
            &self.tuning,
            Side::Passive { is_answered: self.is_answered.clone() },
            handler,
        )?))
    }

    fn reject(&self, private_data: &[u8]) {
        self.reject_once(&reject_prefix::prepend(private_data));
    }
}

impl Drop for CmaRequest {
    fn drop(&mut self) {
        self.reject_once(&[]);
    }
}
