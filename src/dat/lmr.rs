//! Local memory regions. Every one is a registration of its own: nothing is cached.
#![forbid(unsafe_code)]

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{Ordering::SeqCst, fence},
    },
};

use bitflags::bitflags;

use super::{
    describe::Description,
    ia::Ia,
    keys::{Extent, Key},
    object::{Header, InUse, Object, Releasable},
    pz::Pz,
};
use crate::{
    error::{Conflict, Error, Param, Result, Role, ensure},
    handle::{Handle, Kind},
    transport::{Access, ConsumerRange, Features, Keys, Sge, Transport},
};

bitflags! {
    /// What the consumer allows on an LMR or an RMR.
    #[derive(Clone, Copy)]
    pub struct Privileges: u32 {
        const LOCAL_READ = 0x1;
        const REMOTE_READ = 0x2;
        const LOCAL_WRITE = 0x10;
        const REMOTE_WRITE = 0x20;
        const REMOTE_ATOMIC = 0x40;
    }
}

impl Privileges {
    const REMOTE: Self = Self::REMOTE_READ.union(Self::REMOTE_WRITE).union(Self::REMOTE_ATOMIC);

    /// The rights to register with.
    pub(super) fn access(self, features: Features) -> Access {
        let remote_write = self.contains(Self::REMOTE_WRITE);
        // Consumers ask for this right whether or not they will use it.
        let remote_atomic = self.contains(Self::REMOTE_ATOMIC) && features.atomics;
        Access {
            local_write: self.contains(Self::LOCAL_WRITE) || remote_write || remote_atomic,
            remote_read: self.contains(Self::REMOTE_READ),
            remote_write,
            remote_atomic,
        }
    }
}

pub type SharedMemoryId = [std::ffi::c_char; 40];

/// The consumer's description of the memory.
pub enum Memory<T: Transport> {
    Virtual(ConsumerRange),
    /// The same range as another LMR.
    Lmr(Arc<Lmr<T>>),
    /// Pages that several processes map. Each registers its own mapping.
    Shared(ConsumerRange, SharedMemoryId),
}

/// Which kind of [`Memory`] an LMR was created from.
pub enum Origin {
    Virtual,
    Lmr(Handle),
    Shared(Box<SharedMemoryId>),
}

/// What `dat_lmr_query` reports.
pub struct LmrInfo<'a> {
    pub origin: &'a Origin,
    pub range: Range<u64>,
    pub pz: Handle,
    pub privileges: Privileges,
    pub lkey: u32,
    /// `None` if no privilege is a remote one.
    pub rkey: Option<u32>,
}

pub struct Lmr<T: Transport> {
    header: Header<T>,
    origin: Origin,
    memory: ConsumerRange,
    pub(super) registration: Releasable<Registration<T>>,
    pub(super) extent: Extent,
    pub(super) privileges: Privileges,
    rkey: u32,
}

pub(super) struct Registration<T: Transport> {
    pub mr: T::Mr,
    _pz: InUse<Pz<T>>,
}

impl<T: Transport> Lmr<T> {
    pub fn create(
        ia: &Arc<Ia<T>>,
        memory: Memory<T>,
        pz: Arc<Pz<T>>,
        privileges: Privileges,
    ) -> Result<Arc<Self>> {
        let pz = pz.use_in(ia)?;
        let access = privileges.access(ia.features);
        let (memory, origin) = match memory {
            Memory::Virtual(memory) => (memory, Origin::Virtual),
            Memory::Shared(memory, id) => (memory, Origin::Shared(id.into())),
            Memory::Lmr(other) => {
                other.header.check_ia(ia, Error::InvalidHandle(Role::Lmr))?;
                (other.memory.clone(), Origin::Lmr(other.handle()))
            }
        };
        let mr = ia.transport()?.reg_mr(&*pz.pd.get()?, memory.clone(), access)?;
        let (lkey, rkey) = (mr.lkey(), mr.rkey());
        let lmr = ia.create_object(Kind::Lmr, |header, _| {
            let (owner, remote_write) = (header.handle, access.remote_write);
            let extent =
                Extent { owner, pz: pz.handle(), range: memory.range(), lkey, remote_write };
            let registration = Releasable::new(Registration { mr, _pz: pz });
            Self { header, origin, memory, registration, extent, privileges, rkey }
        })?;
        lmr.keys().into_iter().for_each(|key| ia.keys.insert(key, lmr.extent.clone()));
        Ok(lmr)
    }

    /// Outstanding operations do not keep an LMR in use. One that names a freed LMR fails.
    pub fn free(&self) -> Result<()> {
        self.free_unused(Error::InvalidState(Conflict::LmrInUse))
    }

    pub fn query(&self) -> LmrInfo<'_> {
        LmrInfo {
            origin: &self.origin,
            range: self.memory.range(),
            pz: self.extent.pz,
            privileges: self.privileges,
            lkey: self.extent.lkey,
            rkey: self.privileges.intersects(Privileges::REMOTE).then_some(self.rkey),
        }
    }

    /// Both sync calls. Transfers are coherent with the processor's caches, so a fence is all it takes.
    pub fn sync(ia: &Ia<T>, segments: &[Sge]) -> Result<()> {
        let valid = segments.iter().all(|segment| ia.keys.lmr_of(segment).is_some());
        fence(SeqCst);
        ensure(valid, Error::Invalid(Param::Segments))
    }

    fn keys(&self) -> [Key; 2] {
        [Key::Local(self.extent.lkey), Key::Remote(self.rkey)]
    }
}

impl<T: Transport> Object for Lmr<T> {
    type Transport = T;

    fn header(&self) -> &Header<T> {
        &self.header
    }

    fn describe(&self, description: &mut Description<'_>) {
        let (memory, range) = (&mut description.adapter.memory, &self.extent.range);
        memory.lmrs += 1;
        memory.bytes += range.end - range.start;
    }

    fn release(&self) {
        self.keys().into_iter().for_each(|key| self.header.ia.keys.remove(key, self.header.handle));
        if self.privileges.contains(Privileges::LOCAL_WRITE) {
            self.header.ia.finish_writes_of_polls();
        }
        self.registration.take();
    }
}
