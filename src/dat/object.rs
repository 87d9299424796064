//! What every object of an IA shares: a handle, its users, and the way it ends.
#![forbid(unsafe_code)]

use std::{ops::Deref, sync::Arc};

use rustix_futex_sync::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};

use super::{describe::Description, ia::Ia};
use crate::{
    error::{Error, Result},
    handle::{Handle, Kind, RawHandle, Tag},
    sync::{
        Backoff,
        atomic::{
            AtomicUsize,
            Ordering::{AcqRel, Acquire, Release},
        },
    },
    transport::Transport,
};

const CLOSED: usize = 1 << (usize::BITS - 1);

/// The tag of the handles of one kind, on the adapters of one transport.
pub const fn tag<T: Transport>(kind: Kind) -> Tag {
    Tag::new(kind, T::KIND as u8)
}

/// The part that every object has.
pub struct Header<T: Transport> {
    pub handle: Handle,
    pub ia: Arc<Ia<T>>,
    /// The number of [`InUse`] references, and the `CLOSED` bit.
    users: AtomicUsize,
}

impl<T: Transport> Header<T> {
    pub fn new(handle: Handle, ia: Arc<Ia<T>>) -> Self {
        Self { handle, ia, users: AtomicUsize::new(0) }
    }

    pub fn users(&self) -> usize {
        self.users.load(Acquire) & !CLOSED
    }

    pub fn is_closed(&self) -> bool {
        self.users.load(Acquire) & CLOSED != 0
    }

    /// Fails with `foreign` unless the object belongs to `ia`.
    pub fn check_ia(&self, ia: &Arc<Ia<T>>, foreign: Error) -> Result<()> {
        if Arc::ptr_eq(&self.ia, ia) { Ok(()) } else { Err(foreign) }
    }
}

pub trait Object: Send + Sync + 'static {
    type Transport: Transport;

    fn header(&self) -> &Header<Self::Transport>;

    /// Gives back all that the object holds. Called once, after its handle has become invalid.
    /// What is left stays in the handle's slot for a while, so it must be small and inert.
    fn release(&self);

    /// Follows `release`, and returns once no other thread runs a function of the consumer's for the
    /// object. A close releases all its objects first, because such a function may wait on any.
    fn await_callbacks(&self) {}

    /// The IA's counters were started or stopped.
    fn update_counting(&self) {}

    /// Adds the object to what `dtest-rs stat` shows. It changes nothing, and takes each lock through
    /// [`Description::lock`].
    fn describe(&self, _: &mut Description<'_>) {}

    fn handle(&self) -> Handle {
        self.header().handle
    }

    fn raw(&self) -> RawHandle {
        self.handle().raw()
    }

    fn ia_handle(&self) -> Handle {
        self.header().ia.handle
    }

    /// Frees the object, or fails with `in_use` while another object uses it.
    fn free_unused(&self, in_use: Error) -> Result<()> {
        match self.header().users.compare_exchange(0, CLOSED, AcqRel, Acquire) {
            Ok(_) => {
                finish(self);
                Ok(())
            }
            Err(users) if users & CLOSED != 0 => Err(Error::FREED),
            Err(_) => Err(in_use),
        }
    }

    /// Frees the object even if another uses it.
    fn destroy(&self) {
        if self.header().users.fetch_or(CLOSED, AcqRel) & CLOSED == 0 {
            finish(self);
        }
    }
}

fn finish(object: &(impl Object + ?Sized)) {
    let Header { handle, ia, .. } = object.header();
    ia.remove_object(*handle);
    handle.retire(|| object.release());
}

/// A reference that keeps the consumer from freeing an object.
pub struct InUse<O: Object>(Arc<O>);

impl<O: Object> InUse<O> {
    pub fn new(object: Arc<O>) -> Result<Self> {
        let open = |users| (users & CLOSED == 0).then_some(users + 1);
        object.header().users.fetch_update(AcqRel, Acquire, open).map_err(|_| Error::FREED)?;
        Ok(Self(object))
    }
}

impl<O: Object> Deref for InUse<O> {
    type Target = Arc<O>;

    fn deref(&self) -> &Arc<O> {
        &self.0
    }
}

impl<O: Object> Drop for InUse<O> {
    fn drop(&mut self) {
        self.0.header().users.fetch_sub(1, Release);
    }
}

/// A resource that an object gives back at its release, once the calls that use it have returned.
pub struct Releasable<R>(RwLock<Option<R>>);

impl<R> Releasable<R> {
    pub fn new(resource: R) -> Self {
        Self(RwLock::new(Some(resource)))
    }

    pub fn get(&self) -> Result<MappedRwLockReadGuard<'_, R>> {
        RwLockReadGuard::try_map(self.0.read(), Option::as_ref).map_err(|_| Error::FREED)
    }

    /// Waits for the calls that use the resource, and hands it over to be dropped outside the lock.
    pub fn take(&self) -> Option<R> {
        // A writer that queued would hold up new readers, and one of those may hold what an earlier
        // reader waits for.
        let mut backoff = Backoff::default();
        loop {
            match self.0.try_write() {
                Some(mut resource) => return resource.take(),
                None => backoff.pause(),
            }
        }
    }
}
