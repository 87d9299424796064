//! The transport over libibverbs, and the only place that names that library or librdmacm.
//!
//! Completions go from the device to the consumer's thread. One thread for each device handles
//! connection and asynchronous events, for all the adapters that are open on it. Connections are
//! made in [`cm`], and what a device cannot do by itself is done in [`emulation`].

mod ah;
mod async_events;
mod attributes;
mod buffer;
mod cm;
mod connected_qp;
mod context;
mod cq;
mod credits;
mod device;
mod emulation;
mod event_thread;
mod fast_path;
mod inline;
mod listener;
mod mr;
mod mw;
mod ordering;
mod pd;
mod probe;
mod qp;
mod quirks;
mod sgl;
mod shortage;
mod srq;
#[cfg(test)]
mod tests;
mod wc;
mod wr;

use std::{io, ops::Range, ptr::NonNull, sync::Arc};

use rdma_sys::ibv_qp_type;

use self::{
    cm::{Connection, ConnectionManager, ReadDepths},
    connected_qp::ConnectedQp,
    cq::Cq,
    device::Device,
    listener::{ConnRequest, Listener},
    mr::Mr,
    mw::Mw,
    pd::Pd,
    qp::Qp,
    srq::Srq,
};
use super::{
    Access, Attributes, CmEvent, ConsumerRange, DeviceFault, EventHandler, QpInitAttr, QueueCaps,
    ResolveBy, SrqEvent, Transport,
};
use crate::{
    config::{Parameters, TransportKind, Tuning},
    error::{Error, Resource, Result},
    sys::without_cancellation,
};

pub struct Verbs {
    attributes: Attributes,
    qp_type: ibv_qp_type::Type,
    device: Arc<Device>,
    /// The device holds it weakly.
    _fault_handler: Arc<EventHandler<DeviceFault>>,
    cm: Box<dyn ConnectionManager>,
}

impl Verbs {
    /// An adapter on the port that `cm` has opened.
    fn with_cm(
        cm: Box<dyn ConnectionManager>,
        parameters: &Parameters,
        tuning: &Tuning,
        handler: EventHandler<DeviceFault>,
    ) -> Result<Self> {
        let (device, qp_type) = (cm.port().device.clone(), qp_type(parameters));
        let mut attributes = attributes::describe(&*cm, parameters)?;
        let wanted = if device.quirks.ignores_inline { 0 } else { tuning.max_inline };
        let granted = device.probe.max_inline(wanted, qp_type).map_err(|cause| {
            if parameters.unreliable && !shortage::is_shortage(&cause) {
                log::error!(
                    "qp=uc needs UC queue pairs, and {} refuses them: {cause}",
                    device.name
                );
                return Error::NotSupported;
            }
            shortage::lacking_locked(Resource::Device, "create a queue pair")(cause)
        })?;
        attributes.max_inline = tuning.inline_size(&device.name, granted);
        let handler = Arc::new(handler);
        device.add_fault_handler(&handler);
        Ok(Self { attributes, qp_type, device, _fault_handler: handler, cm })
    }
}

fn qp_type(parameters: &Parameters) -> ibv_qp_type::Type {
    if parameters.unreliable { ibv_qp_type::IBV_QPT_UC } else { ibv_qp_type::IBV_QPT_RC }
}

impl Transport for Verbs {
    const KIND: TransportKind = TransportKind::Verbs;

    type Pd = Arc<Pd>;
    type Mr = Arc<Mr>;
    type Mw = Mw;
    type Cq = Cq;
    type Srq = Srq;
    type Qp = Qp;
    type ConnectedQp = ConnectedQp;
    type Listener = Listener;
    type ConnRequest = ConnRequest;
    type Resolution = Box<dyn Connection>;

    fn open(
        parameters: &Parameters,
        tuning: &Tuning,
        handler: EventHandler<DeviceFault>,
    ) -> Result<Self> {
        Self::with_cm(cm::open(parameters, tuning, handler.clone())?, parameters, tuning, handler)
    }

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn alloc_pd(&self) -> Result<Arc<Pd>> {
        Pd::new(&self.device).map(Arc::new)
    }

