//! An endpoint, with its event dispatchers and its memory.

use std::{ptr, rc::Rc, time::Duration};

use dat_abi::*;

use super::{
    Adapter, Address, AddressHandle, Cno, Evd, Object, Region, Remote, Span, attribute, call_log,
    library::{extension, lib},
    microseconds, words,
};
use crate::failure::Result;

/// How much work may be outstanding.
#[derive(Clone, Copy)]
pub struct Queues {
    pub receives: u32,
    pub requests: u32,
    pub reads: u32,
    /// The size of the largest datagram, for a UD endpoint.
    pub datagram_size: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Send,
    /// A datagram. The handle must have come to this endpoint.
    SendTo(AddressHandle),
    Write(Remote),
    Read(Remote),
}

pub struct Endpoint {
    // Declared first, so that posted work ends before its memory is freed.
    pub(super) object: Rc<Object>,
    regions: Vec<Rc<Region>>,
    pub receives: Evd,
    pub requests: Evd,
    pub connection: Evd,
    scope: u32,
    is_ucm: bool,
}

impl Endpoint {
    /// Both kinds of completion trigger `cno`.
    pub fn new(adapter: &Adapter, queues: Queues, cno: Option<&Cno>) -> Result<Self> {
        let receives = Evd::new(adapter, queues.receives + 1, DAT_EVD_DTO_FLAG, cno)?;
        let requests = Evd::new(adapter, queues.requests + 1, DAT_EVD_DTO_FLAG, cno)?;
        let connection = Evd::new(adapter, 8, DAT_EVD_CONNECTION_FLAG, None)?;
        let attributes = DAT_EP_ATTR {
            service_type: queues
                .datagram_size
                .map_or(DAT_SERVICE_TYPE_RC, |_| DAT_IB_SERVICE_TYPE_UD),
            max_message_size: queues.datagram_size.unwrap_or(adapter.info.max_message_size),
            max_rdma_size: adapter.info.max_rdma_size,
            max_recv_dtos: queues.receives as DAT_COUNT,
            max_request_dtos: queues.requests as DAT_COUNT,
            max_recv_iov: 1,
            max_request_iov: 1,
            max_rdma_read_in: queues.reads as DAT_COUNT,
            max_rdma_read_out: queues.reads as DAT_COUNT,
            max_rdma_read_iov: queues.reads.min(1) as DAT_COUNT,
            max_rdma_write_iov: 1,
            ..DAT_EP_ATTR::default()
        };
        let parents = [&adapter.zone, &receives.owner, &requests.owner, &connection.owner];
        let free = ("dat_ep_free", lib().dat_ep_free);
        // SAFETY: all five handles are live, the attributes are whole, and the result has a place.
        let object = Object::create("dat_ep_create", free, &parents, |ep| unsafe {
            (lib().dat_ep_create)(
                adapter.ia.handle,
                adapter.zone.handle,
                receives.handle,
                requests.handle,
                connection.handle,
                &attributes,
                ep,
            )
        })?;
        let (scope, is_ucm) = (adapter.scope, adapter.info.ucm_address.is_some());
        Ok(Self { object, regions: Vec::new(), receives, requests, connection, scope, is_ucm })
    }

    /// Memory for this endpoint's work, which lasts at least as long as the endpoint.
    pub fn register(
        &mut self,
        adapter: &Adapter,
        bytes: usize,
        shared: bool,
    ) -> Result<Rc<Region>> {
        let region = Rc::new(Region::new(adapter, bytes, shared)?);
        self.regions.push(region.clone());
        Ok(region)
    }

    pub fn connect(
        &self,
        to: Address,
        port: u16,
        limit: Duration,
        private_data: &[u8],
    ) -> Result<()> {
        let mut address = to.to_sockaddr(self.scope);
        // SAFETY: the EP is live, and the provider only reads the address and the private data.
        call_log::call("dat_ep_connect", || unsafe {
            (lib().dat_ep_connect)(
                self.object.handle,
                (&raw mut address).cast(),
                port.into(),
                microseconds(limit),
                private_data.len() as DAT_COUNT,
                private_data.as_ptr().cast_mut().cast(),
                DAT_QOS_BEST_EFFORT,
                DAT_CONNECT_DEFAULT_FLAG,
            )
        })
    }

