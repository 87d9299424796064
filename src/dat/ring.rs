//! The record of one work queue's outstanding operations.
//!
//! One poster advances `head`, and whoever holds the EVD's lock advances `tail`. Operations are
//! numbered in order. A work request's id is the ring's prefix with that number, never a pointer, so
//! a late or repeated completion can be recognised.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use enum_map::Enum;
use rustix_futex_sync::Mutex;

use super::{ep::Ep, event::Opcode, object::Object, rmr::Binding};
use crate::{
    error::{Error, Resource, Result, ensure},
    handle::Handle,
    sync::atomic::{
        AtomicU32, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    transport::{CompletionFlags, Remote, Transport},
};

/// What must be remembered of an operation for its event.
#[derive(Clone, Copy)]
pub struct PostedWork {
    pub cookie: u64,
    /// Not kept for a receive, whose length comes with its completion.
    pub length: u32,
    pub opcode: Opcode,
    pub flags: CompletionFlags,
}

impl PostedWork {
    pub fn receive(cookie: u64, flags: CompletionFlags) -> Self {
        Self { cookie, length: 0, opcode: Opcode::Receive, flags }
    }
}

/// A [`PostedWork`]. The transport orders the poster's stores before the loads of whoever polls the
/// completion.
#[derive(Default)]
struct RingSlot {
    cookie: AtomicU64,
    length: AtomicU32,
    /// The opcode is in the high half.
    opcode_and_flags: AtomicU32,
    /// A [`Remote`], kept only for the log of a failure.
    remote_address: AtomicU64,
    remote_key: AtomicU32,
}

const OPCODE_SHIFT: u32 = 16;
const FLAGS_MASK: u32 = (1 << OPCODE_SHIFT) - 1;

/// A bind that has been posted and has not completed.
pub struct PendingBind<T: Transport> {
    pub rmr: Handle,
    /// `None` for an unbind.
    pub binding: Option<Arc<Binding<T>>>,
}

pub struct WorkRing<T: Transport> {
    /// The high half of every id. The low half is zero.
    pub id_prefix: u64,
    pub ep_handle: Handle,
    pub ep: Weak<Ep<T>>,
    /// One for each bind among the slots, oldest first.
    pub binds: Mutex<VecDeque<PendingBind<T>>>,
    pub is_datagram: bool,
    reports_suppressed: bool,
    /// How many of the consumer's operations may be outstanding.
    pub depth: u32,
    head: AtomicU32,
    tail: AtomicU32,
    /// There are `mask + 1`.
    slots: Box<[RingSlot]>,
    mask: u32,
}

/// Which of an endpoint's two queues a ring records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueueKind {
    /// Its ring has room for an [`Opcode::Nop`] beyond the depth.
    Requests,
    Receives,
}

impl<T: Transport> WorkRing<T> {
    pub fn new(id_prefix: u64, kind: QueueKind, depth: u32, ep: &Ep<T>) -> Result<Self> {
        let size = (depth + u32::from(kind == QueueKind::Requests)).next_power_of_two();
        let mut slots = Vec::new();
        slots.try_reserve_exact(size as usize)?;
        slots.resize_with(size as usize, RingSlot::default);
        Ok(Self {
            id_prefix,
            ep_handle: ep.handle(),
            ep: ep.weak(),
            is_datagram: ep.is_datagram(),
            reports_suppressed: ep.header().ia.features.reports_suppressed,
            binds: Mutex::default(),
            depth,
            head: AtomicU32::new(0),
            tail: AtomicU32::new(0),
            slots: slots.into(),
            mask: size - 1,
        })
    }

    /// Records an operation, and gives the id under which to post it.
    #[inline(always)]
    pub fn record(&self, work: PostedWork, remote: Option<Remote>) -> Result<u64> {
        let head = self.head.load(Relaxed);
        let room = self.depth + u32::from(work.opcode == Opcode::Nop);
        let end = self.tail.load(Acquire).wrapping_add(room);
        ensure(head.wrapping_sub(end).cast_signed() < 0, Error::out_of(Resource::Qp))?;
        let slot = self.slot(head);
        slot.cookie.store(work.cookie, Relaxed);
        if work.opcode != Opcode::Receive {
            slot.length.store(work.length, Relaxed);
        }
        if let Some(Remote { address, key }) = remote {
            slot.remote_address.store(address, Relaxed);
            slot.remote_key.store(key, Relaxed);
        }
        // On x86 the sum takes one instruction, and `|` would take two.
        slot.opcode_and_flags.store(((work.opcode as u32) << OPCODE_SHIFT) + work.flags.0, Relaxed);
        self.head.store(head.wrapping_add(1), Release);
        Ok(self.id_prefix | u64::from(head))
    }

