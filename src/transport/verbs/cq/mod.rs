//! Completion queues that never overrun.
//!
//! Each work queue reserves room for its whole depth. When that does not fit, the CQ is resized.
//! Some drivers cannot resize, so there we create another `ibv_cq` on the same completion
//! channel. One [`Cq`] is therefore a group of one or more `ibv_cq`.

mod filter;
mod hold;
mod raw;

use std::{
    ffi::c_int,
    io, iter,
    os::fd::BorrowedFd,
    ptr,
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool, AtomicU32, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use rdma_sys::*;
use rustix_futex_sync::Mutex;

use self::filter::CqeFilter;
pub use self::{
    filter::{CqeHandler, HandlerId, RecvCounter, Verdict},
    hold::CompletionHold,
    raw::{CompChannel, RawCq},
};
use super::{Raw, device::Device, shortage::lacking_locked, verbs_result};
use crate::{
    config::variables::warn_once,
    error::{Error, Resource, Result},
    sync::{SpinGuard, SpinLock},
    sys::without_cancellation,
    transport::{self, Notifier, WaitMode},
};

type PollCq = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;

pub struct Cq {
    /// The group's first CQ and its poll function, copied here to save the fast path a load.
    first: Raw<ibv_cq>,
    poll: PollCq,
    /// The group has several CQs, or its filter has work to do. It changes only under the filter's
    /// lock.
    needs_slow_poll: AtomicBool,
    group: Arc<CqGroup>,
}

/// Access to a CQ's filter, which sees each completion before the caller does.
pub struct FilterHandle(Arc<CqGroup>);

struct CqGroup {
    poll: PollCq,
    /// The index of the CQ to poll first. It rotates, so that a busy CQ does not starve the rest.
    next_to_poll: AtomicUsize,
    /// Every poll but that of the fast path holds this lock.
    filter: SpinLock<CqeFilter>,

    /// The head of a linked list that only grows, so that polling needs no lock.
    first: RawCq,
    /// The `solicited_only` of the last `arm`, with which a new CQ is armed too. This lock is also
    /// held while room is reserved.
    armed: Mutex<Option<bool>>,
    channel: CompChannel,
}

/// Room in one completion queue, for one work queue.
pub struct Reservation {
    pub cq: Raw<ibv_cq>,
    entries: AtomicU32,
    group: Arc<CqGroup>,
}

impl Cq {
    pub fn new(device: &Arc<Device>, depth: u32) -> Result<Self> {
        let create = || {
            // SAFETY: the device keeps its context open, and the table in it never changes.
            let poll = unsafe { (*device.context.raw()).ops.poll_cq };
            let poll = poll.ok_or(io::ErrorKind::Unsupported)?;
            let channel = CompChannel::new(device)?;
            let first = RawCq::new(&channel, depth)?;
            io::Result::Ok(Self {
                first: first.raw,
                poll,
                needs_slow_poll: AtomicBool::new(false),
                group: Arc::new(CqGroup {
                    poll,
                    next_to_poll: AtomicUsize::new(0),
                    filter: SpinLock::new(CqeFilter::default()),
                    first,
                    armed: Mutex::new(None),
                    channel,
                }),
            })
        };
        create().map_err(lacking_locked(Resource::Cq, "create a completion queue"))
    }

    /// Reserves room for a work queue of this depth. If that is more than the largest CQ holds, the
    /// work queue gets a CQ of the largest size to itself. That is enough in practice, because a
    /// consumer that asks for such a depth signals few of its requests.
    pub fn reserve(&self, entries: u32) -> Result<Reservation> {
        let group = &self.group;
        let entries = entries.min(group.channel.max_cqe());
        let armed = group.armed.lock();
        let with_room = group.cqs().find(|cq| cq.room() >= entries);
        let last = group.cqs().last().unwrap_or(&group.first);
        let resized = || last.try_make_room(&group.channel, entries).then_some(last);
        let cq = match with_room.or_else(resized) {
            Some(cq) => cq,
            None => {
                let so_far = group.cqs().map(RawCq::capacity).fold(0, u32::saturating_add);
                let size = so_far.clamp(entries, group.channel.max_cqe());
                let new = RawCq::new(&group.channel, size)
                    .map_err(lacking_locked(Resource::Cq, "create a completion queue"))?;
                if let Some(solicited_only) = *armed {
                    new.arm(solicited_only);
                }
                let new = last.next.get_or_init(|| Box::new(new));
                drop(self.leave_fast_path());
                new
            }
        };
        cq.reserved.fetch_add(entries, Relaxed);
        Ok(Reservation { cq: cq.raw, entries: entries.into(), group: group.clone() })
    }

    pub fn holds(&self, reservation: &Reservation) -> bool {
        Arc::ptr_eq(&self.group, &reservation.group)
    }

    /// From now on, the completions whose `wr_id` has this `id` go to `handler`.
    pub fn register_handler(&self, id: HandlerId, handler: Weak<dyn CqeHandler>) -> FilterHandle {
        self.leave_fast_path().register(id, handler);
        FilterHandle(self.group.clone())
    }

    /// Makes polls go through the filter, and locks that. A poll that is under way may still miss the
    /// filter, but `Transport::attach_connection` requires it to end before a new QP gets any work.
    fn leave_fast_path(&self) -> SpinGuard<'_, CqeFilter> {
        let filter = self.group.filter.lock();
        self.needs_slow_poll.store(true, Release);
        filter
    }

    /// Polls every CQ of the group through the filter, and returns to the fast path if it can.
    #[cold]
    fn poll_slow(&self, batch: &mut [ibv_wc]) -> usize {
        let mut filter = self.group.filter.lock();
        let filled = filter.poll(batch, |batch| self.group.poll_all(batch));
        if filter.is_idle() && self.group.first.next.get().is_none() {
            self.needs_slow_poll.store(false, Release);
        }
        filled
    }
}

