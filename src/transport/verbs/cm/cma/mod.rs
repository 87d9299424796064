//! Connections through librdmacm, which the stock provider calls `cma`.

mod bind;
mod connection;
mod dispatcher;
mod id;
mod listener;
mod lookup;
mod state;

use std::{net::SocketAddr, sync::Arc};

use rdma_sys::ibv_qp_type;

use self::{
    connection::CmaConnection,
    dispatcher::{Dispatcher, SharedDevice},
    id::ConnParams,
    listener::CmaListener,
};
use super::{Connection, ConnectionManager, IncomingRequest, ReadDepths};
use crate::{
    config::{Parameters, Tuning},
    error::{Error, Resource, Result},
    transport::{
        Address, CmEvent, EventHandler, Listener, PrivateDataLimits, reject_prefix,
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
    address: SocketAddr,
    qp_type: ibv_qp_type::Type,
    tuning: Tuning,
    shared: Arc<SharedDevice>,
}

impl Cma {
    pub fn open(parameters: &Parameters, tuning: &Tuning) -> Result<Self> {
        let local = lookup::find(parameters)?;
        let shared = SharedDevice::open(&local)?;
        let port = Port::open(&shared.dispatcher.device, local.port)?;
        Ok(Self {
            port,
            address: local.address,
            qp_type: qp_type(parameters),
            tuning: *tuning,
            shared,
        })
    }

    fn dispatcher(&self) -> &Arc<Dispatcher> {
        &self.shared.dispatcher
    }
}

impl ConnectionManager for Cma {
    fn port(&self) -> &Port {
        &self.port
    }

    fn address(&self) -> Address {
        self.address.into()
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
            self.dispatcher().pool.start()?;
        }
        let id = self.bind_outgoing().map_err(Error::lacking(Resource::Qp, "get a local port"))?;
        let params = ConnParams {
            reads,
            flow_control: 1,
            retry_count: MAX_RETRIES,
            rnr_retry_count: MAX_RETRIES,
        };
        let (dispatcher, id) = (self.dispatcher(), Arc::new(id));
        Ok(Box::new(CmaConnection::new(dispatcher, id, qp, params, &self.tuning, None, handler)?))
    }

    fn listen(
        &self,
        port: u16,
        handler: EventHandler<Box<dyn IncomingRequest>>,
    ) -> Result<Box<dyn Listener>> {
        Ok(Box::new(CmaListener::new(self, port, &handler)?))
    }
}