    pub fn disconnect(&self) -> Result<()> {
        // SAFETY: the EP is live.
        call_log::call("dat_ep_disconnect", || unsafe {
            (lib().dat_ep_disconnect)(self.object.handle, DAT_CLOSE_ABRUPT_FLAG)
        })
    }

    /// The peer's address and the queue pair's type, as far as the provider reports them.
    pub fn query(&self) -> Result<(Option<Address>, Option<String>)> {
        let mut found = DAT_EP_PARAM::default();
        // SAFETY: the EP is live and the structure is whole. The provider keeps what it points to
        // for as long as the EP.
        unsafe {
            let all = DAT_EP_FIELD_ALL;
            words::check(
                "dat_ep_query",
                (lib().dat_ep_query)(self.object.handle, all, &mut found),
            )?;
            let DAT_EP_ATTR { ep_transport_specific, ep_transport_specific_count, .. } =
                found.ep_attr;
            let qp =
                attribute(ep_transport_specific, ep_transport_specific_count, "DAPLRS_QP_TYPE");
            Ok((Address::read(found.remote_ia_address_ptr, self.is_ucm), qp))
        }
    }

    /// `buffer` must come from [`register`](Self::register) on this endpoint.
    pub fn post_receive(&self, buffer: Span, cookie: u64) -> Result<()> {
        let (cookie, flags) = (DAT_DTO_COOKIE { as_64: cookie }, DAT_COMPLETION_DEFAULT_FLAG);
        // SAFETY: the EP is live, and it keeps the buffer's region.
        words::check("dat_ep_post_recv", unsafe {
            (lib().dat_ep_post_recv)(self.object.handle, 1, &mut buffer.triplet(), cookie, flags)
        })
    }

    /// `buffer` must come from [`register`](Self::register) on this endpoint.
    pub fn post(
        &self,
        operation: Operation,
        buffer: Span,
        cookie: u64,
        signal: bool,
    ) -> Result<()> {
        let (ep, local) = (self.object.handle, &mut buffer.triplet());
        let cookie = DAT_DTO_COOKIE { as_64: cookie };
        let flags = if signal { DAT_COMPLETION_DEFAULT_FLAG } else { DAT_COMPLETION_SUPPRESS_FLAG };
        let (call, post, remote) = match operation {
            Operation::Send => {
                // SAFETY: the EP is live, and it keeps the buffer's region.
                let status = unsafe { (lib().dat_ep_post_send)(ep, 1, local, cookie, flags) };
                return words::check("dat_ep_post_send", status);
            }
            Operation::SendTo(AddressHandle(to)) => {
                let (send, local) = (DAT_IB_UD_SEND_OP as DAT_EXTENDED_OP, ptr::from_mut(local));
                // SAFETY: as for a send. These are the operation's arguments, and an address handle
                // lasts as long as the EP that it came to.
                let status = unsafe {
                    (extension()?.dat_extension_op)(
                        ep,
                        send,
                        1 as DAT_COUNT,
                        local,
                        &raw const to,
                        cookie.as_64,
                        flags,
                    )
                };
                return words::check("dat_ib_post_send_ud", status);
            }
            Operation::Write(to) => ("dat_ep_post_rdma_write", lib().dat_ep_post_rdma_write, to),
            Operation::Read(from) => ("dat_ep_post_rdma_read", lib().dat_ep_post_rdma_read, from),
        };
        let remote = DAT_RMR_TRIPLET {
            virtual_address: remote.address,
            segment_length: local.segment_length,
            rmr_context: remote.key,
        };
        // SAFETY: as for a send; the peer's device checks the remote triplet.
        words::check(call, unsafe { post(ep, 1, local, cookie, &remote, flags) })
    }
}
