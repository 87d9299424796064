//! Consumer notification objects: waiting on many EVDs, agents, and the descriptor for poll(2).

use std::{
    collections::HashSet,
    process,
    sync::Mutex,
    thread::{self, ThreadId},
    time::Duration,
};

use support::*;

tests![
    a_cno_attached_to_a_live_evd_wakes_for_its_completions,
    a_cno_forgets_no_evd,
    a_disabled_evd_notifies_only_once_it_is_enabled,
    a_cno_is_freed_only_after_its_evds_which_releases_its_waiters,
    an_agent_is_called_once_for_each_time_it_is_set,
    the_descriptor_is_readable_exactly_while_an_evd_has_events,
];

const NOW: Duration = Duration::ZERO;

fn software_evd(ia: &Ia, cno: Cno) -> Evd {
    Evd(get!(dat_evd_create(**ia, 4, *cno, DAT_EVD_SOFTWARE_FLAG)))
}

fn a_cno_attached_to_a_live_evd_wakes_for_its_completions() {
    let (client, server) = pair();
    let (cno, successor) = (server.ia.cno(), server.ia.cno());
    let send = |id| client.ep.send(client.buffer.at(0..8), id).ok();
    (1..=3).for_each(|id| server.ep.recv(server.buffer.at(0..8), id).ok());
    cno.attach(server.receives);
    assert_eq!(cno.wait(A_WHILE), None);
    let idle_then_send = |_: &_| {
        assert_idle(process::id());
        send(1);
    };
    assert_eq!(while_blocked(|| cno.wait(TIMEOUT), idle_then_send), Some(server.receives));
    server.receives.completes(1, 8);

    successor.attach(server.receives);
    assert_eq!(server.receives.query().cno_handle, *successor);
    send(2);
    assert_eq!(successor.wait(TIMEOUT), Some(server.receives));
    assert_eq!(cno.wait(NOW), None);
    server.receives.completes(2, 8);

    Cno(DAT_HANDLE_NULL).attach(server.receives);
    send(3);
    server.receives.fills_to(1);
    assert_eq!(successor.wait(NOW), None);
    server.receives.completes(3, 8);
}

fn a_cno_forgets_no_evd() {
    let ia = Ia::open();
    let cno = ia.cno();
    let evds = [(); 5].map(|()| software_evd(&ia, cno));
    evds.iter().for_each(|evd| evd.post(1).ok());
    // They take turns, even while none is drained.
    let named: HashSet<_> = evds.iter().map(|_| *cno.wait(TIMEOUT).unwrap()).collect();
    assert_eq!(named, evds.iter().map(|evd| **evd).collect());
    for _ in evds {
        assert_eq!(cno.trigger().unwrap().posted(), 1);
    }
    assert_eq!((cno.trigger(), cno.wait(NOW)), (None, None));
}

fn a_disabled_evd_notifies_only_once_it_is_enabled() {
    let ia = Ia::open();
    let cno = ia.cno();
    let evd = software_evd(&ia, cno);
    ok!(dat_evd_disable(*evd));
    assert_eq!(while_blocked(|| evd.posted(), |_| evd.post(1).ok()), 1);
    let meanwhile = |sleeper: &Sleeper| {
        evd.post(2).ok();
        sleeper.interrupt();
        sleeper.sleeps_on();
        ok!(dat_evd_enable(*evd));
    };
    assert_eq!(while_blocked(|| cno.wait(TIMEOUT), meanwhile), Some(evd));
    assert_eq!(evd.posted(), 2);
}

fn a_cno_is_freed_only_after_its_evds_which_releases_its_waiters() {
    let ia = Ia::open();
    let cno = ia.cno();
    let (first, last) = (software_evd(&ia, cno), software_evd(&ia, cno));
    let query = get!(dat_cno_query(*cno, DAT_CNO_FIELD_ALL));
    assert_eq!((query.ia_handle, query.proxy_type), (*ia, DAT_PROXY_TYPE_NONE));
    fails!(DAT_INVALID_STATE, dat_cno_free(*cno));
    let meanwhile = |sleeper: &Sleeper| {
        ok!(dat_evd_free(*first));
        sleeper.sleeps_on();
        ok!(dat_evd_free(*last));
    };
    assert_eq!(while_blocked(|| cno.wait(TIMEOUT), meanwhile), Some(Evd(DAT_HANDLE_NULL)));
    ok!(dat_cno_free(*cno));
    try_get!(dat_cno_trigger(*cno)).unwrap_err().is(DAT_INVALID_HANDLE);
}

