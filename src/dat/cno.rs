//! Consumer notification objects: an epoll set over the descriptors of some EVDs.
//!
//! A CNO is level-triggered. It names an EVD for as long as that has a notifying event, and several
//! such EVDs in rotation, so it forgets none.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use dat_sys::*;
use parking_lot::Mutex;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::{
    deadline,
    evd::Evd,
    event::Opaque,
    ia::Ia,
    object::{Core, FREED, Held, Object},
};
use crate::{
    error::{Error, Result, ensure},
    handle::Handle,
    sys::{Bell, Sleeper, ready_in, sleep_on},
    transport::Transport,
};

/// A consumer's function, called once from the clock thread when the CNO triggers.
#[derive(Clone, Copy)]
pub struct Agent {
    function: unsafe extern "C" fn(DAT_PVOID, DAT_EVD_HANDLE),
    instance: Opaque,
}

impl Agent {
    /// # Safety
    /// The function may be called with its instance data from any thread, while the CNO has it.
    pub unsafe fn new(agent: DAT_OS_WAIT_PROXY_AGENT) -> Option<Self> {
        Some(Self { function: agent.proxy_agent_func?, instance: Opaque::new(agent.instance_data) })
    }

    fn call(self, evd: DAT_EVD_HANDLE) {
        // SAFETY: promised to `new`.
        unsafe { (self.function)(self.instance.get(), evd) }
    }
}

pub struct Cno<T: Transport> {
    core: Core<T>,
    this: Weak<Self>,
    descriptors: Held<Descriptors>,
    /// The consumer has the epoll set as a descriptor of its own.
    is_descriptor: bool,
    state: Mutex<State>,
}

#[derive(Clone)]
struct Descriptors {
    set: Arc<OwnedFd>,
    /// Rings while there are dismissed waiters.
    bell: Arc<Bell>,
}

#[derive(Default)]
struct State {
    agent: Option<Agent>,
    waiters: usize,
    /// Counts the times that all waiters were sent away, and how many have yet to notice.
    dismissals: u64,
    dismissed: usize,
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
        let set = epoll::create(CreateFlags::CLOEXEC)
            .map_err(Error::lacking(DAT_RESOURCE_DEVICE, "create an epoll set"))?;
        let descriptors = Held::new(Descriptors { set: set.into(), bell: Bell::new()?.into() });
        ia.adopt(DAT_HANDLE_TYPE_CNO, |core, this| Self {
            core,
            this,
            descriptors,
            is_descriptor,
            state: Mutex::default(),
        })
    }

    pub fn free(&self) -> Result<()> {
        let in_use = Error::state(DAT_INVALID_STATE_CNO_IN_USE);
        ensure(self.state.lock().waiters == 0, in_use)?;
        self.free_unused(in_use)
    }

    pub fn set_agent(&self, agent: Option<Agent>) -> Result<()> {
        let clock = &self.core.ia.clock;
        let mut set = None;
        if agent.is_some() {
            clock.start()?;
            set = Some(self.descriptors.get()?.set.clone());
        }
        let mut state = self.state.lock();
        state.agent = agent;
        clock.watch(set, self.this.clone());
        Ok(())
    }

    pub fn query(&self) -> Result<DAT_CNO_PARAM> {
        let mut parameters = DAT_CNO_PARAM { ia_handle: self.core.ia.raw(), ..Default::default() };
        if let Some(Agent { function, instance }) = self.state.lock().agent {
            parameters.proxy_type = DAT_PROXY_TYPE_AGENT;
            parameters.proxy.agent = DAT_OS_WAIT_PROXY_AGENT {
                instance_data: instance.get(),
                proxy_agent_func: Some(function),
            };
        } else if self.is_descriptor {
            parameters.proxy_type = DAT_PROXY_TYPE_FD;
            parameters.proxy.fd = self.descriptors.get()?.set.as_raw_fd();
        }
        Ok(parameters)
    }

    /// An EVD that has a notifying event now, if there is one.
    pub fn trigger(&self) -> Result<Option<Handle>> {
        let set = self.descriptors.get()?.set.clone();
        // A descriptor that was readable for nothing is not after we have asked its EVD.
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

    /// Gives `None` when the last EVD is freed or the IA is closed meanwhile.
    pub fn wait(&self, timeout: DAT_TIMEOUT) -> Result<Option<Handle>> {
        let deadline = deadline(timeout);
        let descriptors = self.descriptors.get()?.clone();
        let dismissals = {
            let mut state = self.state.lock();
            ensure(!self.core.is_closed(), FREED)?;
            state.waiters += 1;
            state.dismissals
        };
        let outcome = self.block(&descriptors, dismissals, deadline);
        let mut state = self.state.lock();
        state.waiters -= 1;
        if state.dismissals != dismissals {
            state.dismissed -= 1;
            if state.dismissed == 0 {
                descriptors.bell.silence();
            }
            return Ok(outcome.unwrap_or(None));
        }
        outcome
    }

    fn block(
        &self,
        Descriptors { set, bell }: &Descriptors,
        dismissals: u64,
        deadline: Option<Instant>,
    ) -> Result<Option<Handle>> {
        while self.state.lock().dismissals == dismissals {
            // This fails only if the CNO has just been closed.
            let Ok(evd) = self.trigger() else { break };
            if evd.is_some() {
                return Ok(evd);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(Error::BARE_QUEUE_EMPTY);
            }
            match sleep_on([set.as_fd(), bell.as_fd()], deadline) {
                Ok(_) | Err(Error::INTERRUPTED) => {}
                Err(error) => return Err(error),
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
        let add = |fd| epoll::add(&set, fd, EventData::new_ptr(evd.raw()), EventFlags::empty());
        (descriptors.iter().flatten().try_for_each(add))
            .map_err(Error::lacking(DAT_RESOURCE_MEMORY, "add an EVD to a CNO"))
            .inspect_err(|_| self.remove(descriptors))
    }

    pub(super) fn listen(&self, evd: Handle, descriptors: &[Option<BorrowedFd<'_>>], on: bool) {
        let Ok(own) = self.descriptors.get() else { return };
        let interest = if on { EventFlags::IN } else { EventFlags::empty() };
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
            self.call_agent(DAT_HANDLE_NULL);
        }
    }

    fn dismiss_waiters(&self) {
        let mut state = self.state.lock();
        state.dismissals += 1;
        state.dismissed = state.waiters;
        if state.waiters > 0
            && let Ok(own) = self.descriptors.get()
        {
            own.bell.ring();
        }
    }

    fn call_agent(&self, evd: DAT_EVD_HANDLE) {
        let mut state = self.state.lock();
        let Some(agent) = state.agent.take() else { return };
        self.core.ia.clock.watch(None, self.this.clone());
        drop(state);
        agent.call(evd);
    }
}

impl<T: Transport> Sleeper for Cno<T> {
    fn wake(&self) {
        if let Ok(Some(evd)) = self.trigger() {
            self.call_agent(evd.raw());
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
            self.call_agent(DAT_HANDLE_NULL);
        }
        self.core.ia.clock.watch(None, self.this.clone());
        self.descriptors.take();
    }
}