    /// The place in the peer's memory that an operation names, if it names one.
    pub fn remote(&self, number: u32) -> Option<Remote> {
        use Opcode::*;
        let has_one = matches!(
            self.get(number).opcode,
            Write | WriteImmediate | Read | FetchAdd | CompareSwap
        );
        let RingSlot { remote_address, remote_key, .. } = self.slot(number);
        has_one.then(|| Remote {
            address: remote_address.load(Relaxed),
            key: remote_key.load(Relaxed),
        })
    }

    /// Forgets the newest operation, which the transport has refused.
    pub fn retract(&self) {
        self.head.store(self.head.load(Relaxed).wrapping_sub(1), Release);
    }

    /// Like [`Self::get`], but only for a send, RDMA write, RDMA read or receive that is not
    /// suppressed. It cannot panic.
    #[inline(always)]
    pub fn get_plain(&self, number: u32) -> Option<PostedWork> {
        const PLAIN: u32 =
            (Opcode::Receive as u32) << OPCODE_SHIFT | FLAGS_MASK & !CompletionFlags::SUPPRESS.0;
        let slot = self.slot(number);
        let packed = slot.opcode_and_flags.load(Relaxed);
        if packed & !PLAIN == 0 { Some(slot.unpack(packed & PLAIN)) } else { None }
    }

    /// Like [`Self::get`], but only for an operation that is `opcode` and is not suppressed.
    #[inline(always)]
    pub fn get_if(&self, number: u32, opcode: Opcode) -> Option<PostedWork> {
        const IGNORED: u32 = FLAGS_MASK & !CompletionFlags::SUPPRESS.0;
        let (slot, wanted) = (self.slot(number), (opcode as u32) << OPCODE_SHIFT);
        (slot.opcode_and_flags.load(Relaxed) & !IGNORED == wanted).then(|| slot.unpack(wanted))
    }

    pub fn get(&self, number: u32) -> PostedWork {
        let slot = self.slot(number);
        slot.unpack(slot.opcode_and_flags.load(Relaxed))
    }

    /// Whether the transport gives a completion for this operation's success. It does for every
    /// bind, whatever the consumer asked, because the window is held until then.
    pub fn is_signalled(&self, number: u32) -> bool {
        let PostedWork { opcode, flags, .. } = self.get(number);
        self.reports_suppressed
            || flags.signalled()
            || matches!(opcode, Opcode::Receive | Opcode::Bind)
    }

    /// Frees the slot of this operation and of all before it.
    #[inline(always)]
    pub fn finish(&self, number: u32) {
        self.tail.store(number.wrapping_add(1), Release);
    }

    /// The number of the oldest outstanding operation.
    pub fn oldest(&self) -> u32 {
        self.tail.load(Relaxed)
    }

    pub fn is_outstanding(&self, number: u32) -> bool {
        number.wrapping_sub(self.oldest()) < self.outstanding()
    }

    pub fn outstanding(&self) -> u32 {
        // `tail` is read first, so that it cannot have passed the `head` that we read.
        let tail = self.tail.load(Acquire);
        self.head.load(Acquire).wrapping_sub(tail)
    }

    pub fn is_full(&self) -> bool {
        self.outstanding() >= self.depth
    }

    /// Whether the newest outstanding operation would succeed without a completion.
    pub fn newest_is_unsignalled(&self) -> bool {
        self.outstanding() > 0 && !self.is_signalled(self.head.load(Relaxed).wrapping_sub(1))
    }

    #[inline(always)]
    fn slot(&self, number: u32) -> &RingSlot {
        // SAFETY: there are `mask + 1` slots.
        unsafe { self.slots.get_unchecked((number & self.mask) as usize) }
    }
}

impl RingSlot {
    #[inline(always)]
    fn unpack(&self, opcode_and_flags: u32) -> PostedWork {
        PostedWork {
            cookie: self.cookie.load(Relaxed),
            length: self.length.load(Relaxed),
            opcode: Opcode::from_usize((opcode_and_flags >> OPCODE_SHIFT) as usize),
            flags: CompletionFlags(opcode_and_flags & FLAGS_MASK),
        }
    }
}
