//! What the consumer configures on an endpoint: its attributes and the objects that it uses.
#![forbid(unsafe_code)]

use std::sync::Arc;

use dat_sys::*;

use crate::{
    dat::{
        count,
        evd::{Evd, Stream},
        ia::Ia,
        object::{Object, Used},
        pz::Pz,
        srq::Srq,
        within,
    },
    error::{Error, Result, ensure},
    transport::{ChannelEvent, ChannelPlan, Limits, Observer, QueueShape, Shape, Transport},
};

const DEFAULT_DEPTH: u32 = 16;
const DEFAULT_SEGMENTS: u32 = 4;
const DEFAULT_READS: u32 = 4;

pub const KNOWN_FLAGS: DAT_COMPLETION_FLAGS = 2 * DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG - 1;

/// The objects that a consumer names for an endpoint.
pub struct Parts<T: Transport> {
    pub pz: Option<Arc<Pz<T>>>,
    pub receive_evd: Option<Arc<Evd<T>>>,
    pub request_evd: Option<Arc<Evd<T>>>,
    pub connection_evd: Option<Arc<Evd<T>>>,
    pub srq: Option<Arc<Srq<T>>>,
}

impl<T: Transport> Parts<T> {
    pub const NONE: Self =
        Self { pz: None, receive_evd: None, request_evd: None, connection_evd: None, srq: None };
}

macro_rules! attributes {
    ($($field:ident: $type:ty = $mask:ident,)*) => {
        /// `DAT_EP_ATTR` without its named attributes, of which we take none.
        #[derive(Clone, Copy)]
        pub struct Attributes { $(pub $field: $type),* }

        impl From<&DAT_EP_ATTR> for Attributes {
            fn from(given: &DAT_EP_ATTR) -> Self {
                Self { $($field: given.$field),* }
            }
        }

        impl From<Attributes> for DAT_EP_ATTR {
            fn from(ours: Attributes) -> Self {
                Self { $($field: ours.$field,)* ..Self::default() }
            }
        }

        impl Attributes {
            /// Takes the fields that `mask` names.
            pub fn modify(&mut self, mask: DAT_EP_PARAM_MASK, given: &DAT_EP_ATTR) {
                $(if mask & u64::from($mask) != 0 { self.$field = given.$field; })*
            }
        }
    };
}

attributes! {
    service_type: DAT_SERVICE_TYPE = DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE,
    max_message_size: u32 = DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE,
    max_rdma_size: u32 = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE,
    qos: DAT_QOS = DAT_EP_FIELD_EP_ATTR_QOS,
    recv_completion_flags: DAT_COMPLETION_FLAGS = DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS,
    request_completion_flags: DAT_COMPLETION_FLAGS = DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS,
    max_recv_dtos: DAT_COUNT = DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS,
    max_request_dtos: DAT_COUNT = DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS,
    max_recv_iov: DAT_COUNT = DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV,
    max_request_iov: DAT_COUNT = DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV,
    max_rdma_read_in: DAT_COUNT = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN,
    max_rdma_read_out: DAT_COUNT = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT,
    srq_soft_hw: DAT_COUNT = DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW,
    max_rdma_read_iov: DAT_COUNT = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV,
    max_rdma_write_iov: DAT_COUNT = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV,
}

impl Attributes {
    pub fn default_for(limits: &Limits) -> Self {
        let depth = count(DEFAULT_DEPTH.min(limits.depth));
        let segments = count(DEFAULT_SEGMENTS.min(limits.segments));
        Self {
            service_type: DAT_SERVICE_TYPE_RC,
            max_message_size: limits.message_size,
            max_rdma_size: limits.message_size,
            qos: DAT_QOS_BEST_EFFORT,
            recv_completion_flags: DAT_COMPLETION_EVD_THRESHOLD_FLAG,
            request_completion_flags: DAT_COMPLETION_EVD_THRESHOLD_FLAG,
            max_recv_dtos: depth,
            max_request_dtos: depth,
            max_recv_iov: segments,
            max_request_iov: segments,
            max_rdma_read_in: count(DEFAULT_READS.min(limits.reads_in)),
            max_rdma_read_out: count(DEFAULT_READS.min(limits.reads_out)),
            srq_soft_hw: DAT_HW_DEFAULT,
            max_rdma_read_iov: segments,
            max_rdma_write_iov: segments,
        }
    }

    /// Checks the attributes, which are the call's argument at `position`.
    ///
    /// The sizes of messages are checked here and never on a post: the stock programs set them to
    /// less than they move. For the same reason all requests share the largest segment limit.
    fn shape<T: Transport>(&self, ia: &Ia<T>, position: u32) -> Result<Shape> {
        let (limits, invalid) = (&ia.limits, Error::argument(position));
        ensure(self.service_type != DAT_IB_SERVICE_TYPE_UD, Error::NOT_SUPPORTED)?;
        ensure(self.service_type == DAT_SERVICE_TYPE_RC, invalid)?;
        ensure(self.max_message_size.max(self.max_rdma_size) <= limits.message_size, invalid)?;
        let flags = self.recv_completion_flags | self.request_completion_flags;
        ensure(flags & !KNOWN_FLAGS == 0, invalid)?;
        ensure(self.recv_completion_flags & DAT_COMPLETION_SUPPRESS_FLAG == 0, invalid)?;

        let up_to = |limit, value| within(value, 0..=limit).ok_or(invalid);
        let segments = |value| up_to(limits.segments, value).map(|segments| segments.max(1));
        // Where there are no reads, programs still ask for some by habit.
        let reads = |limit, value| if ia.features.reads { up_to(limit, value) } else { Ok(0) };
        Ok(Shape {
            requests: QueueShape {
                depth: up_to(limits.depth, self.max_request_dtos)?,
                segments: segments(self.max_request_iov)?
                    .max(segments(self.max_rdma_read_iov)?)
                    .max(segments(self.max_rdma_write_iov)?),
            },
            receives: QueueShape {
                depth: up_to(limits.depth, self.max_recv_dtos)?,
                segments: segments(self.max_recv_iov)?,
            },
            reads_in: reads(limits.reads_in, self.max_rdma_read_in)?,
            reads_out: reads(limits.reads_out, self.max_rdma_read_out)?,
        })
    }
}

