//! The interface adapter: one open transport, and the owner of every other object.
#![forbid(unsafe_code)]

use std::{
    any::Any,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use daplrs_stat::Adapter;
use enum_map::Enum;
use rustc_hash::FxHashMap;
use rustix_futex_sync::{MappedRwLockReadGuard, Mutex};

use super::{
    CloseMode,
    counters::{Counters, IaCounter},
    describe::Description,
    evd::{Evd, EvdFlags},
    event::{AsyncEvent, Event},
    keys::KeyOwners,
    object::{Header, InUse, Object, Releasable, tag},
};
use crate::{
    config::{Manager, Parameters, Tuning},
    error::{Conflict, Error, Result, Role, ensure},
    handle::{Handle, Kind, Table},
    logging::ADAPTER,
    stat::{Describe, LockWait, Publication},
    sys::{SockAddr, TimerThread},
    transport::{Address, Attributes, DeviceFault, EventHandler, Features, Limits, Transport},
};

/// The dat.conf entry that an IA was opened through. The first three fields are its key in the
/// registry.
pub struct ConfEntry {
    pub name: std::ffi::CString,
    pub version: (u32, u32),
    pub thread_safe: bool,
    pub table: Table,
}

impl ConfEntry {
    /// Whether it serves programs of DAT 1.2, which has no extensions and less private data.
    pub fn is_dat_1(&self) -> bool {
        self.version.0 == 1
    }
}

/// Where the IA's asynchronous events are to go.
pub enum AsyncEvd<T: Transport> {
    New {
        length: i32,
    },
    Shared(Arc<Evd<T>>),
    /// The consumer has one that this IA cannot reach.
    Elsewhere,
}

pub struct Ia<T: Transport> {
    pub handle: Handle,
    pub entry: &'static ConfEntry,
    pub counters: Counters<IaCounter>,
    /// The transport's limits and features, less what the entry and the variables take away.
    pub limits: Limits,
    pub features: Features,
    pub mtu: u32,
    pub manager: Manager,
    pub address: Address,
    /// The address in C's form, since consumers get a pointer to it.
    pub c_address: SockAddr,
    /// See [`Self::keep`].
    abi_data: Releasable<OnceLock<Box<dyn Any + Send + Sync>>>,
    pub(super) timer: TimerThread,
    pub(super) keys: KeyOwners,
    transport: Releasable<T>,
    /// By handle. `None` once the IA is closed.
    objects: Mutex<Option<FxHashMap<usize, Owned<T>>>>,
    async_evd: Releasable<OnceLock<InUse<Evd<T>>>>,
    /// It was opened with [`AsyncEvd::Elsewhere`].
    pub async_elsewhere: bool,
    discarding_evd: Mutex<Weak<Evd<T>>>,
    /// The EVDs that take completions, if [`Features::poll_writes_buffers`].
    polled_evds: Mutex<Vec<Weak<Evd<T>>>>,
    /// Held while an endpoint's last events are queued, so that two EVDs show one order of ends.
    pub(super) last_events: Mutex<()>,
    counting: AtomicBool,
    publication: Mutex<Option<Publication>>,
}

struct Owned<T: Transport> {
    kind: Kind,
    object: Arc<dyn Object<Transport = T>>,
    owner: Owner,
}

/// Who frees an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// A graceful close fails until the consumer has done so.
    Consumer,
    Provider,
}

/// The counters of how many objects of a kind were created, and how many freed.
fn life_counters(kind: Kind) -> Option<(IaCounter, IaCounter)> {
    use IaCounter::*;
    match kind {
        Kind::Psp => Some((PspCreate, PspFree)),
        Kind::Rsp => Some((RspCreate, RspFree)),
        Kind::Ep => Some((EpCreate, EpFree)),
        Kind::Rmr => Some((RmrCreate, RmrFree)),
        Kind::Srq => Some((SrqCreate, SrqFree)),
        Kind::Lmr => Some((LmrCreate, LmrFree)),
        Kind::Pz => Some((PzCreate, PzFree)),
        Kind::Evd => Some((EvdCreate, EvdFree)),
        Kind::Csp | Kind::Cr | Kind::Cno | Kind::Ia => None,
    }
}

const CLOSED: Error = Error::InvalidHandle(Role::Ia);

