//! Entry points of endpoints, but for connections and the data path.

use std::{ffi::CStr, sync::Arc};

use dat_abi::*;

use super::{
    arguments::{In, Out, remote_buffer, set_if_present, word},
    code::ep_state,
    connection::communicator,
    count, ep_attributes,
    handles::{ConnectionEvd, Handled, ReceiveEvd, RequestEvd, raw_ia_of, raw_or_null},
};
use crate::{
    dat::{
        Object,
        ep::{Ep, EpObjects},
        ia::Ia,
        pz::Pz,
        srq::Srq,
    },
    error::{Error, Param, Result, ensure},
    transport::{CompletionFlags, Transport},
};

/// What `dat_ep_modify` can change.
const MODIFIABLE: u64 = DAT_EP_FIELD_PZ_HANDLE
    | DAT_EP_FIELD_RECV_EVD_HANDLE
    | DAT_EP_FIELD_REQUEST_EVD_HANDLE
    | DAT_EP_FIELD_CONNECT_EVD_HANDLE
    | DAT_EP_FIELD_EP_ATTR_ALL;

// The transport-specific attribute of a connected endpoint. Consumers get a pointer to one of these.
static mut RC: DAT_NAMED_ATTR = qp_type(c"RC");
static mut UC: DAT_NAMED_ATTR = qp_type(c"UC");

const fn qp_type(value: &'static CStr) -> DAT_NAMED_ATTR {
    DAT_NAMED_ATTR { name: c"DAPLRS_QP_TYPE".as_ptr(), value: value.as_ptr() }
}

fn objects<T: Transport>(
    pz: Arc<Pz<T>>,
    receives: Option<ReceiveEvd<T>>,
    requests: Option<RequestEvd<T>>,
    connections: Option<ConnectionEvd<T>>,
    srq: Option<Arc<Srq<T>>>,
) -> EpObjects<T> {
    EpObjects {
        pz: Some(pz),
        receive_evd: receives.map(|evd| evd.0),
        request_evd: requests.map(|evd| evd.0),
        connection_evd: connections.map(|evd| evd.0),
        srq,
    }
}

/// A handle in the parameters of `dat_ep_modify`: `None` if the mask leaves its field out, in which
/// case it may hold anything, and `Some(None)` if it is null.
fn named<O: Handled>(mask: u64, field: u64, raw: DAT_HANDLE) -> Result<Option<Option<Arc<O>>>> {
    let find = || O::find(raw).map_err(|_| Error::Invalid(Param::Attributes));
    (mask & field != 0).then(|| (!raw.is_null()).then(find).transpose()).transpose()
}

/// `None` for no limit.
fn watermark(count: DAT_COUNT, param: Param) -> Result<Option<u32>> {
    let finite = (count != DAT_WATERMARK_INFINITE).then(|| u32::try_from(count));
    finite.transpose().map_err(|_| Error::Invalid(param))
}

