//! The interface adapter: one open transport, and the owner of every other object.
#![forbid(unsafe_code)]

mod query;

use std::sync::{
    Arc, OnceLock, Weak,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use dat_sys::*;
use rustc_hash::FxHashMap;
use rustix_futex_sync::{MappedRwLockReadGuard, Mutex};

use self::query::NamedAttributes;
use super::{
    counters::Counters,
    evd::Evd,
    event::{Event, Opaque},
    keys::Directory,
    object::{Core, Held, Object, Used, tag},
};
use crate::{
    config::{Parameters, Tuning},
    error::{Error, Result, ensure},
    handle::{Handle, Table},
    logging::ADAPTER,
    sys::{Clock, SockAddr},
    transport::{Fault, Features, Limits, Observer, Transport},
};

/// The dat.conf entry that an IA was opened through. libdat2 wants its key back at close.
pub struct Entry {
    pub name: std::ffi::CString,
    pub version: (u32, u32),
    pub thread_safe: bool,
    pub table: Table,
}

/// Where the IA's asynchronous events are to go.
pub enum AsyncEvd<T: Transport> {
    New {
        length: DAT_COUNT,
    },
    Shared(Arc<Evd<T>>),
    /// The consumer has one that this IA cannot reach.
    Elsewhere,
}

pub struct Ia<T: Transport> {
    pub handle: Handle,
    pub entry: &'static Entry,
    pub counters: Counters<{ DCNT_IA_ALL_COUNTERS as usize }>,
    /// The transport's, less what the administrator has taken away.
    pub(super) limits: Limits,
    pub(super) features: Features,
    pub(super) address: std::net::SocketAddr,
    /// Consumers get pointers to these two.
    pub(super) c_address: SockAddr,
    named: Held<NamedAttributes>,
    pub(super) clock: Clock,
    pub(super) keys: Directory,
    transport: Held<T>,
    /// By handle. `None` once the IA is closed.
    objects: Mutex<Option<FxHashMap<usize, Owned<T>>>>,
    async_evd: Held<OnceLock<Used<Evd<T>>>>,
    async_elsewhere: bool,
    discarding_evd: Mutex<Weak<Evd<T>>>,
    /// Held while an endpoint's last events are queued, so that two EVDs show one order of ends.
    pub(super) ending: Mutex<()>,
    counting: AtomicBool,
}

struct Owned<T: Transport> {
    kind: DAT_HANDLE_TYPE,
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

/// Kinds of object, users before what they use, with the counters of their making and freeing.
const KINDS: [(DAT_HANDLE_TYPE, Option<[DAT_IA_COUNTERS; 2]>); 11] = [
    (DAT_HANDLE_TYPE_PSP, Some([DCNT_IA_PSP_CREATE, DCNT_IA_PSP_FREE])),
    (DAT_HANDLE_TYPE_RSP, Some([DCNT_IA_RSP_CREATE, DCNT_IA_RSP_FREE])),
    (DAT_HANDLE_TYPE_CSP, None),
    (DAT_HANDLE_TYPE_CR, None),
    (DAT_HANDLE_TYPE_EP, Some([DCNT_IA_EP_CREATE, DCNT_IA_EP_FREE])),
    (DAT_HANDLE_TYPE_RMR, Some([DCNT_IA_RMR_CREATE, DCNT_IA_RMR_FREE])),
    (DAT_HANDLE_TYPE_SRQ, Some([DCNT_IA_SRQ_CREATE, DCNT_IA_SRQ_FREE])),
    (DAT_HANDLE_TYPE_LMR, Some([DCNT_IA_LMR_CREATE, DCNT_IA_LMR_FREE])),
    (DAT_HANDLE_TYPE_PZ, Some([DCNT_IA_PZ_CREATE, DCNT_IA_PZ_FREE])),
    (DAT_HANDLE_TYPE_EVD, Some([DCNT_IA_EVD_CREATE, DCNT_IA_EVD_FREE])),
    (DAT_HANDLE_TYPE_CNO, None),
];

const CLOSED: Error = Error::handle(DAT_INVALID_HANDLE_IA);

impl<T: Transport> Ia<T> {
    pub fn open(
        entry: &'static Entry,
        parameters: &Parameters,
        async_evd: AsyncEvd<T>,
    ) -> Result<Arc<Self>> {
        let tuning = Tuning::from_environment();
        let this = Arc::new(OnceLock::<Weak<Self>>::new());
        let observed = this.clone();
        let observer = Observer::new(move |fault| {
            observed.get().and_then(Weak::upgrade).inspect(|ia| ia.fail(fault));
        });
        let transport = T::open(parameters, &tuning, observer)?;

        let attributes = transport.attributes();
        let (mut limits, mut features) = (attributes.limits, attributes.features);
        limits.depth = limits.depth.min(tuning.max_depth.unwrap_or(u32::MAX));
        features.immediates &= !parameters.hide_extensions;
        features.atomics &= !parameters.hide_extensions;
        let address = attributes.address;
        let named = NamedAttributes::new(T::KIND, attributes, features, &tuning);
        log::debug!(target: ADAPTER, "{:?} is {} at {}", entry.name, attributes.device, address.ip());

        let ia = Handle::issue(entry.table, tag::<T>(DAT_HANDLE_TYPE_IA), |handle| {
            Arc::new(Self {
                handle,
                entry,
                counters: Counters::default(),
                limits,
                features,
                address,
                c_address: SockAddr::host_of(address),
                named: Held::new(named),
                clock: Clock::default(),
                keys: Directory::default(),
                transport: Held::new(transport),
                objects: Mutex::new(Some(FxHashMap::default())),
                async_evd: Held::new(OnceLock::new()),
                async_elsewhere: matches!(async_evd, AsyncEvd::Elsewhere),
                discarding_evd: Mutex::default(),
                ending: Mutex::default(),
                counting: AtomicBool::new(false),
            })
        })?;
        this.get_or_init(|| Arc::downgrade(&ia));
        ia.choose_async_evd(async_evd).or_else(|error| ia.close(false).and(Err(error)))?;
        Ok(ia)
    }

    fn choose_async_evd(self: &Arc<Self>, choice: AsyncEvd<T>) -> Result<()> {
        let evd = match choice {
            AsyncEvd::New { length: 0 } | AsyncEvd::Elsewhere => return Ok(()),
            AsyncEvd::New { length } => {
                let evd = Evd::create(self, length, None, DAT_EVD_ASYNC_FLAG)?;
                self.set_owner(evd.core().handle, Owner::Provider);
                evd
            }
            AsyncEvd::Shared(evd) => {
                ensure(evd.takes(DAT_EVD_ASYNC_FLAG), Error::handle(DAT_INVALID_HANDLE_EVD_ASYNC))?;
                evd
            }
        };
        let evd = Used::new(evd)?;
        self.async_evd.get()?.get_or_init(|| evd);
        Ok(())
    }

    /// An abrupt close frees every object. A graceful one fails while the consumer has any.
    pub fn close(&self, graceful: bool) -> Result<()> {
        let objects = {
            let mut objects = self.objects.lock();
            let is_consumers = |owned: &Owned<T>| owned.owner == Owner::Consumer;
            let in_use = objects.iter().flat_map(FxHashMap::values).any(is_consumers);
            ensure(!(graceful && in_use), Error::state(DAT_INVALID_STATE_IA_IN_USE))?;
            objects.take().ok_or(CLOSED)?
        };
        self.handle.retire(|| ());
        self.async_evd.take();
        for (kind, _) in KINDS {
            let of_kind = objects.values().filter(|owned| owned.kind == kind);
            of_kind.for_each(|owned| owned.object.destroy());
        }
        objects.values().for_each(|owned| owned.object.await_callbacks());
        self.clock.stop();
        self.named.take();
        self.transport.take();
        Ok(())
    }

    /// The handle as the consumer knows it.
    pub fn raw(&self) -> DAT_HANDLE {
        self.handle.raw_for_ia()
    }

    pub fn raw_async_evd(&self) -> DAT_EVD_HANDLE {
        let missing = if self.async_elsewhere { DAT_EVD_OUT_OF_SCOPE } else { DAT_HANDLE_NULL };
        self.async_evd().map_or(missing, |evd| evd.raw())
    }

    /// Starts or stops the counters of endpoints and EVDs. While they run, the data path locks.
    pub fn set_counting(&self, counting: bool) {
        self.counting.store(counting, Relaxed);
        let objects: Vec<_> = {
            let objects = self.objects.lock();
            objects.iter().flat_map(FxHashMap::values).map(|owned| owned.object.clone()).collect()
        };
        objects.iter().for_each(|object| object.recount());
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
    pub(super) fn adopt<O: Object<Transport = T>>(
        self: &Arc<Self>,
        kind: DAT_HANDLE_TYPE,
        make: impl FnOnce(Core<T>, Weak<O>) -> O,
    ) -> Result<Arc<O>> {
        let mut objects = self.objects.lock();
        let objects = objects.as_mut().ok_or(CLOSED)?;
        objects.try_reserve(1)?;
        let object = Handle::issue(self.entry.table, tag::<T>(kind), |handle| {
            Arc::new_cyclic(|this| make(Core::new(handle, self.clone()), this.clone()))
        })?;
        let owner = if kind == DAT_HANDLE_TYPE_CR { Owner::Provider } else { Owner::Consumer };
        let owned = Owned { kind, object: object.clone(), owner };
        objects.insert(object.core().handle.id(), owned);
        self.count_life(kind, 0);
        Ok(object)
    }

    pub(super) fn forget(&self, handle: Handle) {
        let owned = self.objects.lock().as_mut().and_then(|objects| objects.remove(&handle.id()));
        owned.inspect(|owned| self.count_life(owned.kind, 1));
    }

    /// The first object of this kind that `wanted` accepts.
    pub(super) fn find<O: Object>(&self, wanted: impl Fn(&O) -> bool) -> Option<Arc<O>> {
        let objects = self.objects.lock();
        let all = objects.iter().flat_map(FxHashMap::values);
        all.filter_map(|owned| owned.object.core().handle.object()).find(|object| wanted(object))
    }

    pub(super) fn async_evd(&self) -> Option<Arc<Evd<T>>> {
        self.async_evd.get().ok()?.get().map(|evd| Arc::clone(evd))
    }

    /// The EVD that stands in for a null one.
    pub(super) fn discarding_evd(self: &Arc<Self>) -> Result<Arc<Evd<T>>> {
        let mut kept = self.discarding_evd.lock();
        if let Some(evd) = kept.upgrade() {
            return Ok(evd);
        }
        let evd = Evd::create_discarding(self)?;
        self.set_owner(evd.core().handle, Owner::Provider);
        *kept = Arc::downgrade(&evd);
        Ok(evd)
    }

    /// Queues an asynchronous event. That EVD never overflows: it takes whatever comes.
    pub(super) fn report(&self, number: DAT_EVENT_NUMBER, about: DAT_HANDLE, reason: u32) {
        self.counters.add(DCNT_IA_ASYNC_ERROR, 1);
        if let Some(evd) = self.async_evd() {
            evd.deliver(Event::Async { number, about: Opaque::new(about), reason });
        }
    }

    fn fail(&self, Fault(why): Fault) {
        log::error!("adapter {:?}: {why}", self.entry.name);
        self.report(DAT_ASYNC_ERROR_IA_CATASTROPHIC, self.raw(), DAT_IA_CATASTROPHIC_ERROR);
    }

    /// Says who must free an object. At first that is the consumer, for all but a CR.
    pub(super) fn set_owner(&self, handle: Handle, owner: Owner) {
        if let Some(owned) = self.objects.lock().as_mut().and_then(|all| all.get_mut(&handle.id()))
        {
            owned.owner = owner;
        }
    }

    fn count_life(&self, kind: DAT_HANDLE_TYPE, stage: usize) {
        if let Some((_, Some(counters))) = KINDS.iter().find(|(known, _)| *known == kind) {
            self.counters.add(counters[stage], 1);
        }
    }
}
