//! Builds `ibv_send_wr` and `ibv_recv_wr` from the seam's requests, and posts them.

use std::{
    array,
    ffi::c_int,
    io,
    mem::{MaybeUninit, offset_of},
    ptr,
    sync::Arc,
};

use dapl_cm::ucm::Q_KEY;
use rdma_sys::{ibv_wr_opcode::*, *};

use super::{Raw, mw::Mw, qp::Qp, quirks::Quirks, sgl::Payload};
use crate::{
    error::{Error, Result},
    sys::{without_cancellation, without_sigpipe},
    transport::{CompletionFlags, DirectPost, Operation, Refusal, Remote, SendWr, Sge},
};

// The caller's scatter list is passed to the driver as it is.
const _: () = {
    assert!(size_of::<Sge>() == size_of::<ibv_sge>());
    assert!(offset_of!(Sge, addr) == offset_of!(ibv_sge, addr));
    assert!(offset_of!(Sge, length) == offset_of!(ibv_sge, length));
    assert!(offset_of!(Sge, lkey) == offset_of!(ibv_sge, lkey));
};

/// Passed in place of an empty list: see [`Quirks::needs_one_sge`]. Soft-iWARP's driver copies six
/// entries whatever the count.
static EMPTY_SGES: [Sge; 6] = [Sge { addr: 0, length: 0, lkey: 0 }; 6];

/// The target of an RDMA write of no bytes. InfiniBand and iWARP say that its key is not checked, but
/// some adapters refuse key 0 all the same.
const EMPTY_WRITE_TARGET: Remote = Remote { address: 0, key: 1 };

/// One `ibv_send_wr` that is yet to be built: a request of the caller's, a piece of one, or our own.
#[derive(Clone, Copy)]
pub struct WorkRequest<'a> {
    pub id: u64,
    pub operation: Operation<'a, Mw>,
    pub payload: Payload<'a>,
    pub flags: CompletionFlags,
}

impl WorkRequest<'_> {
    /// A signalled [`Operation::Nop`].
    pub fn nop(id: u64) -> Self {
        let (operation, flags) = (Operation::Nop, CompletionFlags::default());
        Self { id, operation, payload: Payload::by_key(&[]), flags }
    }
}

type PostSend = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;
type PostRecv = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int;

/// `ibv_post_send` for [`Quirks::raises_sigpipe`]. It reaches no cancellation point either.
///
/// # Safety
/// As for the verb.
unsafe extern "C" fn post_send_without_sigpipe(
    qp: *mut ibv_qp,
    raw_wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's promise.
    without_sigpipe(|| unsafe { ibv_post_send(qp, raw_wr, bad_wr) })
}

/// `ibv_post_send` for [`Quirks::posts_by_write`]. tests/lab/overhead finds this function by its
/// name, and counts it as part of the system call.
///
/// # Safety
/// As for the verb.
unsafe extern "C" fn post_send_uncancelled(
    qp: *mut ibv_qp,
    raw_wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's promise.
    without_cancellation(|| unsafe { ibv_post_send(qp, raw_wr, bad_wr) })
}

/// Posts to one QP. It keeps its own copy of each value that a post needs, to save loads.
#[derive(Clone)]
pub struct WrBuilder {
    raw: Raw<ibv_qp>,
    post_send: PostSend,
    post_recv: PostRecv,
    /// One more than the QP's inline size, or 0 if it takes nothing inline.
    inline_below: u32,
    flags: FlagTables,
    needs_one_sge: bool,
    /// Keeps `raw` alive.
    qp: Arc<Qp>,
}

/// `ibv_send_flags`, indexed by the low four bits of [`CompletionFlags`].
#[derive(Clone)]
struct FlagTables {
    reads: [u8; 16],
    /// The second of each pair is for sends and writes that are short enough to go inline.
    others: [[u8; 2]; 16],
}

/// Which requests get `IBV_SEND_SIGNALED`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signalling {
    AsRequested,
    /// See [`Quirks::flush_is_incomplete`].
    Always,
}

