//! The functions of a registry that we call. A process may have two: libdat2, and libdat.so.1 for DAT 1.2.
//!
//! They are looked up when first needed. If this library were linked against a registry, it would load
//! only on a system that has that one in the dynamic linker's path.

use std::{
    ffi::{CStr, c_void},
    mem, ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use dat_abi::*;

use crate::dat::ia::ConfEntry;

const SYMBOLS: [&CStr; 3] =
    [c"dat_registry_add_provider", c"dat_registry_remove_provider", c"dats_get_ia_handle"];

/// How far [`index_of`] searches.
const MAX_INDEX: usize = 4096;

pub struct Registry {
    pub soname: &'static CStr,
    /// Those of `SYMBOLS`. They are null until the registry has been found.
    addresses: [AtomicPtr<c_void>; 3],
}

pub static LIBDAT2: Registry = Registry::new(c"libdat2.so.2");
static LIBDAT: Registry = Registry::new(c"libdat.so.1");

/// Declares a method that calls `SYMBOLS[$index]`, or fails if the registry is not loaded.
macro_rules! import {
    ($index:literal, $name:ident($($parameter:ident: $type:ty),*)) => {
        /// # Safety
        /// As the registry's function asks.
        pub unsafe fn $name(&self, $($parameter: $type),*) -> DAT_RETURN {
            type Function = Option<unsafe extern "C" fn($($type),*) -> DAT_RETURN>;
            // SAFETY: this is the function's type in every registry. The rest is the caller's promise.
            unsafe {
                mem::transmute::<*mut c_void, Function>(self.address($index))
                    .map_or(DAT_CLASS_ERROR | DAT_NOT_IMPLEMENTED, |call| call($($parameter),*))
            }
        }
    };
}

impl Registry {
    const fn new(soname: &'static CStr) -> Self {
        Self { soname, addresses: [const { AtomicPtr::new(ptr::null_mut()) }; 3] }
    }

    /// The registry whose programs can use the table of `entry`. Both export the same names, so the
    /// global scope may lead to the other one.
    pub fn of(entry: &ConfEntry) -> &'static Self {
        if entry.is_dat_1() { &LIBDAT } else { &LIBDAT2 }
    }

    import!(0, add_provider(table: *const c_void, info: *const DAT_PROVIDER_INFO));
    import!(1, remove_provider(table: *const c_void, info: *const DAT_PROVIDER_INFO));
    import!(2, get_ia_handle(handle: DAT_IA_HANDLE, other: *mut DAT_IA_HANDLE));

    /// The other of an IA's two handles: the registry's index for our handle, and the provider's
    /// handle for an index.
    pub fn other_ia_handle(&self, handle: DAT_IA_HANDLE) -> Option<DAT_IA_HANDLE> {
        let mut other = DAT_HANDLE_NULL;
        // SAFETY: the registry only looks the handle up, and writes one word.
        (unsafe { self.get_ia_handle(handle, &mut other) } == DAT_SUCCESS).then_some(other)
    }

    pub fn is_found(&self) -> bool {
        !self.addresses[2].load(Relaxed).is_null()
    }

    /// The first call looks all of them up, so that our own threads never wait for the dynamic linker.
    fn address(&self, index: usize) -> *mut c_void {
        if self.addresses[index].load(Relaxed).is_null() {
            for (address, symbol) in self.addresses.iter().zip(SYMBOLS) {
                address.store(self.find(symbol), Relaxed);
            }
        }
        self.addresses[index].load(Relaxed)
    }

    /// Looks in the global scope, as the dynamic linker would. If that gives nothing, or the other
    /// registry's function, it looks in this registry's library.
    fn find(&self, symbol: &CStr) -> *mut c_void {
        let other = if ptr::eq(self, &LIBDAT2) { &LIBDAT } else { &LIBDAT2 };
        let own = self.exported(symbol);
        // SAFETY: it only looks the name up.
        let global = unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) };
        if global.is_null() || global == other.exported(symbol) { own } else { global }
    }

    /// Null unless a library with this SONAME is loaded, in any scope. That library then stays loaded.
    fn exported(&self, symbol: &CStr) -> *mut c_void {
        // SAFETY: nothing new is loaded.
        unsafe {
            let library = libc::dlopen(self.soname.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if library.is_null() { library } else { libc::dlsym(library, symbol.as_ptr()) }
        }
    }
}

/// The index that a registry has given the consumer in place of our handle for an IA.
pub fn index_of(ia: DAT_IA_HANDLE) -> Option<DAT_IA_HANDLE> {
    let ask = |registry: &Registry, handle| {
        registry.is_found().then(|| registry.other_ia_handle(handle)).flatten()
    };
    // The stock libdat.so.1 translates only from an index.
    let mut indexes = (1..MAX_INDEX).map(ptr::without_provenance_mut);
    (ask(&LIBDAT2, ia).or_else(|| ask(&LIBDAT, ia)))
        .or_else(|| indexes.find(|&index| ask(&LIBDAT, index) == Some(ia)))
}
