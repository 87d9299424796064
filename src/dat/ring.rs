//! The record of one work queue's unfinished operations.
//!
//! One poster advances `head`; whoever holds the EVD's lock advances `tail`. Operations are numbered
//! in order, and a work request's id is the ring's tag with that number, never a pointer.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use dat_sys::*;
use rustix_futex_sync::Mutex;

use super::{ep::Ep, object::Object, rmr::Binding};
use crate::{
    error::{Error, Result, ensure},
    handle::Handle,
    sync::atomic::{
        AtomicU32, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    transport::{Flags, Transport},
};

/// The operation of a request of our own, which yields no event.
pub const HIDDEN: DAT_DTOS = 0xffff;

/// What the event of an operation needs.
#[derive(Clone, Copy)]
pub struct Posted {
    pub cookie: u64,
    pub length: u32,
    pub operation: DAT_DTOS,
    pub flags: Flags,
}

/// The transport orders a slot's stores before the loads of whoever polls its completion.
#[derive(Default)]
struct Slot {
    cookie: AtomicU64,
    /// Means nothing for a receive.
    length: AtomicU32,
    /// The operation in the high half, and the flags in the low.
    kind: AtomicU32,
}

const OPERATION_SHIFT: u32 = 16;

/// A bind in flight. It has no window if it unbinds.
pub struct PendingBind<T: Transport> {
    pub rmr: Handle,
    pub window: Option<Arc<Binding<T>>>,
}

pub struct Ring<T: Transport> {
    /// The high half of every id; the low half is zero.
    pub tag: u64,
    pub ep: Handle,
    pub owner: Weak<Ep<T>>,
    /// One for each bind among the slots, oldest first.
    pub binds: Mutex<VecDeque<PendingBind<T>>>,
    reports_suppressed: bool,
    pub depth: u32,
    head: AtomicU32,
    tail: AtomicU32,
    /// `mask + 1` of them, with room for a request of our own beyond `depth`.
    slots: Box<[Slot]>,
    mask: u32,
}

impl<T: Transport> Ring<T> {
    /// `has_hidden`: requests of our own are to be recorded too.
    pub fn new(tag: u64, depth: u32, has_hidden: bool, ep: &Ep<T>) -> Result<Self> {
        let size = (depth + u32::from(has_hidden)).next_power_of_two();
        let mut slots = Vec::new();
        slots.try_reserve_exact(size as usize)?;
        slots.resize_with(size as usize, Slot::default);
        Ok(Self {
            tag,
            ep: ep.core().handle,
            owner: ep.weak(),
            reports_suppressed: ep.core().ia.features.reports_suppressed,
            binds: Mutex::default(),
            depth,
            head: AtomicU32::new(0),
            tail: AtomicU32::new(0),
            slots: slots.into(),
            mask: size - 1,
        })
    }

    /// Records an operation, and gives the id under which to hand it to the transport.
    #[inline(always)]
    pub fn record(&self, posted: Posted) -> Result<u64> {
        let head = self.head.load(Relaxed);
        let room = self.depth + u32::from(posted.operation == HIDDEN);
        let unfinished = head.wrapping_sub(self.tail.load(Acquire));
        ensure(unfinished < room, Error::resources(DAT_RESOURCE_TEP))?;
        let slot = self.slot(head);
        slot.cookie.store(posted.cookie, Relaxed);
        if posted.operation != DAT_DTO_RECEIVE {
            slot.length.store(posted.length, Relaxed);
        }
        slot.kind.store(posted.operation << OPERATION_SHIFT | posted.flags.0, Relaxed);
        self.head.store(head.wrapping_add(1), Release);
        Ok(self.tag | u64::from(head))
    }

    /// Forgets the newest operation, which the transport has refused.
    pub fn retract(&self) {
        self.head.store(self.head.load(Relaxed).wrapping_sub(1), Release);
    }

    /// The cookie, length and operation of a signalled send, RDMA write, RDMA read or receive.
    #[inline(always)]
    pub fn get_plain(&self, number: u32) -> Option<(u64, u32, DAT_DTOS)> {
        // Those four operations are numbered 0 to 3.
        const OTHER: u32 =
            (0xffff - DAT_DTO_RECEIVE) << OPERATION_SHIFT | DAT_COMPLETION_SUPPRESS_FLAG;
        let slot = self.slot(number);
        let kind = slot.kind.load(Relaxed);
        let plain =
            || (slot.cookie.load(Relaxed), slot.length.load(Relaxed), kind >> OPERATION_SHIFT);
        (kind & OTHER == 0).then(plain)
    }

    pub fn get(&self, number: u32) -> Posted {
        let Slot { cookie, length, kind } = self.slot(number);
        let (cookie, length, kind) =
            (cookie.load(Relaxed), length.load(Relaxed), kind.load(Relaxed));
        Posted { cookie, length, operation: kind >> OPERATION_SHIFT, flags: Flags(kind & 0xffff) }
    }

    /// Whether the transport reports this operation's success. It does for every bind, whatever the
    /// consumer asked, because a window is held until then.
    pub fn is_reported(&self, number: u32) -> bool {
        let Posted { operation, flags, .. } = self.get(number);
        self.reports_suppressed
            || flags.signalled()
            || matches!(operation, DAT_DTO_RECEIVE | DAT_DTO_BIND_MW)
    }

    /// Frees the slot of this operation and of all before it.
    #[inline(always)]
    pub fn finish(&self, number: u32) {
        self.tail.store(number.wrapping_add(1), Release);
    }

    pub fn oldest(&self) -> u32 {
        self.tail.load(Relaxed)
    }

    pub fn holds(&self, number: u32) -> bool {
        number.wrapping_sub(self.oldest()) < self.outstanding()
    }

    /// `tail` is read first, so it cannot have passed `head`.
    pub fn outstanding(&self) -> u32 {
        let tail = self.tail.load(Acquire);
        self.head.load(Acquire).wrapping_sub(tail)
    }

    pub fn is_full(&self) -> bool {
        self.outstanding() >= self.depth
    }

    /// Whether the newest unfinished operation would finish unnoticed.
    pub fn ends_silently(&self) -> bool {
        self.outstanding() > 0 && !self.is_reported(self.head.load(Relaxed).wrapping_sub(1))
    }

    #[inline(always)]
    fn slot(&self, number: u32) -> &Slot {
        // SAFETY: there are `mask + 1` slots.
        unsafe { self.slots.get_unchecked((number & self.mask) as usize) }
    }
}
