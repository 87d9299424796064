//! rdma_cm ids and their event channel.
//!
//! librdmacm holds a process-wide lock while it makes, binds or destroys an id, and while it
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

use crate::{
    sys::{NoFork, SockAddr, occupy_standard_descriptors, without_sigpipe},
    transport::verbs::{
        Raw, cm::ReadDepths, context::c_string, destroy, device::Device, errno_result, qp::Qp,
        set_nonblocking, verbs_result,
    },
};

const RDMA_OPTION_ID: c_int = 0;
const RDMA_OPTION_ID_TOS: c_int = 0;
/// Bits for RoCE's MAC addresses and VLANs, which old kernels set in the mask of `rdma_init_qp_attr`
/// and refuse in that of `ibv_modify_qp`.
const KERNEL_ONLY_ATTRIBUTES: c_int = 0xe0_0000;
const RAI_PASSIVE: c_int = 1;

pub struct EventChannel {
    raw: Raw<rdma_event_channel>,
    /// Held while an event is fetched, because librdmacm then uses the id's QP.
    fetching: Mutex<()>,
}

/// A copy of an event. The original is acknowledged at once, because destroying its id waits for
/// that.
pub struct CmaEvent {
    pub kind: rdma_cm_event_type::Type,
    pub status: i32,
    pub private_data: Vec<u8>,
    pub params: ConnParams,
    /// The new id of a connection request.
    pub new_id: Option<Id>,
}

/// `rdma_conn_param` without the private data.
#[derive(Clone, Copy, Default)]
pub struct ConnParams {
    pub reads: ReadDepths,
    pub flow_control: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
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

    /// The next event, if there is one. `look_up` gets the key of the event's id (the listener's,
    /// for a connection request) before the event is acknowledged, so that id cannot have been
    /// destroyed.
    pub fn fetch<R>(self: &Arc<Self>, look_up: impl FnOnce(usize) -> R) -> Option<(R, CmaEvent)> {
        let (_fetching, _no_fork) = (self.fetching.lock(), NoFork::enter());
        let mut raw = ptr::null_mut();
        // SAFETY: the event is ours until it is acknowledged. Every event of a connected port space
        // has connection parameters, with as much private data as they say.
        unsafe {
            errno_result(rdma_get_cm_event(self.raw.get(), &mut raw)).ok()?;
            let &rdma_cm_event { id, listen_id, event: kind, status, .. } = &*raw;
            let param = (*raw).param.conn;
            let is_request = kind == rdma_cm_event_type::RDMA_CM_EVENT_CONNECT_REQUEST;
            let private_data = match param.private_data.cast::<u8>() {
                data if data.is_null() => Vec::new(),
                data => slice::from_raw_parts(data, param.private_data_len.into()).to_vec(),
            };
            let params = ConnParams {
                reads: ReadDepths { ird: param.responder_resources, ord: param.initiator_depth },
                flow_control: param.flow_control,
                retry_count: param.retry_count,
                rnr_retry_count: param.rnr_retry_count,
            };
            let target = look_up(if is_request { listen_id.addr() } else { id.addr() });
            rdma_ack_cm_event(raw);
            let new_id = Raw::new(id).ok().filter(|_| is_request);
            let new_id = new_id.map(|raw| Id { raw, channel: self.clone() });
            Some((target, CmaEvent { kind, status, private_data, params, new_id }))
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
        // SAFETY: each id holds its channel, so none is left.
        unsafe { rdma_destroy_event_channel(self.raw.get()) };
    }
}

impl CmaEvent {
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
    channel: Arc<EventChannel>,
}

impl Id {
    /// Binding an address selects the device and its port. `qp_type` selects the port space.
    pub fn bind(
        channel: &Arc<EventChannel>,
        address: SocketAddr,
        qp_type: ibv_qp_type::Type,
    ) -> io::Result<Self> {
        let _no_fork = NoFork::enter();
        let (address, mut raw) = (SockAddr::from(address), ptr::null_mut());
        let space = match qp_type {
            ibv_qp_type::IBV_QPT_UC => return Self::bind_uc(channel, &address),
            ibv_qp_type::IBV_QPT_UD => rdma_port_space::RDMA_PS_UDP,
            _ => rdma_port_space::RDMA_PS_TCP,
        };
        // SAFETY: the channel and the address are valid, and the id is ours once made.
        unsafe {
            errno_result(rdma_create_id(channel.raw.get(), &mut raw, ptr::null_mut(), space))?;
            let id = Self { raw: Raw::new(raw)?, channel: channel.clone() };
            errno_result(rdma_bind_addr(raw, address.as_ptr()))?;
            Ok(id)
        }
    }

