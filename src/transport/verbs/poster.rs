//! Turns work into the work requests of a queue pair.

use std::{
    ffi::c_int,
    io,
    mem::{MaybeUninit, offset_of},
    ptr,
};

use dat_sys::{DAT_INVALID_PARAMETER, DAT_RESOURCE_TEP};
use rdma_sys::{ibv_wr_opcode::*, *};

use super::{Raw, memory::Window, queue_pair::QueuePair, verbs_result};
use crate::{
    error::{Error, Result},
    sys::{without_cancellation, without_sigpipe},
    transport::{Flags, Operation, Remote, Segment, Work},
};

// The consumer's array of triplets is passed to the driver as it is.
const _: () = {
    assert!(size_of::<Segment>() == size_of::<ibv_sge>());
    assert!(offset_of!(Segment, virtual_address) == offset_of!(ibv_sge, addr));
    assert!(offset_of!(Segment, segment_length) == offset_of!(ibv_sge, length));
    assert!(offset_of!(Segment, lmr_context) == offset_of!(ibv_sge, lkey));
};

/// Stands in for an empty list. Soft-iWARP's driver wants one segment, and copies six whatever the count.
static EMPTY: [Segment; 6] = [Segment { virtual_address: 0, segment_length: 0, lmr_context: 0 }; 6];

type PostSend = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;
type PostReceive =
    unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int;

/// Soft-iWARP writes to its socket on the posting thread, and raises SIGPIPE if the peer has gone.
///
/// # Safety
/// As for the verb.
unsafe extern "C" fn post_send_quietly(
    queue_pair: *mut ibv_qp,
    request: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's promise.
    without_sigpipe(|| unsafe { ibv_post_send(queue_pair, request, refused) })
}

/// For a driver that posts with write(2). tests/lab/overhead counts this function, by its name, as
/// part of that system call.
///
/// # Safety
/// As for the verb.
unsafe extern "C" fn post_send_uncancelled(
    queue_pair: *mut ibv_qp,
    request: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's promise.
    without_cancellation(|| unsafe { ibv_post_send(queue_pair, request, refused) })
}

/// All that a post needs, one load away. Its owner keeps the queue pair alive.
#[derive(Clone)]
pub struct Poster {
    raw: Raw<ibv_qp>,
    post_send: PostSend,
    post_receive: PostReceive,
    /// Shorter messages go inline.
    inline_below: u32,
    flags: FlagTables,
    pub is_soft_iwarp: bool,
}

/// Verbs flags by the low four bits of DAT's.
#[derive(Clone)]
struct FlagTables {
    reads: [u8; 16],
    /// For sends and writes that are short enough to go inline.
    short: [u8; 16],
    others: [u8; 16],
}

impl FlagTables {
    /// `is_callers`: the caller may see the completions.
    fn new(is_soft_iwarp: bool, is_callers: bool) -> Self {
        // Soft-iWARP signals every request of the caller's: see `Features::reports_suppressed`. Its
        // fence can deadlock, so the assistant does the waiting there.
        let forced = is_soft_iwarp && is_callers;
        let table = |is_read: bool, is_short: bool| {
            std::array::from_fn(|bits| {
                let flags = Flags(bits as u32);
                let chosen = [
                    (flags.signalled() || forced, ibv_send_flags::IBV_SEND_SIGNALED),
                    (flags.solicited() && !is_read, ibv_send_flags::IBV_SEND_SOLICITED),
                    (flags.fenced() && !is_soft_iwarp, ibv_send_flags::IBV_SEND_FENCE),
                    (is_short && flags.allow_inline(), ibv_send_flags::IBV_SEND_INLINE),
                ];
                chosen.iter().filter(|(on, _)| *on).map(|(_, flag)| flag.0 as u8).sum()
            })
        };
        Self { reads: table(true, false), short: table(false, true), others: table(false, false) }
    }
}

impl Poster {
    pub fn new(queue_pair: &QueuePair) -> Result<Self> {
        let (device, max_inline) = (queue_pair.device(), queue_pair.queues.max_inline);
        // SAFETY: the device keeps its context open, and the table in it never changes.
        let verbs = unsafe { &(*device.context.get()).ops };
        let (post_send, post_receive) =
            verbs.post_send.zip(verbs.post_recv).ok_or(Error::INTERNAL)?;
        Ok(Self {
            raw: queue_pair.queues.raw,
            post_send: match () {
                () if device.is_soft_iwarp => post_send_quietly,
                () if device.posts_by_write => post_send_uncancelled,
                () => post_send,
            },
            post_receive,
            inline_below: if max_inline == 0 { 0 } else { max_inline + 1 },
            flags: FlagTables::new(device.is_soft_iwarp, true),
            is_soft_iwarp: device.is_soft_iwarp,
        })
    }

    /// A poster for work whose completion the caller never sees.
    pub fn for_hidden_work(&self) -> Self {
        Self { flags: FlagTables::new(self.is_soft_iwarp, false), ..self.clone() }
    }

    /// Whether the post itself takes the data.
    pub fn inlines(&self, work: &Work<'_, Window>) -> bool {
        self.send_flags(work) & ibv_send_flags::IBV_SEND_INLINE.0 != 0
    }

    /// Whether success yields a completion.
    pub fn signals(&self, work: &Work<'_, Window>) -> bool {
        self.send_flags(work) & ibv_send_flags::IBV_SEND_SIGNALED.0 != 0
    }

