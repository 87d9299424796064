//! Event dispatchers and the notification objects that watch them.

use std::{os::fd::RawFd, rc::Rc, time::Duration};

use dat_abi::*;

use super::{Adapter, Object, Request, library::lib, microseconds, slice, words};
use crate::{
    failure::{Failure, Result},
    registry, sys,
};

/// Where a UD endpoint sends to reach one peer's endpoint.
#[derive(Clone, Copy)]
pub struct AddressHandle(pub(super) DAT_IB_ADDR_HANDLE);

pub enum Event {
    Completion {
        cookie: u64,
        status: DAT_DTO_COMPLETION_STATUS,
        length: usize,
    },
    Request(Request),
    /// A UD endpoint's connect or accept has succeeded.
    Resolved {
        handle: AddressHandle,
        private_data: Vec<u8>,
    },
    /// Any other event. Only the answer to a connect has private data.
    Other {
        number: DAT_EVENT_NUMBER,
        private_data: Vec<u8>,
    },
}

pub struct Evd {
    pub(super) handle: DAT_EVD_HANDLE,
    /// What keeps the handle live: the EVD itself or, for the asynchronous one, its IA.
    pub(super) owner: Rc<Object>,
}

impl Evd {
    pub fn new(
        adapter: &Adapter,
        length: u32,
        flags: DAT_EVD_FLAGS,
        cno: Option<&Cno>,
    ) -> Result<Self> {
        let parent = cno.map_or(&adapter.ia, |cno| &cno.object);
        let cno = cno.map_or(DAT_HANDLE_NULL, |cno| cno.object.handle);
        let free = ("dat_evd_free", lib().dat_evd_free);
        // SAFETY: the IA and the CNO are live, and the result has a place.
        let owner = Object::create("dat_evd_create", free, &[parent], |evd| unsafe {
            (lib().dat_evd_create)(adapter.ia.handle, length as DAT_COUNT, cno, flags, evd)
        })?;
        Ok(Self { handle: owner.handle, owner })
    }

    pub(super) fn owned_by(owner: &Rc<Object>, handle: DAT_EVD_HANDLE) -> Self {
        Self { handle, owner: owner.clone() }
    }

    pub fn dequeue(&self) -> Result<Option<Event>> {
        let mut event = DAT_EVENT::default();
        // SAFETY: the EVD is live, and the event has a place.
        let status = unsafe { (lib().dat_evd_dequeue)(self.handle, &mut event) };
        self.decode("dat_evd_dequeue", status, &event)
    }

    /// Gives nothing if the time is up or a signal came.
    pub fn wait(&self, time: Duration) -> Result<Option<Event>> {
        let (mut event, mut more) = (DAT_EVENT::default(), 0);
        // SAFETY: the EVD is live, and both results have a place.
        let status = unsafe {
            (lib().dat_evd_wait)(self.handle, microseconds(time), 1, &mut event, &mut more)
        };
        self.decode("dat_evd_wait", status, &event)
    }

    fn decode(&self, call: &str, status: DAT_RETURN, event: &DAT_EVENT) -> Result<Option<Event>> {
        if is_nothing(status) {
            return Ok(None);
        }
        words::check(call, status)?;
        let (number, data) = (event.event_number, &event.event_data);
        // SAFETY: the event's number says which member of the union was filled, and the provider
        // keeps private data and a request until the next call that concerns them.
        Ok(Some(unsafe {
            let private_data = || {
                let answer = data.connect_event_data;
                slice(answer.private_data.cast(), answer.private_data_size).to_vec()
            };
            match number {
                // Datagrams complete with the extension's event, as does some flushed work of the stock provider.
                DAT_DTO_COMPLETION_EVENT | DAT_IB_DTO_EVENT => {
                    let dto = data.dto_completion_event_data;
                    let length = dto.transfered_length as usize;
                    Event::Completion { cookie: dto.user_cookie.as_64, status: dto.status, length }
                }
                DAT_CONNECTION_REQUEST_EVENT | DAT_IB_UD_CONNECTION_REQUEST_EVENT => {
                    Event::Request(Request::new(data.cr_arrival_event_data.cr_handle, &self.owner)?)
                }
                DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED => {
                    let extension =
                        event.event_extension_data.as_ptr().cast::<DAT_IB_EXTENSION_EVENT_DATA>();
                    let handle = AddressHandle(extension.read().anonymous.remote_ah);
                    Event::Resolved { handle, private_data: private_data() }
                }
                DAT_CONNECTION_EVENT_ESTABLISHED
                | DAT_CONNECTION_EVENT_PEER_REJECTED
                | DAT_IB_UD_CONNECTION_REJECT_EVENT => {
                    Event::Other { number, private_data: private_data() }
                }
                _ => Event::Other { number, private_data: Vec::new() },
            }
        }))
    }
}

/// Whether a wait or a dequeue came back empty. Providers differ on the class bit.
fn is_nothing(status: DAT_RETURN) -> bool {
    matches!(DAT_GET_TYPE(status), DAT_QUEUE_EMPTY | DAT_TIMEOUT_EXPIRED | DAT_INTERRUPTED_CALL)
}

pub struct Cno {
    object: Rc<Object>,
    /// The provider's own descriptor, which it closes.
    fd: Option<RawFd>,
}

impl Cno {
    pub fn new(adapter: &Adapter) -> Result<Self> {
        let free = ("dat_cno_free", lib().dat_cno_free);
        // SAFETY: the IA is live, a null agent is allowed, and the result has a place.
        let object = Object::create("dat_cno_create", free, &[&adapter.ia], |cno| unsafe {
            (lib().dat_cno_create)(adapter.ia.handle, DAT_OS_WAIT_PROXY_AGENT::default(), cno)
        })?;
        Ok(Self { object, fd: None })
    }

    /// A CNO with a descriptor. libdat2 does not export `dat_cno_fd_create`, so the call goes
    /// through the provider's table, to which the first word of the provider's handle points.
    pub fn with_descriptor(adapter: &Adapter) -> Result<Self> {
        if registry::is_dat_1() {
            return Err(Failure::new("DAT 1.2 has no CNO descriptors, which --wait fd needs")
                .because("use --wait cno"));
        }
        let (mut ia, mut fd) = (DAT_HANDLE_NULL, -1);
        // SAFETY: the IA is live, and the result has a place.
        let status = unsafe { (lib().dats_get_ia_handle)(adapter.ia.handle, &mut ia) };
        words::check("dats_get_ia_handle", status)?;
        let free = ("dat_cno_free", lib().dat_cno_free);
        // SAFETY: `ia` is the provider's live handle, through which libdat2 makes its own calls in
        // this same way, and both results have a place.
        let object = Object::create("dat_cno_fd_create", free, &[&adapter.ia], |cno| unsafe {
            match (**ia.cast::<*const DAT_PROVIDER>()).cno_fd_create_func {
                Some(create) => create(ia, &mut fd, cno),
                None => DAT_CLASS_ERROR | DAT_NOT_IMPLEMENTED,
            }
        })?;
        Ok(Self { object, fd: Some(fd) })
    }

    /// Sleeps until one of its EVDs may have an event, a signal comes or the time is up.
    pub fn wait(&self, time: Duration) -> Result<()> {
        if let Some(fd) = self.fd {
            return sys::poll_readable(fd, time);
        }
        let mut evd = DAT_HANDLE_NULL;
        // SAFETY: the CNO is live, and the result has a place.
        let status =
            unsafe { (lib().dat_cno_wait)(self.object.handle, microseconds(time), &mut evd) };
        if is_nothing(status) { Ok(()) } else { words::check("dat_cno_wait", status) }
    }
}
