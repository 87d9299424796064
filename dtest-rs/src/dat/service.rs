//! The passive side: a service point, and the connection requests that arrive on it.

use std::{rc::Rc, time::Duration};

use dat_abi::*;

use super::{Adapter, Address, Endpoint, Evd, Event, Object, call_log, library::lib, slice, words};
use crate::failure::Result;

pub struct Listener {
    pub port: u16,
    _psp: Rc<Object>,
    requests: Evd,
}

impl Listener {
    /// Listens on the first of `ports` that is free.
    pub fn new(adapter: &Adapter, ports: impl Iterator<Item = u16>) -> Result<Self> {
        let requests = Evd::new(adapter, 16, DAT_EVD_CR_FLAG, None)?;
        let (ia, free) = (adapter.ia.handle, ("dat_psp_free", lib().dat_psp_free));
        let mut ports = ports.peekable();
        loop {
            let port = ports.next().expect("the loop ends at the last port");
            let mut status = DAT_SUCCESS;
            let psp = Object::create("dat_psp_create", free, &[&requests.owner], |psp| {
                // SAFETY: the IA and the EVD are live, and the result has a place.
                status = unsafe {
                    let evd = requests.handle;
                    (lib().dat_psp_create)(ia, port.into(), evd, DAT_PSP_CONSUMER_FLAG, psp)
                };
                status
            });
            if DAT_GET_TYPE(status) != DAT_CONN_QUAL_IN_USE || ports.peek().is_none() {
                return Ok(Self { port, _psp: psp?, requests });
            }
        }
    }

    /// The next request, if one comes within the time.
    pub fn next(&self, time: Duration) -> Result<Option<Request>> {
        let event = if time.is_zero() { self.requests.dequeue() } else { self.requests.wait(time) };
        match event? {
            Some(Event::Request(request)) => Ok(Some(request)),
            Some(Event::Other { number, .. }) => Err(words::event(number)),
            Some(Event::Completion { .. }) => Err(words::event(DAT_DTO_COMPLETION_EVENT)),
            Some(Event::Resolved { .. }) => {
                Err(words::event(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED))
            }
            None => Ok(None),
        }
    }
}

/// A connection request. One that is dropped unanswered is rejected.
pub struct Request {
    pub peer: Option<Address>,
    pub private_data: Vec<u8>,
    /// Null once answered.
    handle: DAT_CR_HANDLE,
    _evd: Rc<Object>,
}

impl Request {
    /// # Safety
    /// `handle` is an unanswered request that came from `evd`.
    pub(super) unsafe fn new(handle: DAT_CR_HANDLE, evd: &Rc<Object>) -> Result<Self> {
        let mut found = DAT_CR_PARAM::default();
        // SAFETY: the request is live, and the provider keeps what the result points to until the
        // request is answered.
        unsafe {
            let status = (lib().dat_cr_query)(handle, DAT_CR_FIELD_ALL, &mut found);
            words::check("dat_cr_query", status)?;
            let private_data = slice(found.private_data.cast(), found.private_data_size).to_vec();
            let peer = Address::read(found.remote_ia_address_ptr, false);
            Ok(Self { peer, private_data, handle, _evd: evd.clone() })
        }
    }

    pub fn accept(mut self, endpoint: &Endpoint, answer: &[u8]) -> Result<()> {
        // The stock provider frees the request even if the accept fails.
        let handle = std::mem::replace(&mut self.handle, DAT_HANDLE_NULL);
        let (size, bytes) = (answer.len() as DAT_COUNT, answer.as_ptr().cast_mut().cast());
        // SAFETY: the request and the EP are live, and the provider only reads the answer.
        call_log::call("dat_cr_accept", || unsafe {
            (lib().dat_cr_accept)(handle, endpoint.object.handle, size, bytes)
        })
    }

    /// A failure is ignored: it means that the client has gone already.
    pub fn reject(&mut self, answer: &[u8]) {
        let handle = std::mem::replace(&mut self.handle, DAT_HANDLE_NULL);
        if !handle.is_null() {
            let (size, bytes) = (answer.len() as DAT_COUNT, answer.as_ptr().cast_mut().cast());
            // SAFETY: the request is live, and the provider only reads the answer.
            let reject = || unsafe { (lib().dat_cr_reject)(handle, size, bytes) };
            call_log::call("dat_cr_reject", reject).ok();
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.reject(&[]);
    }
}
