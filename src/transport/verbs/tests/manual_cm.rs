//! A connection manager without rdma_cm. It connects two QPs of one RoCE port by their numbers, and
//! reports no event by itself: the test decides when each one comes.

use std::{
    mem,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, mpsc},
};

use rdma_sys::{ibv_qp_attr_mask as Mask, *};

use crate::{
    error::{Error, Result},
    sys::EventFd,
    transport::{
        Address, CmEvent, EventHandler, Listener, PrivateDataLimits,
        verbs::{
            async_events::QpEvent,
            cm::{Connection, ConnectionManager, Disconnect, IncomingRequest, ReadDepths},
            device::{Device, Port},
            event_thread::{EventSource, EventThread},
            qp::Qp,
        },
    },
};

pub struct ManualCm {
    port: Port,
    attachments: mpsc::Sender<Attachment>,
    _thread: EventThread,
}

/// What the test gets for each QP that is attached.
pub struct Attachment {
    pub handler: EventHandler<CmEvent>,
    pub qp_events: mpsc::Receiver<QpEvent>,
}

impl ManualCm {
    pub fn open(name: &str, port: u8) -> Result<(Self, mpsc::Receiver<Attachment>)> {
        let device = Arc::new(Device::open(name)?);
        let (port, (attachments, receiver)) = (Port::open(&device, port)?, mpsc::channel());
        let thread = EventThread::spawn(&device, Arc::new(NoEvents(EventFd::new()?)))?;
        Ok((Self { port, attachments, _thread: thread }, receiver))
    }

    /// The address to connect to, which has the peer's QP number as its port.
    pub fn address_of(qp_num: u32) -> Address {
        SocketAddr::from((Ipv4Addr::UNSPECIFIED, qp_num.try_into().unwrap())).into()
    }
}

impl ConnectionManager for ManualCm {
    fn port(&self) -> &Port {
        &self.port
    }

    fn address(&self) -> Address {
        Self::address_of(0)
    }

    fn gid(&self) -> Ipv6Addr {
        Ipv6Addr::UNSPECIFIED
    }

    fn private_data_limits(&self) -> PrivateDataLimits {
        PrivateDataLimits { connect: 0, accept: 0, reject: 0 }
    }

    fn attach(
        &self,
        qp: &Arc<Qp>,
        _: ReadDepths,
        handler: EventHandler<CmEvent>,
    ) -> Result<Box<dyn Connection>> {
        let connection = ManualConnection { qp: qp.clone(), port: self.port.number };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        connection.modify(ibv_qp_state::IBV_QPS_INIT, mask, |attr| attr.port_num = connection.port);
        let (sender, qp_events) = mpsc::channel();
        qp.set_event_handler(EventHandler::new(move |event| _ = sender.send(event)));
        self.attachments.send(Attachment { handler, qp_events }).unwrap();
        Ok(Box::new(connection))
    }

    fn listen(
        &self,
        _: u16,
        _: EventHandler<Box<dyn IncomingRequest>>,
    ) -> Result<Box<dyn Listener>> {
        Err(Error::NotSupported)
    }
}

struct ManualConnection {
    qp: Arc<Qp>,
    port: u8,
}

impl ManualConnection {
    fn modify(&self, state: ibv_qp_state::Type, mask: Mask, set: impl FnOnce(&mut ibv_qp_attr)) {
        self.qp.modify(state, mask, set).unwrap();
    }

    /// The port's first GID that stands for an IPv4 address, with its index.
    fn ipv4_gid(&self) -> (u8, ibv_gid) {
        // SAFETY: the context is open, and any bytes are a valid GID.
        let query = |index: u8| unsafe {
            let mut gid: ibv_gid = mem::zeroed();
            ibv_query_gid(self.qp.device().context.raw(), self.port, index.into(), &mut gid);
            Ipv6Addr::from(gid.raw).to_ipv4_mapped().map(|_| (index, gid))
        };
        (0..=u8::MAX).find_map(query).expect("the port has an IPv4 GID")
    }
}

impl Connection for ManualConnection {
    fn local_port(&self) -> u16 {
        ManualCm::address_of(self.qp.qp_num()).port()
    }

    fn connect(&self, peer: Address, _: &[u8]) -> Result<(), CmEvent> {
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let responder =
            Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        self.modify(ibv_qp_state::IBV_QPS_RTR, path | responder, |attr| {
            (attr.path_mtu, attr.dest_qp_num) = (ibv_mtu::IBV_MTU_1024, peer.port().into());
            let ah = &mut attr.ah_attr;
            (ah.is_global, ah.port_num, ah.grh.hop_limit) = (1, self.port, 1);
            (ah.grh.sgid_index, ah.grh.dgid) = self.ipv4_gid();
        });
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let requester = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.modify(ibv_qp_state::IBV_QPS_RTS, retries | requester, |attr| {
            (attr.timeout, attr.retry_cnt, attr.rnr_retry) = (18, 7, 7);
        });
        Ok(())
    }

    fn accept(&self, _: &[u8]) -> Result<(), CmEvent> {
        Err(CmEvent::Unreachable("both ends must connect".into()))
    }

    fn disconnect(&self) -> Disconnect {
        Disconnect::NotSent
    }
}

/// Its descriptor is never readable.
struct NoEvents(EventFd);

impl EventSource for NoEvents {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn dispatch(self: Arc<Self>) {}
}