entries!(
    fn ep_create(
        ia: Arc<Ia<T>>,
        pz: Arc<Pz<T>>,
        receives: Option<ReceiveEvd<T>>,
        requests: Option<RequestEvd<T>>,
        connections: Option<ConnectionEvd<T>>,
        #[is(Attributes)] attributes: Option<In<*const DAT_EP_ATTR>>,
        ep: Out<DAT_HANDLE>,
    ) {
        let objects = objects(pz, receives, requests, connections, None);
        ep.set(Ep::create(&ia, objects, attributes.as_deref().map(ep_attributes::from_c))?.raw())
    }

    fn ep_create_with_srq(
        ia: Arc<Ia<T>>,
        #[is(Pz)] pz: Arc<Pz<T>>,
        receives: Option<ReceiveEvd<T>>,
        requests: Option<RequestEvd<T>>,
        connections: Option<ConnectionEvd<T>>,
        srq: Arc<Srq<T>>,
        #[is(Attributes)] attributes: Option<In<*const DAT_EP_ATTR>>,
        ep: Out<DAT_HANDLE>,
    ) {
        let objects = objects(pz, receives, requests, connections, Some(srq));
        ep.set(Ep::create(&ia, objects, attributes.as_deref().map(ep_attributes::from_c))?.raw())
    }

    fn ep_query(ep: Arc<Ep<T>>, _mask: u64, parameters: Out<DAT_EP_PARAM>) {
        let (info, ia) = (ep.query()?, &ep.header().ia);
        let mut ep_attr = ep_attributes::to_c(info.attributes);
        if let Some(is_reliable) = info.is_reliable {
            ep_attr.ep_transport_specific = if is_reliable { &raw mut RC } else { &raw mut UC };
            ep_attr.ep_transport_specific_count = 1;
        }
        parameters.set(DAT_EP_PARAM {
            ia_handle: raw_ia_of(&*ep),
            ep_state: ep_state(info.state).0,
            comm: communicator(ia.address.is_ipv4()),
            local_ia_address_ptr: ia.c_address.as_ptr(),
            local_port_qual: info.local_qualifier,
            remote_ia_address_ptr: info.remote_address.get(),
            remote_port_qual: info.remote_qualifier,
            pz_handle: raw_or_null(info.objects.pz),
            recv_evd_handle: raw_or_null(info.objects.receive_evd),
            request_evd_handle: raw_or_null(info.objects.request_evd),
            connect_evd_handle: raw_or_null(info.objects.connection_evd),
            srq_handle: raw_or_null(info.objects.srq),
            ep_attr,
        })
    }

    fn ep_modify(
        ep: Arc<Ep<T>>,
        #[is(Mask)] mask: u64,
        #[is(Attributes)] given: In<*const DAT_EP_PARAM>,
    ) {
        let pz = named(mask, DAT_EP_FIELD_PZ_HANDLE, given.pz_handle)?;
        let receives = named(mask, DAT_EP_FIELD_RECV_EVD_HANDLE, given.recv_evd_handle)?;
        let requests = named(mask, DAT_EP_FIELD_REQUEST_EVD_HANDLE, given.request_evd_handle)?;
        let connections = named(mask, DAT_EP_FIELD_CONNECT_EVD_HANDLE, given.connect_evd_handle)?;
        ensure(mask & !MODIFIABLE == 0, Error::Invalid(Param::Mask))?;
        let modified = ep.modify(pz.is_some(), |objects, attributes| {
            objects.pz = pz.unwrap_or(objects.pz.take());
            objects.receive_evd = receives.unwrap_or(objects.receive_evd.take());
            objects.request_evd = requests.unwrap_or(objects.request_evd.take());
            objects.connection_evd = connections.unwrap_or(objects.connection_evd.take());
            ep_attributes::modify(attributes, mask, &given.ep_attr);
        });
        // The zone is a part of the same argument as the attributes.
        modified.map_err(|error| match error {
            Error::Invalid(Param::Pz) => Error::Invalid(Param::Attributes),
            other => other,
        })
    }

    fn ep_get_status(
        ep: Arc<Ep<T>>,
        state: Option<Out<DAT_EP_STATE>>,
        receives_idle: Option<Out<DAT_BOOLEAN>>,
        requests_idle: Option<Out<DAT_BOOLEAN>>,
    ) {
        let status = ep.status()?;
        set_if_present(state, ep_state(status.state).0)?;
        set_if_present(receives_idle, status.receives_idle.into())?;
        set_if_present(requests_idle, status.requests_idle.into())
    }

    fn ep_reset(ep: Arc<Ep<T>>) {
        ep.reset()
    }

    fn ep_free(ep: Arc<Ep<T>>) {
        ep.free()
    }

    /// Receives complete in order, so their span is their number.
    fn ep_recv_query(ep: Arc<Ep<T>>, held: Option<Out<DAT_COUNT>>, span: Option<Out<DAT_COUNT>>) {
        let outstanding = count(ep.outstanding_receives()?);
        set_if_present(held, outstanding)?;
        set_if_present(span, outstanding)
    }

    fn ep_set_watermark(
        ep: Arc<Ep<T>>,
        #[is(Watermark)] soft: i32,
        #[is(HardWatermark)] hard: i32,
    ) {
        ep.set_watermarks(
            watermark(soft, Param::Watermark)?,
            watermark(hard, Param::HardWatermark)?,
        )
    }

    fn ep_post_rdma_read_to_rmr(
        ep: Arc<Ep<T>>,
        #[is(Segments)] sink: In<*const DAT_RMR_TRIPLET>,
        cookie: DAT_DTO_COOKIE,
        source: In<*const DAT_RMR_TRIPLET>,
        #[is(Flags)] flags: u32,
    ) {
        let (sink, source) = (remote_buffer(&sink), remote_buffer(&source));
        ep.post_read_to_rmr(sink, source, word(cookie), CompletionFlags(flags))
    }
);