    #[inline(always)]
    fn send_flags(&self, work: &Work<'_, Window>) -> u32 {
        let table = match work.operation {
            Operation::Read(_) => &self.flags.reads,
            it if it.may_go_inline() && work.length < self.inline_below => &self.flags.short,
            _ => &self.flags.others,
        };
        table[work.flags.0 as usize % 16].into()
    }

    /// The list is within the device's limit, and has no empty segment.
    #[inline(always)]
    pub fn post(&self, work: Work<'_, Window>) -> Result<()> {
        checked(self.submit(work))
    }

    /// `post`, with the verb's own result.
    #[inline(always)]
    pub fn submit(&self, work: Work<'_, Window>) -> c_int {
        let (send_flags, Work { id, operation, segments, .. }) = (self.send_flags(&work), work);

        // Only the fields that the operation has are set: the structure is 128 bytes long.
        let mut request = MaybeUninit::<ibv_send_wr>::uninit();
        let (raw, mut refused_request) = (request.as_mut_ptr(), MaybeUninit::uninit());
        // SAFETY: the writes stay within `request`, and a driver reads what the opcode names. The
        // queue pair is alive, and the verb is done with the request and its list when it returns.
        unsafe {
            let at = |Remote { address, key }| {
                (*raw).wr.rdma = rdma_t { remote_addr: address, rkey: key }
            };
            let atomic = |Remote { address, key }, compare_add, swap| {
                (*raw).wr.atomic = atomic_t { remote_addr: address, compare_add, swap, rkey: key };
            };
            let with = |value| (*raw).imm_data_invalidated_rkey_union.imm_data = value;
            let opcode = match operation {
                Operation::Send => IBV_WR_SEND,
                Operation::SendInvalidate(key) => {
                    with(key);
                    IBV_WR_SEND_WITH_INV
                }
                Operation::Write(remote) => {
                    at(remote);
                    IBV_WR_RDMA_WRITE
                }
                Operation::WriteImmediate(remote, immediate) => {
                    at(remote);
                    with(immediate);
                    IBV_WR_RDMA_WRITE_WITH_IMM
                }
                Operation::Read(remote) => {
                    at(remote);
                    IBV_WR_RDMA_READ
                }
                Operation::FetchAdd(remote, add) => {
                    atomic(remote, add, 0);
                    IBV_WR_ATOMIC_FETCH_AND_ADD
                }
                Operation::CompareSwap { at, expected, new } => {
                    atomic(at, expected, new);
                    IBV_WR_ATOMIC_CMP_AND_SWP
                }
                Operation::Bind(Window::Device(window)) => {
                    return without_cancellation(|| window.bind(self.raw.get(), id, send_flags));
                }
                // A write of no bytes: neither InfiniBand nor iWARP checks its key.
                Operation::Bind(Window::Region(_)) | Operation::Nothing => {
                    at(Remote { address: 0, key: 0 });
                    IBV_WR_RDMA_WRITE
                }
            };
            ((*raw).sg_list, (*raw).num_sge) = list(segments, self.is_soft_iwarp);
            ((*raw).wr_id, (*raw).next) = (id, ptr::null_mut());
            ((*raw).opcode, (*raw).send_flags) = (opcode, send_flags);
            (self.post_send)(self.raw.get(), raw, refused_request.as_mut_ptr())
        }
    }

    /// The list is within the device's limit.
    #[inline(always)]
    pub fn post_receive(&self, id: u64, segments: &[Segment]) -> Result<()> {
        checked(self.submit_receive(id, segments))
    }

    /// `post_receive`, with the verb's own result.
    #[inline(always)]
    pub fn submit_receive(&self, id: u64, segments: &[Segment]) -> c_int {
        let mut request = receive_request(id, segments, self.is_soft_iwarp);
        let mut refused_request = MaybeUninit::uninit();
        // SAFETY: as in `post`.
        unsafe { (self.post_receive)(self.raw.get(), &mut request, refused_request.as_mut_ptr()) }
    }
}

#[inline(always)]
pub fn receive_request(wr_id: u64, segments: &[Segment], is_soft_iwarp: bool) -> ibv_recv_wr {
    let (sg_list, num_sge) = list(segments, is_soft_iwarp);
    ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list, num_sge }
}

/// Drivers only read the list.
#[inline(always)]
fn list(segments: &[Segment], is_soft_iwarp: bool) -> (*mut ibv_sge, c_int) {
    match segments {
        [] => (EMPTY.as_ptr().cast_mut().cast(), is_soft_iwarp.into()),
        _ => (segments.as_ptr().cast_mut().cast(), segments.len() as c_int),
    }
}

#[inline(always)]
pub fn checked(code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { refused(code) }
}

#[cold]
fn refused(code: c_int) -> Result<()> {
    let Err(cause) = verbs_result(code) else { return Ok(()) };
    // The connection is ending. Soft-iWARP says so after it has queued the request, and either way
    // the request will be flushed.
    if cause.kind() == io::ErrorKind::NotConnected {
        return Ok(());
    }
    log::error!("the device refuses a work request: {cause}");
    match cause.raw_os_error() {
        Some(libc::EINVAL) => Err(Error::plain(DAT_INVALID_PARAMETER)),
        _ => Err(Error::resources(DAT_RESOURCE_TEP)),
    }
}
