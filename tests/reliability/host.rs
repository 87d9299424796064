//! The process is the consumer's: its children, its signals and its output.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{Shutdown, TcpListener},
    os::fd::AsRawFd,
    process::{self, Command},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use support::*;

use crate::flow::{Flow, LARGE, SMALL, assert_ended, exchange};

tests![
    children_that_exit_leave_the_transfers_alone,
    a_child_cannot_close_or_drain_what_it_inherited,
    a_child_that_lives_on_holds_no_port_or_connection,
    a_program_that_we_start_inherits_no_descriptor,
    a_storm_of_signals_loses_no_event,
    no_signal_is_raised_handled_or_left_blocked,
    a_peer_that_vanishes_under_a_post_raises_no_signal,
    the_fullest_log_leaves_standard_output_alone,
    exit_does_not_wait_for_open_adapters,
];

struct Scene {
    near: Ia,
    far: Ia,
    listener: Listener,
    flows: [Flow; 2],
}

impl Scene {
    /// With a window of rounds in flight.
    fn new(longest: usize) -> Self {
        let (near, far) = (Ia::open(), Ia::open());
        let listener = far.listen();
        let mut flows = Flow::pair(&near, &far, &listener, longest);
        exchange(&mut flows, 3);
        Self { near, far, listener, flows }
    }

    /// The connection works and ends well, and the listener takes another.
    fn assert_unharmed(mut self) {
        exchange(&mut self.flows, 20);
        let [client, server] = &mut self.flows;
        assert_eq!(client.hang_up(DAT_CLOSE_ABRUPT_FLAG), DAT_CONNECTION_EVENT_DISCONNECTED);
        server.run_out(TIMEOUT);
        exchange(&mut Flow::pair(&self.near, &self.far, &self.listener, SMALL), 3);
    }
}

/// Forks with adapters open, and so with the provider's threads running.
fn fork(work: impl FnOnce()) -> i32 {
    // SAFETY: this thread is the test's only one, and the provider promises what `work` tries.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        work();
        process::exit(0);
    }
    pid
}

#[track_caller]
fn in_a_child(work: impl FnOnce()) {
    assert!(runner::wait_for(fork(work)).1.success());
}

fn children_that_exit_leave_the_transfers_alone() {
    let mut scene = Scene::new(LARGE);
    for _ in 0..8 {
        in_a_child(|| ());
        exchange(&mut scene.flows, 3);
    }
    scene.assert_unharmed();
}

/// As the exit handler of an MPI library would.
fn a_child_cannot_close_or_drain_what_it_inherited() {
    let scene = Scene::new(SMALL);
    in_a_child(|| {
        for flow in &scene.flows {
            flow.evd.dequeue().unwrap_err().is(DAT_INVALID_HANDLE);
            flow.ep.send(flow.memory.at(0..8), 1).is(DAT_INVALID_HANDLE);
            flow.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).is(DAT_INVALID_HANDLE);
            fails!(DAT_INVALID_HANDLE, dat_ep_free(*flow.ep));
        }
        fails!(DAT_INVALID_HANDLE, dat_psp_free(*scene.listener.psp));
        for ia in [&scene.near, &scene.far] {
            ia.close(DAT_CLOSE_ABRUPT_FLAG).is(DAT_INVALID_HANDLE);
        }
    });
    scene.assert_unharmed();
}

fn a_child_that_lives_on_holds_no_port_or_connection() {
    let mut scene = Scene::new(SMALL);
    let (mut release, hold) = io::pipe().unwrap();
    let child = fork(|| release.read_exact(&mut [0]).unwrap());
    let Listener { psp, evd, port, .. } = scene.listener;
    ok!(dat_psp_free(*psp));
    let mut refused = Flow::new(&scene.near, SMALL);
    refused.connect(scene.listener.place(), DAT_TIMEOUT_INFINITE).ok();
    assert_eq!(refused.run_out(TIMEOUT), DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    let [client, server] = &mut scene.flows;
    client.hang_up(DAT_CLOSE_ABRUPT_FLAG);
    server.run_out(TIMEOUT);
    scene.flows.into_iter().for_each(Flow::free);
    get!(dat_psp_create(*scene.far, port, *evd, DAT_PSP_CONSUMER_FLAG));
    exchange(&mut Flow::pair(&scene.near, &scene.far, &scene.listener, SMALL), 3);
    io::Write::write_all(&mut &hold, &[0]).unwrap();
    assert!(runner::wait_for(child).1.success());
}

fn a_program_that_we_start_inherits_no_descriptor() {
    let inherited = || output_of(Command::new("ls").arg("/proc/self/fd"));
    let before = inherited();
    let scene = Scene::new(SMALL);
    let _notifier = scene.near.cno_with_fd();
    let mut asking = Flow::new(&scene.near, SMALL);
    asking.connect(scene.listener.place(), DAT_TIMEOUT_INFINITE).ok();
    let unanswered = scene.listener.evd.request();
    assert_eq!(inherited(), before);
    unanswered.reject(&[]).ok();
    scene.assert_unharmed();
}

fn a_storm_of_signals_loses_no_event() {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: the handler is safe in any context. Without SA_RESTART, calls are interrupted.
    let target = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore as *const () as usize;
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, null_mut()), 0);
        libc::pthread_self()
    };
    let calm = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !calm.load(Relaxed) {
                // SAFETY: the target outlives this thread.
                unsafe { libc::pthread_kill(target, libc::SIGUSR1) };
                thread::sleep(Duration::from_micros(fabric().pick(20, 1000, 1000)));
            }
        });
        for _ in 0..fabric().pick(20, 3, 3) {
            let mut scene = Scene::new(LARGE);
            let [_, server] = &mut scene.flows;
            while server.interruptions == 0 {
                server.step(A_WHILE);
            }
            scene.assert_unharmed();
        }
        calm.store(true, Relaxed);
    });
}