pub struct Setup<T: Transport> {
    pub attributes: Attributes,
    pub shape: Shape,
    /// Made ahead, so that the device refuses them in the call that asks for them, and a peer that
    /// connects need not wait for them.
    pub queues: Option<T::Queues>,
    /// Only an endpoint that we made for a request starts without one.
    pub pz: Option<Used<Pz<T>>>,
    pub receives: Stream<T>,
    pub requests: Stream<T>,
    pub connection_evd: Option<Used<Evd<T>>>,
    pub srq: Option<Used<Srq<T>>>,
}

impl<T: Transport> Setup<T> {
    /// `position` is that of the attributes among the call's arguments.
    pub fn new(
        ia: &Arc<Ia<T>>,
        parts: Parts<T>,
        mut attributes: Attributes,
        position: u32,
    ) -> Result<Self> {
        let pz = parts.pz.map(|pz| pz.use_in(ia)).transpose()?;
        let stream = |evd: Option<Arc<Evd<T>>>, kinds, flags, role| {
            let Some(evd) = evd else { return Stream::new(ia.discarding_evd()?, 0) };
            evd.core().check_ia(ia, Error::handle(role))?;
            ensure(evd.takes(kinds), Error::handle(role))?;
            Stream::new(evd, flags)
        };
        let receives = stream(
            parts.receive_evd,
            DAT_EVD_DTO_FLAG,
            attributes.recv_completion_flags,
            DAT_INVALID_HANDLE_EVD_RECV,
        )?;
        let requests = stream(
            parts.request_evd,
            DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG,
            attributes.request_completion_flags & DAT_COMPLETION_UNSIGNALLED_FLAG,
            DAT_INVALID_HANDLE_EVD_REQUEST,
        )?;
        // It may be another IA's: dapltest shares one.
        let connection_evd = parts.connection_evd.map(Used::new).transpose()?;
        let takes_events = connection_evd.iter().all(|evd| evd.takes(DAT_EVD_CONNECTION_FLAG));
        ensure(takes_events, Error::handle(DAT_INVALID_HANDLE_EVD_CONN))?;

        let srq = parts.srq.map(Used::new).transpose()?;
        if let Some(srq) = &srq {
            srq.core().check_ia(ia, Error::handle(DAT_INVALID_HANDLE_SRQ))?;
            ensure(pz.iter().all(|pz| pz.core().handle == srq.pz), Error::argument(2))?;
            attributes.max_recv_iov = count(srq.shape()?.segments);
        }
        let mut shape = attributes.shape(ia, position)?;
        if srq.is_some() {
            shape.receives = QueueShape { depth: 0, segments: 1 };
        }
        let mut setup =
            Self { attributes, shape, queues: None, pz, receives, requests, connection_evd, srq };
        if setup.pz.is_some() {
            setup.queues = Some(setup.with_plan(ia, T::create_queues)?);
        }
        Ok(setup)
    }

    /// The first channel takes the queues that were made with the setup. A later one gets new ones.
    pub fn create_channel(
        &mut self,
        ia: &Ia<T>,
        request: Option<&T::Request>,
        observer: Observer<ChannelEvent>,
    ) -> Result<T::Channel> {
        let queues = self.queues.take();
        self.with_plan(ia, |transport, plan| {
            let queues = queues.map_or_else(|| transport.create_queues(plan), Ok)?;
            transport.create_channel(plan, queues, request, observer)
        })
    }

    fn with_plan<R>(
        &self,
        ia: &Ia<T>,
        make: impl FnOnce(&T, &ChannelPlan<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let pz = self.pz.as_ref().ok_or(Error::state(DAT_INVALID_STATE_EP_PZ))?;
        let (requests, receives) = (self.requests.completions()?, self.receives.completions()?);
        let shared = self.srq.as_ref().map(|srq| srq.queue_for(&self.receives.evd)).transpose()?;
        let plan = ChannelPlan {
            zone: &*pz.zone.get()?,
            shape: self.shape,
            requests: &*requests,
            receives: &*receives,
            shared: shared.as_deref(),
        };
        make(&*ia.transport()?, &plan)
    }

    /// The objects as the consumer named them.
    pub fn parts(&self) -> Parts<T> {
        let named = |stream: &Stream<T>| (!stream.discards()).then(|| stream.evd.clone());
        Parts {
            pz: self.pz.as_deref().cloned(),
            receive_evd: named(&self.receives),
            request_evd: named(&self.requests),
            connection_evd: self.connection_evd.as_deref().cloned(),
            srq: self.srq.as_deref().cloned(),
        }
    }
}
