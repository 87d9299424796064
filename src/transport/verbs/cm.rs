//! rdma_cm identifiers and their event channel.
//!
//! librdmacm holds a process-wide lock while it makes, binds or destroys an identifier, and while it
//! fetches an event. So no fork may happen during those calls.

use std::{
    ffi::{CStr, c_int, c_void},
    io, mem,
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
    ptr, slice,
    sync::{
        Arc,
        atomic::{AtomicPtr, Ordering::Release},
    },
};

use rdma_sys::*;
use rustix_futex_sync::Mutex;

use super::{Raw, cm_result, set_nonblocking, verbs_result};
use crate::sys::{NoFork, SockAddr, occupy_standard_descriptors, without_sigpipe};

const RDMA_OPTION_ID: c_int = 0;
const RDMA_OPTION_ID_TOS: c_int = 0;
const RAI_PASSIVE: c_int = 1;

pub struct EventChannel {
    raw: Raw<rdma_event_channel>,
    /// Held while an event is fetched, because librdmacm then uses the identifier's queue pair.
    fetching: Mutex<()>,
}

/// A copy of an event, which has been acknowledged: until then its identifier cannot be destroyed.
pub struct Event {
    pub kind: rdma_cm_event_type::Type,
    pub status: i32,
    pub private_data: Vec<u8>,
    pub terms: Terms,
    /// The new identifier of a connection request.
    pub request: Option<Id>,
}

/// The parameters of a connection, but for its private data.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub reads_in: u8,
    pub reads_out: u8,
    pub flow_control: u8,
    pub retries: u8,
    pub not_ready_retries: u8,
}

impl EventChannel {
    pub fn new() -> io::Result<Arc<Self>> {
        occupy_standard_descriptors();
        let _no_fork = NoFork::enter();
        // SAFETY: no arguments.
        let raw = Raw::new(unsafe { rdma_create_event_channel() })?;
        let channel = Self { raw, fetching: Mutex::new(()) };
        set_nonblocking(channel.as_fd())?;
        Ok(Arc::new(channel))
    }

    /// The next event, if there is one. `route` gets the key of the identifier that it concerns (the
    /// listener's, for a request) while that is sure to be alive.
    pub fn fetch<R>(self: &Arc<Self>, route: impl FnOnce(usize) -> R) -> Option<(R, Event)> {
        let (_fetching, _no_fork) = (self.fetching.lock(), NoFork::enter());
        let mut raw = ptr::null_mut();
        // SAFETY: the event is ours until it is acknowledged. Every event of a connected port space
        // has connection parameters, with as much private data as they say.
        unsafe {
            cm_result(rdma_get_cm_event(self.raw.get(), &mut raw)).ok()?;
            let &rdma_cm_event { id, listen_id, event: kind, status, .. } = &*raw;
            let given = (*raw).param.conn;
            let is_request = kind == rdma_cm_event_type::RDMA_CM_EVENT_CONNECT_REQUEST;
            let private_data = match given.private_data.cast::<u8>() {
                data if data.is_null() => Vec::new(),
                data => slice::from_raw_parts(data, given.private_data_len.into()).to_vec(),
            };
            let terms = Terms {
                reads_in: given.responder_resources,
                reads_out: given.initiator_depth,
                flow_control: given.flow_control,
                retries: given.retry_count,
                not_ready_retries: given.rnr_retry_count,
            };
            let routed = route(if is_request { listen_id.addr() } else { id.addr() });
            rdma_ack_cm_event(raw);
            let request = Raw::new(id).ok().filter(|_| is_request);
            let request = request.map(|raw| Id { raw, events: self.clone() });
            Some((routed, Event { kind, status, private_data, terms, request }))
        }
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.raw.get()).fd) }
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // SAFETY: each identifier holds its channel, so none is left.
        unsafe { rdma_destroy_event_channel(self.raw.get()) };
    }
}

impl Event {
    /// In words, for the log.
    pub fn describe(&self) -> String {
        // SAFETY: the function returns a static string for any number.
        let name = unsafe { CStr::from_ptr(rdma_event_str(self.kind)) }.to_string_lossy();
        match self.status {
            0 => name.into_owned(),
            status @ ..0 => format!("{name}: {}", io::Error::from_raw_os_error(-status)),
            status => format!("{name}, status {status}"),
        }
    }
}

pub struct Id {
    raw: Raw<rdma_cm_id>,
    events: Arc<EventChannel>,
}

