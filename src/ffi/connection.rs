//! Entry points that connect, listen and answer.

use std::sync::Arc;

use dat_abi::*;

use super::{
    arguments::{self, Argument, In, Out, private_data},
    handles::{CrEvd, Csp, Psp, Rsp, raw_ia_of},
};
use crate::{
    dat::{
        CloseMode, Object,
        cr::Cr,
        ep::Ep,
        ia::Ia,
        sp::{EpCreator, Sp, SpKind},
    },
    error::{Error, Param, Result, ensure},
    handle::Handle,
};

// A CSP's consumer gets a pointer to one of these.
static mut OVER_IPV4: DAT_COMM = communicator(true);
static mut OVER_IPV6: DAT_COMM = communicator(false);

/// What `dat_ep_query` and `dat_csp_query` say of an IA's connections.
pub const fn communicator(is_ipv4: bool) -> DAT_COMM {
    let domain = if is_ipv4 { libc::AF_INET } else { libc::AF_INET6 };
    DAT_COMM { domain, r#type: libc::SOCK_STREAM, protocol: libc::IPPROTO_TCP }
}

impl Argument for EpCreator {
    type Raw = DAT_PSP_FLAGS;

    unsafe fn from_c(raw: DAT_PSP_FLAGS) -> Result<Self> {
        match raw {
            DAT_PSP_CONSUMER_FLAG => Ok(Self::Consumer),
            DAT_PSP_PROVIDER_FLAG => Ok(Self::Provider),
            _ => Err(Error::Invalid(Param::Flags)),
        }
    }
}

fn check_quality(quality: DAT_QOS) -> Result<()> {
    ensure(quality == DAT_QOS_BEST_EFFORT, Error::NotSupported)
}

fn free(sp: &impl Object) -> Result<()> {
    sp.destroy();
    Ok(())
}

entries!(
    fn ep_connect(
        ep: Arc<Ep<T>>,
        host: DAT_IA_ADDRESS_PTR,
        #[is(Qualifier)] qualifier: u64,
        #[is(Timeout)] timeout: u32,
        #[is(PrivateDataSize)] size: i32,
        #[is(PrivateData)] data: DAT_PVOID,
        quality: u32,
        #[is(Flags)] flags: u32,
    ) {
        // SAFETY: DAT's contract with the consumer.
        let host = unsafe { ep.header().ia.address.read_host(host) }?;
        check_quality(quality)?;
        ensure(flags & DAT_CONNECT_MULTIPATH_REQUIRED_FLAG == 0, Error::NotSupported)?;
        ensure(flags & !DAT_CONNECT_MULTIPATH_FLAG == 0, Error::Invalid(Param::Flags))?;
        // SAFETY: DAT's contract with the consumer.
        let data = unsafe { private_data(data, size) }?;
        ep.connect(host, qualifier, arguments::timeout(timeout), data)
    }

    fn ep_dup_connect(
        ep: Arc<Ep<T>>,
        other: Arc<Ep<T>>,
        #[is(Timeout)] timeout: u32,
        #[is(PrivateDataSize)] size: i32,
        #[is(PrivateData)] data: DAT_PVOID,
        quality: u32,
    ) {
        check_quality(quality)?;
        // SAFETY: DAT's contract with the consumer.
        let data = unsafe { private_data(data, size) }?;
        ep.dup_connect(&other, arguments::timeout(timeout), data)
    }

    /// The address holds the port.
    fn ep_common_connect(
        ep: Arc<Ep<T>>,
        #[is(Qualifier)] peer: DAT_IA_ADDRESS_PTR,
        #[is(Timeout)] timeout: u32,
        #[is(PrivateDataSize)] size: i32,
        #[is(PrivateData)] data: DAT_PVOID,
    ) {
        // SAFETY: DAT's contract with the consumer.
        let (peer, data) =
            unsafe { (ep.header().ia.address.read_same_kind(peer)?, private_data(data, size)?) };
        ep.connect(peer, peer.port().into(), arguments::timeout(timeout), data)
    }

    fn ep_disconnect(ep: Arc<Ep<T>>, mode: CloseMode) {
        ep.disconnect(mode)
    }

    fn psp_create(
        ia: Arc<Ia<T>>,
        #[is(Qualifier)] qualifier: u64,
        evd: CrEvd<T>,
        creator: EpCreator,
        psp: Out<DAT_HANDLE>,
    ) {
        psp.set(Sp::create_public(&ia, Some(qualifier), evd.0, creator)?.raw())
    }

    fn psp_create_any(
        ia: Arc<Ia<T>>,
        qualifier: Out<DAT_CONN_QUAL>,
        evd: CrEvd<T>,
        creator: EpCreator,
        psp: Out<DAT_HANDLE>,
    ) {
        let created = Sp::create_public(&ia, None, evd.0, creator)?;
        qualifier.set(created.qualifier())?;
        psp.set(created.raw())
    }

    fn psp_query(psp: Psp<T>, _mask: u32, parameters: Out<DAT_PSP_PARAM>) {
        let (sp, makes_eps) = (&*psp.0, matches!(psp.0.kind, SpKind::Public(EpCreator::Provider)));
        parameters.set(DAT_PSP_PARAM {
            ia_handle: raw_ia_of(sp),
            conn_qual: sp.qualifier(),
            evd_handle: sp.evd.raw(),
            psp_flags: if makes_eps { DAT_PSP_PROVIDER_FLAG } else { DAT_PSP_CONSUMER_FLAG },
        })
    }

    fn psp_free(psp: Psp<T>) {
        free(&*psp.0)
    }

    fn rsp_create(
        ia: Arc<Ia<T>>,
        #[is(Qualifier)] qualifier: u64,
        ep: Arc<Ep<T>>,
        evd: CrEvd<T>,
        rsp: Out<DAT_HANDLE>,
    ) {
        rsp.set(Sp::create_reserved(&ia, qualifier, ep, evd.0)?.raw())
    }

    fn rsp_query(rsp: Rsp<T>, _mask: u32, parameters: Out<DAT_RSP_PARAM>) {
        let sp = &*rsp.0;
        parameters.set(DAT_RSP_PARAM {
            ia_handle: raw_ia_of(sp),
            conn_qual: sp.qualifier(),
            evd_handle: sp.evd.raw(),
            ep_handle: if let SpKind::Reserved(ep) = sp.kind { ep.raw() } else { DAT_HANDLE_NULL },
        })
    }

    fn rsp_free(rsp: Rsp<T>) {
        free(&*rsp.0)
    }

    fn csp_create(
        ia: Arc<Ia<T>>,
        wanted: In<*mut DAT_COMM>,
        address: DAT_IA_ADDRESS_PTR,
        evd: CrEvd<T>,
        csp: Out<DAT_HANDLE>,
    ) {
        // SAFETY: DAT's contract with the consumer.
        let address = unsafe { ia.address.read_same_kind(address) }?;
        let ours = communicator(ia.address.is_ipv4());
        let is_supported = (wanted.domain, wanted.r#type) == (ours.domain, ours.r#type)
            && [0, ours.protocol].contains(&wanted.protocol);
        ensure(is_supported, Error::ProtocolNotSupported)?;
        csp.set(Sp::create_common(&ia, address, evd.0)?.raw())
    }

    fn csp_query(csp: Csp<T>, _mask: u32, parameters: Out<DAT_CSP_PARAM>) {
        let (sp, is_ipv4) = (&*csp.0, csp.0.header().ia.address.is_ipv4());
        parameters.set(DAT_CSP_PARAM {
            ia_handle: raw_ia_of(sp),
            comm: if is_ipv4 { &raw mut OVER_IPV4 } else { &raw mut OVER_IPV6 },
            address_ptr: sp.address()?.get(),
            evd_handle: sp.evd.raw(),
        })
    }

    fn csp_free(csp: Csp<T>) {
        free(&*csp.0)
    }

    fn cr_query(cr: Arc<Cr<T>>, _mask: u32, parameters: Out<DAT_CR_PARAM>) {
        let info = cr.query();
        parameters.set(DAT_CR_PARAM {
            remote_ia_address_ptr: info.remote_address.get(),
            remote_port_qual: info.remote_port.into(),
            private_data_size: info.private_data.size.cast_signed(),
            private_data: info.private_data.start.get(),
            local_ep_handle: Handle::raw_or_null(info.ep),
        })
    }

    fn cr_accept(
        cr: Arc<Cr<T>>,
        #[is(Endpoint)] ep: Option<Arc<Ep<T>>>,
        #[is(PrivateDataSize)] size: i32,
        #[is(PrivateData)] data: DAT_PVOID,
    ) {
        // SAFETY: DAT's contract with the consumer.
        let data = unsafe { private_data(data, size) }?;
        cr.accept(ep, data)
    }

    fn cr_reject(
        cr: Arc<Cr<T>>,
        #[is(PrivateDataSize)] size: i32,
        #[is(PrivateData)] data: DAT_PVOID,
    ) {
        // SAFETY: DAT's contract with the consumer.
        let data = unsafe { private_data(data, size) }?;
        cr.reject(data)
    }

    fn cr_handoff(cr: Arc<Cr<T>>, #[is(Qualifier)] qualifier: u64) {
        cr.hand_off(qualifier)
    }
);
