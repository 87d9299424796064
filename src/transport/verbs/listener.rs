//! The seam's listener and connection request, over those of any connection manager.
#![forbid(unsafe_code)]

use super::cm::{ConnectionManager, IncomingRequest};
use crate::{
    error::Result,
    transport::{
        self, Address, EventHandler,
        trailer::{Kind, Trailer},
    },
};

pub struct Listener(Box<dyn transport::Listener>);

impl Listener {
    pub(super) fn new(
        cm: &dyn ConnectionManager,
        port: u16,
        handler: EventHandler<ConnRequest>,
    ) -> Result<Self> {
        let is_iwarp = cm.port().device.is_iwarp;
        let on_request = move |incoming| handler.notify(ConnRequest::new(incoming, is_iwarp));
        cm.listen(port, EventHandler::new(on_request)).map(Self)
    }
}

impl transport::Listener for Listener {
    fn port(&self) -> u16 {
        self.0.port()
    }
}

pub struct ConnRequest {
    pub(super) incoming: Box<dyn IncomingRequest>,
    /// The peer's offer of `flow=credits`.
    pub(super) credit_offer: Option<Trailer>,
    /// The length of the private data without its trailer.
    consumer_length: usize,
}

impl ConnRequest {
    fn new(incoming: Box<dyn IncomingRequest>, is_iwarp: bool) -> Self {
        let wire = incoming.private_data();
        let (private_data, credit_offer) =
            if is_iwarp { Trailer::split(Kind::Offer, wire) } else { (wire, None) };
        Self { consumer_length: private_data.len(), credit_offer, incoming }
    }
}

impl transport::ConnRequest for ConnRequest {
    fn peer(&self) -> Address {
        self.incoming.peer()
    }

    fn private_data(&self) -> &[u8] {
        &self.incoming.private_data()[..self.consumer_length]
    }

    fn is_datagram(&self) -> bool {
        self.incoming.is_datagram()
    }

    fn reject(self, private_data: &[u8]) {
        self.incoming.reject(private_data);
    }
}
