//! Entry points that connect, listen and answer.

use std::{net::SocketAddr, sync::Arc};

use dat_sys::*;

use super::arguments::{Array, Csp, EvdAs, Graceful, In, Out, Psp, Rsp};
use crate::{
    dat::{
        Object,
        cr::Cr,
        ep::{Connect, Ep},
        ia::Ia,
        sp::Sp,
    },
    error::{Error, Result, ensure},
};

type CrEvd<T> = EvdAs<T, DAT_INVALID_HANDLE_EVD_CR>;
type PrivateData = Array<DAT_PVOID>;

fn check_quality(quality: DAT_QOS) -> Result<()> {
    ensure(quality == DAT_QOS_BEST_EFFORT, Error::NOT_SUPPORTED)
}

fn free(sp: &impl Object) -> Result<()> {
    sp.destroy();
    Ok(())
}

entries!(
    fn ep_connect(
        ep: Arc<Ep<T>>,
        host: SocketAddr,
        qualifier: u64,
        timeout: u32,
        size: i32,
        data: PrivateData,
        quality: u32,
        flags: u32,
    ) {
        check_quality(quality)?;
        ensure(flags & DAT_CONNECT_MULTIPATH_REQUIRED_FLAG == 0, Error::NOT_SUPPORTED)?;
        ensure(flags & !DAT_CONNECT_MULTIPATH_REQUESTED_FLAG == 0, Error::argument(8))?;
        ep.connect(
            host,
            qualifier,
            Connect { timeout, private_data: data.bytes(size)?, position: 4 },
        )
    }

    fn ep_dup_connect(
        ep: Arc<Ep<T>>,
        other: Arc<Ep<T>>,
        timeout: u32,
        size: i32,
        data: PrivateData,
        quality: u32,
    ) {
        check_quality(quality)?;
        ep.connect_like(&other, Connect { timeout, private_data: data.bytes(size)?, position: 3 })
    }

    /// The address holds the port.
    fn ep_common_connect(
        ep: Arc<Ep<T>>,
        peer: SocketAddr,
        timeout: u32,
        size: i32,
        data: PrivateData,
    ) {
        let how = Connect { timeout, private_data: data.bytes(size)?, position: 3 };
        ep.connect(peer, peer.port().into(), how)
    }

    fn ep_disconnect(ep: Arc<Ep<T>>, graceful: Graceful) {
        ep.disconnect(graceful.0)
    }

    fn psp_create(ia: Arc<Ia<T>>, qualifier: u64, evd: CrEvd<T>, flags: u32, psp: Out<DAT_HANDLE>) {
        psp.set(Sp::create_public(&ia, Some(qualifier), evd.0, flags)?.raw())
    }

    fn psp_create_any(
        ia: Arc<Ia<T>>,
        qualifier: Out<DAT_CONN_QUAL>,
        evd: CrEvd<T>,
        flags: u32,
        psp: Out<DAT_HANDLE>,
    ) {
        let created = Sp::create_public(&ia, None, evd.0, flags)?;
        qualifier.set(created.qualifier())?;
        psp.set(created.raw())
    }

    fn psp_query(psp: Psp<T>, _mask: u32, parameters: Out<DAT_PSP_PARAM>) {
        parameters.set(psp.0.query_public())
    }

    fn psp_free(psp: Psp<T>) {
        free(&*psp.0)
    }

    fn rsp_create(
        ia: Arc<Ia<T>>,
        qualifier: u64,
        ep: Arc<Ep<T>>,
        evd: CrEvd<T>,
        rsp: Out<DAT_HANDLE>,
    ) {
        rsp.set(Sp::create_reserved(&ia, qualifier, ep, evd.0)?.raw())
    }

    fn rsp_query(rsp: Rsp<T>, _mask: u32, parameters: Out<DAT_RSP_PARAM>) {
        parameters.set(rsp.0.query_reserved())
    }

    fn rsp_free(rsp: Rsp<T>) {
        free(&*rsp.0)
    }

    fn csp_create(
        ia: Arc<Ia<T>>,
        communicator: In<*mut DAT_COMM>,
        address: SocketAddr,
        evd: CrEvd<T>,
        csp: Out<DAT_HANDLE>,
    ) {
        csp.set(Sp::create_common(&ia, *communicator, address, evd.0)?.raw())
    }

    fn csp_query(csp: Csp<T>, _mask: u32, parameters: Out<DAT_CSP_PARAM>) {
        parameters.set(csp.0.query_common()?)
    }

    fn csp_free(csp: Csp<T>) {
        free(&*csp.0)
    }

    fn cr_query(cr: Arc<Cr<T>>, _mask: u32, parameters: Out<DAT_CR_PARAM>) {
        parameters.set(cr.query())
    }

    fn cr_accept(cr: Arc<Cr<T>>, ep: Option<Arc<Ep<T>>>, size: i32, data: PrivateData) {
        cr.accept(ep, data.bytes(size)?)
    }

    fn cr_reject(cr: Arc<Cr<T>>, size: i32, data: PrivateData) {
        cr.reject(data.bytes(size)?)
    }

    fn cr_handoff(cr: Arc<Cr<T>>, qualifier: u64) {
        cr.hand_off(qualifier)
    }
);
