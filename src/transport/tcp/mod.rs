//! iWARP over an ordinary TCP socket. docs/tcp.md describes it from the outside.
//!
//! The protocol itself is in the `iwarp` library, which does no I/O. Here:
//!
//! - [`dial`] and [`listener`] open connections, [`connection`] runs them, [`linger`] closes them.
//! - [`engine`] holds the epoll sets and the provider thread.
//! - [`progress`] and [`duty`] decide which thread serves the established connections. A consumer's
//!   thread does so through [`lookout`] when it polls, and through [`stay`] when it posts.

mod connected_qp;
mod connection;
mod cq;
mod dial;
mod engine;

mod limits;
mod linger;
mod listener;
mod mpa_reader;
mod mr;
mod progress;
mod scheduling;
mod socket;
mod srq;
mod watch;
mod yield_hook;

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    ops::Range,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use rustix::io::Errno;

use self::{
    connected_qp::ConnectedQp,
    cq::Cq,
    engine::Engine,
    limits::{LIMITS, MAX_INLINE},
    listener::{ConnRequest, Listener},
    mr::Mr,
    socket::Socket,
    srq::Srq,
};
use super::{
    Access, Attributes, CmEvent, ConnectedQp as _, ConsumerRange, DeviceFault, EventHandler,
    Fabric, Features, Progress, QpInitAttr, QueueCaps, ResolveBy, SrqEvent, Transport,
    local_addr::{LocalAddr, unusable},
};
use crate::{
    config::{Parameters, TransportKind, Tuning},
    error::{Error, Resource, Result},
    sys::Worker,
};

pub struct Tcp {
    attributes: Attributes,
    address: SocketAddr,
    crc: bool,
    type_of_service: Option<u8>,
    pds: AtomicU64,
    engine: Arc<Engine>,
    _thread: Worker,
}

/// A number that is never used again.
pub struct Pd(u64);

impl Transport for Tcp {
    const KIND: TransportKind = TransportKind::Tcp;
    const NEEDS_PROGRESS: bool = true;

    type Pd = Pd;
    type Mr = Mr;
    type Mw = Mr;
    type Cq = Cq;
    type Srq = Srq;
    /// A QP here is only memory and is quickly made, so `attach_connection` makes all of it.
    type Qp = ();
    type ConnectedQp = ConnectedQp;
    type Listener = Listener;
    type ConnRequest = ConnRequest;
    type Resolution = Infallible;

    fn open(
        parameters: &Parameters,
        tuning: &Tuning,
        handler: EventHandler<DeviceFault>,
    ) -> Result<Self> {
        let address = local_address(&parameters.place)?;
        let attributes = attributes(address, tuning);
        let engine = Arc::new(Engine::new()?);
        yield_hook::register(&engine)?;
        let theirs = engine.clone();
        Ok(Self {
            attributes,
            address,
            crc: parameters.crc,
            type_of_service: tuning.type_of_service,
            pds: AtomicU64::new(0),
            engine,
            _thread: Worker::spawn("daplrs-tcp", move || theirs.run(&handler))?,
        })
    }

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn progress(&self) -> Option<Weak<dyn Progress>> {
        Some(Arc::<Engine>::downgrade(&self.engine))
    }

    fn alloc_pd(&self) -> Result<Pd> {
        Ok(Pd(self.pds.fetch_add(1, Relaxed)))
    }

    fn reg_mr(&self, pd: &Pd, range: ConsumerRange, access: Access) -> Result<Mr> {
        Mr::register(&self.engine, pd.0, range, access)
    }

    fn alloc_mw(
        &self,
        mr: &Mr,
        range: Range<u64>,
        access: Access,
        only_for: Option<&ConnectedQp>,
    ) -> Result<Mr> {
        mr.window(range, access, only_for.map(ConnectedQp::qp_num))
    }

    /// Each QP reserves the room that it needs.
    fn create_cq(&self, _depth: u32) -> Result<Cq> {
        Cq::new(self.engine.clone())
    }

    fn create_srq(&self, pd: &Pd, caps: QueueCaps, handler: EventHandler<SrqEvent>) -> Result<Srq> {
        Srq::new(self.engine.clone(), pd.0, caps, handler)
    }

    fn create_qp(&self, _: &QpInitAttr<'_, Self>) -> Result<()> {
        Ok(())
    }

    fn attach_connection(
        &self,
        attr: &QpInitAttr<'_, Self>,
        (): (),
        request: Option<&ConnRequest>,
        handler: EventHandler<CmEvent>,
    ) -> Result<ConnectedQp> {
        ConnectedQp::new(self, attr, request, handler)
    }

    fn resolve(
        &self,
        _: &Self::ConnectedQp,
        _: ResolveBy<'_, Self>,
        _: &[u8],
        _: EventHandler<CmEvent>,
    ) -> Result<Result<Infallible, CmEvent>> {
        Err(Error::NotSupported)
    }

    fn listen(&self, port: u16, handler: EventHandler<ConnRequest>) -> Result<Listener> {
        let mut address = self.address;
        address.set_port(port);
        Listener::new(&self.engine, address, handler)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.engine.close();
    }
}

/// The first address of `place` that a socket can be bound to.
fn local_address(place: &str) -> Result<SocketAddr> {
    let (LocalAddr::Addresses(found) | LocalAddr::Device(found) | LocalAddr::Auto(found)) =
        LocalAddr::resolve(place, |_| false)?;
    let mut why = Errno::ADDRNOTAVAIL;
    for address in found {
        match Socket::outgoing(address, None) {
            Ok(_) => return Ok(address),
            Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)) => {
                return Err(Error::lacking(Resource::Device, "create a socket")(error));
            }
            Err(error) => why = error,
        }
    }
    Err(unusable(place, &format!("no socket can be bound there: {why}")))
}

fn attributes(address: SocketAddr, tuning: &Tuning) -> Attributes {
    // As on RoCE, the GID is the address.
    let gid = match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let [_, _, _, _, _, _, _, _, node_guid @ ..] = gid;
    Attributes {
        address: address.into(),
        fabric: Fabric::Tcp,
        device: "tcp".into(),
        vendor: "daplrs".into(),
        hardware_version: 0,
        firmware_version: (0, 0),
        node_guid,
        gid,
        port: 1,
        port_state: "ACTIVE".into(),
        mtu: tuning.max_mtu,
        max_inline: tuning.inline_size("transport=tcp", MAX_INLINE),
        limits: LIMITS,
        features: Features {
            reads: true,
            immediates: true,
            atomics: true,
            datagrams: false,
            invalidation: true,
            read_sink_is_remote: false,
            reports_suppressed: false,
            flushes_silently: false,
            poll_writes_buffers: false,
            credits: false,
        },
    }
}
