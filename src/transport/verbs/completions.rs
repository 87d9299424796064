//! Completion queues that never overrun.
//!
//! Each work queue reserves room for its whole depth. When that does not fit, the completion queue
//! is resized. Soft-iWARP and cxgb4 cannot resize, so there another one joins the same channel.

use std::{
    ffi::c_int,
    io, iter,
    os::fd::BorrowedFd,
    ptr,
    sync::{
        Arc, OnceLock,
        atomic::{
            AtomicBool, AtomicU32, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use dat_sys::DAT_RESOURCE_TEVD;
use rdma_sys::*;
use rustix_futex_sync::Mutex;

use super::{
    Raw,
    assist::{Counter, Desk, Editor, Tag},
    destroy,
    device::Device,
    set_nonblocking, verbs_result,
};
use crate::{
    config::variables::warn_once,
    error::{Error, Result},
    sync::SpinLock,
    sys::{occupy_standard_descriptors, without_cancellation},
    transport::{self, Notifier, Sleeper},
};

/// Acknowledging takes a mutex, so it is done for many events at once.
const EVENTS_PER_ACKNOWLEDGEMENT: u32 = 1024;

type Poll = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;

pub struct Completions {
    /// Copies of what the common poll needs.
    first: Raw<ibv_cq>,
    poll: Poll,
    /// There are several queues, or a tap.
    is_intricate: AtomicBool,
    group: Arc<Group>,
}

/// Lets us see completions before the caller does, and empty the queues beside its polls.
pub struct Tap(Arc<Group>);

struct Group {
    poll: Poll,
    /// Which queue is polled first, so that a busy one does not starve the rest.
    turn: AtomicUsize,
    /// Held for every poll but the common one, which ends with the first tap.
    desk: SpinLock<Desk>,
    is_tapped: AtomicBool,
    /// A list that only grows, so that polling needs no lock.
    first: Queue,
    /// Whether the last request for a notification was for solicited completions only. Held while
    /// room is given out.
    armed: Mutex<Option<bool>>,
    channel: Channel,
}

struct Queue {
    raw: Raw<ibv_cq>,
    reserved: AtomicU32,
    unacknowledged: AtomicU32,
    next: OnceLock<Box<Queue>>,
}

struct Channel {
    raw: Raw<ibv_comp_channel>,
    device: Arc<Device>,
}

/// Room in one completion queue, for one work queue.
pub struct Reservation {
    pub queue: Raw<ibv_cq>,
    entries: AtomicU32,
    group: Arc<Group>,
}

impl Completions {
    pub fn new(device: &Arc<Device>, depth: u32) -> Result<Self> {
        occupy_standard_descriptors();
        let create = || {
            // SAFETY: the device keeps its context open, and the table in it never changes.
            let (raw, poll) = unsafe {
                let poll = (*device.context.get()).ops.poll_cq.ok_or(io::ErrorKind::Unsupported)?;
                (Raw::new(ibv_create_comp_channel(device.context.get()))?, poll)
            };
            let channel = Channel { raw, device: device.clone() };
            set_nonblocking(channel.descriptor())?;
            let first = Queue::new(&channel, depth)?;
            io::Result::Ok(Self {
                first: first.raw,
                poll,
                is_intricate: AtomicBool::new(false),
                group: Arc::new(Group {
                    poll,
                    turn: AtomicUsize::new(0),
                    desk: SpinLock::new(Desk::default()),
                    is_tapped: AtomicBool::new(false),
                    first,
                    armed: Mutex::new(None),
                    channel,
                }),
            })
        };
        create().map_err(Error::lacking(DAT_RESOURCE_TEVD, "create a completion queue"))
    }

    /// A work queue deeper than any completion queue gets a largest one to itself. That suffices for
    /// a consumer that asks for such a depth, which it does in order to signal rarely.
    pub fn reserve(&self, entries: u32) -> Result<Reservation> {
        let group = &self.group;
        let entries = entries.min(group.channel.largest());
        let armed = group.armed.lock();
        let roomy = group.queues().find(|queue| queue.room() >= entries);
        let last = group.queues().last().unwrap_or(&group.first);
        let queue = match roomy.or_else(|| last.grow(&group.channel, entries).then_some(last)) {
            Some(queue) => queue,
            None => {
                let so_far = group.queues().map(Queue::capacity).fold(0, u32::saturating_add);
                let size = so_far.clamp(entries, group.channel.largest());
                let new = Queue::new(&group.channel, size)
                    .map_err(Error::lacking(DAT_RESOURCE_TEVD, "create a completion queue"))?;
                armed.inspect(|&solicited_only| new.arm(solicited_only));
                let new = last.next.get_or_init(|| Box::new(new));
                self.is_intricate.store(true, Release);
                new
            }
        };
        queue.reserved.fetch_add(entries, Relaxed);
        Ok(Reservation { queue: queue.raw, entries: entries.into(), group: group.clone() })
    }

    pub fn holds(&self, reservation: &Reservation) -> bool {
        Arc::ptr_eq(&self.group, &reservation.group)
    }

    /// Comes while a channel is made. The caller's own lock then orders it before any poll that
    /// could meet the channel's work.
    pub fn tap(&self) -> Tap {
        self.group.is_tapped.store(true, Release);
        self.is_intricate.store(true, Release);
        Tap(self.group.clone())
    }

    #[cold]
    fn poll_intricate(&self, batch: &mut [ibv_wc]) -> usize {
        match self.group.is_tapped.load(Acquire) {
            false => self.group.poll_all(batch),
            true => self.group.desk.lock().serve(batch, |batch| self.group.poll_all(batch)),
        }
    }
}

impl Tap {
    pub fn enrol(&self, tag: Tag, editor: Arc<dyn Editor>) {
        self.0.desk.lock().enrol(tag, Arc::downgrade(&editor));
    }

    /// `None` ends the counting.
    pub fn count(&self, queue_pair: u32, counter: Option<Counter>) {
        self.0.desk.lock().count(queue_pair, counter);
    }

    /// Has all that the device has completed edited, and queues `after` behind it.
    pub fn drain(&self, after: impl IntoIterator<Item = ibv_wc>) {
        let mut desk = self.0.desk.lock();
        desk.drain(|batch| self.0.poll_all(batch));
        after.into_iter().for_each(|entry| desk.append(entry));
    }
}

impl transport::Completions for Completions {
    type Entry = ibv_wc;
    type Sleep = Sleep;

    #[inline(always)]
    fn poll(&self, batch: &mut [ibv_wc]) -> usize {
        match self.is_intricate.load(Acquire) {
            false => {
                poll_one(self.poll, self.first, batch).unwrap_or_else(|| self.group.complain())
            }
            true => self.poll_intricate(batch),
        }
    }

    fn arm(&self, solicited_only: bool, _: Sleeper) -> bool {
        // Soft-iWARP counts no receive as solicited, so such a sleeper would never wake.
        let solicited_only = solicited_only && !self.group.channel.device.is_soft_iwarp;
        let mut armed = self.group.armed.lock();
        *armed = Some(solicited_only);
        // Some drivers arm by a write(2) to the kernel.
        without_cancellation(|| self.group.queues().for_each(|queue| queue.arm(solicited_only)));
        true
    }

    fn begin_sleep(self: Arc<Self>) -> Sleep {
        Sleep { completions: self, is_notified: false, notifier: Notifier::Working }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.group.channel.descriptor()
    }

    fn acknowledge(&self) -> Notifier {
        loop {
            if let Err(notifier) = self.group.take_event() {
                return notifier;
            }
        }
    }
}

pub struct Sleep {
    completions: Arc<Completions>,
    is_notified: bool,
    notifier: Notifier,
}

impl transport::Sleep for Sleep {
    fn is_notified(&mut self) -> bool {
        self.is_notified
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        let channel = self.completions.group.channel.descriptor();
        [(self.notifier == Notifier::Working).then_some(channel), None]
    }

    fn wake(&mut self, [is_readable, _]: [bool; 2]) {
        if is_readable {
            self.notifier = self.completions.group.take_event().err().unwrap_or(Notifier::Working);
            self.is_notified = self.notifier == Notifier::Working;
        }
    }
}

/// `queue` belongs to a group that the caller holds.
#[inline(always)]
fn poll_one(poll: Poll, queue: Raw<ibv_cq>, batch: &mut [ibv_wc]) -> Option<usize> {
    // SAFETY: the group keeps the queue alive, and the batch has room for as many as we ask.
    unsafe { poll(queue.get(), batch.len() as c_int, batch.as_mut_ptr()) }.try_into().ok()
}

impl Group {
    fn queues(&self) -> impl Iterator<Item = &Queue> {
        iter::successors(Some(&self.first), |queue| queue.next.get().map(Box::as_ref))
    }

    fn queue(&self, raw: *mut ibv_cq) -> Option<&Queue> {
        self.queues().find(|queue| queue.raw.get() == raw)
    }

    #[inline]
    fn poll_all(&self, batch: &mut [ibv_wc]) -> usize {
        match self.first.next.get() {
            None => poll_one(self.poll, self.first.raw, batch).unwrap_or_else(|| self.complain()),
            Some(_) => self.poll_in_turn(batch),
        }
    }

    fn poll_in_turn(&self, batch: &mut [ibv_wc]) -> usize {
        let turn = self.turn.load(Relaxed);
        let order = self.queues().enumerate().skip(turn);
        let mut filled = 0;
        for (index, queue) in order.chain(self.queues().enumerate().take(turn)) {
            filled += poll_one(self.poll, queue.raw, &mut batch[filled..])
                .unwrap_or_else(|| self.complain());
            if filled == batch.len() {
                self.turn.store(index + 1, Relaxed);
                break;
            }
        }
        filled
    }

    #[cold]
    fn complain(&self) -> usize {
        warn_once(format!("a completion queue of {} cannot be polled", self.channel.device.name));
        0
    }

    /// If there is no event, says whether the channel still works.
    fn take_event(&self) -> Result<(), Notifier> {
        let (mut raw, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and does not block.
        let get = || unsafe { ibv_get_cq_event(self.channel.raw.get(), &mut raw, &mut context) };
        verbs_result(without_cancellation(get)).map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => Notifier::Working,
            _ => Notifier::Failed,
        })?;
        if let Some(queue) = self.queue(raw)
            && queue.unacknowledged.fetch_add(1, Relaxed) + 1 >= EVENTS_PER_ACKNOWLEDGEMENT
        {
            queue.acknowledge_events();
        }
        Ok(())
    }
}

impl Queue {
    fn new(channel: &Channel, entries: u32) -> io::Result<Self> {
        let (context, entries) = (channel.device.context.get(), entries.max(1).cast_signed());
        // SAFETY: the context and the channel are alive, and the channel outlives its queues.
        let raw = unsafe { ibv_create_cq(context, entries, ptr::null_mut(), channel.raw.get(), 0) };
        Ok(Self {
            raw: Raw::new(raw)?,
            reserved: 0.into(),
            unacknowledged: 0.into(),
            next: OnceLock::new(),
        })
    }

    /// As granted. The caller holds the group's lock, as does whoever resizes.
    fn capacity(&self) -> u32 {
        // SAFETY: the queue is alive.
        unsafe { (*self.raw.get()).cqe }.cast_unsigned()
    }

    fn room(&self) -> u32 {
        self.capacity().saturating_sub(self.reserved.load(Relaxed))
    }

    /// Tries to make room for `entries` more.
    fn grow(&self, channel: &Channel, entries: u32) -> bool {
        let needed = self.reserved.load(Relaxed).saturating_add(entries);
        if self.room() < entries && needed <= channel.largest() {
            let size = self.capacity().saturating_mul(2).clamp(needed, channel.largest());
            // SAFETY: the queue is alive, and the verb may run beside a poll. Failure changes nothing.
            unsafe { ibv_resize_cq(self.raw.get(), size.cast_signed()) };
        }
        self.room() >= entries
    }

    fn arm(&self, solicited_only: bool) {
        // SAFETY: the queue is alive. This fails only when the device is gone, which has its own event.
        unsafe { ibv_req_notify_cq(self.raw.get(), solicited_only.into()) };
    }

    fn acknowledge_events(&self) {
        // SAFETY: the queue is alive, and has had this many events.
        unsafe { ibv_ack_cq_events(self.raw.get(), self.unacknowledged.swap(0, Relaxed)) };
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Destroying waits until every event has been acknowledged.
        self.acknowledge_events();
        // SAFETY: each queue pair holds its reservations, and those hold the group.
        destroy("a completion queue", || unsafe { ibv_destroy_cq(self.raw.get()) });
    }
}

impl Channel {
    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.raw.get()).fd) }
    }

    fn largest(&self) -> u32 {
        self.device.stated.max_cqe.cast_unsigned()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the group has dropped its queues.
        destroy("a completion channel", || unsafe { ibv_destroy_comp_channel(self.raw.get()) });
    }
}

impl Reservation {
    /// For a work queue that grows. Says whether its completion queue has, or could make, the room.
    pub fn extend_to(&self, entries: u32) -> bool {
        let _giving_room = self.group.armed.lock();
        let more = entries.saturating_sub(self.entries.load(Relaxed));
        let queue = self.group.queue(self.queue.get());
        let grown = queue.filter(|queue| queue.grow(&self.group.channel, more));
        grown
            .inspect(|queue| {
                queue.reserved.fetch_add(more, Relaxed);
                self.entries.fetch_add(more, Relaxed);
            })
            .is_some()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let queue = self.group.queue(self.queue.get());
        queue.inspect(|queue| _ = queue.reserved.fetch_sub(*self.entries.get_mut(), Relaxed));
    }
}
