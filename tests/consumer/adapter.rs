//! Opening, querying and closing an adapter, and what all handles have in common.

use std::{ffi::CString, time::Duration};

use support::*;

tests![
    query_describes_the_device_and_the_entry,
    named_attributes_begin_with_the_stock_ones,
    limits_are_the_devices_own,
    open_checks_its_arguments_and_shares_an_async_evd,
    graceful_close_is_refused_while_any_object_lives,
    abrupt_close_ends_everything_and_tells_the_peers,
    abrupt_close_releases_blocked_threads,
    every_handle_has_a_type_and_a_context,
    no_other_provider_is_related_for_high_availability,
    descriptors_close_on_exec_and_threads_block_signals,
];

fn query_describes_the_device_and_the_entry() {
    let ia = Ia::open();
    let (adapter, provider) = (ia.attributes(), ia.provider());
    assert!(is_this_node(ia.address()) && ia.address().port() == 0, "{}", ia.address());
    assert_eq!(text(provider.provider_name.as_ptr()), ENTRY);
    assert_eq!((provider.dapl_version_major, provider.dapl_version_minor), (2, 0));
    assert_eq!(provider.is_thread_safe, DAT_FALSE);
    assert_eq!(provider.max_private_data_size, fabric().pick(251, manager().pick(56, 68, 68), 247));
    assert_eq!(provider.ep_creator, DAT_PSP_CREATES_EP_IFASKED);
    assert_eq!(provider.srq_supported, DAT_TRUE);
    assert_eq!(provider.evd_stream_merging_supported, [[DAT_TRUE; 6]; 6]);
    let extension = fabric().pick(DAT_EXTENSION_IB, DAT_EXTENSION_IB, DAT_EXTENSION_NONE);
    assert_eq!(adapter.extension_supported, extension);
    assert_eq!(text(adapter.adapter_name.as_ptr()), ia.named("DAT_IB_DEVICE_NAME"));

    let mut async_evd = null_mut();
    ok!(dat_ia_query(*ia, &mut async_evd, 0, null_mut(), 0, null_mut()));
    assert_eq!(async_evd, *ia.async_evd);
}

fn named_attributes_begin_with_the_stock_ones() {
    let ia = Ia::open();
    let names: Vec<_> = ia.named_attributes().into_iter().map(|(name, _)| name).collect();
    let expected = "DAT_IB_PROVIDER_NAME DAT_IB_DEVICE_NAME DAT_IB_CONNECTIVITY_MODE \
        DAT_IB_RDMA_READ DAT_IB_NODE_GUID DAT_IB_GID DAT_IB_TRANSPORT_MTU DAT_IB_PORT_STATUS \
        DAT_IB_PORT_NUMBER DAT_EXTENSION_INTERFACE DAT_IB_FETCH_AND_ADD DAT_IB_CMP_AND_SWAP \
        DAT_IB_IMMED_DATA DAT_COUNTERS DAPLRS_TRANSPORT DAPLRS_FABRIC DAPLRS_FLOW \
        DAPLRS_MAX_INLINE DAPLRS_SEND_WITH_INVALIDATE ";
    let expected = match manager() {
        Manager::Cma => expected.to_owned(),
        _ => expected.replace("DAT_COUNTERS", "DAT_IB_UD DAT_COUNTERS"),
    };
    assert!(format!("{} ", names.join(" ")).starts_with(&expected), "{names:?}");
    assert_eq!(ia.named("DAT_IB_PROVIDER_NAME"), manager().pick("CMA", "SCM", "UCM"));
    assert_eq!(ia.named("DAT_IB_RDMA_READ"), "TRUE");
    assert_eq!(ia.named("DAT_IB_PORT_STATUS"), "ACTIVE");
    assert_eq!(ia.named("DAPLRS_TRANSPORT"), fabric().pick("tcp", "verbs", "verbs"));
    let link = if is_infiniband() { "InfiniBand" } else { "RoCE" };
    assert_eq!(ia.named("DAPLRS_FABRIC"), fabric().pick("TCP", link, "iWARP"));
    for extension in ["DAT_IB_FETCH_AND_ADD", "DAT_IB_CMP_AND_SWAP", "DAT_IB_IMMED_DATA"] {
        assert_eq!(ia.named(extension), fabric().pick("TRUE", "TRUE", "FALSE"));
    }
}

