//! Entry points of EVDs and CNOs, but for wait and dequeue.

use std::sync::Arc;

use dat_sys::*;

use super::arguments::{In, Out};
use crate::{
    dat::{
        Object,
        cno::{Agent, Cno},
        evd::Evd,
        ia::Ia,
    },
    error::{Error, ensure},
    handle::Handle,
};

entries!(
    fn evd_create(
        ia: Arc<Ia<T>>,
        length: i32,
        cno: Option<Arc<Cno<T>>>,
        flags: u32,
        evd: Out<DAT_HANDLE>,
    ) {
        evd.set(Evd::create(&ia, length, cno, flags)?.raw())
    }

    fn evd_query(evd: Arc<Evd<T>>, _mask: u32, parameters: Out<DAT_EVD_PARAM>) {
        parameters.set(evd.query())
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

    fn evd_resize(evd: Arc<Evd<T>>, length: i32) {
        evd.resize(length)
    }

    fn evd_post_se(evd: Arc<Evd<T>>, event: In<*const DAT_EVENT>) {
        ensure(event.event_number == DAT_SOFTWARE_EVENT, Error::argument(2))?;
        // SAFETY: this is the member that a software event has.
        evd.post_software_event(unsafe { event.event_data.software_event_data.pointer })
    }

    fn evd_free(evd: Arc<Evd<T>>) {
        evd.free()
    }

    fn cno_create(ia: Arc<Ia<T>>, agent: DAT_OS_WAIT_PROXY_AGENT, cno: Out<DAT_HANDLE>) {
        // SAFETY: that is what an agent is for.
        cno.set(Cno::create(&ia, unsafe { Agent::new(agent) })?.raw())
    }

    fn cno_fd_create(ia: Arc<Ia<T>>, descriptor: Out<DAT_FD>, cno: Out<DAT_HANDLE>) {
        let (created, fd) = Cno::create_descriptor(&ia)?;
        descriptor.set(fd)?;
        cno.set(created.raw())
    }

    fn cno_modify_agent(cno: Arc<Cno<T>>, agent: DAT_OS_WAIT_PROXY_AGENT) {
        // SAFETY: that is what an agent is for.
        cno.set_agent(unsafe { Agent::new(agent) })
    }

    fn cno_query(cno: Arc<Cno<T>>, _mask: u32, parameters: Out<DAT_CNO_PARAM>) {
        parameters.set(cno.query()?)
    }

    /// A wait that does not block, and succeeds with a null handle when no EVD has an event.
    fn cno_trigger(cno: Arc<Cno<T>>, evd: Out<DAT_HANDLE>) {
        evd.set(cno.trigger()?.map_or(DAT_HANDLE_NULL, Handle::raw))
    }

    fn cno_free(cno: Arc<Cno<T>>) {
        cno.free()
    }
);