impl FilterHandle {
    /// `None` ends the counting.
    pub fn set_recv_counter(&self, qp_num: u32, counter: Option<RecvCounter>) {
        self.0.filter.lock().set_recv_counter(qp_num, counter);
    }

    /// Drains the CQ through the filter, which removes our internal completions, and then passes
    /// `after` through it. The caller's next poll returns what is left.
    pub fn drain(&self, after: impl IntoIterator<Item = ibv_wc>) {
        let mut filter = self.0.filter.lock();
        filter.drain(|batch| self.0.poll_all(batch));
        for wc in after {
            filter.append(wc);
        }
    }
}

impl transport::Cq for Cq {
    type Entry = ibv_wc;
    type Sleep = Sleep;

    #[inline(always)]
    fn poll(&self, batch: &mut [ibv_wc]) -> usize {
        if self.needs_slow_poll.load(Acquire) {
            return self.poll_slow(batch);
        }
        // SAFETY: we hold the group, and this is its first CQ.
        unsafe { poll_one(self.poll, self.first, batch) }
            .unwrap_or_else(|| self.group.report_poll_failure())
    }

    fn arm(&self, solicited_only: bool, _: WaitMode) -> bool {
        let solicited_only = solicited_only && !self.group.channel.device.quirks.ignores_solicited;
        let mut armed = self.group.armed.lock();
        *armed = Some(solicited_only);
        // Some drivers arm by a write(2) to the kernel.
        without_cancellation(|| self.group.cqs().for_each(|cq| cq.arm(solicited_only)));
        true
    }

    fn begin_sleep(self: Arc<Self>) -> Sleep {
        Sleep { cq: self, is_notified: false, notifier: Notifier::Working }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.group.channel.descriptor()
    }

    fn acknowledge(&self) -> Notifier {
        loop {
            match self.group.take_event() {
                ChannelRead::Event => {}
                ChannelRead::Empty => return Notifier::Working,
                ChannelRead::Failed => return Notifier::Failed,
            }
        }
    }
}

