//! The small numbers that consumers hold in place of their IAs. No call takes a lock to translate one.

use std::{
    ffi::c_void,
    ptr,
    sync::atomic::{
        AtomicPtr, AtomicUsize,
        Ordering::{AcqRel, Acquire, Release},
    },
};

use crate::{INVALID_IA, Result, abi::*, error, registrations::Id};

/// Indexes are below this and addresses are not, since Linux never maps the first page.
pub const LIMIT: usize = 4096;

/// The provider's handle for each index, or null. Index 0 is the null handle, and is never used.
static IAS: [AtomicPtr<c_void>; LIMIT] = [const { AtomicPtr::new(ptr::null_mut()) }; LIMIT];
/// The registration that each IA was opened through.
static REGISTRATIONS: [AtomicUsize; LIMIT] = [const { AtomicUsize::new(0) }; LIMIT];
/// The highest index that has been used.
static HIGHEST: AtomicUsize = AtomicUsize::new(0);

/// Whether a handle is an address, and so neither null nor an index.
#[inline(always)]
pub fn is_address(handle: DAT_HANDLE) -> bool {
    handle.addr() >= LIMIT
}

/// The provider's own handle: that of an open IA for its index, and otherwise `handle` itself.
pub fn to_provider(handle: DAT_HANDLE) -> Option<DAT_HANDLE> {
    let own = IAS.get(handle.addr()).map_or(handle, |ia| ia.load(Acquire));
    (!own.is_null()).then_some(own)
}

/// Gives `ia` the lowest free index.
pub fn assign(ia: DAT_IA_HANDLE, registration: Id) -> Result<DAT_IA_HANDLE> {
    let claim =
        |&index: &usize| IAS[index].compare_exchange(ptr::null_mut(), ia, AcqRel, Acquire).is_ok();
    let index =
        (1..LIMIT).find(claim).ok_or(error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE))?;
    REGISTRATIONS[index].store(registration, Release);
    HIGHEST.fetch_max(index, AcqRel);
    Ok(ptr::without_provenance_mut(index))
}

/// An IA that is open.
pub struct OpenIa {
    index: usize,
    /// The provider's handle.
    pub ia: DAT_IA_HANDLE,
    pub registration: Id,
}

impl OpenIa {
    /// `handle` is its index, or the provider's handle.
    pub fn find(handle: DAT_IA_HANDLE) -> Result<Self> {
        let ia = to_provider(handle).ok_or(INVALID_IA)?;
        let index = match is_address(handle) {
            true => (1..=HIGHEST.load(Acquire)).find(|&index| IAS[index].load(Acquire) == ia),
            false => Some(handle.addr()),
        };
        index
            .map(|index| Self { index, ia, registration: REGISTRATIONS[index].load(Acquire) })
            .ok_or(INVALID_IA)
    }

    /// Frees the index, once the provider has closed the IA.
    pub fn free(self) {
        IAS[self.index].store(ptr::null_mut(), Release);
    }
}

/// Gives the provider's handle for an IA's index, and the index for the provider's handle. Providers
/// and Intel MPI call it, though no header declares it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dats_get_ia_handle(
    handle: DAT_IA_HANDLE,
    other: *mut DAT_IA_HANDLE,
) -> DAT_RETURN {
    // SAFETY: the caller's promise.
    let (Ok(open), Some(other)) = (OpenIa::find(handle), unsafe { other.as_mut() }) else {
        return INVALID_IA;
    };
    *other = if is_address(handle) { ptr::without_provenance_mut(open.index) } else { open.ia };
    DAT_SUCCESS
}
