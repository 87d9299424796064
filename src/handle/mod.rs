//! DAT handles: slots in a slab that is never unmapped.
//!
//! libdat2 reads a handle's first word, the provider table, before we see the call, so even a stale
//! handle must point at a table. A freed slot is reused late, and until then it keeps the closed
//! object, because consumers go on reading private data and addresses that point into it.

mod locks;
#[cfg(loom)]
mod models;

use std::{
    any::Any,
    collections::VecDeque,
    ffi::c_void,
    ptr,
    sync::{Arc, OnceLock},
};

use enum_map::Enum;
use libc::pthread_atfork;
pub use locks::{GateGuard, GateOf, SlotMutex, SlotMutexGuard, SlotSpinLock};
use rustix_futex_sync::Mutex;

use self::locks::Locks;
use crate::{
    error::{Error, Result, ensure},
    sync::{
        atomic::{
            AtomicPtr, AtomicU32, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
        global,
    },
    sys::{GlobalMutex, ensure_spare},
};

/// A slot is reused only after this many others have been freed.
const QUARANTINE: usize = 256;
const FIRST_CHUNK: usize = if cfg!(loom) { 8 } else { 512 };
/// The tag of a slot that names no object.
const VACANT: u32 = !0;

/// A handle as the consumer holds it.
pub type RawHandle = *mut c_void;

/// The kinds of object. Each comes before the kinds that it uses, so an IA frees them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enum)]
pub enum Kind {
    Psp,
    Rsp,
    Csp,
    Cr,
    Ep,
    Rmr,
    Srq,
    Lmr,
    Pz,
    Evd,
    Cno,
    Ia,
}

/// A kind of handle and a transport, which together decide the object's Rust type.
#[derive(Clone, Copy)]
pub struct Tag(u32);

impl Tag {
    pub const fn new(kind: Kind, transport: u8) -> Self {
        Self(kind as u32 | (transport as u32) << 16)
    }
}

/// Aligned so that threads that use different objects write to different cache lines.
#[repr(C, align(64))]
struct Slot {
    table: AtomicPtr<c_void>,
    tag: AtomicU32,
    /// What `owner` points at, for the data path, which counts no references.
    object: AtomicPtr<()>,
    locks: Locks,
    context: AtomicU64,
    owner: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

global! {
    /// The slab's slots. Each chunk is as large as all before it. They are read without a lock,
    /// because in a forked child a lock may be held for ever.
    static CHUNKS: [OnceLock<&'static [Slot]>; 32] = [const { OnceLock::new() }; 32];
}

fn chunks() -> impl Iterator<Item = &'static [Slot]> {
    CHUNKS.iter().map_while(|chunk| chunk.get().copied())
}

/// Runs in a forked child. Its sockets and queues are still the parent's, and its copies of our
/// locks may be held for ever, so no call may reach an object, and no slot that has had one is reused.
extern "C" fn invalidate_inherited() {
    for slot in chunks().flatten().filter(|slot| slot.table.load(Relaxed).addr() != 0) {
        slot.tag.store(VACANT, Relaxed);
        slot.locks.abandon_gates();
    }
    SLAB.lock().freed.clear();
}

/// Loom's objects cannot outlive the run of the model that made them.
#[cfg(loom)]
pub fn drop_closed_objects() {
    chunks().flatten().for_each(|slot| *slot.owner.lock() = None);
}

struct Slab {
    unused: &'static [Slot],
    freed: VecDeque<Handle>,
}

global! {
    static SLAB: GlobalMutex<Slab> = GlobalMutex::new(Slab { unused: &[], freed: VecDeque::new() });
}

/// The address of a provider table, which lives as long as the process.
#[derive(Clone, Copy)]
pub struct Table(usize);

impl Table {
    pub fn new<P>(table: &'static P) -> Self {
        Self(ptr::from_ref(table).expose_provenance())
    }

    pub fn as_ptr<P>(self) -> *mut P {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

#[derive(Clone, Copy)]
pub struct Handle(&'static Slot);

impl Handle {
    /// Makes an object that knows its own handle.
    pub fn issue<O: Any + Send + Sync>(
        table: Table,
        tag: Tag,
        make: impl FnOnce(Self) -> Arc<O>,
    ) -> Result<Arc<O>> {
        ensure_spare()?;
        let Self(slot) = SLAB.lock().take()?;
        let object = make(Self(slot));
        let _previous = slot.owner.lock().replace(object.clone());
        slot.table.store(table.as_ptr(), Relaxed);
        slot.object.store(Arc::as_ptr(&object).cast_mut().cast(), Relaxed);
        slot.context.store(0, Relaxed);
        slot.tag.store(tag.0, Release);
        Ok(object)
    }

    /// Makes the handle invalid, runs `release`, and then offers the slot for reuse. `release` closes
    /// each gate and takes each lock that the object has from this handle. Only the first call counts.
    pub fn retire(self, release: impl FnOnce()) {
        if self.0.tag.swap(VACANT, Release) != VACANT {
            release();
            SLAB.lock().freed.push_back(self);
        }
    }

    /// Checks any value that a consumer passes, without following it.
    pub fn find(raw: RawHandle) -> Option<Self> {
        let slot = chunks().find_map(|chunk| {
            let offset = raw.addr().checked_sub(chunk.as_ptr().addr())?;
            chunk.get(offset / size_of::<Slot>()).filter(|_| offset % size_of::<Slot>() == 0)
        })?;
        Some(Self(slot)).filter(|handle| handle.kind().is_some())
    }

    /// The object behind the handle, if it is an `O`.
    pub fn object<O: Any + Send + Sync>(self) -> Option<Arc<O>> {
        self.0.owner.lock().clone()?.downcast().ok()
    }

    pub fn kind(self) -> Option<Kind> {
        let tag = self.0.tag.load(Acquire);
        (tag != VACANT).then(|| Kind::from_usize(tag as usize & 0xffff))
    }

    /// The word that `dat_set_consumer_context` stores.
    pub fn context(self) -> &'static AtomicU64 {
        &self.0.context
    }

    #[inline(always)]
    pub fn raw(self) -> RawHandle {
        ptr::from_ref(self.0).cast_mut().cast()
    }

    pub fn raw_or_null(handle: Option<Self>) -> RawHandle {
        handle.map_or(ptr::null_mut(), Self::raw)
    }

    /// Names the handle in maps.
    pub fn id(self) -> usize {
        self.raw().addr()
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Slab {
    fn take(&mut self) -> Result<Handle> {
        if self.freed.len() > QUARANTINE
            && let Some(handle) = self.freed.pop_front()
        {
            return Ok(handle);
        }
        if self.unused.is_empty() {
            self.grow()?;
        }
        let (slot, rest) = self.unused.split_at(1);
        self.unused = rest;
        Ok(Handle(&slot[0]))
    }

    fn grow(&mut self) -> Result<()> {
        let total: usize = chunks().map(<[Slot]>::len).sum();
        let cell = CHUNKS.get(chunks().count()).ok_or(Error::OUT_OF_MEMORY)?;
        let count = total.max(FIRST_CHUNK);
        // Room for every slot, so that freeing a handle never allocates.
        self.freed.try_reserve(total + count - self.freed.len())?;
        let mut chunk = Vec::new();
        chunk.try_reserve_exact(count)?;
        chunk.resize_with(count, || Slot {
            table: AtomicPtr::default(),
            tag: AtomicU32::new(VACANT),
            locks: Locks::new(),
            object: AtomicPtr::default(),
            context: AtomicU64::default(),
            owner: Mutex::default(),
        });
        // SAFETY: the one lock that the handler takes is free in a child, and the library is never unloaded.
        let has_fork_handler =
            total > 0 || unsafe { pthread_atfork(None, None, Some(invalidate_inherited)) } == 0;
        ensure(has_fork_handler, Error::OUT_OF_MEMORY)?;
        self.unused = cell.get_or_init(|| chunk.leak());
        Ok(())
    }
}