fn limits_are_the_devices_own() {
    let adapter = Ia::open().attributes();
    let device = text(adapter.adapter_name.as_ptr());
    let listing = output_of(std::process::Command::new("ibv_devinfo").args(["-v", "-d", &device]));
    let stated = |name: &str| -> i32 {
        let line = listing.lines().find_map(|line| line.trim().strip_prefix(name));
        line.expect(name).trim().parse().unwrap()
    };
    assert_eq!(adapter.max_eps, stated("max_qp:"));
    assert_eq!(adapter.max_evds, stated("max_cq:"));
    assert_eq!(adapter.max_lmrs, stated("max_mr:"));
    assert_eq!(adapter.max_pzs, stated("max_pd:"));
    assert_eq!(adapter.max_srqs, stated("max_srq:"));
    assert_eq!(adapter.max_rdma_read_per_ep_in, stated("max_qp_rd_atom:"));
    let depth = match (stated("max_qp_wr:"), &text(adapter.vendor_name.as_ptr())[..8]) {
        // mlx5 counts blocks of 64 bytes here, and a request takes four.
        (32_768, "0x0002c9") => 8192,
        // Every request is signalled on Broadcom's and Chelsio's, so a CQ must hold them all.
        (depth, "0x0014e4" | "0x001425") => depth.min(stated("max_cqe:")),
        (depth, _) => depth,
    };
    // The provider keeps a few entries of each queue for itself.
    assert!((0..64).contains(&(depth - adapter.max_dto_per_ep)));
}

fn open_checks_its_arguments_and_shares_an_async_evd() {
    let name = CString::new(ENTRY).unwrap();
    let open = |length, mut evd: DAT_HANDLE| {
        let name = name.as_ptr().cast_mut();
        let open = |ia| dat!(dat_ia_openv(name, length, &mut evd, ia, 2, 0, DAT_FALSE));
        call::with_output(open).map(|ia| (ia, evd))
    };
    let first = Ia::open();
    open(-1, null_mut()).unwrap_err().is(DAT_INVALID_PARAMETER);
    open(8, *first.pz).unwrap_err().is(DAT_INVALID_HANDLE);

    let (second, evd) = open(8, *first.async_evd).unwrap();
    assert_eq!(evd, *first.async_evd);
    ok!(dat_ia_close(second, DAT_CLOSE_GRACEFUL_FLAG));
    first.async_evd.is_drained();
}

fn graceful_close_is_refused_while_any_object_lives() {
    let ia = Ia::open();
    let refused = || ia.close(DAT_CLOSE_GRACEFUL_FLAG).is(DAT_INVALID_STATE);
    ia.close(7).is(DAT_INVALID_PARAMETER);
    refused();
    ok!(dat_pz_free(*ia.pz));
    let evd = ia.evd(4, DAT_EVD_DTO_FLAG);
    refused();
    ok!(dat_evd_free(*evd));
    let cno = ia.cno();
    refused();
    ok!(dat_cno_free(*cno));
    ia.close(DAT_CLOSE_GRACEFUL_FLAG).ok();
    fails!(DAT_INVALID_HANDLE, dat_pz_create(*ia, &mut null_mut()));
}

fn abrupt_close_ends_everything_and_tells_the_peers() {
    let (client, server) = pair();
    let (waiting, listener) = (client.ia.side(), server.ia.listen());
    let request = waiting.ask(&listener, &[]);
    let (srq, cno) = (server.ia.srq(4), server.ia.cno());
    let rmr = get!(dat_rmr_create(*server.ia.pz));
    server.ep.recv(server.buffer.at(0..8), 1).ok();

    server.ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    waiting.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    let (pz, lmr) = (*server.ia.pz, *server.buffer.lmr);
    for handle in [*server.ep, *server.receives, pz, lmr, *listener.psp, *request, *srq, *cno, rmr]
    {
        try_get!(dat_get_handle_type(handle)).unwrap_err().is(DAT_INVALID_HANDLE);
    }
}

