//! The `ibv_cq` and the `ibv_comp_channel` that a group is made of.

use std::{
    io,
    os::fd::BorrowedFd,
    ptr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use rdma_sys::*;

use crate::{
    sys::occupy_standard_descriptors,
    transport::verbs::{Raw, destroy, device::Device, set_nonblocking},
};

/// Acknowledging takes a mutex, so it is done for many events at once.
const EVENTS_PER_ACKNOWLEDGEMENT: u32 = 1024;

/// One `ibv_cq` of a group. It is dropped before its channel.
pub struct RawCq {
    pub raw: Raw<ibv_cq>,
    /// See [`crate::transport::verbs::quirks::Quirks::doubles_cq_size`].
    asked: Option<u32>,
    /// The sum of the reservations in it.
    pub reserved: AtomicU32,
    /// Events that were taken from the channel and not yet acknowledged.
    unacknowledged: AtomicU32,
    pub next: OnceLock<Box<RawCq>>,
}

pub struct CompChannel {
    pub raw: Raw<ibv_comp_channel>,
    pub device: Arc<Device>,
}

impl RawCq {
    pub fn new(channel: &CompChannel, entries: u32) -> io::Result<Self> {
        let (context, entries) = (channel.device.context.raw(), entries.max(1).cast_signed());
        // SAFETY: the context and the channel are alive, and the channel outlives its queues.
        let raw = unsafe { ibv_create_cq(context, entries, ptr::null_mut(), channel.raw.get(), 0) };
        Ok(Self {
            raw: Raw::new(raw)?,
            asked: channel.device.quirks.doubles_cq_size.then_some(entries.cast_unsigned()),
            reserved: 0.into(),
            unacknowledged: 0.into(),
            next: OnceLock::new(),
        })
    }

    /// The number of entries that the device granted. The caller holds the group's `armed` lock,
    /// which keeps a resize out.
    pub fn capacity(&self) -> u32 {
        // SAFETY: the queue is alive.
        self.asked.unwrap_or(unsafe { (*self.raw.get()).cqe }.cast_unsigned())
    }

    pub fn room(&self) -> u32 {
        self.capacity().saturating_sub(self.reserved.load(Relaxed))
    }

    /// Resizes the CQ if it lacks room for `entries` more, and returns whether it now has that
    /// room.
    pub fn try_make_room(&self, channel: &CompChannel, entries: u32) -> bool {
        let needed = self.reserved.load(Relaxed).saturating_add(entries);
        let may_resize = !channel.device.quirks.refused_resize_destroys_cq;
        if may_resize && self.room() < entries && needed <= channel.max_cqe() {
            let size = self.capacity().saturating_mul(2).clamp(needed, channel.max_cqe());
            // SAFETY: the queue is alive, and the verb may run beside a poll. Failure changes nothing.
            unsafe { ibv_resize_cq(self.raw.get(), size.cast_signed()) };
        }
        self.room() >= entries
    }

    pub fn arm(&self, solicited_only: bool) {
        // SAFETY: the queue is alive. This fails only when the device is gone, which has its own event.
        unsafe { ibv_req_notify_cq(self.raw.get(), solicited_only.into()) };
    }

    /// Counts an event that has been taken from the channel.
    pub fn on_event(&self) {
        if self.unacknowledged.fetch_add(1, Relaxed) + 1 >= EVENTS_PER_ACKNOWLEDGEMENT {
            self.acknowledge_events();
        }
    }

    fn acknowledge_events(&self) {
        // SAFETY: the queue is alive, and has had this many events.
        unsafe { ibv_ack_cq_events(self.raw.get(), self.unacknowledged.swap(0, Relaxed)) };
    }
}

impl Drop for RawCq {
    fn drop(&mut self) {
        // Destroying waits until every event has been acknowledged.
        self.acknowledge_events();
        // SAFETY: each QP holds its reservations, and those hold the group.
        destroy("a completion queue", || unsafe { ibv_destroy_cq(self.raw.get()) });
    }
}

impl CompChannel {
    pub fn new(device: &Arc<Device>) -> io::Result<Self> {
        occupy_standard_descriptors();
        // SAFETY: the device keeps its context open.
        let raw = Raw::new(unsafe { ibv_create_comp_channel(device.context.raw()) })?;
        let channel = Self { raw, device: device.clone() };
        set_nonblocking(channel.descriptor())?;
        Ok(channel)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.raw.get()).fd) }
    }

    pub fn max_cqe(&self) -> u32 {
        self.device.attr.max_cqe.cast_unsigned()
    }
}

impl Drop for CompChannel {
    fn drop(&mut self) {
        // SAFETY: the group has dropped its queues.
        destroy("a completion channel", || unsafe { ibv_destroy_comp_channel(self.raw.get()) });
    }
}
