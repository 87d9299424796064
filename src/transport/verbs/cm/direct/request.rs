//! A listener on a wire, and the connection requests that it receives.
#![forbid(unsafe_code)]

use std::sync::Arc;

use dapl_cm::{ConnParams, QpType};

use super::{
    connection::DirectConnection,
    dispatcher::Dispatcher,
    wire::{Ends, Token},
};
use crate::{
    error::{Error, Result, ensure},
    transport::{
        Address, CmEvent, EventHandler, Listener,
        verbs::{
            cm::{Connection, IncomingRequest, ReadDepths},
            qp::Qp,
        },
    },
};

pub struct DirectListener {
    dispatcher: Arc<Dispatcher>,
    port: u16,
}

impl DirectListener {
    /// It takes requests from UD QPs, and from connected QPs of the type `connected`.
    pub fn new(
        dispatcher: &Arc<Dispatcher>,
        port: u16,
        connected: QpType,
        handler: EventHandler<Box<dyn IncomingRequest>>,
    ) -> Result<Self> {
        let handler = EventHandler::new(move |request: DirectRequest| {
            let (peer, theirs) = (request.peer, request.theirs.qp_type);
            if [connected, QpType::Ud].contains(&theirs) {
                handler.notify(Box::new(request));
            } else {
                log::warn!("refused {peer}, which asks for {theirs}: this entry has {connected}");
            }
        });
        let port = dispatcher.with_state(|state| {
            let port = state.wire.listen(port)?;
            state.listeners.insert(port, handler.clone());
            Ok::<_, Error>(port)
        })?;
        Ok(Self { dispatcher: dispatcher.clone(), port })
    }
}

impl Listener for DirectListener {
    fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for DirectListener {
    fn drop(&mut self) {
        let _handler = self.dispatcher.with_state(|state| {
            state.wire.stop_listening(self.port);
            state.listeners.remove(&self.port)
        });
    }
}

pub struct DirectRequest {
    dispatcher: Arc<Dispatcher>,
    token: Token,
    peer: Address,
    theirs: ConnParams,
}

impl DirectRequest {
    pub fn new(dispatcher: &Arc<Dispatcher>, token: Token, ends: Ends, theirs: ConnParams) -> Self {
        Self { dispatcher: dispatcher.clone(), token, peer: ends.peer, theirs }
    }
}

impl IncomingRequest for DirectRequest {
    fn peer(&self) -> Address {
        self.peer
    }

    fn private_data(&self) -> &[u8] {
        &self.theirs.private_data
    }

    fn is_datagram(&self) -> bool {
        self.theirs.qp_type == QpType::Ud
    }

    /// A request states only how many reads the peer takes. It is likely to issue as many.
    fn read_depths(&self, own: ReadDepths) -> ReadDepths {
        self.theirs.ird.map_or(own, |theirs| ReadDepths { ird: own.ird.max(theirs), ord: theirs })
    }

    fn attach(
        &self,
        qp: &Arc<Qp>,
        reads: ReadDepths,
        handler: EventHandler<CmEvent>,
    ) -> Result<Box<dyn Connection>> {
        let Self { dispatcher, token, peer, theirs } = self;
        ensure(dispatcher.with_state(|state| state.pending.contains(token)), Error::PeerGone)?;
        let request = Some((*peer, theirs.clone()));
        Ok(Box::new(DirectConnection::new(dispatcher, *token, request, qp, reads, handler)?))
    }

    fn reject(&self, private_data: &[u8]) {
        self.dispatcher.with_state(|state| {
            if state.pending.remove(&self.token) {
                state.wire.reject(self.token, private_data);
            }
        });
    }
}

impl Drop for DirectRequest {
    fn drop(&mut self) {
        self.dispatcher.with_state(|state| {
            if state.pending.remove(&self.token) {
                state.wire.close(self.token);
            }
        });
    }
}
