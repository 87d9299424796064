//! Loads providers. One that is loaded stays: a thread may still be on its way out of the
//! provider's code when another closes the last IA.

use std::{
    ffi::{CStr, CString, OsStr, c_char, c_void},
    mem,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use crate::{
    abi::*,
    key::Key,
    log::{self, INFO},
};

pub struct Provider {
    pub init: unsafe extern "C" fn(*const DAT_PROVIDER_INFO, *const c_char),
    pub fini: DAT_PROVIDER_FINI_FUNC,
}

/// Loads the provider for the entry `key`. The log has the cause of a failure.
pub fn load(library: &CStr, key: &Key) -> Option<Provider> {
    // SAFETY: the administrator has named the library as a provider, and a provider's two functions
    // have these types. After a failure, `dlerror` gives a string or null.
    unsafe {
        // The stock providers find the registry's functions only through the global scope.
        let loaded = libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
        if loaded.is_null() {
            let cause = libc::dlerror().as_ref().map_or(c"", |text| CStr::from_ptr(text));
            let cause = cause.to_str().unwrap_or_default();
            log::write(INFO, format_args!("entry {key}: cannot load its library: {cause}"));
            return None;
        }
        let find = |name: &CStr| libc::dlsym(loaded, name.as_ptr());
        let init =
            mem::transmute::<*mut c_void, DAT_PROVIDER_INIT_FUNC>(find(c"dat_provider_init"));
        let fini =
            mem::transmute::<*mut c_void, DAT_PROVIDER_FINI_FUNC>(find(c"dat_provider_fini"));
        match init {
            Some(_) => log::write(INFO, format_args!("entry {key}: loaded {library:?}")),
            None => {
                log::write(INFO, format_args!("entry {key}: {library:?} is not a DAT provider"));
                libc::dlclose(loaded);
            }
        }
        init.map(|init| Provider { init, fini })
    }
}

/// The daplrs provider that was built or installed with this library.
pub fn our_provider() -> Option<CString> {
    // SAFETY: zeroes are valid for the structure, and on success it names our own file.
    let own = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(our_provider as *const c_void, &mut info) != 0)
            .then(|| CStr::from_ptr(info.dli_fname))?
    };
    let path = dat_conf::provider_of_registry(Path::new(OsStr::from_bytes(own.to_bytes())))?;
    CString::new(path.into_os_string().into_vec()).ok()
}
