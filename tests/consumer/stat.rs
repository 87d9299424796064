//! `dtest-rs stat`, run on the test's own process.

use std::{
    fs::{self, File},
    io::Read,
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::{
            net::{SocketAddr, UnixStream},
            process::CommandExt,
        },
    },
    process::{self, Command, Stdio},
    sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst},
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use support::*;

tests![
    it_shows_the_objects_and_changes_nothing,
    it_shows_a_send_that_waits_for_a_receive,
    it_shows_both_ends_of_a_connect_that_is_never_answered,
    it_shows_errors_and_events_that_were_not_logged,
    it_answers_while_a_thread_hangs_with_a_lock,
    only_the_same_user_and_root_get_an_answer,
    a_reader_that_never_reads_holds_up_nothing,
    it_can_be_turned_off_and_ends_with_the_last_adapter,
    a_forked_child_answers_for_itself,
    a_watch_ends_when_the_adapter_is_closed,
];

fn dtest_rs() -> std::path::PathBuf {
    repository().join("target/release/dtest-rs")
}

/// Whether it succeeds, and all that it prints.
fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn stat() -> Command {
    let mut command = Command::new(dtest_rs());
    command.args(["stat", &process::id().to_string()]);
    command
}

fn report() -> Value {
    serde_json::from_str(&output_of(stat().arg("--json"))).unwrap()
}

fn name(handle: DAT_HANDLE) -> String {
    format!("{handle:p}")
}

#[track_caller]
fn object(report: &Value, list: &str, handle: DAT_HANDLE) -> Value {
    let adapters = report["adapters"].as_array().unwrap();
    let mut all = adapters.iter().flat_map(|adapter| adapter[list].as_array().unwrap());
    all.find(|it| it["handle"] == name(handle)).unwrap_or_else(|| panic!("{report:#}")).clone()
}

/// The kind and the handle of each, sorted.
fn waits(report: &Value) -> Vec<(String, String)> {
    let text = |wait: &Value, field: &str| wait[field].as_str().unwrap().to_owned();
    let all = report["waits"].as_array().unwrap().iter();
    let mut all: Vec<_> = all.map(|wait| (text(wait, "kind"), text(wait, "handle"))).collect();
    all.sort();
    all
}

fn socket_name() -> Option<String> {
    let (table, ours) =
        (fs::read("/proc/net/unix").unwrap(), format!("daplrs-stat.{}.", process::id()));
    let table = String::from_utf8_lossy(&table);
    table.split(['@', '\n']).find(|name| name.starts_with(&ours)).map(str::to_owned)
}

fn it_shows_the_objects_and_changes_nothing() {
    let (client, server) = pair();
    let (srq, listener) = (server.ia.srq(7), server.ia.listen());
    let software = server.ia.evd(5, DAT_EVD_SOFTWARE_FLAG);
    (0..2).for_each(|value| software.post(value).ok());
    client.tell(&server, b"first");
    (1..=3).for_each(|id| server.ep.recv(server.buffer.at(0..8), id).ok());
    let registered = |report: &Value| {
        let adapters = report["adapters"].as_array().unwrap().iter();
        adapters.map(|adapter| adapter["memory"]["bytes"].as_u64().unwrap()).sum::<u64>()
    };
    let before = registered(&report());
    client.ia.buffer(12_345);

    let mut seen = Value::Null;
    let wait = || server.receives.completes(1, 8);
    while_blocked(wait, |_| {
        seen = report();
        client.ep.send(client.buffer.at(0..8), 9).ok();
    });
    assert_eq!(registered(&seen), before + 12_345);
    let ep = object(&seen, "endpoints", *server.ep);
    assert_eq!((&ep["state"], &ep["requests"]["outstanding"]), (&json!("CONNECTED"), &json!(0)));
    assert_eq!([&ep["receives"]["outstanding"], &ep["receives"]["completed"]], [3, 1]);
    let peer = ep["peer"].as_str().unwrap();
    assert!(peer.ends_with(&server.ep.query().remote_port_qual.to_string()), "{peer}");
    assert_eq!(object(&seen, "evds", *server.receives)["waiter"], 1);
    let evd = object(&seen, "evds", *software);
    assert_eq!((&evd["streams"], &evd["queued"]), (&json!("SOFTWARE"), &json!(2)));
    assert_eq!((&evd["length"], &evd["waiter"]), (&json!(5), &Value::Null));
    assert_eq!(object(&seen, "srqs", *srq)["depth"], 7);
    assert_eq!(object(&seen, "service_points", *listener.psp)["qualifier"], listener.port);
    assert_eq!(waits(&seen), []);

    assert_eq!([software.posted(), software.posted()], [0, 1]);
    let list = output_of(Command::new(dtest_rs()).arg("stat"));
    let ours = list.lines().find(|line| line.starts_with(&format!("{} ", process::id())));
    assert!(ours.is_some_and(|line| line.contains(ENTRY)), "{list}");
}