impl<T: Transport> Ia<T> {
    pub fn open(
        entry: &'static ConfEntry,
        parameters: &Parameters,
        async_evd: AsyncEvd<T>,
    ) -> Result<Arc<Self>> {
        let tuning = Tuning::from_environment(parameters.manager);
        let this = Arc::new(OnceLock::<Weak<Self>>::new());
        let reporter = this.clone();
        let handler = EventHandler::new(move |fault| {
            if let Some(ia) = reporter.get().and_then(Weak::upgrade) {
                ia.fail(fault);
            }
        });
        let transport = T::open(parameters, &tuning, handler)?;

        let attributes = transport.attributes();
        let (mut limits, mut features) = (attributes.limits, attributes.features);
        limits.depth = limits.depth.min(tuning.max_depth.unwrap_or(u32::MAX));
        let has_extensions = !parameters.hide_extensions && !entry.is_dat_1();
        features.immediates &= has_extensions;
        features.atomics &= has_extensions;
        features.datagrams &= has_extensions;
        if entry.is_dat_1() {
            limits.private_data = super::private_data::within_dat_1(limits.private_data);
        }
        let address = attributes.address;
        let mtu = attributes.mtu.min(tuning.max_mtu);
        log::debug!(target: ADAPTER, "{:?} is {} at {address}", entry.name, attributes.device);

        let ia = Handle::issue(entry.table, tag::<T>(Kind::Ia), |handle| {
            Arc::new(Self {
                handle,
                entry,
                counters: Counters::new(),
                limits,
                features,
                mtu,
                manager: parameters.manager,
                address,
                c_address: address.host_to_c(),
                abi_data: Releasable::new(OnceLock::new()),
                timer: TimerThread::default(),
                keys: KeyOwners::default(),
                transport: Releasable::new(transport),
                objects: Mutex::new(Some(FxHashMap::default())),
                async_evd: Releasable::new(OnceLock::new()),
                async_elsewhere: matches!(async_evd, AsyncEvd::Elsewhere),
                discarding_evd: Mutex::default(),
                polled_evds: Mutex::default(),
                last_events: Mutex::default(),
                counting: AtomicBool::new(false),
                publication: Mutex::default(),
            })
        })?;
        this.get_or_init(|| Arc::downgrade(&ia));
        ia.choose_async_evd(async_evd)
            .or_else(|error| ia.close(CloseMode::Abrupt).and(Err(error)))?;
        *ia.publication.lock() = Publication::new(Arc::<Self>::downgrade(&ia));
        Ok(ia)
    }

    fn choose_async_evd(self: &Arc<Self>, choice: AsyncEvd<T>) -> Result<()> {
        let evd = match choice {
            AsyncEvd::New { length: 0 } | AsyncEvd::Elsewhere => return Ok(()),
            AsyncEvd::New { length } => {
                let evd = Evd::create(self, length, None, EvdFlags::ASYNC)?;
                self.set_owner(evd.handle(), Owner::Provider);
                evd
            }
            AsyncEvd::Shared(evd) => {
                ensure(evd.takes(EvdFlags::ASYNC), Error::InvalidHandle(Role::AsyncEvd))?;
                evd
            }
        };
        let evd = InUse::new(evd)?;
        self.async_evd.get()?.get_or_init(|| evd);
        Ok(())
    }

    /// An abrupt close frees every object. A graceful one fails while the consumer has any.
    pub fn close(&self, mode: CloseMode) -> Result<()> {
        let objects = {
            let mut objects = self.objects.lock();
            let is_consumers = |owned: &Owned<T>| owned.owner == Owner::Consumer;
            let in_use = objects.iter().flat_map(FxHashMap::values).any(is_consumers);
            ensure(mode == CloseMode::Abrupt || !in_use, Error::InvalidState(Conflict::IaInUse))?;
            objects.take().ok_or(CLOSED)?
        };
        drop(self.publication.lock().take());
        self.handle.retire(|| ());
        self.async_evd.take();
        for kind in (0..Kind::LENGTH).map(Kind::from_usize) {
            let of_kind = objects.values().filter(|owned| owned.kind == kind);
            of_kind.for_each(|owned| owned.object.destroy());
        }
        objects.values().for_each(|owned| owned.object.await_callbacks());
        self.timer.stop();
        self.keys.clear();
        self.abi_data.take();
        self.transport.take();
        Ok(())
    }

