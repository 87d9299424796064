//! Entry points of endpoints, but for connections and the data path.

use std::sync::Arc;

use dat_sys::*;

use super::{
    arguments::{EvdAs, Handled, In, Out, offer},
    data_path::word,
};
use crate::{
    dat::{
        Object,
        ep::{Ep, Parts},
        ia::Ia,
        pz::Pz,
        srq::Srq,
    },
    error::{Error, Result},
    transport::{Flags, Transport},
};

type ReceiveEvd<T> = Option<EvdAs<T, DAT_INVALID_HANDLE_EVD_RECV>>;
type RequestEvd<T> = Option<EvdAs<T, DAT_INVALID_HANDLE_EVD_REQUEST>>;
type ConnectionEvd<T> = Option<EvdAs<T, DAT_INVALID_HANDLE_EVD_CONN>>;

fn parts<T: Transport>(
    pz: Arc<Pz<T>>,
    receives: ReceiveEvd<T>,
    requests: RequestEvd<T>,
    connections: ConnectionEvd<T>,
    srq: Option<Arc<Srq<T>>>,
) -> Parts<T> {
    Parts {
        pz: Some(pz),
        receive_evd: receives.map(|evd| evd.0),
        request_evd: requests.map(|evd| evd.0),
        connection_evd: connections.map(|evd| evd.0),
        srq,
    }
}

/// An object in the parameters of `dat_ep_modify`. A field that the mask leaves out may hold anything.
fn named<O: Handled>(mask: u64, field: u32, raw: DAT_HANDLE) -> Result<Option<Arc<O>>> {
    let is_named = mask & u64::from(field) != 0 && !raw.is_null();
    is_named.then(|| O::find(raw).map_err(|_| Error::argument(3))).transpose()
}

entries!(
    fn ep_create(
        ia: Arc<Ia<T>>,
        pz: Arc<Pz<T>>,
        receives: ReceiveEvd<T>,
        requests: RequestEvd<T>,
        connections: ConnectionEvd<T>,
        attributes: Option<In<*const DAT_EP_ATTR>>,
        ep: Out<DAT_HANDLE>,
    ) {
        let parts = parts(pz, receives, requests, connections, None);
        ep.set(Ep::create(&ia, parts, attributes.as_deref())?.raw())
    }

    fn ep_create_with_srq(
        ia: Arc<Ia<T>>,
        pz: Arc<Pz<T>>,
        receives: ReceiveEvd<T>,
        requests: RequestEvd<T>,
        connections: ConnectionEvd<T>,
        srq: Arc<Srq<T>>,
        attributes: Option<In<*const DAT_EP_ATTR>>,
        ep: Out<DAT_HANDLE>,
    ) {
        let parts = parts(pz, receives, requests, connections, Some(srq));
        ep.set(Ep::create(&ia, parts, attributes.as_deref())?.raw())
    }

    fn ep_query(ep: Arc<Ep<T>>, _mask: u64, parameters: Out<DAT_EP_PARAM>) {
        parameters.set(ep.query()?)
    }

    fn ep_modify(ep: Arc<Ep<T>>, mask: u64, given: In<*const DAT_EP_PARAM>) {
        let parts = Parts {
            pz: named(mask, DAT_EP_FIELD_PZ_HANDLE, given.pz_handle)?,
            receive_evd: named(mask, DAT_EP_FIELD_RECV_EVD_HANDLE, given.recv_evd_handle)?,
            request_evd: named(mask, DAT_EP_FIELD_REQUEST_EVD_HANDLE, given.request_evd_handle)?,
            connection_evd: named(mask, DAT_EP_FIELD_CONNECT_EVD_HANDLE, given.connect_evd_handle)?,
            srq: None,
        };
        ep.modify(mask, parts, &given.ep_attr)
    }

    fn ep_get_status(
        ep: Arc<Ep<T>>,
        state: Option<Out<DAT_EP_STATE>>,
        receives_idle: Option<Out<DAT_BOOLEAN>>,
        requests_idle: Option<Out<DAT_BOOLEAN>>,
    ) {
        let status = ep.status()?;
        offer(state, status.0)?;
        offer(receives_idle, status.1.into())?;
        offer(requests_idle, status.2.into())
    }

    fn ep_reset(ep: Arc<Ep<T>>) {
        ep.reset()
    }

    fn ep_free(ep: Arc<Ep<T>>) {
        ep.free()
    }

    fn ep_recv_query(ep: Arc<Ep<T>>, held: Option<Out<DAT_COUNT>>, span: Option<Out<DAT_COUNT>>) {
        let count = ep.query_receives()?;
        offer(held, count)?;
        offer(span, count)
    }

    fn ep_set_watermark(ep: Arc<Ep<T>>, soft: i32, hard: i32) {
        ep.set_watermarks(soft, hard)
    }

    fn ep_post_rdma_read_to_rmr(
        ep: Arc<Ep<T>>,
        sink: In<*const DAT_RMR_TRIPLET>,
        cookie: DAT_DTO_COOKIE,
        source: In<*const DAT_RMR_TRIPLET>,
        flags: u32,
    ) {
        ep.post_read_to_key(&sink, &source, word(cookie), Flags(flags))
    }
);
