//! Entry points of EVDs and CNOs, but for wait and dequeue.

use std::sync::Arc;

use dat_abi::*;

use super::{
    arguments::{Argument, In, Out},
    count,
    handles::raw_ia_of,
};
use crate::{
    dat::{
        Object,
        cno::{Agent, Cno, Proxy},
        evd::{Evd, EvdFlags, EvdInfo, Notification},
        event::Opaque,
        ia::Ia,
    },
    error::{Error, Param, Result, ensure},
    handle::Handle,
};

/// An agent, or none if its function is null.
pub struct ProxyAgent(Option<Agent>);

impl Argument for ProxyAgent {
    type Raw = DAT_OS_WAIT_PROXY_AGENT;

    unsafe fn from_c(raw: DAT_OS_WAIT_PROXY_AGENT) -> Result<Self> {
        let instance = Opaque::new(raw.instance_data);
        // SAFETY: the consumer gives an agent so that we call it.
        Ok(Self(raw.proxy_agent_func.map(|function| unsafe { Agent::new(function, instance) })))
    }
}

fn evd_state(info: &EvdInfo) -> DAT_EVD_STATE {
    let enabled = if info.is_enabled { DAT_EVD_STATE_ENABLED } else { DAT_EVD_STATE_DISABLED };
    let waitable = if info.is_waitable { DAT_EVD_STATE_WAITABLE } else { DAT_EVD_STATE_UNWAITABLE };
    let configuration = match info.notification {
        Some(Notification::Unsignalled) => DAT_EVD_STATE_CONFIG_NOTIFY,
        Some(Notification::Solicited) => DAT_EVD_STATE_CONFIG_SOLICITED,
        Some(Notification::Threshold) => DAT_EVD_STATE_CONFIG_THRESHOLD,
        None => 0,
    };
    enabled | waitable | configuration
}

entries!(
    fn evd_create(
        ia: Arc<Ia<T>>,
        #[is(Length)] length: i32,
        cno: Option<Arc<Cno<T>>>,
        #[is(Flags)] flags: u32,
        evd: Out<DAT_HANDLE>,
    ) {
        evd.set(Evd::create(&ia, length, cno, EvdFlags::from_bits_retain(flags))?.raw())
    }

    fn evd_query(evd: Arc<Evd<T>>, _mask: u32, parameters: Out<DAT_EVD_PARAM>) {
        let info = evd.query();
        parameters.set(DAT_EVD_PARAM {
            ia_handle: raw_ia_of(&*evd),
            evd_qlen: count(info.length),
            evd_state: evd_state(&info),
            cno_handle: Handle::raw_or_null(info.cno),
            evd_flags: info.flags.bits(),
        })
    }

    fn evd_modify_cno(evd: Arc<Evd<T>>, cno: Option<Arc<Cno<T>>>) {
        evd.set_cno(cno)
    }

    fn evd_enable(evd: Arc<Evd<T>>) {
        evd.set_enabled(true);
        Ok(())
    }

    fn evd_disable(evd: Arc<Evd<T>>) {
        evd.set_enabled(false);
        Ok(())
    }

    fn evd_set_unwaitable(evd: Arc<Evd<T>>) {
        evd.set_waitable(false);
        Ok(())
    }

    fn evd_clear_unwaitable(evd: Arc<Evd<T>>) {
        evd.set_waitable(true);
        Ok(())
    }

    fn evd_resize(evd: Arc<Evd<T>>, #[is(Length)] length: i32) {
        evd.resize(length)
    }

    fn evd_post_se(#[is(Evd)] evd: Arc<Evd<T>>, #[is(Event)] event: In<*const DAT_EVENT>) {
        ensure(event.event_number == DAT_SOFTWARE_EVENT, Error::Invalid(Param::Event))?;
        // SAFETY: this is the member that a software event has.
        evd.post_software_event(Opaque::new(unsafe {
            event.event_data.software_event_data.pointer
        }))
    }

    fn evd_free(evd: Arc<Evd<T>>) {
        evd.free()
    }

    fn cno_create(ia: Arc<Ia<T>>, agent: ProxyAgent, cno: Out<DAT_HANDLE>) {
        cno.set(Cno::create(&ia, agent.0)?.raw())
    }

    fn cno_fd_create(ia: Arc<Ia<T>>, descriptor: Out<DAT_FD>, cno: Out<DAT_HANDLE>) {
        let (created, fd) = Cno::create_descriptor(&ia)?;
        descriptor.set(fd)?;
        cno.set(created.raw())
    }

    fn cno_modify_agent(cno: Arc<Cno<T>>, agent: ProxyAgent) {
        cno.set_agent(agent.0)
    }

    fn cno_query(cno: Arc<Cno<T>>, _mask: u32, parameters: Out<DAT_CNO_PARAM>) {
        let mut answer = DAT_CNO_PARAM { ia_handle: raw_ia_of(&*cno), ..Default::default() };
        match cno.proxy()? {
            Some(Proxy::Agent(agent)) => {
                let (function, instance) = agent.parts();
                answer.proxy_type = DAT_PROXY_TYPE_AGENT;
                answer.proxy.agent = DAT_OS_WAIT_PROXY_AGENT {
                    instance_data: instance.get(),
                    proxy_agent_func: Some(function),
                };
            }
            Some(Proxy::Descriptor(fd)) => {
                (answer.proxy_type, answer.proxy.fd) = (DAT_PROXY_TYPE_FD, fd)
            }
            None => {}
        }
        parameters.set(answer)
    }

    /// A wait that does not block, and succeeds with a null handle when no EVD has an event.
    fn cno_trigger(cno: Arc<Cno<T>>, evd: Out<DAT_HANDLE>) {
        evd.set(Handle::raw_or_null(cno.trigger()?))
    }

    fn cno_free(cno: Arc<Cno<T>>) {
        cno.free()
    }
);
