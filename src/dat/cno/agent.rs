//! A CNO's agent: a function of the consumer's that is called once when the CNO triggers.
//!
//! Each CNO that has had an agent has a thread for it, so an agent may block for as long as it likes.

use std::{
    ffi::c_void,
    os::fd::AsFd,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use rustix::thread::{Pid, gettid};
use rustix_futex_sync::{Condvar, Mutex};

use super::Cno;
use crate::{
    dat::event::Opaque,
    error::{Error, Result, ensure},
    handle::{Handle, RawHandle},
    sys::{EventFd, Worker, sleep_on},
    transport::Transport,
};

/// Takes the agent's instance data, and the EVD that has triggered or null.
pub type AgentFunction = unsafe extern "C" fn(*mut c_void, RawHandle);

#[derive(Clone, Copy)]
pub struct Agent {
    function: AgentFunction,
    instance: Opaque,
}

impl Agent {
    /// # Safety
    /// The function may be called with its instance data from any thread, until the call that
    /// replaces the agent or frees its CNO has returned.
    pub unsafe fn new(function: AgentFunction, instance: Opaque) -> Self {
        Self { function, instance }
    }

    pub fn parts(self) -> (AgentFunction, Opaque) {
        (self.function, self.instance)
    }
}

impl PartialEq for Agent {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.function, other.function) && self.instance == other.instance
    }
}

/// The agent that is set, and the calls of agents that have not returned yet.
#[derive(Default)]
pub struct Agents {
    state: Mutex<AgentsInner>,
    returned: Condvar,
}

#[derive(Default)]
struct AgentsInner {
    armed: Option<Agent>,
    calls: Vec<AgentCall>,
    calls_begun: u64,
    /// The thread, and what wakes it when `armed` changes or the CNO is freed.
    thread: Option<(Arc<EventFd>, Worker)>,
}

#[derive(Clone, Copy, PartialEq)]
struct AgentCall {
    number: u64,
    agent: Agent,
    thread: Pid,
}

impl Agents {
    pub fn armed(&self) -> Option<Agent> {
        self.state.lock().armed
    }

    /// Calls the agent, if one is set, and unsets it.
    pub fn call(&self, evd: Option<Handle>) {
        let mut state = self.state.lock();
        let Some(agent) = state.armed.take() else { return };
        let call = AgentCall { number: state.calls_begun, agent, thread: gettid() };
        state.calls_begun += 1;
        state.calls.push(call);
        drop(state);
        // SAFETY: promised to `Agent::new`. Replacing and freeing wait for the calls in the list.
        unsafe { (agent.function)(agent.instance.get(), Handle::raw_or_null(evd)) };
        self.state.lock().calls.retain(|other| *other != call);
        self.returned.notify_all();
    }

    /// Sets the agent, and waits for calls of other agents that are under way on other threads. So
    /// an agent may replace itself, and setting the same one again never waits.
    pub fn replace(&self, agent: Option<Agent>) {
        let mut state = self.state.lock();
        state.armed = agent;
        if let Some((eventfd, _)) = &state.thread {
            eventfd.set();
        }
        let (begun, thread) = (state.calls_begun, gettid());
        let is_awaited = |call: &AgentCall| {
            call.number < begun && call.thread != thread && Some(call.agent) != agent
        };
        drop(self.returned.wait_while(state, |state| state.calls.iter().any(is_awaited)));
    }

    /// Once the CNO is closed: returns when no agent runs on another thread, or ever will.
    pub fn finish(&self) {
        self.replace(None);
        let _joined = self.state.lock().thread.take();
    }
}

impl<T: Transport> Cno<T> {
    pub fn set_agent(self: &Arc<Self>, agent: Option<Agent>) -> Result<()> {
        let mut state = self.agents.state.lock();
        ensure(!self.header.is_closed(), Error::FREED)?;
        if agent.is_some() && state.thread.is_none() {
            let (this, eventfd) = (self.clone(), Arc::new(EventFd::new()?));
            let its_eventfd = eventfd.clone();
            let worker = Worker::spawn("daplrs-agent", move || this.serve_agents(&its_eventfd))?;
            state.thread = Some((eventfd, worker));
        }
        drop(state);
        self.agents.replace(agent);
        Ok(())
    }

    fn serve_agents(&self, eventfd: &EventFd) {
        loop {
            eventfd.clear();
            let Ok(set) = self.descriptors.get().map(|own| own.set.clone()) else { return };
            // A panic or a failed sleep has been logged, and the next turn tries again.
            let _ = catch_unwind(AssertUnwindSafe(|| {
                if self.agents.armed().is_none() {
                    _ = sleep_on([eventfd.as_fd()], None);
                } else if let Ok(Some(evd)) = self.trigger() {
                    self.agents.call(Some(evd));
                } else {
                    _ = sleep_on([eventfd.as_fd(), set.as_fd()], None);
                }
            }));
        }
    }
}
