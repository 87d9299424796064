//! Connection managers: what finds the peer, exchanges private data with it, and takes a QP from
//! RESET to RTS. The QP, its posts and the credits do not know which one is in use.
//!
//! Handlers are called under the rules of [`crate::transport`]: on a thread of the transport's,
//! with no lock held.

mod cma;

use std::{net::SocketAddr, sync::Arc};

use super::{device::Port, qp::Qp};
use crate::{
    config::{Parameters, Tuning},
    error::Result,
    transport::{CmEvent, EventHandler, Listener, PrivateDataLimits},
};

/// Opens the port that an entry names, with the entry's connection manager.
pub fn open(parameters: &Parameters, tuning: &Tuning) -> Result<Box<dyn ConnectionManager>> {
    Ok(Box::new(cma::Cma::open(parameters, tuning)?))
}

/// Makes the connections of one adapter. It keeps an `EventThread` running for the port's device.
pub trait ConnectionManager: Send + Sync {
    fn port(&self) -> &Port;

    /// Where peers reach this adapter, with port number 0.
    fn address(&self) -> SocketAddr;

    fn private_data_limits(&self) -> PrivateDataLimits;

    /// Moves a new QP to INIT, and takes all else that [`Connection::connect`] will need.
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

/// A peer's request to connect. Dropping one that is unanswered rejects it with no private data.
pub trait IncomingRequest: Send + Sync {
    fn peer(&self) -> SocketAddr;

    /// As it came on the wire.
    fn private_data(&self) -> &[u8];

    /// What the peer asks of our QP.
    fn read_depths(&self) -> ReadDepths;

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
    fn connect(&self, peer: SocketAddr, private_data: &[u8]) -> Result<(), CmEvent>;

    /// Failure is as for `connect`.
    fn accept(&self, private_data: &[u8]) -> Result<(), CmEvent>;

    /// Tells the peer, or answers the peer's own disconnect. The caller then moves the QP to the
    /// error state.
    fn disconnect(&self) -> Disconnect;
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