impl FlagTables {
    fn new(quirks: Quirks, signalling: Signalling) -> Self {
        let signals_all = signalling == Signalling::Always;
        // With `misorders_reads`, the emulation does the fencing.
        let passes_fence = !quirks.misorders_reads;
        let entry = |bits: usize, is_read: bool, is_short: bool| {
            let flags = CompletionFlags(bits as u32);
            let chosen = [
                (flags.signalled() || signals_all, ibv_send_flags::IBV_SEND_SIGNALED),
                (flags.solicited() && !is_read, ibv_send_flags::IBV_SEND_SOLICITED),
                (flags.fenced() && passes_fence, ibv_send_flags::IBV_SEND_FENCE),
                (is_short && flags.allow_inline(), ibv_send_flags::IBV_SEND_INLINE),
            ];
            chosen.iter().filter(|(on, _)| *on).map(|(_, flag)| flag.0 as u8).sum()
        };
        Self {
            reads: array::from_fn(|bits| entry(bits, true, false)),
            others: array::from_fn(|bits| {
                [false, true].map(|is_short| entry(bits, false, is_short))
            }),
        }
    }
}

impl WrBuilder {
    pub fn new(qp: &Arc<Qp>) -> Result<Self> {
        let (device, max_inline) = (qp.device(), qp.max_inline());
        // SAFETY: the device keeps its context open, and the table in it never changes.
        let verbs = unsafe { &(*device.context.raw()).ops };
        let (post_send, post_recv) = verbs.post_send.zip(verbs.post_recv).ok_or(Error::Internal)?;
        let signalling = if device.quirks.flush_is_incomplete {
            Signalling::Always
        } else {
            Signalling::AsRequested
        };
        Ok(Self {
            raw: qp.raw(),
            post_send: match device.quirks {
                Quirks { raises_sigpipe: true, .. } => post_send_without_sigpipe,
                Quirks { posts_by_write: true, .. } => post_send_uncancelled,
                _ => post_send,
            },
            post_recv,
            inline_below: if max_inline == 0 { 0 } else { max_inline + 1 },
            flags: FlagTables::new(device.quirks, signalling),
            needs_one_sge: device.quirks.needs_one_sge,
            qp: qp.clone(),
        })
    }

    /// A builder for our own requests. The caller never sees them, so they are signalled only if
    /// they ask.
    pub fn for_internal_wrs(&self) -> Self {
        Self {
            flags: FlagTables::new(self.qp.device().quirks, Signalling::AsRequested),
            ..self.clone()
        }
    }