fn abrupt_close_releases_blocked_threads() {
    for flags in [DAT_EVD_DTO_FLAG, DAT_EVD_CONNECTION_FLAG] {
        let ia = Ia::open();
        let evd = ia.evd(4, flags);
        let close = |_: &_| ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
        while_blocked(|| evd.wait(TIMEOUT, 1).0, close).unwrap_err().is(DAT_ABORT);
    }
    let ia = Ia::open();
    let cno = ia.cno();
    cno.attach(ia.evd(4, DAT_EVD_DTO_FLAG));
    let woken = while_blocked(|| cno.wait(TIMEOUT), |_| ia.close(DAT_CLOSE_ABRUPT_FLAG).ok());
    assert_eq!(woken, Some(Evd(DAT_HANDLE_NULL)));
}

fn every_handle_has_a_type_and_a_context() {
    let (client, server) = sides();
    let (ia, listener) = (&server.ia, server.ia.listen());
    let rsp = get!(dat_rsp_create(**ia, unused_port(), *server.ep, *listener.evd));
    let csp = crate::service_points::common_service_point(ia, listener.evd, 0).unwrap();
    let handles = [
        (**ia, DAT_HANDLE_TYPE_IA),
        (*ia.pz, DAT_HANDLE_TYPE_PZ),
        (*server.buffer.lmr, DAT_HANDLE_TYPE_LMR),
        (get!(dat_rmr_create(*ia.pz)), DAT_HANDLE_TYPE_RMR),
        (*listener.evd, DAT_HANDLE_TYPE_EVD),
        (*ia.cno(), DAT_HANDLE_TYPE_CNO),
        (*server.ep, DAT_HANDLE_TYPE_EP),
        (*ia.srq(4), DAT_HANDLE_TYPE_SRQ),
        (*listener.psp, DAT_HANDLE_TYPE_PSP),
        (rsp, DAT_HANDLE_TYPE_RSP),
        (*csp, DAT_HANDLE_TYPE_CSP),
        (*client.ask(&listener, &[]), DAT_HANDLE_TYPE_CR),
    ];
    let context = |handle| cookie_value(get!(dat_get_consumer_context(handle)));
    for (handle, kind) in handles {
        assert_eq!(get!(dat_get_handle_type(handle)), kind);
        assert_eq!(context(handle), 0);
        ok!(dat_set_consumer_context(handle, cookie(u64::MAX - u64::from(kind))));
    }
    for (handle, kind) in handles {
        assert_eq!(context(handle), u64::MAX - u64::from(kind));
    }
}

fn no_other_provider_is_related_for_high_availability() {
    let ia = Ia::open();
    let name = CString::new(THREADSAFE_ENTRY).unwrap();
    assert_eq!(ia.provider().ha_supported, DAT_FALSE);
    assert_eq!(get!(dat_ia_ha_related(*ia, name.as_ptr().cast_mut())), DAT_FALSE);
    fails!(DAT_INVALID_PARAMETER, dat_ia_ha_related(*ia, name.as_ptr().cast_mut(), null_mut()));
}

fn descriptors_close_on_exec_and_threads_block_signals() {
    let listing = |folder: &str| -> Vec<String> {
        let entries = std::fs::read_dir(format!("/proc/self/{folder}")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    };
    let field = |file: String, name: &str, radix| {
        let text = std::fs::read_to_string(format!("/proc/self/{file}")).ok()?;
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(value.trim(), radix).ok()
    };
    let inherited = || -> Vec<_> {
        let flags = |fd: &String| field(format!("fdinfo/{fd}"), "flags:", 8);
        let stays = |fd: &String| flags(fd).is_some_and(|it| it & libc::O_CLOEXEC as u64 == 0);
        listing("fd").into_iter().filter(stays).collect()
    };
    let (before, own_threads) = (inherited(), listing("task"));
    let (client, server) = pair();
    let _more = (server.ia.listen(), client.ia.cno_with_fd());
    assert_eq!(client.ia.cno().wait(Duration::ZERO), None);
    assert_eq!(inherited(), before);

    let threads: Vec<_> =
        listing("task").into_iter().filter(|it| !own_threads.contains(it)).collect();
    assert!(!threads.is_empty());
    for thread in threads {
        let blocked = field(format!("task/{thread}/status"), "SigBlk:", 16).unwrap();
        for signal in [libc::SIGINT, libc::SIGALRM, libc::SIGUSR1, libc::SIGCHLD, libc::SIGPIPE] {
            assert_ne!(blocked & 1 << (signal - 1), 0, "thread {thread} takes signal {signal}");
        }
    }
}
