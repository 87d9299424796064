//! The functions of libdat2 that we call.
//!
//! They are looked up when first needed. If this library were linked against libdat2, it would load
//! only on a system that has one in the dynamic linker's path.

use std::{
    ffi::{CStr, c_void},
    mem,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use dat_abi::*;

/// Declares a function that calls libdat2's of the same name, or fails if there is none.
macro_rules! import {
    ($symbol:literal, $name:ident($($parameter:ident: $type:ty),*)) => {
        /// # Safety
        /// As libdat2's function asks.
        pub unsafe fn $name($($parameter: $type),*) -> DAT_RETURN {
            type Function = Option<unsafe extern "C" fn($($type),*) -> DAT_RETURN>;
            static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
            if ADDRESS.load(Relaxed).is_null() {
                ADDRESS.store(find($symbol), Relaxed);
            }
            // SAFETY: this is the function's type in every libdat2. The rest is the caller's promise.
            unsafe {
                mem::transmute::<*mut c_void, Function>(ADDRESS.load(Relaxed))
                    .map_or(DAT_CLASS_ERROR | DAT_NOT_IMPLEMENTED, |call| call($($parameter),*))
            }
        }
    };
}

import!(c"dat_registry_add_provider", add_provider(table: *const DAT_PROVIDER, info: *const DAT_PROVIDER_INFO));
import!(c"dat_registry_remove_provider", remove_provider(table: *const DAT_PROVIDER, info: *const DAT_PROVIDER_INFO));
import!(c"dats_get_ia_handle", get_ia_handle(handle: DAT_IA_HANDLE, other: *mut DAT_IA_HANDLE));

/// The other of an IA's two handles: libdat2's index for our handle, and the provider's handle for
/// an index.
pub fn other_ia_handle(handle: DAT_IA_HANDLE) -> Option<DAT_IA_HANDLE> {
    let mut other = DAT_HANDLE_NULL;
    // SAFETY: libdat2 only looks the handle up, and writes one word.
    (unsafe { get_ia_handle(handle, &mut other) } == DAT_SUCCESS).then_some(other)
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