fn no_signal_is_raised_handled_or_left_blocked() {
    let signals = || -> Vec<String> {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let kinds = ["SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt"];
        let is_wanted = |line: &&str| kinds.iter().any(|kind| line.starts_with(kind));
        status.lines().filter(is_wanted).map(String::from).collect()
    };
    // The C library installs handlers of its own with the first thread.
    thread::spawn(|| ()).join().unwrap();
    let before = signals();
    set_variable("DAPL_DBG_TYPE", "0xffff");
    let log = File::options().append(true).open("/proc/self/fd/2").unwrap();
    let (_, unread) = io::pipe().unwrap();
    let log_to = |target: i32| {
        // SAFETY: both descriptors are open.
        assert_eq!(unsafe { libc::dup2(target, libc::STDERR_FILENO) }, libc::STDERR_FILENO);
    };

    // The log goes to a closed pipe, and messages to a closed connection.
    log_to(unread.as_raw_fd());
    let Scene { near, far, flows: [mut client, _], .. } = Scene::new(LARGE);
    drop(far);
    client.run_out(TIMEOUT);
    drop(near);
    log_to(log.as_raw_fd());
    assert_eq!(signals(), before);
}

/// Soft-iWARP sends within the post, and a reset that follows a close makes that a broken pipe. On
/// one processor, the peer that a frame wakes does both just before the next frame is written.
fn a_peer_that_vanishes_under_a_post_raises_no_signal() {
    let (ia, listener) = (Ia::open(), TcpListener::bind((fabric().address(), 0)).unwrap());
    let (source, place) = (ia.buffer(4 * MIB), listener.local_addr().unwrap());
    keep_to_one_processor();
    for _ in 0..20 {
        let side = ia.side();
        side.ep.connect(place, place.port().into(), b"").ok();
        // An MPA request with no private data of the consumer's is its own reply, but for the name.
        let (mut socket, mut mpa_frame) = (listener.accept().unwrap().0, [0; 24]);
        socket.read_exact(&mut mpa_frame).unwrap();
        mpa_frame[..16].copy_from_slice(b"MPA ID Rep Frame");
        socket.write_all(&mpa_frame).unwrap();
        side.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        let vanish = move || {
            while socket.peek(&mut [0; 1024]).unwrap() < 1024 {
                socket.read_exact(&mut [0]).unwrap();
            }
            socket.shutdown(Shutdown::Write).unwrap();
        };
        while_blocked(vanish, |_| side.ep.send(source.at(0..4 * MIB), 1).ok());
        assert_eq!(side.requests.next().cookie(), 1);
        assert_ended(side.connection.next().event_number);
    }
}

/// The runner fails any test that writes to standard output.
fn the_fullest_log_leaves_standard_output_alone() {
    set_variable("DAPL_DBG_TYPE", "0xffffffff");
    set_variable("DAPL_MAX_INLINE", "junk");
    let Scene { near: _near, far: _far, flows: [mut client, server], .. } = Scene::new(SMALL);
    ok!(dat_lmr_free(*server.memory.lmr));
    thread::scope(|scope| {
        scope.spawn(|| { server }.run_out(TIMEOUT));
        client.run_out(TIMEOUT);
    });
    for words in ["daplrs: error", "daplrs: warning", "dat_ep_create"] {
        assert_ne!(times_logged(&[words]), 0, "{words}");
    }
}

fn exit_does_not_wait_for_open_adapters() {
    let child = runner::fork(|| {
        let scene = Scene::new(LARGE);
        let idle = scene.near.evd(4, DAT_EVD_DTO_FLAG);
        while_blocked(|| idle.wait(3 * TIMEOUT, 1).0, |_| process::exit(0)).unwrap();
    });
    assert!(crate::faults::promptly(|| runner::wait_for(child)).1.success());
}
