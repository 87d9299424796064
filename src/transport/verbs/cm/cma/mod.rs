//! Connections through librdmacm, which the stock provider calls `cma`.

mod bind;
mod connection;
mod dispatcher;
mod failover;
mod id;
mod listener;
mod lookup;
mod outgoing;
mod state;

use std::{net::IpAddr, sync::Arc};

use dapl_cm::Gid;

use self::{
    bind::Binder, dispatcher::SharedDevice, failover::AddressWatch, listener::CmaListener,
    outgoing::Outgoing,
};
use super::{Connection, ConnectionManager, IncomingRequest, ReadDepths};
use crate::{
    config::{Parameters, Tuning},
    error::Result,
    transport::{
        Address, CmEvent, DeviceFault, EventHandler, Fabric, Listener, PrivateDataLimits,
        reject_prefix,
        verbs::{device::Port, qp::Qp, qp_type},
    },
};

/// The largest retry count there is. As an RNR retry count, it means "for ever".
const MAX_RETRIES: u8 = 7;

/// What InfiniBand's connection messages hold. rdma_cm takes 36 of the request's 92 bytes.
const INFINIBAND_PRIVATE_DATA: PrivateDataLimits =
    PrivateDataLimits { connect: 56, accept: 196, reject: 148 - reject_prefix::LENGTH };

/// Soft-iWARP adds the four bytes of MPA revision 2 to a length that it keeps in eight bits.
const IWARP_PRIVATE_DATA: PrivateDataLimits =
    PrivateDataLimits { connect: 251, accept: 251, reject: 251 - reject_prefix::LENGTH };

pub struct Cma {
    port: Port,
    gid: Gid,
    binder: Binder,
    _watch: AddressWatch,
    /// Dropped last.
    _shared: Arc<SharedDevice>,
}

impl Cma {
    pub fn open(
        parameters: &Parameters,
        tuning: &Tuning,
        on_fault: EventHandler<DeviceFault>,
    ) -> Result<Self> {
        let local = lookup::find(parameters)?;
        let shared = SharedDevice::open(&local)?;
        let (dispatcher, address) = (shared.dispatcher.clone(), local.address);
        let port = Port::open(&dispatcher.device, local.port)?;
        let binder = Binder { dispatcher, address, qp_type: qp_type(parameters), tuning: *tuning };
        // On RoCE the address has a GID of its own.
        let gid = match address.ip() {
            IpAddr::V4(ip) if port.fabric() == Fabric::Roce => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) if port.fabric() == Fabric::Roce => ip,
            _ => port.gid(0).unwrap_or(Gid::UNSPECIFIED),
        };
        Ok(Self {
            port,
            gid,
            _watch: AddressWatch::new(&binder, on_fault)?,
            binder,
            _shared: shared,
        })
    }
}

impl ConnectionManager for Cma {
    fn port(&self) -> &Port {
        &self.port
    }

    fn address(&self) -> Address {
        self.binder.address.into()
    }

    fn gid(&self) -> Gid {
        self.gid
    }

    fn private_data_limits(&self) -> PrivateDataLimits {
        if self.port.device.is_iwarp { IWARP_PRIVATE_DATA } else { INFINIBAND_PRIVATE_DATA }
    }

    fn attach(
        &self,
        qp: &Arc<Qp>,
        reads: ReadDepths,
        handler: EventHandler<CmEvent>,
    ) -> Result<Box<dyn Connection>> {
        if self.port.device.is_iwarp {
            self.binder.dispatcher.pool.start()?;
        }
        Ok(Box::new(Outgoing::new(&self.binder, qp, reads, handler)?))
    }

    fn listen(
        &self,
        port: u16,
        handler: EventHandler<Box<dyn IncomingRequest>>,
    ) -> Result<Box<dyn Listener>> {
        Ok(Box::new(CmaListener::new(&self.binder, port, &handler)?))
    }
}
