//! What the consumer configures on an endpoint: its attributes and the objects that it uses.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::work_queue::PostLimits;
use crate::{
    dat::{
        evd::{Evd, EvdFlags, EventStream},
        ia::Ia,
        object::{InUse, Object},
        pz::Pz,
        srq::Srq,
        within,
    },
    error::{Conflict, Error, Param, Result, Role, ensure},
    transport::{
        CmEvent, CompletionFlags, EventHandler, Limits, QpCaps, QpInitAttr, QueueCaps, Transport,
    },
};

const DEFAULT_DEPTH: u32 = 16;
const DEFAULT_SEGMENTS: u32 = 4;
const DEFAULT_READS: u32 = 4;
const NO_WATERMARK: i32 = -1;

/// The objects that a consumer names for an endpoint.
pub struct EpObjects<T: Transport> {
    pub pz: Option<Arc<Pz<T>>>,
    pub receive_evd: Option<Arc<Evd<T>>>,
    pub request_evd: Option<Arc<Evd<T>>>,
    pub connection_evd: Option<Arc<Evd<T>>>,
    pub srq: Option<Arc<Srq<T>>>,
}

impl<T: Transport> EpObjects<T> {
    pub const NONE: Self =
        Self { pz: None, receive_evd: None, request_evd: None, connection_evd: None, srq: None };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServiceType {
    Connected,
    Datagram,
    /// A number that DAT does not define.
    Unknown,
}

/// An endpoint's attributes under DAT's names, as the consumer gave them: not yet checked.
#[derive(Clone, Copy)]
pub struct EpAttributes {
    pub service_type: ServiceType,
    pub max_message_size: u32,
    pub max_rdma_size: u32,
    /// Only reported back.
    pub qos: u32,
    pub recv_completion_flags: CompletionFlags,
    pub request_completion_flags: CompletionFlags,
    pub max_recv_dtos: i32,
    pub max_request_dtos: i32,
    pub max_recv_iov: i32,
    pub max_request_iov: i32,
    pub max_rdma_read_in: i32,
    pub max_rdma_read_out: i32,
    /// Only reported back. [`super::Ep::set_watermarks`] sets the watermark in force.
    pub srq_soft_hw: i32,
    pub max_rdma_read_iov: i32,
    pub max_rdma_write_iov: i32,
}

impl EpAttributes {
    pub(super) fn default_for(limits: &Limits) -> Self {
        let depth = DEFAULT_DEPTH.min(limits.depth).cast_signed();
        let segments = DEFAULT_SEGMENTS.min(limits.segments).cast_signed();
        Self {
            service_type: ServiceType::Connected,
            max_message_size: limits.message_size,
            max_rdma_size: limits.message_size,
            qos: 0,
            recv_completion_flags: CompletionFlags::THRESHOLD,
            request_completion_flags: CompletionFlags::THRESHOLD,
            max_recv_dtos: depth,
            max_request_dtos: depth,
            max_recv_iov: segments,
            max_request_iov: segments,
            max_rdma_read_in: DEFAULT_READS.min(limits.ird).cast_signed(),
            max_rdma_read_out: DEFAULT_READS.min(limits.ord).cast_signed(),
            srq_soft_hw: NO_WATERMARK,
            max_rdma_read_iov: segments,
            max_rdma_write_iov: segments,
        }
    }

    pub(super) fn set_soft_watermark(&mut self, watermark: Option<u32>) {
        self.srq_soft_hw = watermark.map_or(NO_WATERMARK, u32::cast_signed);
    }

