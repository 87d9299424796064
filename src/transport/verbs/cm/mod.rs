//! Connection managers: what finds the peer, exchanges private data with it, and takes a QP from
//! RESET to RTS. The QP, its posts and the credits do not know which one is in use.
//!
//! Handlers are called under the rules of [`crate::transport`]: on a thread of the transport's,
//! with no lock held.

mod cma;
mod direct;
mod pool;
mod shared;

use std::sync::Arc;

use dapl_cm::Gid;

use super::{device::Port, qp::Qp};
use crate::{
    config::{Manager, Parameters, Tuning},
    error::{Error, Result},
    transport::{Address, CmEvent, DeviceFault, EventHandler, Listener, PrivateDataLimits},
};

/// Opens the port that an entry names, with the entry's connection manager.
pub fn open(
    parameters: &Parameters,
    tuning: &Tuning,
    on_fault: EventHandler<DeviceFault>,
) -> Result<Box<dyn ConnectionManager>> {
    Ok(match parameters.manager {
        Manager::Cma => Box::new(cma::Cma::open(parameters, tuning, on_fault)?),
        Manager::Scm | Manager::Ucm => Box::new(direct::DirectCm::open(parameters)?),
    })
}

/// Makes the connections of one adapter. It keeps an `EventThread` running for the port's device.
pub trait ConnectionManager: Send + Sync {
    fn port(&self) -> &Port;

    /// Where peers reach this adapter, with port number 0.
    fn address(&self) -> Address;

    /// The GID that the adapter reports.
    fn gid(&self) -> Gid;

    fn private_data_limits(&self) -> PrivateDataLimits;

    /// Whether it can resolve the addresses of UD QPs.
    fn has_datagrams(&self) -> bool {
        false
    }

    /// Moves a new UD QP to RTS. The handler gets its asynchronous errors.
    fn start_datagrams(&self, _qp: &Qp, _handler: EventHandler<CmEvent>) -> Result<()> {
        Err(Error::NotSupported)
    }

    /// Moves a new QP to INIT, and takes all else that [`Connection::connect`] will need. For a UD
    /// QP, which has been started, the connection is one address resolution.
    fn attach(
        &self,
        qp: &Arc<Qp>,
        reads: ReadDepths,
        handler: EventHandler<CmEvent>,
    ) -> Result<Box<dyn Connection>>;

    /// Port 0 takes any free one. A busy port gives `Error::QualifierInUse`.
    fn listen(
        &self,
        port: u16,
        handler: EventHandler<Box<dyn IncomingRequest>>,
    ) -> Result<Box<dyn Listener>>;
}

/// A peer's request to connect. Dropping one that is unanswered gives the peer [`CmEvent::Refused`].
pub trait IncomingRequest: Send + Sync {
    fn peer(&self) -> Address;

    /// As it came on the wire.
    fn private_data(&self) -> &[u8];

    /// Whether it is from a UD QP.
    fn is_datagram(&self) -> bool {
        false
    }

    /// What the peer needs of our QP, as far as its request says. `own` are the endpoint's.
    fn read_depths(&self, own: ReadDepths) -> ReadDepths;

    /// Moves a new QP to INIT, and takes all else that [`Connection::accept`] will need. Until that
    /// accept succeeds, the request can still be rejected, or be attached to another QP once this
    /// connection is dropped.
    fn attach(
        &self,
        qp: &Arc<Qp>,
        reads: ReadDepths,
        handler: EventHandler<CmEvent>,
    ) -> Result<Box<dyn Connection>>;

    fn reject(&self, private_data: &[u8]);
}

/// The connection of one QP. It also reports that QP's asynchronous errors, as [`CmEvent::Broken`].
/// No method blocks. Dropping it abandons an attempt that is under way.
pub trait Connection: Send + Sync {
    fn local_port(&self) -> u16;

    /// An attempt that fails at once returns the event that the handler would have got.
    fn connect(&self, peer: Address, private_data: &[u8]) -> Result<(), CmEvent>;

    /// Failure is as for `connect`.
    fn accept(&self, private_data: &[u8]) -> Result<(), CmEvent>;

    /// Tells the peer, or answers the peer's own disconnect. The caller then moves the QP to the
    /// error state.
    fn disconnect(&self) -> Disconnect;

    /// Whether the close that [`Disconnect::Sent`] began is over. Only iWARP has one to wait for.
    fn has_ended(&self) -> bool {
        true
    }
}

/// How many RDMA reads and atomics may be in flight on a QP.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadDepths {
    /// With the QP as their target.
    pub ird: u8,
    /// With the QP as their origin.
    pub ord: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disconnect {
    /// An orderly close has begun.
    Sent,
    /// There was no established connection to close, or the message could not be sent.
    NotSent,
}
