//! Shared receive queues.

use support::*;

use crate::endpoints::WATERMARK_EVENT;

tests![
    endpoints_draw_on_one_queue_and_completions_name_them,
    query_counts_the_receives,
    resize_keeps_posted_receives,
    the_low_watermark_fires_once_for_each_setting,
    each_endpoint_reports_its_end_once_and_leaves_the_receives,
];

struct Shared {
    ia: Ia,
    srq: Handle,
    buffer: Buffer,
}

impl Shared {
    fn new(depth: DAT_COUNT) -> Self {
        let ia = Ia::open();
        Self { srq: ia.srq(depth), buffer: ia.buffer(8 * 256), ia }
    }

    /// Receive `id` has eight bytes of its own.
    fn post(&self, id: u64) -> Status {
        let [mut local] = self.buffer.at(id as usize * 8..id as usize * 8 + 8);
        dat!(dat_srq_post_recv(*self.srq, 1, &mut local, cookie(id)))
    }

    /// A client, and a server that draws on the queue.
    fn pair(&self) -> (Side, Side) {
        let (ia, attributes) = (&self.ia, ep_attributes());
        let server = ia.side_from(|receives, requests, connection| {
            let (pz, srq) = (*ia.pz, *self.srq);
            get!(dat_ep_create_with_srq(
                **ia,
                pz,
                *receives,
                *requests,
                *connection,
                srq,
                &attributes
            ))
        });
        let client = ia.side();
        connect(&client, &server);
        (client, server)
    }

    #[track_caller]
    fn deliver(&self, (client, server): &(Side, Side), id: u64) {
        client.ep.send(client.buffer.put(0, &id.to_be_bytes()), id).ok();
        client.requests.completes(id, 8);
        let event = server.receives.completes(id, 8).dto();
        assert_eq!((event.ep_handle, event.operation), (*server.ep, DAT_DTO_RECEIVE));
        self.buffer.holds(id as usize * 8, &id.to_be_bytes());
    }

    fn query(&self) -> DAT_SRQ_PARAM {
        get!(dat_srq_query(*self.srq, DAT_SRQ_FIELD_ALL))
    }
}

fn endpoints_draw_on_one_queue_and_completions_name_them() {
    let shared = Shared::new(4);
    let pairs = [shared.pair(), shared.pair(), shared.pair()];
    for id in 0..30 {
        shared.post(id).ok();
        shared.deliver(&pairs[id as usize % 3], id);
    }
    let server = &pairs[0].1;
    assert_eq!(server.ep.query().srq_handle, *shared.srq);
    server.ep.recv(server.buffer.at(0..8), 1).is(DAT_INVALID_STATE);
    assert_eq!(get!(dat_ep_recv_query(*server.ep, null_mut())), 0);
}

fn query_counts_the_receives() {
    let shared = Shared::new(10);
    let counts = || (shared.query().available_dto_count, shared.query().outstanding_dto_count);
    let it = shared.query();
    assert_eq!((it.ia_handle, it.pz_handle), (*shared.ia, *shared.ia.pz));
    assert_eq!((it.srq_state, it.low_watermark), (DAT_SRQ_STATE_OPERATIONAL, 0));
    assert_eq!((it.max_recv_dtos, it.max_recv_iov), (10, 2));
    (0..10).for_each(|id| shared.post(id).ok());
    shared.post(10).is(DAT_INSUFFICIENT_RESOURCES);
    assert_eq!(counts().1, 10);
    shared.deliver(&shared.pair(), 0);
    assert!(matches!(counts(), (9 | DAT_VALUE_UNKNOWN, 9)), "{:?}", counts());
    shared.post(10).ok();
}

fn resize_keeps_posted_receives() {
    let shared = Shared::new(8);
    let pair = shared.pair();
    let resize = |depth| dat!(dat_srq_resize(*shared.srq, depth));
    (0..4).for_each(|id| shared.post(id).ok());
    resize(3).is(DAT_INVALID_STATE);
    resize(0).is(DAT_INVALID_PARAMETER);
    resize(4).ok();
    shared.post(4).is(DAT_INSUFFICIENT_RESOURCES);
    let depth = if fabric() == Fabric::Iwarp || adapter() == "bnxt_re" {
        // Soft-iWARP cannot resize the SRQ, and Broadcom's CQs are never resized.
        resize(200).is(DAT_MODEL_NOT_SUPPORTED);
        8
    } else {
        200
    };
    resize(depth).ok();
    assert_eq!(shared.query().max_recv_dtos, depth);
    (4..depth as u64).for_each(|id| shared.post(id).ok());
    (0..depth as u64).for_each(|id| shared.deliver(&pair, id));
}

fn the_low_watermark_fires_once_for_each_setting() {
    let shared = Shared::new(8);
    let (pair, events) = (shared.pair(), shared.ia.async_evd);
    let fired = || {
        let event = events.expect(WATERMARK_EVENT).asynch();
        assert_eq!(
            (event.dat_handle, event.reason),
            (*shared.srq, DAT_SRQ_LOW_WATERMARK_EVENT as i32)
        );
    };
    (0..5).for_each(|id| shared.post(id).ok());
    fails!(DAT_INVALID_PARAMETER, dat_srq_set_lw(*shared.srq, 9));
    ok!(dat_srq_set_lw(*shared.srq, 3));
    assert_eq!(shared.query().low_watermark, 3);
    (0..2).for_each(|id| shared.deliver(&pair, id));
    events.stays_empty();
    shared.deliver(&pair, 2);
    fired();
    shared.deliver(&pair, 3);
    events.stays_empty();

    ok!(dat_srq_set_lw(*shared.srq, 2));
    fired();
    shared.deliver(&pair, 4);
    events.stays_empty();
}

fn each_endpoint_reports_its_end_once_and_leaves_the_receives() {
    let shared = Shared::new(4);
    let pairs = [shared.pair(), shared.pair(), shared.pair()];
    (0..2).for_each(|id| shared.post(id).ok());
    // One end is local, and the other is the peer's doing.
    for (ender, server) in [(&pairs[0].1, &pairs[0].1), (&pairs[1].0, &pairs[1].1)] {
        ender.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
        server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
        let event = shared.ia.async_evd.expect(DAT_ASYNC_ERROR_EP_BROKEN);
        assert_eq!(event.asynch().dat_handle, *server.ep);
        server.receives.is_drained();
        ok!(dat_ep_free(*server.ep));
    }
    shared.ia.async_evd.stays_empty();
    shared.deliver(&pairs[2], 0);

    fails!(DAT_INVALID_STATE, dat_srq_free(*shared.srq));
    ok!(dat_ep_free(*pairs[2].1.ep));
    ok!(dat_srq_free(*shared.srq));
    shared.post(0).is(DAT_INVALID_HANDLE);
}
