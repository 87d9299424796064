//! The part of a connection that its QP's owner holds.
#![forbid(unsafe_code)]

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU16, Ordering::Relaxed},
};

use dapl_cm::{ConnParams, Extension, QpType};

use super::{
    attempt::{Attempt, Setup, Then},
    dispatcher::Dispatcher,
    transitions,
    wire::Token,
};
use crate::{
    error::{Error, Resource, Result},
    transport::{
        Address, CmEvent, EventHandler,
        verbs::{
            async_events::QpEvent,
            cm::{Connection, Disconnect, ReadDepths},
            qp::Qp,
        },
    },
};

pub struct DirectConnection {
    dispatcher: Arc<Dispatcher>,
    token: Token,
    qp: Arc<Qp>,
    reads: ReadDepths,
    handler: EventHandler<CmEvent>,
    /// On the passive side.
    request: Option<Box<(Address, ConnParams)>>,
    /// Whether the token is ours to close. A request's is once we have accepted it.
    owns_token: AtomicBool,
    /// The last that the wire has told. The wire forgets it when the connection ends.
    local_port: AtomicU16,
}

impl DirectConnection {
    /// Without a request, it owns `token` from the start, even if it fails.
    pub fn new(
        dispatcher: &Arc<Dispatcher>,
        token: Token,
        request: Option<(Address, ConnParams)>,
        qp: &Arc<Qp>,
        reads: ReadDepths,
        handler: EventHandler<CmEvent>,
    ) -> Result<Self> {
        let connection = Self {
            dispatcher: dispatcher.clone(),
            token,
            qp: qp.clone(),
            reads,
            handler: handler.clone(),
            owns_token: request.is_none().into(),
            request: request.map(Box::new),
            local_port: AtomicU16::new(0),
        };
        // A UD QP has been started, and serves many of these.
        if qp.kind() != QpType::Ud {
            transitions::initialise(qp, &dispatcher.local)
                .map_err(Error::lacking(Resource::Qp, "start a queue pair"))?;
            let dispatcher = Arc::downgrade(dispatcher);
            qp.set_event_handler(EventHandler::new(move |event| match event {
                QpEvent::CommEstablished => {
                    if let Some(dispatcher) = dispatcher.upgrade() {
                        dispatcher.with_state(|state| state.wire.on_data(token));
                    }
                }
                QpEvent::Error(why) => handler.notify(CmEvent::Broken(why.into())),
            }));
        }
        Ok(connection)
    }

    /// `theirs` is the request that we answer, if any.
    fn setup(&self, theirs: Option<&ConnParams>, private_data: &[u8]) -> Setup {
        let local = &self.dispatcher.local;
        // Any PSN works, so a lack of random numbers is no error.
        let psn = getrandom::u32().unwrap_or(0) >> 8;
        let extension = Extension { psn, gid: local.preferred_gid.gid };
        let own = ConnParams {
            qp: local.address_of(self.qp.qp_num()),
            qp_type: self.qp.kind(),
            ird: Some(self.reads.ird),
            mtu: Some(theirs.map_or(local.mtu, |theirs| local.agreed_mtu(theirs.mtu))),
            extension: theirs.is_none_or(|it| it.extension.is_some()).then_some(extension),
            private_data: private_data.into(),
        };
        Setup { own, reads: self.reads }
    }
}

impl Connection for DirectConnection {
    fn local_port(&self) -> u16 {
        if let Some(ends) = self.dispatcher.with_state(|state| state.wire.ends(self.token)) {
            self.local_port.store(ends.local_port, Relaxed);
        }
        self.local_port.load(Relaxed)
    }

    fn connect(&self, peer: Address, private_data: &[u8]) -> Result<(), CmEvent> {
        let setup = self.setup(None, private_data);
        let attempt = Attempt::new(&self.qp, peer, Some(setup.clone()), &self.handler);
        self.dispatcher.with_state(|state| {
            state.attempts.insert(self.token, attempt);
            state.wire.connect(self.token, peer, setup.own);
        });
        Ok(())
    }

    fn accept(&self, private_data: &[u8]) -> Result<(), CmEvent> {
        let (peer, theirs) = self.request.as_deref().ok_or(CmEvent::Refused)?;
        let setup = self.setup(Some(theirs), private_data);
        self.dispatcher.with_state(|state| {
            if !state.pending.remove(&self.token) {
                return Err(CmEvent::Refused);
            }
            self.owns_token.store(true, Relaxed);
            let mut attempt = Attempt::new(&self.qp, *peer, None, &self.handler);
            attempt.ready_qp(&self.dispatcher, self.token, setup, theirs.clone(), Then::Accept);
            state.attempts.insert(self.token, attempt);
            Ok(())
        })
    }

    fn disconnect(&self) -> Disconnect {
        if !self.owns_token.swap(false, Relaxed) {
            return Disconnect::NotSent;
        }
        // Dropped outside the lock, because it holds a handler.
        let _attempt = self.dispatcher.with_state(|state| {
            state.wire.close(self.token);
            state.attempts.remove(&self.token)
        });
        Disconnect::Sent
    }
}

impl Drop for DirectConnection {
    fn drop(&mut self) {
        self.disconnect();
    }
}
