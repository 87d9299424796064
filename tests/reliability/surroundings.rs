//! Processes unlike the usual one: nobody reads the log, the standard descriptors are closed, or the
//! program's thread-local data is large.

use std::{
    env, fs,
    hint::black_box,
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{net::UnixDatagram, process::CommandExt},
    },
    process::{self, Command},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use support::*;

use crate::faults::promptly;

tests![
    a_full_stderr_pipe_blocks_nothing_and_the_log_says_what_it_dropped,
    a_line_that_waits_for_room_is_written_at_exit,
    a_stalled_syslog_blocks_nothing,
    closed_standard_descriptors_never_become_ours,
    large_thread_local_data_leaves_our_threads_their_stacks,
];

/// Runs `work` with `target` as standard error.
fn with_stderr<R>(target: impl AsFd, work: impl FnOnce() -> R) -> R {
    let usual: OwnedFd = io::stderr().as_fd().try_clone_to_owned().unwrap();
    // SAFETY: both descriptors are open.
    let point_at = |fd: i32| assert_eq!(unsafe { libc::dup2(fd, 2) }, 2);
    point_at(target.as_fd().as_raw_fd());
    let result = work();
    point_at(usual.as_raw_fd());
    result
}

/// It holds one long line.
fn full_pipe() -> (BufReader<io::PipeReader>, io::PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    // SAFETY: it only asks.
    let capacity = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) } as usize;
    writer.write_all(&[vec![b'x'; capacity - 1], vec![b'\n']].concat()).unwrap();
    (BufReader::new(reader), writer)
}

/// A thread that is stuck in the log has its signals blocked, so the runner's alarm cannot end it.
fn fail_if_stuck() {
    thread::spawn(|| {
        thread::sleep(2 * TIMEOUT);
        process::abort();
    });
}

/// Has both the provider's threads and this one log, and then this one `calls` lines more.
fn log_a_connection_and(calls: usize) {
    set_variable("DAPL_DBG_TYPE", "0xffff");
    fail_if_stuck();
    let (client, server) = pair();
    client.tell(&server, b"nobody reads the log");
    (0..calls).for_each(|_| _ = server.ep.state());
    promptly(|| drop((client, server)));
}

fn a_full_stderr_pipe_blocks_nothing_and_the_log_says_what_it_dropped() {
    let (reader, writer) = full_pipe();
    let lines: Vec<String> = with_stderr(writer, || {
        log_a_connection_and(2000);
        let mut is_over = false;
        let goes_on = |line: &String| !std::mem::replace(&mut is_over, line.contains("dropped"));
        reader.lines().map(Result::unwrap).skip(1).take(1026).take_while(goes_on).collect()
    });
    let (last, kept) = lines.split_last().unwrap();
    assert!(last.contains("lines were dropped while nobody read the log"), "{last}");
    let position = |call| kept.iter().position(|line| line.contains(call)).unwrap();
    assert!(position("dat_ia_open") < position("dat_ep_connect"));
}

fn a_line_that_waits_for_room_is_written_at_exit() {
    let (reader, writer) = full_pipe();
    let (mut opened, mut tell_opened) = io::pipe().unwrap();
    let child = with_stderr(writer, || {
        runner::fork(|| {
            set_variable("DAPL_WR_MAX", "lots");
            fail_if_stuck();
            drop(Ia::open());
            tell_opened.write_all(&[1]).unwrap();
        })
    });
    drop(tell_opened);
    io::Read::read_exact(&mut opened, &mut [0]).unwrap();
    thread::sleep(A_WHILE);
    assert!(reader.lines().any(|line| line.unwrap().contains("DAPL_WR_MAX")));
    assert!(runner::wait_for(child).1.success());
}

/// It runs only in the guest, whose /dev/log is free.
fn a_stalled_syslog_blocks_nothing() {
    assert!(in_guest());
    let daemon = UnixDatagram::bind("/dev/log").unwrap();
    set_variable("DAPL_DBG_DEST", "2");
    log_a_connection_and(600);
    let mut message = [0; 1024];
    let mut next = || daemon.recv(&mut message).map(|size| message[..size].to_vec()).unwrap();
    while !String::from_utf8_lossy(&next()).contains("dat_ia_close") {}
    fs::remove_file("/dev/log").unwrap();
}

/// As in a daemon. They may be closed before the open, or at any time after it.
fn closed_standard_descriptors_never_become_ours() {
    fn after_closing<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: nothing owns these three.
        (0..3).for_each(|fd| _ = unsafe { libc::close(fd) });
        let result = work();
        for fd in 0..3 {
            let target = fs::read_link(format!("/proc/self/fd/{fd}"));
            assert!(target.is_err() || target.is_ok_and(|it| it.as_os_str() == "/dev/null"));
        }
        result
    }
    set_variable("DAPL_DBG_TYPE", "0xffff");
    let (near, far) = after_closing(|| (Ia::open(), Ia::open()));
    let (client, server) = after_closing(|| (near.side(), far.side()));
    after_closing(|| near.cno_with_fd());
    let listener = after_closing(|| far.listen());
    after_closing(|| establish(&client, client.ask(&listener, &[]), &server));
    for round in 0..5 {
        server.ep.query();
        client.tell(&server, &[round; 100]);
    }
}

/// glibc takes that data out of each thread's stack. The tunable has the effect of 8 MiB of it.
fn large_thread_local_data_leaves_our_threads_their_stacks() {
    const TUNABLE: &str = "glibc.rtld.optional_static_tls=8388608";
    if env::var("GLIBC_TUNABLES").unwrap() != TUNABLE {
        let error = Command::new(env::current_exe().unwrap()).env("GLIBC_TUNABLES", TUNABLE).exec();
        panic!("cannot start again: {error}");
    }
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    extern "C" fn use_a_megabyte(_: DAT_PVOID, _: DAT_EVD_HANDLE) {
        black_box(&mut [0u8; MIB]);
        HAS_RUN.store(true, SeqCst);
    }
    let (client, server) = pair();
    let agent = DAT_OS_WAIT_PROXY_AGENT {
        instance_data: null_mut(),
        proxy_agent_func: Some(use_a_megabyte),
    };
    Cno(get!(dat_cno_create(*server.ia, agent))).attach(server.connection);
    client.tell(&server, b"on small stacks");
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    eventually(|| HAS_RUN.load(SeqCst));
}
