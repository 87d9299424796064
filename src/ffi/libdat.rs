//! The functions of libdat2 that we call.
//!
//! They are looked up when first needed. If this library were linked against libdat2, it would load
//! only on a system that has one in the dynamic linker's path.

use std::{
    ffi::{CStr, c_void},
    mem, ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use dat_abi::*;

const SYMBOLS: [&CStr; 3] =
    [c"dat_registry_add_provider", c"dat_registry_remove_provider", c"dats_get_ia_handle"];

/// Declares a function that calls `SYMBOLS[$index]`, or fails if no libdat2 is loaded.
macro_rules! import {
    ($index:literal, $name:ident($($parameter:ident: $type:ty),*)) => {
        /// # Safety
        /// As libdat2's function asks.
        pub unsafe fn $name($($parameter: $type),*) -> DAT_RETURN {
            type Function = Option<unsafe extern "C" fn($($type),*) -> DAT_RETURN>;
            // SAFETY: this is the function's type in every libdat2. The rest is the caller's promise.
            unsafe {
                mem::transmute::<*mut c_void, Function>(address($index))
                    .map_or(DAT_CLASS_ERROR | DAT_NOT_IMPLEMENTED, |call| call($($parameter),*))
            }
        }
    };
}

import!(0, add_provider(table: *const DAT_PROVIDER, info: *const DAT_PROVIDER_INFO));
import!(1, remove_provider(table: *const DAT_PROVIDER, info: *const DAT_PROVIDER_INFO));
import!(2, get_ia_handle(handle: DAT_IA_HANDLE, other: *mut DAT_IA_HANDLE));

/// The other of an IA's two handles: libdat2's index for our handle, and the provider's handle for
/// an index.
pub fn other_ia_handle(handle: DAT_IA_HANDLE) -> Option<DAT_IA_HANDLE> {
    let mut other = DAT_HANDLE_NULL;
    // SAFETY: libdat2 only looks the handle up, and writes one word.
    (unsafe { get_ia_handle(handle, &mut other) } == DAT_SUCCESS).then_some(other)
}

/// The first call looks all of them up, so that our own threads never wait for the dynamic linker.
fn address(index: usize) -> *mut c_void {
    static ADDRESSES: [AtomicPtr<c_void>; 3] = [const { AtomicPtr::new(ptr::null_mut()) }; 3];
    if ADDRESSES[index].load(Relaxed).is_null() {
        for (address, symbol) in ADDRESSES.iter().zip(SYMBOLS) {
            address.store(find(symbol), Relaxed);
        }
    }
    ADDRESSES[index].load(Relaxed)
}

/// Looks in the global scope, as the dynamic linker would, and then in a libdat2 that the program has
/// loaded outside that scope. Either way libdat2 then stays loaded.
fn find(symbol: &CStr) -> *mut c_void {
    // SAFETY: nothing new is loaded. If the open fails, its null means the global scope again.
    unsafe {
        let libdat = libc::dlopen(c"libdat2.so.2".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let global = libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr());
        if global.is_null() { libc::dlsym(libdat, symbol.as_ptr()) } else { global }
    }
}
