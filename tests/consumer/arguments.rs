//! Bad handles, null pointers and absurd sizes.

use support::*;

tests![
    null_handles_and_those_of_another_kind_are_refused,
    freed_handles_are_refused_even_after_new_objects_are_made,
    bad_handles_in_later_positions_are_refused,
    null_pointers_are_refused,
    absurd_sizes_are_refused_without_being_allocated,
];

/// Stands for any structure that a call might read or fill.
fn room<T>() -> *mut T {
    Box::leak(Box::new([0u64; 128])).as_mut_ptr().cast()
}

type Call = (DAT_HANDLE_TYPE, &'static str, fn(DAT_HANDLE) -> Status);

macro_rules! calls {
    ($($kind:ident: $($call:ident($($argument:expr),*)),*;)*) => {
        [$($(($kind, stringify!($call), |it| dat!($call(it $(, $argument)*)))),*),*]
    };
}

/// Every call whose first argument is an object of one kind. libdat2 itself checks an IA.
const CALLS: &[Call] = &calls! {
    DAT_HANDLE_TYPE_CNO: dat_cno_modify_agent(Default::default()), dat_cno_query(1, room()),
        dat_cno_free(), dat_cno_wait(0, room()), dat_cno_trigger(room());
    DAT_HANDLE_TYPE_CR: dat_cr_query(1, room()), dat_cr_accept(null_mut(), 0, null_mut()),
        dat_cr_reject(0, null_mut()), dat_cr_handoff(1);
    DAT_HANDLE_TYPE_EVD: dat_evd_query(1, room()), dat_evd_modify_cno(null_mut()), dat_evd_enable(),
        dat_evd_disable(), dat_evd_wait(0, 1, room(), room()), dat_evd_resize(1),
        dat_evd_post_se(room()), dat_evd_dequeue(room()), dat_evd_free(), dat_evd_set_unwaitable(),
        dat_evd_clear_unwaitable();
    DAT_HANDLE_TYPE_EP: dat_ep_query(1, room()), dat_ep_modify(0, room()),
        dat_ep_connect(room(), 1, 1, 0, null_mut(), 0, 0),
        dat_ep_dup_connect(null_mut(), 1, 0, null_mut(), 0),
        dat_ep_common_connect(room(), 1, 0, null_mut()), dat_ep_disconnect(0),
        dat_ep_post_send(0, room(), cookie(0), 0), dat_ep_post_recv(0, room(), cookie(0), 0),
        dat_ep_post_rdma_read(0, room(), cookie(0), room(), 0),
        dat_ep_post_rdma_write(0, room(), cookie(0), room(), 0),
        dat_ep_post_send_with_invalidate(0, room(), cookie(0), 0, DAT_FALSE, 0),
        dat_ep_post_rdma_read_to_rmr(room(), cookie(0), room(), 0),
        dat_ep_get_status(room(), room(), room()), dat_ep_free(), dat_ep_reset(),
        dat_ep_recv_query(room(), room()), dat_ep_set_watermark(1, 1);
    DAT_HANDLE_TYPE_LMR: dat_lmr_query(1, room()), dat_lmr_free();
    DAT_HANDLE_TYPE_RMR: dat_rmr_query(1, room()), dat_rmr_free(),
        dat_rmr_bind(null_mut(), room(), 0, 0, null_mut(), cookie(0), 0, room());
    DAT_HANDLE_TYPE_PSP: dat_psp_query(1, room()), dat_psp_free();
    DAT_HANDLE_TYPE_RSP: dat_rsp_query(1, room()), dat_rsp_free();
    DAT_HANDLE_TYPE_CSP: dat_csp_query(1, room()), dat_csp_free();
    DAT_HANDLE_TYPE_PZ: dat_pz_query(1, room()), dat_pz_free(), dat_rmr_create(room()),
        dat_rmr_create_for_ep(room());
    DAT_HANDLE_TYPE_SRQ: dat_srq_free(), dat_srq_post_recv(0, room(), cookie(0)),
        dat_srq_query(1, room()), dat_srq_resize(1), dat_srq_set_lw(0);
};

/// One live object of each kind.
struct Objects {
    ia: Ia,
    side: Side,
    listener: Listener,
    cr: Cr,
    cno: Cno,
    pz: DAT_HANDLE,
    rmr: DAT_HANDLE,
    rsp: DAT_HANDLE,
    csp: Handle,
    srq: Handle,
}

impl Objects {
    fn new() -> Self {
        let ia = Ia::open();
        let listener = ia.listen();
        Self {
            side: ia.side(),
            cr: ia.side().ask(&listener, &[]),
            cno: ia.cno(),
            pz: get!(dat_pz_create(*ia)),
            rmr: get!(dat_rmr_create(*ia.pz)),
            rsp: get!(dat_rsp_create(*ia, unused_port(), *ia.side().ep, *listener.evd)),
            csp: crate::service_points::common_service_point(&ia, listener.evd, 0).unwrap(),
            srq: ia.srq(4),
            listener,
            ia,
        }
    }

    fn handles(&self) -> [DAT_HANDLE; 11] {
        let Self { side, listener, cr, cno, pz, rmr, rsp, csp, srq, .. } = self;
        let (lmr, psp) = (*side.buffer.lmr, *listener.psp);
        [*side.ep, *side.receives, lmr, psp, **cr, **cno, *pz, *rmr, *rsp, **csp, **srq]
    }

    fn free(&self) {
        ok!(dat_ep_free(*self.side.ep));
        ok!(dat_evd_free(*self.side.receives));
        ok!(dat_lmr_free(*self.side.buffer.lmr));
        self.cr.reject(&[]).ok();
        ok!(dat_psp_free(*self.listener.psp));
        ok!(dat_cno_free(*self.cno));
        ok!(dat_pz_free(self.pz));
        ok!(dat_rmr_free(self.rmr));
        ok!(dat_rsp_free(self.rsp));
        ok!(dat_csp_free(*self.csp));
        ok!(dat_srq_free(*self.srq));
    }
}

#[track_caller]
fn refuses((_, name, call): &Call, handle: DAT_HANDLE) {
    let status = call(handle);
    assert_eq!(status.0 & !DAT_SUBTYPE_MASK, DAT_CLASS_ERROR | DAT_INVALID_HANDLE, "{name}");
}

fn null_handles_and_those_of_another_kind_are_refused() {
    let objects = Objects::new();
    for call in CALLS {
        refuses(call, DAT_HANDLE_NULL);
        for handle in objects.handles() {
            if get!(dat_get_handle_type(handle)) != call.0 {
                refuses(call, handle);
            }
        }
    }
    objects.free();
}

fn freed_handles_are_refused_even_after_new_objects_are_made() {
    let objects = Objects::new();
    objects.free();
    let _successors = Objects::new();
    for handle in objects.handles() {
        CALLS.iter().for_each(|call| refuses(call, handle));
        fails!(DAT_INVALID_HANDLE, dat_get_handle_type(handle, room()));
        fails!(DAT_INVALID_HANDLE, dat_get_consumer_context(handle, room()));
        fails!(DAT_INVALID_HANDLE, dat_set_consumer_context(handle, cookie(1)));
    }
}

/// libdat2 passes these on unexamined, so the provider must not even read through them.
fn bad_handles_in_later_positions_are_refused() {
    let Objects { ia, side, listener, cr, rmr, srq, pz: freed, .. } = Objects::new();
    ok!(dat_pz_free(freed));
    let (pz, dto, conn, crs) = (*ia.pz, *side.receives, *side.connection, *listener.evd);
    let [local] = side.buffer.at(0..8);
    let region = DAT_REGION_DESCRIPTION { for_va: room() };
    let (none, port) = (DAT_HANDLE_NULL, unused_port());
    for bad in [freed, *listener.psp, room(), *ia, 0xdead_0000 as DAT_HANDLE] {
        let statuses = [
            dat!(dat_evd_create(*ia, 4, bad, DAT_EVD_DTO_FLAG, room())),
            dat!(dat_evd_modify_cno(dto, bad)),
            dat!(dat_ep_create(*ia, bad, dto, dto, conn, null(), room())),
            dat!(dat_ep_create(*ia, pz, bad, dto, conn, null(), room())),
            dat!(dat_ep_create(*ia, pz, dto, bad, conn, null(), room())),
            dat!(dat_ep_create(*ia, pz, dto, dto, bad, null(), room())),
            dat!(dat_ep_create_with_srq(*ia, pz, dto, dto, conn, bad, &ep_attributes(), room())),
            dat!(dat_ep_create_with_srq(*ia, bad, dto, dto, conn, *srq, &ep_attributes(), room())),
            dat!(dat_ep_dup_connect(*side.ep, bad, 1, 0, none, 0)),
            dat!(dat_lmr_create(
                *ia,
                0,
                region,
                8,
                bad,
                0,
                0,
                room(),
                room(),
                room(),
                room(),
                room()
            )),
            dat!(dat_rmr_bind(rmr, bad, &local, 0, 0, *side.ep, cookie(0), 0, room())),
            dat!(dat_rmr_bind(rmr, *side.buffer.lmr, &local, 0, 0, bad, cookie(0), 0, room())),
            dat!(dat_psp_create(*ia, port, bad, 0, room())),
            dat!(dat_psp_create_any(*ia, room(), bad, 0, room())),
            dat!(dat_rsp_create(*ia, port, bad, crs, room())),
            dat!(dat_rsp_create(*ia, port, *side.ep, bad, room())),
            dat!(dat_srq_create(*ia, bad, &mut srq_attributes(4, 1), room())),
            dat!(dat_cr_accept(*cr, bad, 0, none)),
        ];
        for (row, status) in statuses.into_iter().enumerate() {
            assert_eq!(status.kind(), DAT_INVALID_HANDLE, "row {row} with {bad:?}: {status:?}");
        }
    }
    // An EVD must carry the stream that it is given for.
    fails!(DAT_INVALID_HANDLE, dat_ep_create(*ia, pz, conn, dto, conn, null(), room()));
    fails!(DAT_INVALID_HANDLE, dat_ep_create(*ia, pz, dto, dto, dto, null(), room()));
    fails!(DAT_INVALID_HANDLE, dat_psp_create(*ia, port, dto, 0, room()));
    // Memory and completions cannot cross adapters.
    let other = Ia::open();
    fails!(DAT_INVALID_HANDLE, dat_ep_create(*other, pz, dto, dto, conn, null(), room()));
}

fn srq_attributes(max_recv_dtos: DAT_COUNT, max_recv_iov: DAT_COUNT) -> DAT_SRQ_ATTR {
    DAT_SRQ_ATTR { max_recv_dtos, max_recv_iov, low_watermark: 0 }
}

#[track_caller]
fn all_invalid(statuses: &[Status]) {
    for (row, status) in statuses.iter().enumerate() {
        let wanted = DAT_CLASS_ERROR | DAT_INVALID_PARAMETER;
        assert_eq!(status.0 & !DAT_SUBTYPE_MASK, wanted, "row {row}: {status:?}");
    }
}

fn null_pointers_are_refused() {
    let Objects { ia, side, listener, cr, cno, rmr, rsp, csp, srq, .. } = Objects::new();
    let (pz, dto, conn, crs) = (*ia.pz, *side.receives, *side.connection, *listener.evd);
    let (connected, _peer) = pair();
    let (ep, id, port) = (*connected.ep, cookie(0), unused_port());
    let region = DAT_REGION_DESCRIPTION { for_va: room() };
    let local = Address::new(ia.address(), 0);
    let software = *ia.evd(4, DAT_EVD_SOFTWARE_FLAG);
    all_invalid(&[
        dat!(dat_ia_query(*ia, room(), DAT_IA_FIELD_ALL, null_mut(), 0, null_mut())),
        dat!(dat_ia_query(*ia, room(), 0, null_mut(), 1, null_mut())),
        dat!(dat_get_consumer_context(pz, null_mut())),
        dat!(dat_get_handle_type(pz, null_mut())),
        dat!(dat_pz_create(*ia, null_mut())),
        dat!(dat_pz_query(pz, 1, null_mut())),
        dat!(dat_lmr_create(
            *ia,
            0,
            region,
            8,
            pz,
            0,
            0,
            null_mut(),
            room(),
            room(),
            room(),
            room()
        )),
        dat!(dat_lmr_query(*side.buffer.lmr, 1, null_mut())),
        dat!(dat_lmr_sync_rdma_read(*ia, null(), 1)),
        dat!(dat_lmr_sync_rdma_write(*ia, null(), 1)),
        dat!(dat_rmr_create(pz, null_mut())),
        dat!(dat_rmr_create_for_ep(pz, null_mut())),
        dat!(dat_rmr_query(rmr, 1, null_mut())),
        dat!(dat_rmr_bind(rmr, *side.buffer.lmr, null(), 0, 0, *side.ep, id, 0, room())),
        dat!(dat_cno_create(*ia, Default::default(), null_mut())),
        dat!(dat_cno_fd_create(*ia, null_mut(), room())),
        dat!(dat_cno_fd_create(*ia, room(), null_mut())),
        dat!(dat_cno_query(*cno, 1, null_mut())),
        dat!(dat_cno_wait(*cno, 0, null_mut())),
        dat!(dat_cno_trigger(*cno, null_mut())),
        dat!(dat_evd_create(*ia, 4, null_mut(), DAT_EVD_DTO_FLAG, null_mut())),
        dat!(dat_evd_query(dto, 1, null_mut())),
        dat!(dat_evd_wait(dto, 0, 1, null_mut(), room())),
        dat!(dat_evd_dequeue(dto, null_mut())),
        dat!(dat_evd_post_se(software, null())),
        dat!(dat_ep_create(*ia, pz, dto, dto, conn, null(), null_mut())),
        dat!(dat_ep_create_with_srq(*ia, pz, dto, dto, conn, *srq, &ep_attributes(), null_mut())),
        dat!(dat_ep_query(ep, 1, null_mut())),
        dat!(dat_ep_modify(*side.ep, DAT_EP_FIELD_PZ_HANDLE, null())),
        dat!(dat_ep_connect(*side.ep, local.as_ptr(), port, 1000, 8, null_mut(), 0, 0)),
        dat!(dat_ep_post_send(ep, 1, null_mut(), id, 0)),
        dat!(dat_ep_post_recv(ep, 1, null_mut(), id, 0)),
        dat!(dat_ep_post_rdma_write(ep, 1, null_mut(), id, room(), 0)),
        dat!(dat_ep_post_rdma_write(ep, 1, room(), id, null(), 0)),
        dat!(dat_ep_post_rdma_read(ep, 1, null_mut(), id, room(), 0)),
        dat!(dat_ep_post_rdma_read(ep, 1, room(), id, null(), 0)),
        dat!(dat_ep_post_rdma_read_to_rmr(ep, null(), id, room(), 0)),
        dat!(dat_psp_create(*ia, port, crs, 0, null_mut())),
        dat!(dat_psp_create_any(*ia, null_mut(), crs, 0, room())),
        dat!(dat_psp_query(*listener.psp, 1, null_mut())),
        dat!(dat_rsp_create(*ia, port, *side.ep, crs, null_mut())),
        dat!(dat_rsp_query(rsp, 1, null_mut())),
        dat!(dat_csp_create(*ia, null_mut(), local.as_ptr(), crs, room())),
        dat!(dat_csp_query(*csp, 1, null_mut())),
        dat!(dat_cr_query(*cr, 1, null_mut())),
        dat!(dat_cr_accept(*cr, *side.ep, 8, null_mut())),
        dat!(dat_cr_reject(*cr, 8, null_mut())),
        dat!(dat_srq_create(*ia, pz, null_mut(), room())),
        dat!(dat_srq_create(*ia, pz, &mut srq_attributes(4, 1), null_mut())),
        dat!(dat_srq_query(*srq, 1, null_mut())),
        dat!(dat_srq_post_recv(*srq, 1, null_mut(), id)),
    ]);
    // None of that took the port, the endpoint or the request, or queued any work.
    get!(dat_psp_create(*ia, port, crs, 0));
    cr.accept(side.ep, &[]).ok();
    side.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    connected.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    connected.requests.is_drained();
    connected.receives.is_drained();
}

fn absurd_sizes_are_refused_without_being_allocated() {
    let (side, _peer) = pair();
    let (ia, ep, id, srq) = (&side.ia, *side.ep, cookie(0), side.ia.srq(4));
    let (pz, dto, conn) = (*ia.pz, *side.receives, *side.connection);
    let to = Address::new(ia.address(), 0);
    let idle = *ia.side().ep;
    let fields: [fn(&mut DAT_EP_ATTR) -> &mut DAT_COUNT; 8] = [
        |it| &mut it.max_recv_dtos,
        |it| &mut it.max_request_dtos,
        |it| &mut it.max_recv_iov,
        |it| &mut it.max_request_iov,
        |it| &mut it.max_rdma_read_in,
        |it| &mut it.max_rdma_read_out,
        |it| &mut it.max_rdma_read_iov,
        |it| &mut it.max_rdma_write_iov,
    ];
    let before = Footprint::now();
    for size in [-1, i32::MIN, i32::MAX] {
        all_invalid(&fields.map(|field| {
            let mut attributes = ep_attributes();
            *field(&mut attributes) = size;
            dat!(dat_ep_create(**ia, pz, dto, dto, conn, &attributes, room()))
        }));
        all_invalid(&[
            dat!(dat_evd_wait(dto, 0, size, room(), room())),
            dat!(dat_ep_post_send(ep, size, room(), id, 0)),
            dat!(dat_ep_post_recv(ep, size, room(), id, 0)),
            dat!(dat_ep_post_rdma_write(ep, size, room(), id, room(), 0)),
            dat!(dat_ep_post_rdma_read(ep, size, room(), id, room(), 0)),
            dat!(dat_ep_connect(idle, to.as_ptr(), unused_port(), 1000, size, room(), 0, 0)),
            dat!(dat_srq_post_recv(*srq, size, room(), id)),
            dat!(dat_srq_set_lw(*srq, size)),
        ]);
        for status in [
            dat!(dat_evd_create(**ia, size, null_mut(), DAT_EVD_DTO_FLAG, room())),
            dat!(dat_evd_create(**ia, size, null_mut(), DAT_EVD_CR_FLAG, room())),
            dat!(dat_evd_resize(dto, size)),
            dat!(dat_srq_create(**ia, pz, &mut srq_attributes(size, 1), room())),
            dat!(dat_srq_create(**ia, pz, &mut srq_attributes(4, size), room())),
            dat!(dat_srq_resize(*srq, size)),
        ] {
            let too_large = size > 0 && status.kind() == DAT_INSUFFICIENT_RESOURCES;
            status.is(if too_large { DAT_INSUFFICIENT_RESOURCES } else { DAT_INVALID_PARAMETER });
        }
    }
    before.assert_flat(MIB / 4);
}