static AGENT_CALLS: Mutex<Vec<(usize, Evd, ThreadId)>> = Mutex::new(Vec::new());

fn agent(instance: usize) -> DAT_OS_WAIT_PROXY_AGENT {
    extern "C" fn note(instance: DAT_PVOID, evd: DAT_EVD_HANDLE) {
        // An agent may call the provider.
        if !evd.is_null() {
            Evd(evd).query();
        }
        AGENT_CALLS.lock().unwrap().push((instance as usize, Evd(evd), thread::current().id()));
    }
    DAT_OS_WAIT_PROXY_AGENT { instance_data: instance as _, proxy_agent_func: Some(note) }
}

fn an_agent_is_called_once_for_each_time_it_is_set() {
    let (client, server) = pair();
    let cno = Cno(get!(dat_cno_create(*server.ia, agent(1))));
    let proxy_type = || get!(dat_cno_query(*cno, DAT_CNO_FIELD_ALL)).proxy_type;
    let called = |instance, evd| {
        eventually(|| !AGENT_CALLS.lock().unwrap().is_empty());
        let calls = std::mem::take(&mut *AGENT_CALLS.lock().unwrap());
        assert_eq!((calls.len(), calls[0].0, calls[0].1), (1, instance, evd));
        assert_ne!(calls[0].2, thread::current().id());
    };
    assert_eq!(proxy_type(), DAT_PROXY_TYPE_AGENT);
    cno.attach(server.receives);
    server.ep.recv(server.buffer.at(0..8), 1).ok();
    client.ep.send(client.buffer.at(0..8), 1).ok();
    called(1, server.receives);
    server.receives.completes(1, 8);
    client.requests.completes(1, 8);
    assert_eq!(proxy_type(), DAT_PROXY_TYPE_NONE);

    client.tell(&server, b"no agent hears of this");
    ok!(dat_cno_modify_agent(*cno, agent(2)));
    let evd = software_evd(&server.ia, cno);
    evd.post(1).ok();
    called(2, evd);
    evd.posted();

    // The end of the adapter reaches an agent as it does a waiter.
    ok!(dat_cno_modify_agent(*cno, agent(3)));
    server.ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
    let calls = AGENT_CALLS.lock().unwrap();
    assert_eq!((calls.len(), calls[0].0, calls[0].1), (1, 3, Evd(DAT_HANDLE_NULL)));
}

fn the_descriptor_is_readable_exactly_while_an_evd_has_events() {
    let (client, server) = sides();
    let ((cno, fd), listener) = (server.ia.cno_with_fd(), server.ia.listen());
    let query = get!(dat_cno_query(*cno, DAT_CNO_FIELD_ALL));
    // SAFETY: the type says which member is set.
    assert_eq!((query.proxy_type, unsafe { query.proxy.fd }), (DAT_PROXY_TYPE_FD, fd));
    let software = software_evd(&server.ia, cno);
    let evds = [listener.evd, server.connection, server.receives];
    evds.into_iter().for_each(|evd| cno.attach(evd));
    // What a poll(2) loop does: no blocking DAT call is made.
    let take = |evd: Evd| {
        assert!(is_readable(fd, TIMEOUT));
        assert_eq!(cno.trigger(), Some(evd));
        assert!(is_readable(fd, NOW));
        evd.dequeue().unwrap()
    };
    let drained = |evd: Evd| {
        evd.is_drained();
        assert!(!is_readable(fd, NOW));
        assert_eq!(cno.trigger(), None);
    };
    drained(software);

    (1..=2).for_each(|value| software.post(value).ok());
    (1..=2).for_each(|value| assert_eq!(take(software).software().pointer as usize, value));
    drained(software);

    client.ep.connect(listener.address, listener.port, &[]).ok();
    let request = Cr(take(listener.evd).arrival().cr_handle);
    drained(listener.evd);
    request.accept(server.ep, &[]).ok();
    assert_eq!(take(server.connection).event_number, DAT_CONNECTION_EVENT_ESTABLISHED);
    drained(server.connection);
    client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);

    for id in 0..50 {
        server.ep.recv(server.buffer.at(0..8), id).ok();
        client.ep.send(client.buffer.at(0..8), id).ok();
        assert_eq!(take(server.receives).cookie(), id);
        drained(server.receives);
    }
    assert!(!is_readable(fd, A_WHILE));
}
