//! Faults that users of other providers met. Those that need a network to break are in `guest`.

use std::{
    ffi::c_ulong,
    fs::File,
    net::ToSocketAddrs,
    process::Command,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use support::*;

use crate::memory::assert_unreadable;

tests![
    the_provider_loads_when_libdat2_is_not_in_the_global_scope,
    open_with_no_rdma_device_names_the_cause_and_the_way_out,
    entries_for_absent_devices_fail_silently_and_leave_nothing,
    four_hundred_opens_and_closes_leave_the_process_flat,
    running_out_of_descriptors_is_reported_and_passes,
    requests_beyond_the_evds_length_are_refused_and_the_listener_goes_on,
    exceeding_the_locked_memory_limit_is_named_in_the_log,
    a_stale_key_breaks_the_connection_and_the_log_says_where,
    one_thread_waits_on_a_cno_and_another_on_its_evd,
    new_pages_at_an_old_address_are_registered_afresh,
];

fn the_provider_loads_when_libdat2_is_not_in_the_global_scope() {
    let program = format!(
        "from ctypes import *\n\
         dat = CDLL('libdat2.so.2', RTLD_LOCAL)\n\
         evd, ia = c_void_p(), c_void_p()\n\
         print(dat.dat_ia_openv(b'{ENTRY}', 8, byref(evd), byref(ia), 2, 0, 0), dat.dat_ia_close(ia, 0))"
    );
    assert_eq!(output_of(Command::new("python3").args(["-I", "-S", "-c", &program])), "0 0\n");
}

fn open_with_no_rdma_device_names_the_cause_and_the_way_out() {
    runner::add_entries(&["lo 0".into()]);
    set_variable("DAPL_DBG_TYPE", "0x23");
    Ia::open_entry("lo 0").unwrap_err().is(DAT_INVALID_ADDRESS);
    logged_once(&["RDMA device", "transport=tcp"]);
}

/// The C library sets up a thread's resolver at its first look-up of a name.
fn a_name_was_looked_up() -> bool {
    #[repr(C)]
    struct Resolver {
        timing: [i32; 2],
        options: c_ulong,
    }
    unsafe extern "C" {
        fn __res_state() -> *const Resolver;
    }
    // SAFETY: this is how <resolv.h> begins the structure, which lives as long as the thread.
    unsafe { (*__res_state()).options != 0 }
}

fn entries_for_absent_devices_fail_silently_and_leave_nothing() {
    let absent = ["ib7 0", "mlx4_7 1", "ipath7 2", "bond7 0", "203.0.113.250 0"].map(String::from);
    runner::add_entries(&absent);
    let miss_all =
        || absent.iter().for_each(|it| Ia::open_entry(it).unwrap_err().is(DAT_INVALID_ADDRESS));
    assert_no_leak(2, miss_all);
    assert!(!a_name_was_looked_up());
    Ia::open();
    assert_eq!(log(), "");

    ("localhost", 0).to_socket_addrs().unwrap();
    assert!(a_name_was_looked_up(), "the check above cannot fail");
}

fn four_hundred_opens_and_closes_leave_the_process_flat() {
    set_limit(libc::RLIMIT_NOFILE, 50);
    assert_no_leak(80, || {
        let ia = Ia::open();
        ia.evd(4, DAT_EVD_DTO_FLAG);
        ia.cno();
    });
}

fn running_out_of_descriptors_is_reported_and_passes() {
    let (client, server) = sides();
    let ia = &server.ia;
    let evd = ia.evd(4, DAT_EVD_CR_FLAG);
    let before = Footprint::now();
    set_limit(libc::RLIMIT_NOFILE, 128);
    let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    try_get!(dat_cno_fd_create(**ia, &mut 0)).unwrap_err().is(DAT_INSUFFICIENT_RESOURCES);
    try_get!(dat_evd_create(**ia, 4, null_mut(), DAT_EVD_DTO_FLAG))
        .unwrap_err()
        .is(DAT_INSUFFICIENT_RESOURCES);
    // With one more each time, an open fails at each of its steps in turn.
    let opened = loop {
        match Ia::open_entry(ENTRY) {
            Ok(opened) => break opened,
            Err(status) => status.is(DAT_INSUFFICIENT_RESOURCES),
        }
        hoard.pop().unwrap();
    };
    drop((opened, hoard));
    before.assert_flat(MIB);
    establish(&client, client.ask(&ia.listen_with(evd, DAT_PSP_CONSUMER_FLAG), &[]), &server);
}

fn requests_beyond_the_evds_length_are_refused_and_the_listener_goes_on() {
    let ia = Ia::open();
    let listener = ia.listen_with(ia.evd(2, DAT_EVD_CR_FLAG), DAT_PSP_CONSUMER_FLAG);
    let room = listener.evd.query().evd_qlen as usize;
    let (dto, events) = (ia.evd(4, DAT_EVD_DTO_FLAG), ia.evd(64, DAT_EVD_CONNECTION_FLAG));
    for _ in 0..room + 3 {
        let ep = Ep(get!(dat_ep_create(*ia, *ia.pz, *dto, *dto, *events, null())));
        ep.connect(listener.address, listener.port, &[]).ok();
    }
    (0..3).for_each(|_| _ = events.expect(DAT_CONNECTION_EVENT_NON_PEER_REJECTED));
    for _ in 0..room {
        listener.evd.request().accept(ia.side().ep, &[]).ok();
        events.expect(DAT_CONNECTION_EVENT_ESTABLISHED);
    }
    listener.evd.is_drained();
    let client = ia.side();
    establish(&client, client.ask(&listener, &[]), &ia.side());
}

fn exceeding_the_locked_memory_limit_is_named_in_the_log() {
    const NOBODY: u32 = 65534;
    set_limit(libc::RLIMIT_MEMLOCK, manager().pick(64, 64, 256) << 10);
    // SAFETY: these change only who this process is. Root is exempt from the limit.
    unsafe { assert!(libc::geteuid() != 0 || libc::setuid(NOBODY) == 0) };
    let ia = Ia::open();
    ia.register(map_pages(None, MIB), MIB, DAT_MEM_PRIV_ALL_FLAG)
        .unwrap_err()
        .is(DAT_INSUFFICIENT_RESOURCES);
    logged_once(&["error", "ulimit -l"]);
    ia.buffer(4096);
}

fn a_stale_key_breaks_the_connection_and_the_log_says_where() {
    let (client, server) = pair();
    let port = client.ep.query().remote_port_qual + u64::from(port_offset());
    let (host, port) =
        (fabric().address().to_string(), format!("{}{port} ", manager().pick(":", ":", "port ")));
    ok!(dat_lmr_free(*server.buffer.lmr));
    let stale = server.buffer.remote(16..24);
    assert_unreadable(&client, stale);
    server.sees_the_end();
    let access =
        format!("key {:#x}, address {:#x}, 8 bytes", stale.rmr_context, stale.virtual_address);
    assert_ne!(times_logged(&["error", "RDMA read", &host, &port, &access]), 0);
    if fabric() == Fabric::Tcp {
        logged_once(&["refused the peer's RDMA read", &access]);
    }
}

fn one_thread_waits_on_a_cno_and_another_on_its_evd() {
    const ALL: u64 = 600;
    let deep = |it: &mut DAT_EP_ATTR| it.max_recv_dtos = ALL as i32;
    let (client, server) = pair_with(deep);
    let (cno, evd, stop) =
        (server.ia.cno(), server.receives, server.ia.evd(1, DAT_EVD_SOFTWARE_FLAG));
    [evd, stop].into_iter().for_each(|evd| cno.attach(evd));
    (1..=ALL).for_each(|id| server.ep.recv(server.buffer.at(0..8), id).ok());
    let (count, sum) = (AtomicU64::new(0), AtomicU64::new(0));
    let note = |event: Event| {
        sum.fetch_add(event.cookie(), SeqCst);
        if count.fetch_add(1, SeqCst) + 1 == ALL {
            stop.post(0).ok();
        }
    };
    in_parallel(3, |thread| match thread {
        0 => (1..=ALL).for_each(|id| {
            client.ep.send(client.buffer.at(0..8), id).ok();
            client.requests.completes(id, 8);
        }),
        // The direct waiter leaves half way, so the CNO must then take over.
        1 => {
            while count.load(SeqCst) < ALL / 2 {
                match evd.wait(A_WHILE / 40, 1).0 {
                    Ok(event) => note(event),
                    Err(status) => status.is(DAT_TIMEOUT_EXPIRED),
                }
            }
        }
        _ => {
            while cno.wait(TIMEOUT).unwrap() == evd {
                match evd.dequeue() {
                    Ok(event) => note(event),
                    Err(it) => assert!(matches!(it.kind(), DAT_QUEUE_EMPTY | DAT_INVALID_STATE)),
                }
            }
        }
    });
    assert_eq!((count.into_inner(), sum.into_inner()), (ALL, ALL * (ALL + 1) / 2));
}

fn new_pages_at_an_old_address_are_registered_afresh() {
    let (client, server) = pair();
    let address = map_pages(None, 8192);
    for seed in 1..=3 {
        let buffer = server
            .ia
            .register(map_pages(Some(address), 8192), 8192, DAT_MEM_PRIV_ALL_FLAG)
            .unwrap();
        buffer.put(0, &pattern(seed, 8192));
        client.ep.read(client.buffer.at(0..8192), buffer.remote(0..8192), 1).ok();
        client.requests.completes(1, 8192);
        client.buffer.holds(0, &pattern(seed, 8192));
        ok!(dat_lmr_free(*buffer.lmr));
    }
}