/// TCP holds the message at the receiver, credits hold it at the sender, and RoCE sends it again and again.
fn it_shows_a_send_that_waits_for_a_receive() {
    let entry = fabric().parameters() + fabric().pick("", "", " flow=credits");
    runner::add_entries(std::slice::from_ref(&entry));
    let (client, server) = pair_on(&entry, |_| {});
    client.ep.send(client.buffer.at(0..8), 1).ok();
    let wait = || (client.requests.completes(1, 8), server.receives.completes(2, 8));
    while_blocked(wait, |_| {
        let (ep, kind, words) = fabric().pick(
            (server.ep, "no_receive", "no receive is posted here"),
            (
                client.ep,
                "request",
                "has not completed. A send waits like this while the peer has no receive",
            ),
            (client.ep, "no_credit", "has posted no receive for it"),
        );
        assert_eq!(waits(&report()), [(kind.into(), name(*ep))]);
        let text = output_of(&mut stat());
        assert!(text.lines().last().unwrap().contains(words), "{text}");
        server.ep.recv(server.buffer.at(0..8), 2).ok();
    });
    assert_eq!(waits(&report()), []);
}

fn it_shows_both_ends_of_a_connect_that_is_never_answered() {
    let (client, server) = sides();
    let listener = server.ia.listen();
    let request = client.ask(&listener, b"");
    let expected =
        [("connect".into(), name(*client.ep)), ("connection_request".into(), name(*request))];
    assert_eq!(waits(&report()), expected);
    let text = output_of(&mut stat());
    for words in
        ["ACTIVE_CONNECTION_PENDING", "has had no answer for", "neither accepted nor rejected"]
    {
        assert!(text.contains(words), "{text}");
    }
    establish(&client, request, &server);
    assert_eq!(waits(&report()), []);
}

fn it_shows_errors_and_events_that_were_not_logged() {
    set_variable("DAPL_DBG_TYPE", "0");
    let (client, server) = pair();
    server.ep.recv(server.buffer.at(0..1), 1).ok();
    client.ep.send(client.buffer.at(0..2), 2).ok();
    assert_ne!(server.receives.next().dto().status, DAT_DTO_SUCCESS);
    server.sees(DAT_CONNECTION_EVENT_BROKEN);
    let last = |list: &str| report()[list].to_string();
    assert!(last("errors").contains("error: receive from "));
    assert!(last("connection_events").contains("DAT_CONNECTION_EVENT_BROKEN"));

    // Later events take the place of older events only.
    (0..40).for_each(|_| ok!(dat_psp_free(*server.ia.listen().psp)));
    assert!(!last("connection_events").contains("BROKEN"));
    assert!(last("errors").contains("error: receive from "));
    assert_eq!(log(), "");
}

/// A signal handler that does not return stops a polling thread, sooner or later inside its poll.
fn it_answers_while_a_thread_hangs_with_a_lock() {
    static HANGS: AtomicBool = AtomicBool::new(false);
    static POLLER: AtomicI32 = AtomicI32::new(0);
    extern "C" fn hang(_: i32) {
        while HANGS.load(SeqCst) {
            // Not `thread::sleep`, which is a cancellation point.
            _ = rustix::thread::nanosleep(&Duration::from_millis(1).try_into().unwrap());
        }
    }
    let (client, _server) = pair();
    let (evd, is_done) = (client.receives, AtomicBool::new(false));
    let found = thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: the handler only loads and sleeps.
            unsafe { libc::signal(libc::SIGUSR2, hang as *const () as usize) };
            POLLER.store(rustix::thread::gettid().as_raw_pid(), SeqCst);
            while !is_done.load(SeqCst) {
                assert!(evd.dequeue().is_err());
            }
        });
        eventually(|| POLLER.load(SeqCst) != 0);
        let found = (0..40).find_map(|_| {
            thread::sleep(Duration::from_millis(10));
            HANGS.store(true, SeqCst);
            // SAFETY: it signals our own thread.
            unsafe {
                libc::syscall(libc::SYS_tgkill, process::id(), POLLER.load(SeqCst), libc::SIGUSR2)
            };
            let seen = report();
            HANGS.store(false, SeqCst);
            waits(&seen).contains(&("lock".into(), name(*evd))).then_some(seen)
        });
        is_done.store(true, SeqCst);
        found
    });
    let seen = found.expect("the thread never stopped with the lock");
    assert_eq!(object(&seen, "evds", *client.requests)["queued"], 0);
}