    /// Decides whether a request of the caller's may go inline.
    #[inline(always)]
    pub fn prepare<'a>(&self, wr: SendWr<'a, Mw>) -> WorkRequest<'a> {
        let SendWr { id, operation, segments, length, flags } = wr;
        let segments = segments.as_slice();
        let payload = if operation.may_go_inline() {
            // SAFETY: the `Sgl` of such an operation is readable if it is within the adapter's inline
            // size, and no QP's inline size is larger.
            unsafe { Payload::inline_if_short(segments, length, self.inline_below) }
        } else {
            Payload::by_key(segments)
        };
        WorkRequest { id, operation, payload, flags }
    }

    /// Whether the post itself takes the data.
    pub fn inlines(&self, wr: &WorkRequest<'_>) -> bool {
        self.send_flags(wr) & ibv_send_flags::IBV_SEND_INLINE.0 != 0
    }

    /// Whether success yields a completion.
    pub fn signals(&self, wr: &WorkRequest<'_>) -> bool {
        self.send_flags(wr) & ibv_send_flags::IBV_SEND_SIGNALED.0 != 0
    }

    #[inline(always)]
    fn send_flags(&self, wr: &WorkRequest<'_>) -> u32 {
        let bits = wr.flags.0 as usize % 16;
        u32::from(match wr.operation {
            Operation::Read(_) => self.flags.reads[bits],
            _ => self.flags.others.as_flattened()[2 * bits + usize::from(wr.payload.may_inline())],
        })
    }

    /// The list is within the device's limit, and has no empty segment.
    pub fn post_send(&self, wr: WorkRequest<'_>) -> Result<()> {
        self.try_post_send(wr).or_else(|refusal| self.explain(refusal))
    }

    /// The list is within the device's limit.
    pub fn post_recv(&self, id: u64, segments: &[Sge]) -> Result<()> {
        self.try_post_recv(id, segments).or_else(|refusal| self.explain(refusal))
    }

    #[inline(always)]
    pub fn try_post_send(&self, wr: WorkRequest<'_>) -> DirectPost {
        Refusal::check(self.ibv_post_send(wr))
    }

    #[inline(always)]
    pub fn try_post_recv(&self, id: u64, segments: &[Sge]) -> DirectPost {
        Refusal::check(self.ibv_post_recv(id, segments))
    }

    /// Work that is refused because the connection is ending counts as posted, and will be flushed.
    /// Soft-iWARP says that with ENOTCONN, after it has queued the request.
    #[cold]
    pub fn explain(&self, refusal: Refusal) -> Result<()> {
        let cause = refusal.cause();
        let is_ending =
            cause.kind() == io::ErrorKind::NotConnected || self.qp.refuses_because_ended(&cause);
        if is_ending { Ok(()) } else { Err(Refusal::error_for(&cause)) }
    }

    #[inline(always)]
    fn ibv_post_send(&self, wr: WorkRequest<'_>) -> c_int {
        let send_flags = self.send_flags(&wr);
        let WorkRequest { id, operation, payload, .. } = wr;

        // Only the fields that the operation has are set: the structure is 128 bytes long.
        let mut raw_wr = MaybeUninit::<ibv_send_wr>::uninit();
        let (raw, mut bad_wr) = (raw_wr.as_mut_ptr(), MaybeUninit::uninit());
        // SAFETY: the writes stay within `raw_wr`, and a driver reads only the fields that the
        // opcode uses. We hold the QP, the verb is done with the request and its list when it
        // returns, and a payload that goes inline is readable.
        unsafe {
            let set_rdma = |Remote { address, key }| {
                (*raw).wr.rdma = rdma_t { remote_addr: address, rkey: key }
            };
            let set_atomic = |Remote { address, key }, compare_add, swap| {
                (*raw).wr.atomic = atomic_t { remote_addr: address, compare_add, swap, rkey: key };
            };
            let set_imm_or_rkey = |value| (*raw).imm_data_invalidated_rkey_union.imm_data = value;
            let opcode = match operation {
                Operation::Send => IBV_WR_SEND,
                Operation::SendTo(to) => {
                    (*raw).wr.ud = ud_t { ah: to.ah(), remote_qpn: to.qpn(), remote_qkey: Q_KEY };
                    IBV_WR_SEND
                }
                Operation::SendInvalidate(key) => {
                    set_imm_or_rkey(key);
                    IBV_WR_SEND_WITH_INV
                }
                Operation::Write(remote) => {
                    set_rdma(remote);
                    IBV_WR_RDMA_WRITE
                }
                Operation::WriteImmediate(remote, immediate) => {
                    set_rdma(remote);
                    set_imm_or_rkey(immediate);
                    IBV_WR_RDMA_WRITE_WITH_IMM
                }
                Operation::Read(remote) => {
                    set_rdma(remote);
                    IBV_WR_RDMA_READ
                }
                Operation::FetchAdd(remote, add) => {
                    set_atomic(remote, add, 0);
                    IBV_WR_ATOMIC_FETCH_AND_ADD
                }
                Operation::CompareSwap { at, expected, new } => {
                    set_atomic(at, expected, new);
                    IBV_WR_ATOMIC_CMP_AND_SWP
                }
                Operation::Bind(Mw::Device(mw)) => {
                    return without_cancellation(|| mw.bind(&self.qp, id, send_flags));
                }
                Operation::Bind(Mw::Mr(_)) | Operation::Nop => {
                    set_rdma(EMPTY_WRITE_TARGET);
                    IBV_WR_RDMA_WRITE
                }
            };
            ((*raw).sg_list, (*raw).num_sge) = sg_list(&payload, self.needs_one_sge);
            ((*raw).wr_id, (*raw).next) = (id, ptr::null_mut());
            ((*raw).opcode, (*raw).send_flags) = (opcode, send_flags);
            (self.post_send)(self.raw.get(), raw, bad_wr.as_mut_ptr())
        }
    }

    #[inline(always)]
    fn ibv_post_recv(&self, id: u64, segments: &[Sge]) -> c_int {
        let mut raw_wr = recv_wr(id, segments, self.needs_one_sge);
        let mut bad_wr = MaybeUninit::uninit();
        // SAFETY: we hold the QP, and the verb is done with the request and its list when it
        // returns.
        unsafe { (self.post_recv)(self.raw.get(), &mut raw_wr, bad_wr.as_mut_ptr()) }
    }
}

#[inline(always)]
pub fn recv_wr(wr_id: u64, segments: &[Sge], needs_one_sge: bool) -> ibv_recv_wr {
    let (sg_list, num_sge) = sg_list(segments, needs_one_sge);
    ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list, num_sge }
}

/// The pointer is mutable only because the C structures say so: drivers do not write to the list.
#[inline(always)]
fn sg_list(segments: &[Sge], needs_one_sge: bool) -> (*mut ibv_sge, c_int) {
    match segments {
        [] => (EMPTY_SGES.as_ptr().cast_mut().cast(), needs_one_sge.into()),
        _ => (segments.as_ptr().cast_mut().cast(), segments.len() as c_int),
    }
}