/// The result of reading a completion channel.
enum ChannelRead {
    Event,
    Empty,
    /// The device is gone.
    Failed,
}

pub struct Sleep {
    cq: Arc<Cq>,
    is_notified: bool,
    notifier: Notifier,
}

impl transport::Sleep for Sleep {
    fn is_notified(&mut self) -> bool {
        self.is_notified
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [(self.notifier == Notifier::Working).then(|| self.cq.group.channel.descriptor()), None]
    }

    fn wake(&mut self, [has_event, _]: [bool; 2]) {
        if has_event {
            match self.cq.group.take_event() {
                ChannelRead::Event | ChannelRead::Empty => self.is_notified = true,
                ChannelRead::Failed => self.notifier = Notifier::Failed,
            }
        }
    }
}

/// `None` if the driver fails.
///
/// # Safety
/// `cq` is alive, and `poll` is the function of its context.
#[inline(always)]
unsafe fn poll_one(poll: PollCq, cq: Raw<ibv_cq>, batch: &mut [ibv_wc]) -> Option<usize> {
    // SAFETY: the caller's promise, and the batch has room for as many as we ask.
    unsafe { poll(cq.get(), batch.len() as c_int, batch.as_mut_ptr()) }.try_into().ok()
}

impl CqGroup {
    fn cqs(&self) -> impl Iterator<Item = &RawCq> {
        iter::successors(Some(&self.first), |cq| cq.next.get().map(Box::as_ref))
    }

    fn find(&self, raw: *mut ibv_cq) -> Option<&RawCq> {
        self.cqs().find(|cq| cq.raw.get() == raw)
    }

    /// Polls the CQs in turn, until the batch is full.
    fn poll_all(&self, batch: &mut [ibv_wc]) -> usize {
        let next_to_poll = self.next_to_poll.load(Relaxed);
        let order = self.cqs().enumerate().skip(next_to_poll);
        let mut filled = 0;
        for (index, cq) in order.chain(self.cqs().enumerate().take(next_to_poll)) {
            // SAFETY: the CQ is one of this group's.
            filled += unsafe { poll_one(self.poll, cq.raw, &mut batch[filled..]) }
                .unwrap_or_else(|| self.report_poll_failure());
            if filled == batch.len() {
                self.next_to_poll.store(index + 1, Relaxed);
                break;
            }
        }
        filled
    }

    #[cold]
    fn report_poll_failure(&self) -> usize {
        warn_once(format!("a completion queue of {} cannot be polled", self.channel.device.name));
        0
    }

    /// Consumes one event of the completion channel, if there is one.
    fn take_event(&self) -> ChannelRead {
        let (mut raw, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and does not block.
        let get = || unsafe { ibv_get_cq_event(self.channel.raw.get(), &mut raw, &mut context) };
        match verbs_result(without_cancellation(get)) {
            Ok(()) => {
                if let Some(cq) = self.find(raw) {
                    cq.on_event();
                }
                ChannelRead::Event
            }
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => ChannelRead::Empty,
            Err(_) => ChannelRead::Failed,
        }
    }
}

impl Reservation {
    /// For a work queue that grows. Fails if its `ibv_cq` lacks the room and cannot be resized.
    pub fn extend_to(&self, entries: u32) -> Result<()> {
        let _reserving = self.group.armed.lock();
        let more = entries.saturating_sub(self.entries.load(Relaxed));
        let cq = self.group.find(self.cq.get());
        let cq = cq.filter(|cq| cq.try_make_room(&self.group.channel, more));
        cq.ok_or(Error::NotSupported)?.reserved.fetch_add(more, Relaxed);
        self.entries.fetch_add(more, Relaxed);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(cq) = self.group.find(self.cq.get()) {
            cq.reserved.fetch_sub(*self.entries.get_mut(), Relaxed);
        }
    }
}