    /// Checks the attributes, and gives the sizes of the QP that they need.
    ///
    /// The sizes of messages are checked here and never on a post: the stock programs set them to
    /// less than they move. For the same reason all requests share the largest segment limit.
    fn qp_caps<T: Transport>(&self, ia: &Ia<T>) -> Result<QpCaps> {
        let (limits, invalid) = (&ia.limits, Error::Invalid(Param::Attributes));
        match self.service_type {
            ServiceType::Connected => {}
            ServiceType::Datagram if !ia.features.datagrams => return Err(Error::NotSupported),
            ServiceType::Datagram => ensure(self.max_message_size <= ia.mtu, invalid)?,
            ServiceType::Unknown => return Err(invalid),
        }
        ensure(self.max_message_size.max(self.max_rdma_size) <= limits.message_size, invalid)?;
        let flags = self.recv_completion_flags.0 | self.request_completion_flags.0;
        ensure(flags & !CompletionFlags::KNOWN.0 == 0, invalid)?;
        ensure(self.recv_completion_flags.signalled(), invalid)?;

        let up_to = |limit, value| within(value, 0..=limit).ok_or(invalid);
        let segments = |value| up_to(limits.segments, value).map(|segments| segments.max(1));
        // Programs ask for RDMA reads even of an adapter that has none, and then post none.
        let reads = |limit, value| if ia.features.reads { up_to(limit, value) } else { Ok(0) };
        Ok(QpCaps {
            requests: QueueCaps {
                depth: up_to(limits.depth, self.max_request_dtos)?,
                segments: segments(self.max_request_iov)?
                    .max(segments(self.max_rdma_read_iov)?)
                    .max(segments(self.max_rdma_write_iov)?),
            },
            receives: QueueCaps {
                depth: up_to(limits.depth, self.max_recv_dtos)?,
                segments: segments(self.max_recv_iov)?,
            },
            ird: reads(limits.ird, self.max_rdma_read_in)?,
            ord: reads(limits.ord, self.max_rdma_read_out)?,
        })
    }
}

/// An endpoint's checked attributes, and its references to other objects.
pub struct EpConfig<T: Transport> {
    pub attributes: EpAttributes,
    pub caps: QpCaps,
    mtu: u32,
    /// The QP for the first connection. It is made with the endpoint, so that the device refuses it
    /// in the call that asks for it, and a peer that connects need not wait for it.
    pub qp: Option<T::Qp>,
    /// Only an endpoint that we made for a request starts without one.
    pub pz: Option<InUse<Pz<T>>>,
    pub receives: EventStream<T>,
    pub requests: EventStream<T>,
    pub connection_evd: Option<InUse<Evd<T>>>,
    pub srq: Option<InUse<Srq<T>>>,
}

impl<T: Transport> EpConfig<T> {
    pub fn new(
        ia: &Arc<Ia<T>>,
        objects: EpObjects<T>,
        mut attributes: EpAttributes,
    ) -> Result<Self> {
        let pz = objects.pz.map(|pz| pz.use_in(ia)).transpose()?;
        let stream = |evd: Option<Arc<Evd<T>>>, streams, flags, role| {
            let Some(evd) = evd else {
                return EventStream::new(ia.discarding_evd()?, CompletionFlags::NONE);
            };
            evd.header().check_ia(ia, Error::InvalidHandle(role))?;
            ensure(evd.takes(streams), Error::InvalidHandle(role))?;
            EventStream::new(evd, flags)
        };
        let flags = attributes.recv_completion_flags;
        let receives = stream(objects.receive_evd, EvdFlags::DTO, flags, Role::ReceiveEvd)?;
        // Only a receive can be solicited.
        let flags =
            CompletionFlags(attributes.request_completion_flags.0 & CompletionFlags::UNSIGNALLED.0);
        let requests = stream(objects.request_evd, EvdFlags::COMPLETIONS, flags, Role::RequestEvd)?;
        // The connection EVD may be another IA's: dapltest shares one.
        let connection_evd = objects.connection_evd.map(InUse::new).transpose()?;
        let takes_events =
            connection_evd.as_ref().is_none_or(|evd| evd.takes(EvdFlags::CONNECTION));
        ensure(takes_events, Error::InvalidHandle(Role::ConnectionEvd))?;

        let srq = objects.srq.map(InUse::new).transpose()?;
        if let Some(srq) = &srq {
            srq.header().check_ia(ia, Error::InvalidHandle(Role::Srq))?;
            ensure(pz.as_ref().is_none_or(|pz| pz.handle() == srq.pz), Error::Invalid(Param::Pz))?;
            attributes.max_recv_iov = srq.caps()?.segments.cast_signed();
        }
        let mut caps = attributes.qp_caps(ia)?;
        if srq.is_some() {
            caps.receives = QueueCaps { depth: 0, segments: 1 };
        }
        let mut config = Self {
            attributes,
            caps,
            mtu: ia.mtu,
            qp: None,
            pz,
            receives,
            requests,
            connection_evd,
            srq,
        };
        if config.pz.is_some() {
            config.qp = Some(config.with_init_attr(ia, T::create_qp)?);
        }
        Ok(config)
    }

    /// The first connection takes the QP that was made with the endpoint. A later one makes its own.
    pub fn attach_connection(
        &mut self,
        ia: &Ia<T>,
        request: Option<&T::ConnRequest>,
        handler: EventHandler<CmEvent>,
    ) -> Result<T::ConnectedQp> {
        let qp = self.qp.take();
        self.with_init_attr(ia, |transport, attr| {
            let qp = qp.map_or_else(|| transport.create_qp(attr), Ok)?;
            transport.attach_connection(attr, qp, request, handler)
        })
    }

    fn with_init_attr<R>(
        &self,
        ia: &Ia<T>,
        make: impl FnOnce(&T, &QpInitAttr<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let pz = self.pz.as_ref().ok_or(Error::InvalidState(Conflict::EpHasNoPz))?;
        let (requests, receives) = (self.requests.cq()?, self.receives.cq()?);
        let srq = self.srq.as_ref().map(|srq| srq.queue_for(&self.receives.evd)).transpose()?;
        let attr = QpInitAttr {
            pd: &*pz.pd.get()?,
            is_datagram: self.is_datagram(),
            caps: self.caps,
            requests: &*requests,
            receives: &*receives,
            shared: srq.as_deref(),
        };
        make(&*ia.transport()?, &attr)
    }

    pub fn is_datagram(&self) -> bool {
        self.attributes.service_type == ServiceType::Datagram
    }

    pub fn request_limits(&self) -> PostLimits {
        let limits = PostLimits::new(self.caps.requests, self.attributes.request_completion_flags);
        limits.with_datagrams(self.is_datagram().then_some(self.mtu))
    }

    pub fn receive_limits(&self) -> PostLimits {
        PostLimits::new(self.caps.receives, self.attributes.recv_completion_flags)
    }

    /// The objects as the consumer named them.
    pub fn objects(&self) -> EpObjects<T> {
        let named = |stream: &EventStream<T>| (!stream.discards()).then(|| stream.evd.clone());
        EpObjects {
            pz: self.pz.as_deref().cloned(),
            receive_evd: named(&self.receives),
            request_evd: named(&self.requests),
            connection_evd: self.connection_evd.as_deref().cloned(),
            srq: self.srq.as_deref().cloned(),
        }
    }
}