impl Id {
    /// Binding an address selects the device and its port. `qp_type` selects the port space.
    pub fn bind(
        events: &Arc<EventChannel>,
        address: SocketAddr,
        qp_type: ibv_qp_type::Type,
    ) -> io::Result<Self> {
        let _no_fork = NoFork::enter();
        let (address, mut raw) = (SockAddr::from(address), ptr::null_mut());
        let space = match qp_type {
            ibv_qp_type::IBV_QPT_UC => return Self::bind_unreliable(events, &address),
            ibv_qp_type::IBV_QPT_UD => rdma_port_space::RDMA_PS_UDP,
            _ => rdma_port_space::RDMA_PS_TCP,
        };
        // SAFETY: the channel and the address are valid, and the identifier is ours once made.
        unsafe {
            cm_result(rdma_create_id(events.raw.get(), &mut raw, ptr::null_mut(), space))?;
            let id = Self { raw: Raw::new(raw)?, events: events.clone() };
            cm_result(rdma_bind_addr(raw, address.as_ptr()))?;
            Ok(id)
        }
    }

    /// Only `rdma_create_ep` can make an identifier of this type. Its active form would block, so we
    /// use the passive one, which only binds, for both ends.
    fn bind_unreliable(events: &Arc<EventChannel>, address: &SockAddr) -> io::Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: zeroes are a valid `rdma_addrinfo`; the rest is as in `bind`.
        unsafe {
            let mut wanted = rdma_addrinfo {
                ai_flags: RAI_PASSIVE,
                ai_family: (*address.as_ptr()).sa_family.into(),
                ai_qp_type: ibv_qp_type::IBV_QPT_UC as c_int,
                ai_port_space: rdma_port_space::RDMA_PS_IB as c_int,
                ai_src_addr: address.as_ptr(),
                ai_src_len: address.len(),
                ..mem::zeroed()
            };
            cm_result(rdma_create_ep(&mut raw, &mut wanted, ptr::null_mut(), ptr::null_mut()))?;
            let id = Self { raw: Raw::new(raw)?, events: events.clone() };
            cm_result(rdma_migrate_id(raw, events.raw.get()))?;
            Ok(id)
        }
    }

    pub fn key(&self) -> usize {
        self.raw.key()
    }

    /// The device and its port, if the address has selected one.
    pub fn device(&self) -> Option<(Raw<ibv_context>, u8)> {
        // SAFETY: these fields are set when the identifier is bound.
        let (context, port) = unsafe { ((*self.raw.get()).verbs, (*self.raw.get()).port_num) };
        Some((Raw::new(context).ok()?, port))
    }

    pub fn local_port(&self) -> u16 {
        // SAFETY: the identifier is alive.
        u16::from_be(unsafe { rdma_get_src_port(self.raw.get()) })
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        // SAFETY: the union has room for any family.
        unsafe { SockAddr::read((&raw const (*self.raw.get()).route.addr.dst_addr_union).cast()) }
    }

    pub fn listen(&self) -> io::Result<()> {
        // SAFETY: the identifier is alive. A backlog of 0 means the system's largest.
        cm_result(unsafe { rdma_listen(self.raw.get(), 0) })
    }

    pub fn resolve_address(&self, peer: SocketAddr, timeout_ms: u32) -> io::Result<()> {
        let (peer, timeout) = (SockAddr::from(peer), timeout_ms.cast_signed());
        // SAFETY: the identifier is alive and bound, and the call copies the address.
        cm_result(unsafe {
            rdma_resolve_addr(self.raw.get(), ptr::null_mut(), peer.as_ptr(), timeout)
        })
    }

    pub fn set_type_of_service(&self, mut service: u8) -> io::Result<()> {
        let value = ptr::from_mut(&mut service).cast();
        // SAFETY: the option is one byte long.
        cm_result(unsafe {
            rdma_set_option(self.raw.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, value, 1)
        })
    }

    pub fn resolve_route(&self, timeout_ms: u32) -> io::Result<()> {
        // SAFETY: the identifier is alive.
        cm_result(unsafe { rdma_resolve_route(self.raw.get(), timeout_ms.cast_signed()) })
    }

    /// Readies a new queue pair for receives, and leaves its later states to librdmacm. This is
    /// `rdma_create_qp` for a queue pair that is older than its identifier, less the offer of a
    /// vendor's own connection options (ECE).
    ///
    /// # Safety
    /// The queue pair is alive until [`Self::forget_queue_pair`], and the identifier has no other.
    pub unsafe fn adopt_queue_pair(&self, queue_pair: Raw<ibv_qp>) -> io::Result<()> {
        let (id, queue_pair, mut mask) = (self.raw.get(), queue_pair.get(), 0);
        // SAFETY: the caller's promise, and zeroes are valid attributes. A fetch may see either
        // value of the pointer, as it may during `rdma_create_qp`.
        unsafe {
            if (*id).verbs != (*queue_pair).context {
                return Err(io::Error::from_raw_os_error(libc::EINVAL));
            }
            let mut wanted = ibv_qp_attr { qp_state: ibv_qp_state::IBV_QPS_INIT, ..mem::zeroed() };
            cm_result(rdma_init_qp_attr(id, &mut wanted, &mut mask))?;
            verbs_result(ibv_modify_qp(queue_pair, &mut wanted, mask))?;
            AtomicPtr::from_ptr(&raw mut (*id).qp).store(queue_pair, Release);
        }
        Ok(())
    }

    pub fn forget_queue_pair(&self) {
        let _fetching = self.events.fetching.lock();
        // SAFETY: the identifier is alive, and no event is being fetched.
        unsafe { (*self.raw.get()).qp = ptr::null_mut() };
    }

    /// On soft-iWARP this blocks until TCP has connected.
    ///
    /// # Safety
    /// The identifier's queue pair is alive until the call returns.
    pub unsafe fn connect(&self, terms: Terms, private_data: &[u8]) -> io::Result<()> {
        // SAFETY: the caller's promise. The call copies the private data.
        cm_result(unsafe { rdma_connect(self.raw.get(), &mut terms.with(private_data)) })
    }

    /// # Safety
    /// The identifier's queue pair is alive until the call returns.
    pub unsafe fn accept(&self, terms: Terms, private_data: &[u8]) -> io::Result<()> {
        // SAFETY: the caller's promise. The call copies the private data.
        cm_result(self.sending(|id| unsafe { rdma_accept(id, &mut terms.with(private_data)) }))
    }

    /// # Safety
    /// The identifier's queue pair is alive until the call returns.
    pub unsafe fn disconnect(&self) -> io::Result<()> {
        // SAFETY: the caller's promise.
        cm_result(self.sending(|id| unsafe { rdma_disconnect(id) }))
    }

    pub fn reject(&self, private_data: &[u8]) -> io::Result<()> {
        let (data, length) = span(private_data);
        // SAFETY: the identifier is alive, and the call copies the private data.
        cm_result(self.sending(|id| unsafe { rdma_reject(id, data, length) }))
    }

    /// Makes a call that may send to the peer. Soft-iWARP does so on the calling thread, and raises
    /// SIGPIPE if the peer has gone. Connects are made on threads that take no signals.
    pub fn sending(&self, call: impl FnOnce(*mut rdma_cm_id) -> c_int) -> c_int {
        if self.is_iwarp() {
            without_sigpipe(|| call(self.raw.get()))
        } else {
            call(self.raw.get())
        }
    }

    pub fn is_iwarp(&self) -> bool {
        // SAFETY: the identifier keeps its device open, if it has one.
        self.device().is_some_and(|(context, _)| unsafe {
            (*(*context.get()).device).transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP
        })
    }

    /// Data has arrived before InfiniBand's last connection message, which may have been lost.
    pub fn notify_established(&self) -> io::Result<()> {
        // SAFETY: the identifier is alive.
        cm_result(unsafe { rdma_notify(self.raw.get(), ibv_event_type::IBV_EVENT_COMM_EST) })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let _no_fork = NoFork::enter();
        // SAFETY: a queue pair holds its identifier, so none is left. Events are acknowledged as
        // soon as they are fetched, so this does not wait for long.
        let verb = |id| unsafe { rdma_destroy_id(id) };
        super::destroy("an rdma_cm identifier", || self.sending(verb));
    }
}

impl Terms {
    fn with(self, private_data: &[u8]) -> rdma_conn_param {
        let (private_data, private_data_len) = span(private_data);
        rdma_conn_param {
            private_data,
            private_data_len,
            responder_resources: self.reads_in,
            initiator_depth: self.reads_out,
            flow_control: self.flow_control,
            retry_count: self.retries,
            rnr_retry_count: self.not_ready_retries,
            srq: 0,
            qp_num: 0,
        }
    }
}

fn span(data: &[u8]) -> (*const c_void, u8) {
    let length = u8::try_from(data.len()).expect("private data is within the adapter's limits");
    (if data.is_empty() { ptr::null() } else { data.as_ptr().cast() }, length)
}