    /// Only `rdma_create_ep` can make an id for a UC QP. Its active form would block, so both ends
    /// use the passive form, which only binds.
    fn bind_uc(channel: &Arc<EventChannel>, address: &SockAddr) -> io::Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: zeroes are a valid `rdma_addrinfo`; the rest is as in `bind`.
        unsafe {
            let mut addrinfo = rdma_addrinfo {
                ai_flags: RAI_PASSIVE,
                ai_family: (*address.as_ptr()).sa_family.into(),
                ai_qp_type: ibv_qp_type::IBV_QPT_UC as c_int,
                ai_port_space: rdma_port_space::RDMA_PS_IB as c_int,
                ai_src_addr: address.as_ptr(),
                ai_src_len: address.len(),
                ..mem::zeroed()
            };
            errno_result(rdma_create_ep(
                &mut raw,
                &mut addrinfo,
                ptr::null_mut(),
                ptr::null_mut(),
            ))?;
            let id = Self { raw: Raw::new(raw)?, channel: channel.clone() };
            errno_result(rdma_migrate_id(raw, channel.raw.get()))?;
            Ok(id)
        }
    }

    pub fn key(&self) -> usize {
        self.raw.key()
    }

    /// The device and its port, if the address has selected one.
    pub fn device(&self) -> Option<(Raw<ibv_context>, u8)> {
        // SAFETY: these fields are set when the id is bound.
        let (context, port) = unsafe { ((*self.raw.get()).verbs, (*self.raw.get()).port_num) };
        Some((Raw::new(context).ok()?, port))
    }

    pub fn is_on(&self, device: &Device) -> bool {
        // SAFETY: the id keeps its device open, if it has one.
        self.device().is_some_and(
            |(context, _)| unsafe { (*context.get()).device } == device.context.device(),
        )
    }

    /// librdmacm keeps a device open for as long as the process lives, and the kernel's removal of
    /// the device waits for that. If the device is being removed, this makes librdmacm list the
    /// devices again, after which it closes this one with its last id.
    pub fn release_device_if_removed(&self) {
        let Some((context, _)) = self.device() else { return };
        let _no_fork = NoFork::enter();
        // SAFETY: the id keeps its device open, an open device has a path, and the list is freed at
        // once.
        unsafe {
            let path = c_string((*(*context.get()).device).dev_path.as_ptr());
            if let Ok(false) = std::fs::exists(path) {
                rdma_free_devices(rdma_get_devices(ptr::null_mut()));
            }
        }
    }

    pub fn local_port(&self) -> u16 {
        // SAFETY: the id is alive.
        u16::from_be(unsafe { rdma_get_src_port(self.raw.get()) })
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        // SAFETY: the union has room for any family.
        unsafe { SockAddr::read((&raw const (*self.raw.get()).route.addr.dst_addr_union).cast()) }
    }

    pub fn listen(&self) -> io::Result<()> {
        // SAFETY: the id is alive. A backlog of 0 means the system's largest.
        errno_result(unsafe { rdma_listen(self.raw.get(), 0) })
    }

    pub fn resolve_address(&self, peer: SocketAddr, timeout_ms: u32) -> io::Result<()> {
        let (peer, timeout) = (SockAddr::from(peer), timeout_ms.cast_signed());
        // SAFETY: the id is alive and bound, and the call copies the address.
        errno_result(unsafe {
            rdma_resolve_addr(self.raw.get(), ptr::null_mut(), peer.as_ptr(), timeout)
        })
    }

    pub fn set_type_of_service(&self, mut service: u8) -> io::Result<()> {
        let value = ptr::from_mut(&mut service).cast();
        // SAFETY: the option is one byte long.
        errno_result(unsafe {
            rdma_set_option(self.raw.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, value, 1)
        })
    }

    pub fn resolve_route(&self, timeout_ms: u32) -> io::Result<()> {
        // SAFETY: the id is alive.
        errno_result(unsafe { rdma_resolve_route(self.raw.get(), timeout_ms.cast_signed()) })
    }

    pub fn reject(&self, private_data: &[u8]) -> io::Result<()> {
        let (data, length) = private_data_parts(private_data);
        // SAFETY: the id is alive, and the call copies the private data.
        errno_result(self.guard_sigpipe(|id| unsafe { rdma_reject(id, data, length) }))
    }

    /// Makes a call that may send to the peer. Soft-iWARP sends on the calling thread, which gets
    /// SIGPIPE if the peer has gone.
    fn guard_sigpipe(&self, call: impl FnOnce(*mut rdma_cm_id) -> c_int) -> c_int {
        if self.is_iwarp() {
            without_sigpipe(|| call(self.raw.get()))
        } else {
            call(self.raw.get())
        }
    }

    fn is_iwarp(&self) -> bool {
        // SAFETY: the id keeps its device open, if it has one.
        self.device().is_some_and(|(context, _)| unsafe {
            (*(*context.get()).device).transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP
        })
    }

    /// Tells InfiniBand's CM that data has arrived on the QP. That establishes the connection if
    /// its last message, the RTU, was lost.
    pub fn notify_established(&self) -> io::Result<()> {
        // SAFETY: the id is alive.
        errno_result(unsafe { rdma_notify(self.raw.get(), ibv_event_type::IBV_EVENT_COMM_EST) })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let _no_fork = NoFork::enter();
        // SAFETY: an `AttachedQp` holds its id, so no QP is attached. Events are acknowledged as
        // soon as they are fetched, so this does not wait for long.
        let verb = |id| unsafe { rdma_destroy_id(id) };
        destroy("an rdma_cm identifier", || self.guard_sigpipe(verb));
    }
}

