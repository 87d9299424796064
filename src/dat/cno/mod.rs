//! Consumer notification objects: an epoll set over the descriptors of some EVDs.
//!
//! A CNO is level-triggered. It names an EVD for as long as that has a notifying event, and several
//! such EVDs in rotation, so it forgets none.

mod agent;
mod wait;

use std::{
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

pub use agent::Agent;
use dat_sys::*;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix_futex_sync::Mutex;

use self::{agent::Agents, wait::Waiters};
use super::{
    evd::Evd,
    ia::Ia,
    object::{Core, Held, Object},
};
use crate::{
    error::{Error, Result, ensure},
    handle::Handle,
    sys::{Bell, Descriptor, ready_in},
    transport::Transport,
};

/// The interest in the descriptors of an EVD that may not trigger. epoll reports an error, as from a
/// removed device, whatever the interest; this way it does so only once.
const UNHEARD: EventFlags = EventFlags::ONESHOT;

pub struct Cno<T: Transport> {
    core: Core<T>,
    descriptors: Held<Descriptors>,
    /// The consumer has the epoll set as a descriptor of its own.
    is_descriptor: bool,
    waiters: Mutex<Waiters>,
    agents: Agents,
}

#[derive(Clone)]
struct Descriptors {
    set: Arc<Descriptor>,
    /// Readable while there are dismissed waiters.
    bell: Arc<Bell>,
}

impl<T: Transport> Cno<T> {
    pub fn create(ia: &Arc<Ia<T>>, agent: Option<Agent>) -> Result<Arc<Self>> {
        let cno = Self::new(ia, false)?;
        cno.set_agent(agent).inspect_err(|_| cno.destroy())?;
        Ok(cno)
    }

    /// The descriptor is readable while an EVD has an event. It is closed when the CNO is freed.
    pub fn create_descriptor(ia: &Arc<Ia<T>>) -> Result<(Arc<Self>, DAT_FD)> {
        let cno = Self::new(ia, true)?;
        let descriptor = cno.descriptors.get()?.set.as_raw_fd();
        Ok((cno, descriptor))
    }

    fn new(ia: &Arc<Ia<T>>, is_descriptor: bool) -> Result<Arc<Self>> {
        let set = Descriptor::open(|| epoll::create(CreateFlags::CLOEXEC))
            .map_err(Error::lacking(DAT_RESOURCE_DEVICE, "create an epoll set"))?;
        let descriptors = Held::new(Descriptors { set: set.into(), bell: Bell::new()?.into() });
        ia.adopt(DAT_HANDLE_TYPE_CNO, |core, _| Self {
            core,
            descriptors,
            is_descriptor,
            waiters: Mutex::default(),
            agents: Agents::default(),
        })
    }

    pub fn free(&self) -> Result<()> {
        let in_use = Error::state(DAT_INVALID_STATE_CNO_IN_USE);
        ensure(self.waiters.lock().count == 0, in_use)?;
        self.free_unused(in_use)?;
        self.await_callbacks();
        Ok(())
    }

    pub fn query(&self) -> Result<DAT_CNO_PARAM> {
        let mut parameters = DAT_CNO_PARAM { ia_handle: self.core.ia.raw(), ..Default::default() };
        if let Some(agent) = self.agents.armed() {
            parameters.proxy_type = DAT_PROXY_TYPE_AGENT;
            parameters.proxy.agent = agent.raw();
        } else if self.is_descriptor {
            parameters.proxy_type = DAT_PROXY_TYPE_FD;
            parameters.proxy.fd = self.descriptors.get()?.set.as_raw_fd();
        }
        Ok(parameters)
    }

    /// An EVD that has a notifying event now, if there is one.
    pub fn trigger(&self) -> Result<Option<Handle>> {
        let set = self.descriptors.get()?.set.clone();
        // Asking an EVD that has no event makes its two descriptors unreadable, so this many turns
        // reach every EVD.
        for _ in 0..2 * self.core.users() {
            let mut room = [MaybeUninit::uninit()];
            let [ready] = *ready_in(&set, &mut room, Some(Duration::ZERO)) else { break };
            let evd = Handle::find(ready.data.ptr()).and_then(Handle::object::<Evd<T>>);
            if let Some(evd) = evd.filter(|evd| evd.triggers()) {
                return Ok(Some(evd.core().handle));
            }
        }
        Ok(None)
    }

    pub(super) fn is_descriptor(&self) -> bool {
        self.is_descriptor
    }

    /// Takes an EVD's descriptors into the set, without listening to them yet.
    pub(super) fn add(&self, evd: Handle, descriptors: &[Option<BorrowedFd<'_>>]) -> Result<()> {
        let set = self.descriptors.get()?.set.clone();
        let add = |fd| epoll::add(&set, fd, EventData::new_ptr(evd.raw()), UNHEARD);
        (descriptors.iter().flatten().try_for_each(add))
            .map_err(Error::lacking(DAT_RESOURCE_MEMORY, "add an EVD to a CNO"))
            .inspect_err(|_| self.remove(descriptors))
    }

    pub(super) fn listen(&self, evd: Handle, descriptors: &[Option<BorrowedFd<'_>>], on: bool) {
        let Ok(own) = self.descriptors.get() else { return };
        let interest = if on { EventFlags::IN } else { UNHEARD };
        for fd in descriptors.iter().flatten() {
            // Changing a member of the set allocates nothing and cannot fail.
            let _ = epoll::modify(&own.set, fd, EventData::new_ptr(evd.raw()), interest);
        }
    }

    pub(super) fn remove(&self, descriptors: &[Option<BorrowedFd<'_>>]) {
        let Ok(own) = self.descriptors.get() else { return };
        for fd in descriptors.iter().flatten() {
            // Fails only for one that `add` did not get to.
            let _ = epoll::delete(&own.set, fd);
        }
    }

    pub(super) fn evd_freed(&self) {
        if self.core.users() == 0 {
            self.dismiss_waiters();
            self.agents.call(DAT_HANDLE_NULL);
        }
    }
}

impl<T: Transport> Object for Cno<T> {
    type Transport = T;

    fn core(&self) -> &Core<T> {
        &self.core
    }

    fn release(&self) {
        self.dismiss_waiters();
        if self.core.ia.is_closed() {
            self.agents.call(DAT_HANDLE_NULL);
        }
        self.descriptors.take();
    }

    fn await_callbacks(&self) {
        self.agents.finish();
    }
}
