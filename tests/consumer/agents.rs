//! Agents that take their time, and what becomes of a CNO whose device is gone.

use std::{
    collections::BTreeSet,
    fs, io,
    os::fd::AsRawFd,
    process,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use support::*;

tests![
    an_agent_that_waits_stops_no_timer_and_no_other_agent,
    no_agent_runs_once_it_is_replaced_or_its_cno_is_freed,
    an_agent_may_set_itself_again_and_free_its_cno,
    a_close_releases_an_agent_that_waits,
    a_cno_sleeps_after_the_device_is_gone,
];

type Work<'a> = &'a (dyn Fn() + Sync);

fn agent(work: &Work<'_>) -> DAT_OS_WAIT_PROXY_AGENT {
    extern "C" fn run(work: DAT_PVOID, evd: DAT_EVD_HANDLE) {
        if !evd.is_null() {
            // SAFETY: each test keeps its work until the agent has returned.
            unsafe { (*work.cast::<Work<'_>>())() }
        }
    }
    let instance_data = std::ptr::from_ref(work).cast_mut().cast();
    DAT_OS_WAIT_PROXY_AGENT { instance_data, proxy_agent_func: Some(run) }
}

const NO_AGENT: DAT_OS_WAIT_PROXY_AGENT =
    DAT_OS_WAIT_PROXY_AGENT { instance_data: null_mut(), proxy_agent_func: None };

/// A CNO and its one EVD, which has an event.
fn triggered_cno(ia: &Ia) -> (Cno, Evd) {
    let (cno, evd) = (ia.cno(), ia.evd(4, DAT_EVD_SOFTWARE_FLAG));
    cno.attach(evd);
    evd.post(1).ok();
    (cno, evd)
}

fn an_agent_that_waits_stops_no_timer_and_no_other_agent() {
    let (client, server) = sides();
    let (silent, done) = (server.ia.listen(), AtomicUsize::new(0));
    let count: Work = &|| _ = done.fetch_add(1, SeqCst);
    let wait: Work = &|| {
        client.ep.connect_within(300_000, silent.address, silent.port, &[]).ok();
        client.sees(DAT_CONNECTION_EVENT_TIMED_OUT);
        ok!(dat_cno_modify_agent(*triggered_cno(&client.ia).0, agent(&count)));
        eventually(|| done.load(SeqCst) == 1);
        count();
    };
    ok!(dat_cno_modify_agent(*triggered_cno(&client.ia).0, agent(&wait)));
    eventually(|| done.load(SeqCst) == 2);
    silent.evd.request().reject(&[]).ok();
    client.ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
}

fn no_agent_runs_once_it_is_replaced_or_its_cno_is_freed() {
    let ends: [fn(&Ia, Cno); 3] = [
        |_, cno| ok!(dat_cno_modify_agent(*cno, NO_AGENT)),
        |_, cno| ok!(dat_cno_free(*cno)),
        |ia, _| ia.close(DAT_CLOSE_ABRUPT_FLAG).ok(),
    ];
    for end in ends {
        let (ia, is_running, may_return) =
            (Ia::open(), AtomicBool::new(false), AtomicBool::new(false));
        let work: Work = &|| {
            is_running.store(true, SeqCst);
            eventually(|| may_return.load(SeqCst));
            is_running.store(false, SeqCst);
        };
        let (cno, evd) = triggered_cno(&ia);
        ok!(dat_cno_modify_agent(*cno, agent(&work)));
        eventually(|| is_running.load(SeqCst));
        Cno(DAT_HANDLE_NULL).attach(evd);
        // Programs set their agent again while they hold a lock that it takes, so this must not wait.
        ok!(dat_cno_modify_agent(*cno, agent(&work)));
        let end_and_look = || {
            end(&ia, cno);
            is_running.load(SeqCst)
        };
        assert!(!while_blocked(end_and_look, |_| may_return.store(true, SeqCst)));
    }
}

fn an_agent_may_set_itself_again_and_free_its_cno() {
    let ia = Ia::open();
    let before = Footprint::now();
    let ((cno, evd), is_freed) = (triggered_cno(&ia), AtomicBool::new(false));
    let second: Work = &|| {
        ok!(dat_evd_free(*evd));
        ok!(dat_cno_free(*cno));
        is_freed.store(true, SeqCst);
    };
    let first: Work = &|| ok!(dat_cno_modify_agent(*cno, agent(&second)));
    ok!(dat_cno_modify_agent(*cno, agent(&first)));
    eventually(|| is_freed.load(SeqCst));
    eventually(|| Footprint::now().threads == before.threads);
}

fn a_close_releases_an_agent_that_waits() {
    let (ia, stage) = (Ia::open(), AtomicUsize::new(0));
    let (idle, other) = (ia.evd(4, DAT_EVD_DTO_FLAG), ia.cno());
    let work: Work = &|| {
        stage.store(1, SeqCst);
        let status = idle.wait(3 * TIMEOUT, 1).0.unwrap_err();
        assert!(matches!(status.kind(), DAT_ABORT | DAT_INVALID_HANDLE), "{status:?}");
        let named = try_get!(dat_cno_wait(*other, micros(3 * TIMEOUT)));
        assert!(named.map_or_else(|it| it.kind() == DAT_INVALID_HANDLE, |evd| evd.is_null()));
        stage.store(2, SeqCst);
    };
    ok!(dat_cno_modify_agent(*triggered_cno(&ia).0, agent(&work)));
    eventually(|| stage.load(SeqCst) == 1);
    ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
    assert_eq!(stage.load(SeqCst), 2);
}

/// When an adapter is unplugged, its completion channels poll as failed for ever and every read fails.
/// A soft device instead waits for its users, so a broken pipe takes the channel's number here.
fn a_cno_sleeps_after_the_device_is_gone() {
    let channels = || -> BTreeSet<i32> {
        let all = fs::read_dir("/proc/self/fd").unwrap().map(Result::unwrap);
        let is_channel = |it: &fs::DirEntry| {
            fs::read_link(it.path())
                .is_ok_and(|to| to.to_str().unwrap().contains("infinibandevent"))
        };
        all.filter(is_channel).map(|it| it.file_name().to_str().unwrap().parse().unwrap()).collect()
    };
    let (ia, (_, broken)) = (Ia::open(), io::pipe().unwrap());
    let before = channels();
    let [enabled, disabled] = [(); 2].map(|()| ia.evd(4, DAT_EVD_DTO_FLAG | DAT_EVD_SOFTWARE_FLAG));
    let made: Vec<_> = channels().difference(&before).copied().collect();
    assert_eq!(made.len(), 2);
    // SAFETY: both descriptors are open.
    made.iter().for_each(|&fd| assert_eq!(unsafe { libc::dup2(broken.as_raw_fd(), fd) }, fd));
    let cno = ia.cno();
    ok!(dat_evd_disable(*disabled));
    [enabled, disabled].into_iter().for_each(|evd| cno.attach(evd));
    let idle_then_post = |_: &_| {
        assert_idle(process::id());
        enabled.post(1).ok();
    };
    assert_eq!(while_blocked(|| cno.wait(TIMEOUT), idle_then_post), Some(enabled));
    assert_eq!(enabled.posted(), 1);
    assert_eq!(while_blocked(|| enabled.posted(), idle_then_post), 1);
    assert_eq!(cno.wait(Duration::ZERO), None);
}