/// A QP whose state follows the connection of an id.
pub struct AttachedQp {
    /// Dropped before the id.
    qp: Arc<Qp>,
    id: Arc<Id>,
}

/// Who takes a QP from INIT to RTS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transitions {
    /// The id points at the QP. librdmacm also moves that to the error state at any reject.
    ByLibrary,
    /// With [`AttachedQp::establish`], so that the QP and its receives outlast a reject.
    ByCaller,
}

impl AttachedQp {
    /// Moves `qp` to INIT. This is `rdma_create_qp` for a QP that exists already, except that it
    /// offers no vendor's connection options (ECE). librdmacm only modifies the QP and reads its
    /// number, so the QP may belong to another context on the id's device.
    ///
    /// Fails with EINVAL if the id is on another device, or is past the stage at which it takes a QP.
    pub fn new(id: &Arc<Id>, qp: &Arc<Qp>, transitions: Transitions) -> io::Result<Self> {
        if !id.is_on(qp.device()) {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let attached = Self { qp: qp.clone(), id: id.clone() };
        attached.move_to(ibv_qp_state::IBV_QPS_INIT)?;
        if transitions == Transitions::ByLibrary {
            // SAFETY: both objects are alive, and our `drop` clears the pointer before it lets go of
            // the QP. A fetch may see either value of the pointer, as it may during `rdma_create_qp`.
            unsafe { AtomicPtr::from_ptr(&raw mut (*id.raw.get()).qp) }
                .store(qp.raw().get(), Release);
        }
        Ok(attached)
    }

    /// With the attributes that the kernel has for the id.
    fn move_to(&self, state: ibv_qp_state::Type) -> io::Result<()> {
        let mut mask = 0;
        // SAFETY: both objects are alive, and zeroes are valid attributes.
        unsafe {
            let mut attr = ibv_qp_attr { qp_state: state, ..mem::zeroed() };
            errno_result(rdma_init_qp_attr(self.id.raw.get(), &mut attr, &mut mask))?;
            verbs_result(ibv_modify_qp(
                self.qp.raw().get(),
                &mut attr,
                mask & !KERNEL_ONLY_ATTRIBUTES,
            ))
        }
    }

    /// Answers `RDMA_CM_EVENT_CONNECT_RESPONSE` with the RTU. INIT comes again, because only the
    /// route has settled the partition.
    pub fn establish(&self) -> io::Result<()> {
        use ibv_qp_state::*;
        [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS]
            .into_iter()
            .try_for_each(|state| self.move_to(state))?;
        // SAFETY: we hold the id.
        errno_result(unsafe { rdma_establish(self.id.raw.get()) })
    }

    /// On soft-iWARP this blocks until TCP has connected. It may also raise SIGPIPE there, so it
    /// must run on a thread that takes no signals.
    pub fn connect(&self, params: ConnParams, private_data: &[u8]) -> io::Result<()> {
        let (qp_num, srq) = (self.qp.qp_num(), self.qp.has_srq().into());
        let mut params = rdma_conn_param { qp_num, srq, ..params.to_raw(private_data) };
        // SAFETY: we hold the id and its QP. The call copies the private data.
        errno_result(unsafe { rdma_connect(self.id.raw.get(), &mut params) })
    }

    pub fn accept(&self, params: ConnParams, private_data: &[u8]) -> io::Result<()> {
        // SAFETY: we hold the id and its QP. The call copies the private data.
        let accept = |id| unsafe { rdma_accept(id, &mut params.to_raw(private_data)) };
        errno_result(self.id.guard_sigpipe(accept))
    }

    pub fn disconnect(&self) -> io::Result<()> {
        // SAFETY: we hold the id and its QP.
        errno_result(self.id.guard_sigpipe(|id| unsafe { rdma_disconnect(id) }))
    }
}

impl Drop for AttachedQp {
    fn drop(&mut self) {
        let _fetching = self.id.channel.fetching.lock();
        // SAFETY: the id is alive, and no event is being fetched.
        unsafe { (*self.id.raw.get()).qp = ptr::null_mut() };
    }
}

impl ConnParams {
    fn to_raw(self, private_data: &[u8]) -> rdma_conn_param {
        let (private_data, private_data_len) = private_data_parts(private_data);
        rdma_conn_param {
            private_data,
            private_data_len,
            responder_resources: self.reads.ird,
            initiator_depth: self.reads.ord,
            flow_control: self.flow_control,
            retry_count: self.retry_count,
            rnr_retry_count: self.rnr_retry_count,
            srq: 0,
            qp_num: 0,
        }
    }
}

fn private_data_parts(data: &[u8]) -> (*const c_void, u8) {
    let length = u8::try_from(data.len()).expect("private data is within the adapter's limits");
    (if data.is_empty() { ptr::null() } else { data.as_ptr().cast() }, length)
}
