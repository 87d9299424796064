//! A CNO's agent: a function of the consumer's that is called once when the CNO triggers.
//!
//! Each CNO that has had an agent has a thread for it, so an agent may block for as long as it likes.

use std::{
    os::fd::AsFd,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use dat_sys::{DAT_EVD_HANDLE, DAT_OS_WAIT_PROXY_AGENT, DAT_PVOID};
use rustix::thread::{Pid, gettid};
use rustix_futex_sync::{Condvar, Mutex};

use super::Cno;
use crate::{
    dat::{event::Opaque, object::FREED},
    error::{Result, ensure},
    sys::{Bell, Worker, sleep_on},
    transport::Transport,
};

#[derive(Clone, Copy)]
pub struct Agent {
    function: unsafe extern "C" fn(DAT_PVOID, DAT_EVD_HANDLE),
    instance: Opaque,
}

impl Agent {
    /// # Safety
    /// The function may be called with its instance data from any thread, until the call that
    /// replaces the agent or frees its CNO has returned.
    pub unsafe fn new(agent: DAT_OS_WAIT_PROXY_AGENT) -> Option<Self> {
        Some(Self { function: agent.proxy_agent_func?, instance: Opaque::new(agent.instance_data) })
    }

    pub fn raw(self) -> DAT_OS_WAIT_PROXY_AGENT {
        let instance_data = self.instance.get();
        DAT_OS_WAIT_PROXY_AGENT { instance_data, proxy_agent_func: Some(self.function) }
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
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    armed: Option<Agent>,
    calls: Vec<Call>,
    calls_begun: u64,
    /// The thread, and what wakes it when `armed` changes or the CNO is freed.
    thread: Option<(Arc<Bell>, Worker)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Call {
    number: u64,
    agent: Agent,
    thread: Pid,
}

impl Agents {
    pub fn armed(&self) -> Option<Agent> {
        self.state.lock().armed
    }

    /// Calls the agent, if one is set, and unsets it.
    pub fn call(&self, evd: DAT_EVD_HANDLE) {
        let mut state = self.state.lock();
        let Some(agent) = state.armed.take() else { return };
        let call = Call { number: state.calls_begun, agent, thread: gettid() };
        state.calls_begun += 1;
        state.calls.push(call);
        drop(state);
        // SAFETY: promised to `Agent::new`. Replacing and freeing wait for the calls in the list.
        unsafe { (agent.function)(agent.instance.get(), evd) };
        self.state.lock().calls.retain(|other| *other != call);
        self.returned.notify_all();
    }

    /// Sets the agent, and waits for calls of other agents that are under way on other threads. So
    /// an agent may replace itself, and setting the same one again never waits.
    pub fn replace(&self, agent: Option<Agent>) {
        let mut state = self.state.lock();
        state.armed = agent;
        if let Some((bell, _)) = &state.thread {
            bell.ring();
        }
        let (begun, thread) = (state.calls_begun, gettid());
        let is_awaited =
            |call: &Call| call.number < begun && call.thread != thread && Some(call.agent) != agent;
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
        ensure(!self.core.is_closed(), FREED)?;
        if agent.is_some() && state.thread.is_none() {
            let (this, bell) = (self.clone(), Arc::new(Bell::new()?));
            let its_bell = bell.clone();
            let worker = Worker::spawn("daplrs-agent", move || this.serve_agents(&its_bell))?;
            state.thread = Some((bell, worker));
        }
        drop(state);
        self.agents.replace(agent);
        Ok(())
    }

    fn serve_agents(&self, bell: &Bell) {
        loop {
            bell.silence();
            let Ok(set) = self.descriptors.get().map(|own| own.set.clone()) else { return };
            // A panic or a failed sleep has been logged, and the next turn tries again.
            let _ = catch_unwind(AssertUnwindSafe(|| {
                if self.agents.armed().is_none() {
                    _ = sleep_on([bell.as_fd()], None);
                } else if let Ok(Some(evd)) = self.trigger() {
                    self.agents.call(evd.raw());
                } else {
                    _ = sleep_on([bell.as_fd(), set.as_fd()], None);
                }
            }));
        }
    }
}