    pub fn attributes(&self) -> Result<MappedRwLockReadGuard<'_, Attributes>> {
        Ok(MappedRwLockReadGuard::map(self.transport()?, T::attributes))
    }

    /// Keeps what `make` returns at the first call until the IA is closed, and lends it to `read`.
    /// This is for C structures that consumers keep pointers to. `V` is the same in every call.
    pub fn keep<V: Any + Send + Sync, R>(
        &self,
        make: impl FnOnce() -> V,
        read: impl FnOnce(&V) -> R,
    ) -> Result<R> {
        let kept = self.abi_data.get()?;
        kept.get_or_init(|| Box::new(make())).downcast_ref().map(read).ok_or(Error::Internal)
    }

    /// Starts or stops the counters of endpoints and EVDs. While they run, the data path locks.
    pub fn set_counting(&self, counting: bool) {
        self.counting.store(counting, Relaxed);
        let objects: Vec<_> = {
            let objects = self.objects.lock();
            objects.iter().flat_map(FxHashMap::values).map(|owned| owned.object.clone()).collect()
        };
        objects.iter().for_each(|object| object.update_counting());
    }

    pub(super) fn is_counting(&self) -> bool {
        self.counting.load(Relaxed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.objects.lock().is_none()
    }

    pub(super) fn transport(&self) -> Result<MappedRwLockReadGuard<'_, T>> {
        self.transport.get().map_err(|_| CLOSED)
    }

    /// Gives a new object its handle, and owns it until it is freed.
    pub(super) fn create_object<O: Object<Transport = T>>(
        self: &Arc<Self>,
        kind: Kind,
        make: impl FnOnce(Header<T>, Weak<O>) -> O,
    ) -> Result<Arc<O>> {
        let mut objects = self.objects.lock();
        let objects = objects.as_mut().ok_or(CLOSED)?;
        objects.try_reserve(1)?;
        let object = Handle::issue(self.entry.table, tag::<T>(kind), |handle| {
            Arc::new_cyclic(|this| make(Header::new(handle, self.clone()), this.clone()))
        })?;
        let owner = if kind == Kind::Cr { Owner::Provider } else { Owner::Consumer };
        let owned = Owned { kind, object: object.clone(), owner };
        objects.insert(object.handle().id(), owned);
        if let Some((created, _)) = life_counters(kind) {
            self.counters.add(created, 1);
        }
        Ok(object)
    }

    pub(super) fn remove_object(&self, handle: Handle) {
        let owned = self.objects.lock().as_mut().and_then(|objects| objects.remove(&handle.id()));
        if let Some((_, freed)) = owned.and_then(|owned| life_counters(owned.kind)) {
            self.counters.add(freed, 1);
        }
    }

    /// The first object of this kind that `wanted` accepts.
    pub(super) fn find<O: Object>(&self, wanted: impl Fn(&O) -> bool) -> Option<Arc<O>> {
        let objects = self.objects.lock();
        let all = objects.iter().flat_map(FxHashMap::values);
        all.filter_map(|owned| owned.object.handle().object()).find(|object| wanted(object))
    }

    pub fn async_evd(&self) -> Option<Arc<Evd<T>>> {
        self.async_evd.get().ok()?.get().map(|evd| Arc::clone(evd))
    }

    pub(super) fn add_polled_evd(&self, evd: &Arc<Evd<T>>) {
        if self.features.poll_writes_buffers {
            let mut evds = self.polled_evds.lock();
            evds.retain(|known| known.strong_count() > 0);
            evds.push(Arc::downgrade(evd));
        }
    }

    /// Polls the completions that have arrived, so that no later poll writes a message of theirs to
    /// memory that the consumer has freed by then.
    pub(super) fn finish_writes_of_polls(&self) {
        let evds: Vec<_> = self.polled_evds.lock().iter().filter_map(Weak::upgrade).collect();
        evds.iter().for_each(|evd| evd.drain_cq());
    }

    /// The EVD that stands in for a null one.
    pub(super) fn discarding_evd(self: &Arc<Self>) -> Result<Arc<Evd<T>>> {
        let mut kept = self.discarding_evd.lock();
        if let Some(evd) = kept.upgrade() {
            return Ok(evd);
        }
        let evd = Evd::create_discarding(self)?;
        self.set_owner(evd.handle(), Owner::Provider);
        *kept = Arc::downgrade(&evd);
        Ok(evd)
    }

    /// Queues an asynchronous event. That EVD never overflows: it takes whatever comes.
    pub(super) fn report(&self, kind: AsyncEvent, object: Handle) {
        self.counters.add(IaCounter::AsyncError, 1);
        if let Some(evd) = self.async_evd() {
            evd.deliver(Event::Async { kind, object });
        }
    }

    fn fail(&self, DeviceFault(why): DeviceFault) {
        log::error!("adapter {:?}: {why}", self.entry.name);
        self.report(AsyncEvent::IaCatastrophic, self.handle);
    }

    /// Says who must free an object. At first that is the consumer, for all but a CR.
    pub(super) fn set_owner(&self, handle: Handle, owner: Owner) {
        if let Some(owned) = self.objects.lock().as_mut().and_then(|all| all.get_mut(&handle.id()))
        {
            owned.owner = owner;
        }
    }
}

impl<T: Transport> Describe for Ia<T> {
    fn describe(&self, wait: &mut LockWait) -> Option<Adapter> {
        let adapter = self.attributes().ok().map(|attributes| Adapter {
            name: self.entry.name.to_string_lossy().into_owned(),
            device: attributes.device.clone(),
            fabric: attributes.fabric.name().into(),
            address: self.address.to_string(),
            ..Adapter::default()
        })?;
        let mut description = Description { adapter, wait };
        let owned = description.lock(self.handle, || self.objects.try_lock());
        let all = owned.iter().flat_map(|owned| owned.iter()).flat_map(FxHashMap::values);
        let mut objects: Vec<_> = all.map(|owned| owned.object.clone()).collect();
        drop(owned);
        objects.sort_by_key(|object| object.handle().id());
        objects.iter().for_each(|object| object.describe(&mut description));
        Some(description.adapter)
    }
}
