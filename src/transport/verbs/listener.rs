//! Listening, and the requests that come of it.
#![forbid(unsafe_code)]

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use dat_sys::DAT_RESOURCE_DEVICE;

use super::{
    Verbs,
    cm::{Event, Id, Terms},
    device::Device,
    ports::TRIES_FOR_ANY_PORT,
    service::Route,
};
use crate::{
    error::{Error, Result},
    logging::CONNECTION,
    transport::{
        self, Observer,
        place::is_port_taken,
        trailer::{Kind, Trailer},
    },
};

pub struct Listener {
    device: Arc<Device>,
    id: Id,
}

impl Listener {
    pub fn new(verbs: &Verbs, port: u16, observer: Observer<Request>) -> Result<Self> {
        for _ in 0..if port == 0 { TRIES_FOR_ANY_PORT } else { 1 } {
            match Self::try_new(verbs, port, observer.clone()) {
                Err(cause) if is_port_taken(&cause) => {
                    log::debug!(target: CONNECTION, "cannot listen on port {port}: {cause}");
                }
                outcome => return outcome.map_err(Error::lacking(DAT_RESOURCE_DEVICE, "listen")),
            }
        }
        Err(Error::PORT_TAKEN)
    }

    fn try_new(verbs: &Verbs, port: u16, observer: Observer<Request>) -> io::Result<Self> {
        let listener = Self { device: verbs.device.clone(), id: verbs.bind(port)? };
        listener.device.route(listener.id.key(), Route::Listener(observer));
        listener.id.listen()?;
        Ok(listener)
    }
}

impl transport::Listener for Listener {
    fn port(&self) -> u16 {
        self.id.local_port()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.device.unroute(self.id.key());
    }
}

pub struct Request {
    pub(super) id: Arc<Id>,
    pub(super) terms: Terms,
    /// Shared with the channel that is made for the request.
    pub(super) answered: Arc<AtomicBool>,
    /// Of `flow=credits`.
    pub(super) offer: Option<Trailer>,
    private_data: Vec<u8>,
}

impl Request {
    pub fn new(id: Id, Event { terms, private_data: wire, .. }: Event, is_iwarp: bool) -> Self {
        let (private_data, offer) =
            if is_iwarp { Trailer::split(Kind::Offer, &wire) } else { (&wire[..], None) };
        let private_data = private_data.into();
        Self { id: Arc::new(id), terms, answered: Arc::default(), offer, private_data }
    }

    fn refuse(&self, private_data: &[u8]) {
        if !self.answered.swap(true, Relaxed)
            && let Err(cause) = self.id.reject(private_data)
        {
            log::debug!(target: CONNECTION, "the peer is gone before our reject: {cause}");
        }
    }
}

impl transport::Request for Request {
    fn peer(&self) -> SocketAddr {
        self.id.peer().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())
    }

    fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    fn reject(self, private_data: &[u8]) {
        self.refuse(private_data);
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.refuse(&[]);
    }
}