fn only_the_same_user_and_root_get_an_answer() {
    const OWNER: u32 = 61_001;
    const OTHER: u32 = 61_002;
    const NOBODY: u32 = 65_534;
    // glibc prepares for a change of user at the first thread's start, unless a cancel has come before.
    thread::spawn(|| ()).join().unwrap();
    let _ia = Ia::open();
    // Other users may not be able to reach the program by its path.
    let program = File::open(dtest_rs()).unwrap();
    let pid = process::id().to_string();
    let run_as = |user, arguments: &[&str]| {
        let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        // SAFETY: both calls are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                assert_eq!((libc::seteuid(0), libc::setuid(user)), (0, 0));
                Ok(())
            })
        };
        outcome(command.arg("stat").args(arguments))
    };
    // SAFETY: it has no preconditions.
    let become_user = |user| assert_eq!(unsafe { libc::seteuid(user) }, 0);
    let refusal = (
        false,
        format!("dtest-rs: process {pid} refuses: it answers only its own user and root\n"),
    );

    assert_eq!(run_as(OTHER, &[&pid]), refusal);
    assert_eq!(run_as(OTHER, &["--json"]), (true, "[]\n".into()));
    become_user(OWNER);
    assert_eq!(run_as(OTHER, &[&pid]), refusal);
    for user in [OWNER, 0] {
        let (succeeds, text) = run_as(user, &[&pid]);
        assert!(succeeds && text.contains(&format!("Adapter {ENTRY}")), "{text}");
    }
    // In a user namespace, this id stands for every user from outside.
    become_user(0);
    become_user(NOBODY);
    assert_eq!(run_as(NOBODY, &[&pid]), refusal);
    become_user(0);
}

fn a_reader_that_never_reads_holds_up_nothing() {
    let (client, server) = pair();
    // Their description is longer than a socket's buffer.
    let buffer: usize =
        fs::read_to_string("/proc/sys/net/core/wmem_default").unwrap().trim().parse().unwrap();
    let (ia, evd) = (&client.ia, *client.requests);
    let smallest = DAT_EP_ATTR { max_recv_dtos: 1, max_request_dtos: 1, ..ep_attributes() };
    for _ in 0..buffer / 200 {
        try_get!(dat_ep_create(**ia, *ia.pz, evd, evd, std::ptr::null_mut(), &smallest)).unwrap();
    }
    let address = SocketAddr::from_abstract_name(socket_name().unwrap()).unwrap();
    let mut stalled = UnixStream::connect_addr(&address).unwrap();
    assert!(is_readable(stalled.as_raw_fd(), Duration::from_secs(20)));
    client.tell(&server, b"meanwhile");
    assert_eq!(object(&report(), "endpoints", *client.ep)["state"], "CONNECTED");
    let mut part = Vec::new();
    stalled.read_to_end(&mut part).unwrap();
    assert!(serde_json::from_slice::<Value>(&part).is_err_and(|error| error.is_eof()));

    let stalled = UnixStream::connect_addr(&address).unwrap();
    assert!(is_readable(stalled.as_raw_fd(), Duration::from_secs(20)));
    drop((client, server));
    assert_eq!(socket_name(), None);
}

fn it_can_be_turned_off_and_ends_with_the_last_adapter() {
    let (first, second) = (Ia::open(), Ia::open());
    drop(first);
    assert_eq!(report()["adapters"].as_array().unwrap().len(), 1);
    drop(second);
    assert_eq!(socket_name(), None);

    set_variable("DAPLRS_STAT", "off");
    let _ia = Ia::open();
    assert_eq!(socket_name(), None);
    let (succeeds, text) = outcome(&mut stat());
    assert!(!succeeds && text.contains("DAPLRS_STAT=off"), "{text}");

    set_variable("DAPLRS_STAT", "maybe");
    let _ia = Ia::open();
    logged_once(&["warning", "DAPLRS_STAT=\"maybe\"", "using on"]);
    assert!(socket_name().is_some());
}

fn a_forked_child_answers_for_itself() {
    let (parents, _another) = (Ia::open(), Ia::open());
    let child = runner::fork(|| {
        assert!(!outcome(&mut stat()).0);
        let _own = Ia::open();
        assert_eq!(report()["adapters"].as_array().unwrap().len(), 1);
    });
    assert!(runner::wait_for(child).1.success());
    assert_eq!(object(&report(), "evds", *parents.async_evd)["streams"], "ASYNC");
}

fn a_watch_ends_when_the_adapter_is_closed() {
    let ia = Ia::open();
    let mut watch = stat().args(["--json", "--watch=1"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut reports =
        serde_json::Deserializer::from_reader(watch.stdout.take().unwrap()).into_iter::<Value>();
    for _ in 0..2 {
        assert_eq!(reports.next().unwrap().unwrap()["pid"], process::id());
    }
    drop(ia);
    assert!(reports.all(|report| report.is_ok()));
    assert!(watch.wait().unwrap().success());
}
