//! iWARP over an ordinary TCP socket. docs/tcp.md describes it from the outside.
//!
//! - [`wire`] is the byte formats, and [`stream`] the protocol of one connection. Neither does I/O.
//! - [`dial`] and [`listener`] open connections, [`connection`] runs them, [`linger`] closes them.
//! - [`engine`] holds the epoll sets and the provider thread, and [`duty`] says who serves them.
//!   A caller does so through a [`lookout`], in a poll or when a post [`stay`]s.

mod burst;
mod channel;
mod completions;
mod connection;
mod dial;
mod duty;
mod engine;
mod inbox;
mod limits;
mod linger;
mod listener;
mod lookout;
mod rally;
mod region;
mod scheduling;
mod shared_queue;
mod socket;
mod stay;
mod stream;
mod timers;
mod wire;

use std::{
    net::{IpAddr, SocketAddr},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use dat_sys::DAT_RESOURCE_DEVICE;
use rustix::io::Errno;

use self::{
    channel::Channel,
    completions::Completions,
    engine::Engine,
    limits::{LIMITS, MAX_INLINE},
    listener::{Listener, Request},
    region::Region,
    shared_queue::SharedQueue,
    socket::Socket,
};
use super::{
    Access, Attributes, Channel as _, ChannelEvent, ChannelPlan, Fabric, Fault, Features, Observer,
    QueueShape, SharedQueueEvent, Transport,
    place::{Place, unusable},
};
use crate::{
    config::{Parameters, TransportKind, Tuning},
    error::{Error, Result},
    sys::Worker,
};

pub struct Tcp {
    attributes: Attributes,
    crc: bool,
    type_of_service: Option<u8>,
    zones: AtomicU64,
    engine: Arc<Engine>,
    _thread: Worker,
}

/// A number that is never used again.
pub struct Zone(u64);

impl Transport for Tcp {
    const KIND: TransportKind = TransportKind::Tcp;

    type Zone = Zone;
    type Region = Region;
    type Window = Region;
    type Completions = Completions;
    type SharedQueue = SharedQueue;
    /// Ours are only memory, and quickly made.
    type Queues = ();
    type Channel = Channel;
    type Listener = Listener;
    type Request = Request;

    fn open(parameters: &Parameters, tuning: &Tuning, observer: Observer<Fault>) -> Result<Self> {
        let attributes = attributes(local_address(&parameters.place)?, tuning);
        let engine = Arc::new(Engine::new()?);
        let theirs = engine.clone();
        Ok(Self {
            attributes,
            crc: parameters.crc,
            type_of_service: tuning.type_of_service,
            zones: AtomicU64::new(0),
            engine,
            _thread: Worker::spawn("daplrs-tcp", move || theirs.run(&observer))?,
        })
    }

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn create_zone(&self) -> Result<Zone> {
        Ok(Zone(self.zones.fetch_add(1, Relaxed)))
    }

    fn register(&self, zone: &Zone, range: Range<u64>, access: Access) -> Result<Region> {
        Region::register(&self.engine, zone.0, range, access)
    }

    fn open_window(
        &self,
        region: &Region,
        range: Range<u64>,
        access: Access,
        only_for: Option<&Channel>,
    ) -> Result<Region> {
        region.window(range, access, only_for.map(Channel::number))
    }

    /// Each channel brings the room that it needs.
    fn create_completions(&self, _depth: u32) -> Result<Completions> {
        Completions::new(self.engine.clone())
    }

    fn create_shared_queue(
        &self,
        zone: &Zone,
        shape: QueueShape,
        observer: Observer<SharedQueueEvent>,
    ) -> Result<SharedQueue> {
        SharedQueue::new(self.engine.clone(), zone.0, shape, observer)
    }

    fn create_queues(&self, _: &ChannelPlan<'_, Self>) -> Result<()> {
        Ok(())
    }

    fn create_channel(
        &self,
        plan: &ChannelPlan<'_, Self>,
        (): (),
        request: Option<&Request>,
        observer: Observer<ChannelEvent>,
    ) -> Result<Channel> {
        Channel::new(self, plan, request, observer)
    }

    fn listen(&self, port: u16, observer: Observer<Request>) -> Result<Listener> {
        let mut address = self.attributes.address;
        address.set_port(port);
        Listener::new(&self.engine, address, observer)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.engine.close();
    }
}

/// The first address of `place` that a socket can be bound to.
fn local_address(place: &str) -> Result<SocketAddr> {
    let (Place::Addresses(found) | Place::Device(found) | Place::Auto(found)) =
        Place::resolve(place, |_| false)?;
    let mut why = Errno::ADDRNOTAVAIL;
    for address in found {
        match Socket::outgoing(address, None) {
            Ok(_) => return Ok(address),
            Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)) => {
                return Err(Error::lacking(DAT_RESOURCE_DEVICE, "create a socket")(error));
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
        address,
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
        max_inline: tuning.inline_size("transport=tcp", |wanted| wanted.min(MAX_INLINE)),
        limits: LIMITS,
        features: Features {
            reads: true,
            immediates: true,
            atomics: true,
            invalidation: true,
            read_sink_is_remote: false,
            reports_suppressed: false,
            flushes_silently: false,
            credits: false,
        },
    }
}