    fn reg_mr(&self, pd: &Arc<Pd>, range: ConsumerRange, access: Access) -> Result<Arc<Mr>> {
        Mr::new(pd, &range, access).map(Arc::new)
    }

    fn alloc_mw(
        &self,
        mr: &Arc<Mr>,
        range: Range<u64>,
        access: Access,
        only_for: Option<&ConnectedQp>,
    ) -> Result<Mw> {
        Mw::new(mr, range, access, only_for.map(ConnectedQp::bound_mws))
    }

    fn create_cq(&self, depth: u32) -> Result<Cq> {
        Cq::new(&self.device, depth)
    }

    fn create_srq(
        &self,
        pd: &Arc<Pd>,
        caps: QueueCaps,
        handler: EventHandler<SrqEvent>,
    ) -> Result<Srq> {
        Srq::new(pd, caps, handler)
    }

    fn create_qp(&self, attr: &QpInitAttr<'_, Self>) -> Result<Qp> {
        Qp::new(self, attr)
    }

    fn attach_connection(
        &self,
        attr: &QpInitAttr<'_, Self>,
        qp: Qp,
        request: Option<&ConnRequest>,
        handler: EventHandler<CmEvent>,
    ) -> Result<ConnectedQp> {
        ConnectedQp::new(self, attr, qp, request, handler)
    }

    fn resolve(
        &self,
        qp: &ConnectedQp,
        by: ResolveBy<'_, Self>,
        private_data: &[u8],
        handler: EventHandler<CmEvent>,
    ) -> Result<Result<Self::Resolution, CmEvent>> {
        let (qp, reads) = (qp.qp(), ReadDepths::default());
        Ok(match by {
            ResolveBy::Connect(peer) => {
                let connection = self.cm.attach(qp, reads, handler)?;
                connection.connect(peer, private_data).map(|()| connection)
            }
            ResolveBy::Accept(request) => match request.incoming.attach(qp, reads, handler) {
                Ok(connection) => connection.accept(private_data).map(|()| connection),
                Err(Error::PeerGone) => Err(CmEvent::Refused),
                Err(error) => return Err(error),
            },
        })
    }

    fn listen(&self, port: u16, handler: EventHandler<ConnRequest>) -> Result<Listener> {
        Listener::new(&*self.cm, port, handler)
    }
}

/// A pointer to an object of libibverbs or librdmacm. Whoever keeps one also keeps the object's owner.
pub struct Raw<V>(NonNull<V>);

// SAFETY: both libraries are thread-safe, and an object's owner destroys it after every other use.
unsafe impl<V> Send for Raw<V> {}
// SAFETY: as for `Send`.
unsafe impl<V> Sync for Raw<V> {}

impl<V> Clone for Raw<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Raw<V> {}

impl<V> Raw<V> {
    /// For calls that fail with a null pointer and `errno`.
    fn new(pointer: *mut V) -> io::Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(io::Error::last_os_error)
    }

    #[inline(always)]
    fn get(self) -> *mut V {
        self.0.as_ptr()
    }

    /// The address, as a key for maps.
    fn key(self) -> usize {
        self.0.addr().get()
    }
}

/// For calls that fail with -1 and `errno`, as librdmacm's do.
fn errno_result(code: i32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// For calls of libibverbs, which return the error number. Some drivers negate it, and some fail
/// with -1 and `errno`.
pub(super) fn verbs_result(code: i32) -> io::Result<()> {
    match code {
        0 | -1 => errno_result(code),
        _ => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// Runs a verb that destroys an object. Cancellation is disabled, because a post or a poll may drop
/// the last reference to one. The verb fails only when the device is gone, so a failure is only
/// logged.
fn destroy(what: &str, verb: impl FnOnce() -> i32) {
    if let Err(cause) = verbs_result(without_cancellation(verb)) {
        log::debug!(target: crate::logging::ADAPTER, "cannot destroy {what}: {cause}");
    }
}

fn set_nonblocking(descriptor: std::os::fd::BorrowedFd<'_>) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(descriptor, true)?)
}
