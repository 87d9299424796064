//! Local memory regions. Every one is a registration of its own: nothing is cached.
#![forbid(unsafe_code)]

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{Ordering::SeqCst, fence},
    },
};

use dat_sys::*;

use super::{
    event::Opaque,
    ia::Ia,
    keys::{Extent, Key},
    object::{Core, Held, Object, Used},
    pz::Pz,
};
use crate::{
    error::{Error, Result, ensure},
    handle::Handle,
    transport::{Access, Features, Keys, Segment, Transport},
};

/// Without any of these, the consumer is given no remote key.
const REMOTE: DAT_MEM_PRIV_FLAGS =
    DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;

pub type SharedMemoryId = [std::ffi::c_char; DAT_LMR_COOKIE_SIZE as usize];

/// The consumer's description of the memory.
pub enum Memory<T: Transport> {
    Virtual {
        address: u64,
        length: u64,
    },
    /// The same range as another LMR.
    Lmr(Arc<Lmr<T>>),
    /// Pages that several processes map. Each registers its own mapping.
    Shared {
        address: u64,
        length: u64,
        id: SharedMemoryId,
    },
}

enum Origin {
    Virtual,
    Lmr(Handle),
    Shared(Box<SharedMemoryId>),
}

pub struct Lmr<T: Transport> {
    core: Core<T>,
    origin: Origin,
    pub(super) registration: Held<Registration<T>>,
    pub(super) extent: Extent,
    pub(super) privileges: DAT_MEM_PRIV_FLAGS,
    remote_key: u32,
}

pub(super) struct Registration<T: Transport> {
    pub region: T::Region,
    _pz: Used<Pz<T>>,
}

/// `None` for flags that DAT does not have.
pub(super) fn access(privileges: DAT_MEM_PRIV_FLAGS, features: Features) -> Option<Access> {
    let has = |flags| privileges & flags != 0;
    let remote_write = has(DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    // Consumers ask for this right whether or not they will use it.
    let remote_atomic = has(DAT_IB_MEM_PRIV_REMOTE_ATOMIC) && features.atomics;
    (!has(!(DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC))).then_some(Access {
        local_write: has(DAT_MEM_PRIV_LOCAL_WRITE_FLAG) || remote_write || remote_atomic,
        remote_read: has(DAT_MEM_PRIV_REMOTE_READ_FLAG),
        remote_write,
        remote_atomic,
    })
}

pub(super) fn check_addressing(addressing: DAT_VA_TYPE, position: u32) -> Result<()> {
    match addressing {
        DAT_VA_TYPE_VA => Ok(()),
        DAT_VA_TYPE_ZB => Err(Error::NOT_SUPPORTED),
        _ => Err(Error::argument(position)),
    }
}

fn range(address: u64, length: u64) -> Result<Range<u64>> {
    ensure(length != 0, Error::LENGTH)?;
    ensure(address != 0, Error::argument(3))?;
    Ok(address..address.checked_add(length).ok_or(Error::argument(4))?)
}

impl<T: Transport> Lmr<T> {
    pub fn create(
        ia: &Arc<Ia<T>>,
        memory: Memory<T>,
        pz: Arc<Pz<T>>,
        privileges: DAT_MEM_PRIV_FLAGS,
        addressing: DAT_VA_TYPE,
    ) -> Result<Arc<Self>> {
        let pz = pz.use_in(ia)?;
        let access = access(privileges, ia.features).ok_or(Error::argument(6))?;
        check_addressing(addressing, 7)?;
        let (range, origin) = match memory {
            Memory::Virtual { address, length } => (range(address, length)?, Origin::Virtual),
            Memory::Shared { address, length, id } => {
                (range(address, length)?, Origin::Shared(id.into()))
            }
            Memory::Lmr(other) => {
                other.core.check_ia(ia, Error::handle(DAT_INVALID_HANDLE_LMR))?;
                (other.extent.range.clone(), Origin::Lmr(other.core.handle))
            }
        };
        let region = ia.transport()?.register(&*pz.zone.get()?, range.clone(), access)?;
        let (local_key, remote_key) = (region.local_key(), region.remote_key());
        let lmr = ia.adopt(DAT_HANDLE_TYPE_LMR, |core, _| {
            let (owner, remote_write) = (core.handle, access.remote_write);
            let extent = Extent { owner, pz: pz.core().handle, range, local_key, remote_write };
            let registration = Held::new(Registration { region, _pz: pz });
            Self { core, origin, registration, extent, privileges, remote_key }
        })?;
        lmr.keys().into_iter().for_each(|key| ia.keys.insert(key, lmr.extent.clone()));
        Ok(lmr)
    }

    /// Posted work does not keep an LMR: it fails when it gets there.
    pub fn free(&self) -> Result<()> {
        self.free_unused(Error::state(DAT_INVALID_STATE_LMR_IN_USE))
    }

    pub fn query(&self) -> DAT_LMR_PARAM {
        let Range { start, end } = self.extent.range;
        let for_va = std::ptr::with_exposed_provenance_mut(start as usize);
        let mut region_desc = DAT_REGION_DESCRIPTION::default();
        let mem_type = match &self.origin {
            Origin::Virtual => {
                region_desc.for_va = for_va;
                DAT_MEM_TYPE_VIRTUAL
            }
            Origin::Lmr(other) => {
                region_desc.for_lmr_handle = other.raw();
                DAT_MEM_TYPE_LMR
            }
            Origin::Shared(id) => {
                let shared_memory_id = Opaque::new(id.as_ptr()).get();
                region_desc.for_shared_memory =
                    DAT_SHARED_MEMORY { virtual_address: for_va, shared_memory_id };
                DAT_MEM_TYPE_SHARED_VIRTUAL
            }
        };
        DAT_LMR_PARAM {
            ia_handle: self.core.ia.raw(),
            mem_type,
            region_desc,
            length: end - start,
            pz_handle: self.extent.pz.raw(),
            mem_priv: self.privileges,
            va_type: DAT_VA_TYPE_VA,
            lmr_context: self.extent.local_key,
            rmr_context: if self.privileges & REMOTE == 0 { 0 } else { self.remote_key },
            registered_size: end - start,
            registered_address: start,
        }
    }

    /// Both sync calls. Transfers are coherent with the processor's caches, so a fence is all it takes.
    pub fn sync(ia: &Ia<T>, segments: &[Segment]) -> Result<()> {
        let valid = segments.iter().all(|segment| ia.keys.around(segment).is_some());
        fence(SeqCst);
        ensure(valid, Error::argument(2))
    }

    fn keys(&self) -> [Key; 2] {
        [Key::Local(self.extent.local_key), Key::Remote(self.remote_key)]
    }
}

impl<T: Transport> Object for Lmr<T> {
    type Transport = T;

    fn core(&self) -> &Core<T> {
        &self.core
    }

    fn release(&self) {
        self.keys().into_iter().for_each(|key| self.core.ia.keys.remove(key, self.core.handle));
        self.registration.take();
    }
}
