//! Consumer notification objects: an epoll set over the descriptors of some EVDs.
//!
//! A CNO is level-triggered. It names an EVD for as long as that has a notifying event, and several
//! such EVDs in rotation, so it forgets none.

mod agent;
mod wait;

use std::{
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    sync::Arc,
    time::Duration,
};

pub use agent::Agent;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix_futex_sync::Mutex;

use self::{agent::Agents, wait::Waiters};
use super::{
    describe::{Description, name},
    evd::Evd,
    ia::Ia,
    object::{Header, Object, Releasable},
};
use crate::{
    error::{Conflict, Error, Resource, Result, ensure},
    handle::{Handle, Kind},
    sys::{Descriptor, EventFd, ready_in},
    transport::Transport,
};

/// The interest in the descriptors of an EVD that may not trigger. epoll reports an error, as from a
/// removed device, whatever the interest; this way it does so only once.
const UNWATCHED: EventFlags = EventFlags::ONESHOT;

pub struct Cno<T: Transport> {
    header: Header<T>,
    descriptors: Releasable<Descriptors>,
    /// The consumer has the epoll set as a descriptor of its own.
    is_descriptor: bool,
    waiters: Mutex<Waiters>,
    agents: Agents,
}

/// How the consumer learns that a CNO has triggered, besides waiting on it.
pub enum Proxy {
    Agent(Agent),
    Descriptor(RawFd),
}

#[derive(Clone)]
struct Descriptors {
    set: Arc<Descriptor>,
    /// Readable while an aborted wait has yet to return.
    eventfd: Arc<EventFd>,
}

impl<T: Transport> Cno<T> {
    pub fn create(ia: &Arc<Ia<T>>, agent: Option<Agent>) -> Result<Arc<Self>> {
        let cno = Self::new(ia, false)?;
        cno.set_agent(agent).inspect_err(|_| cno.destroy())?;
        Ok(cno)
    }

    /// The descriptor is readable while an EVD has an event. It is closed when the CNO is freed.
    pub fn create_descriptor(ia: &Arc<Ia<T>>) -> Result<(Arc<Self>, RawFd)> {
        let cno = Self::new(ia, true)?;
        let descriptor = cno.descriptors.get()?.set.as_raw_fd();
        Ok((cno, descriptor))
    }

    fn new(ia: &Arc<Ia<T>>, is_descriptor: bool) -> Result<Arc<Self>> {
        let set = Descriptor::open(|| epoll::create(CreateFlags::CLOEXEC))
            .map_err(Error::lacking(Resource::Device, "create an epoll set"))?;
        let descriptors =
            Releasable::new(Descriptors { set: set.into(), eventfd: EventFd::new()?.into() });
        ia.create_object(Kind::Cno, |header, _| Self {
            header,
            descriptors,
            is_descriptor,
            waiters: Mutex::default(),
            agents: Agents::default(),
        })
    }

    pub fn free(&self) -> Result<()> {
        let in_use = Error::InvalidState(Conflict::CnoInUse);
        ensure(self.waiters.lock().count == 0, in_use)?;
        self.free_unused(in_use)?;
        self.await_callbacks();
        Ok(())
    }

    pub fn proxy(&self) -> Result<Option<Proxy>> {
        Ok(match self.agents.armed() {
            Some(agent) => Some(Proxy::Agent(agent)),
            None if self.is_descriptor => {
                Some(Proxy::Descriptor(self.descriptors.get()?.set.as_raw_fd()))
            }
            None => None,
        })
    }

    /// An EVD that has a notifying event now, if there is one.
    pub fn trigger(&self) -> Result<Option<Handle>> {
        let set = self.descriptors.get()?.set.clone();
        // Asking an EVD that has no event makes its two descriptors unreadable, so this many turns
        // reach every EVD.
        for _ in 0..2 * self.header.users() {
            let mut room = [MaybeUninit::uninit()];
            let [ready] = *ready_in(&set, &mut room, Some(Duration::ZERO)) else { break };
            let evd = Handle::find(ready.data.ptr()).and_then(Handle::object::<Evd<T>>);
            if let Some(evd) = evd.filter(|evd| evd.triggers()) {
                return Ok(Some(evd.handle()));
            }
        }
        Ok(None)
    }

    pub(super) fn is_descriptor(&self) -> bool {
        self.is_descriptor
    }

    /// Takes an EVD's descriptors into the set, without watching them yet.
    pub(super) fn add(&self, evd: Handle, descriptors: &[Option<BorrowedFd<'_>>]) -> Result<()> {
        let set = self.descriptors.get()?.set.clone();
        let add = |fd| epoll::add(&set, fd, EventData::new_ptr(evd.raw()), UNWATCHED);
        (descriptors.iter().flatten().try_for_each(add))
            .map_err(Error::lacking(Resource::Memory, "add an EVD to a CNO"))
            .inspect_err(|_| self.remove(descriptors))
    }

    pub(super) fn watch(&self, evd: Handle, descriptors: &[Option<BorrowedFd<'_>>], on: bool) {
        let Ok(own) = self.descriptors.get() else { return };
        let interest = if on { EventFlags::IN } else { UNWATCHED };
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

    pub(super) fn note_evd_freed(&self) {
        if self.header.users() == 0 {
            self.abort_waits();
            self.agents.call(None);
        }
    }
}

impl<T: Transport> Object for Cno<T> {
    type Transport = T;

    fn header(&self) -> &Header<T> {
        &self.header
    }

    fn describe(&self, description: &mut Description<'_>) {
        if let Some(waiters) = description.lock(self.handle(), || self.waiters.try_lock()) {
            let cno = daplrs_stat::Cno { handle: name(self.handle()), waiters: waiters.count };
            description.adapter.cnos.push(cno);
        }
    }

    fn release(&self) {
        self.abort_waits();
        if self.header.ia.is_closed() {
            self.agents.call(None);
        }
        self.descriptors.take();
    }

    fn await_callbacks(&self) {
        self.agents.finish();
    }
}
