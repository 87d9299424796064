//! The two functions that libdat2 looks up, and the dat.conf entries that they register.

use std::ffi::{CStr, c_char};

use dat_abi::*;

use super::{controlled, libdat, table};
use crate::{
    config::{Parameters, TransportKind},
    dat::ia::ConfEntry,
    error::{Error, Param, Result},
    handle::Table,
    logging,
    sys::{GlobalMutex, watch_forks},
    transport::{tcp::Tcp, verbs::Verbs},
};

/// Stale handles point at an entry's table for ever, so an entry is kept after its last close, and
/// used again at its next open.
struct Registration {
    entry: &'static ConfEntry,
    text: String,
    registered: bool,
}

static ENTRIES: GlobalMutex<Vec<Registration>> = GlobalMutex::new(Vec::new());

/// The entry that is being opened, and its parameters.
pub fn find(name: &CStr, thread_safe: bool) -> Result<(&'static ConfEntry, Parameters)> {
    let entries = ENTRIES.lock();
    let Registration { entry, text, .. } = (entries.iter())
        .find(|it| it.registered && *it.entry.name == *name && it.entry.thread_safe == thread_safe)
        .ok_or(Error::NoSuchEntry)?;
    match text.parse() {
        Ok(parameters) => Ok((entry, parameters)),
        Err(mistake) => {
            log::error!("dat.conf entry {name:?} has the parameters {text:?}: {mistake}");
            Err(Error::Invalid(Param::Name))
        }
    }
}

impl Registration {
    fn new(info: &DAT_PROVIDER_INFO, text: String) -> Self {
        let (name, thread_safe) = (name(info), info.is_thread_safe != DAT_FALSE);
        // A malformed entry is registered too, so that each open can say what is wrong with it.
        let kind = text.parse().map_or(TransportKind::Verbs, |it: Parameters| it.transport);
        let mut table = match kind {
            TransportKind::Verbs => table::for_transport::<Verbs>(thread_safe),
            TransportKind::Tcp => table::for_transport::<Tcp>(thread_safe),
        };
        table.device_name = name.as_ptr();
        let table = Table::new(Box::leak(Box::new(table)));
        let version = (info.dapl_version_major, info.dapl_version_minor);
        let entry = Box::leak(Box::new(ConfEntry { name, version, thread_safe, table }));
        Self { entry, text, registered: false }
    }

    fn has_key(&self, info: &DAT_PROVIDER_INFO) -> bool {
        self.entry.name == name(info)
            && self.entry.version == (info.dapl_version_major, info.dapl_version_minor)
            && self.entry.thread_safe == (info.is_thread_safe != DAT_FALSE)
    }
}

fn name(info: &DAT_PROVIDER_INFO) -> std::ffi::CString {
    let bytes = info.ia_name.iter().map_while(|&byte| std::num::NonZeroU8::new(byte as u8));
    bytes.collect::<Vec<_>>().into()
}

/// libdat2 calls this at the first open of a dat.conf entry, with the entry's parameters.
///
/// # Safety
/// `info` is valid, and `parameters` is null or ends in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_provider_init(
    info: *const DAT_PROVIDER_INFO,
    parameters: *const c_char,
) {
    controlled(&[], || {
        watch_forks();
        logging::configure();
        // SAFETY: the caller's promise.
        let (info, text) = unsafe {
            (&*info, if parameters.is_null() { c"" } else { CStr::from_ptr(parameters) })
        };
        let text = text.to_string_lossy().into_owned();
        let mut entries = ENTRIES.lock();
        let index = entries.iter().position(|known| known.has_key(info) && known.text == text);
        let index = index.unwrap_or_else(|| {
            entries.push(Registration::new(info, text));
            entries.len() - 1
        });
        let known = &mut entries[index];
        // SAFETY: the table lives for ever, and libdat2 copies `info`.
        let result = unsafe { libdat::add_provider(known.entry.table.as_ptr(), info) };
        known.registered |= result == DAT_SUCCESS;
        Ok(())
    });
}

/// libdat2 calls this at the last close of an entry.
///
/// # Safety
/// `info` is valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_provider_fini(info: *const DAT_PROVIDER_INFO) {
    controlled(&[], || {
        // SAFETY: the caller's promise.
        let info = unsafe { &*info };
        for known in ENTRIES.lock().iter_mut().filter(|it| it.registered && it.has_key(info)) {
            // SAFETY: as for adding it.
            let result = unsafe { libdat::remove_provider(known.entry.table.as_ptr(), info) };
            known.registered = result != DAT_SUCCESS;
        }
        Ok(())
    });
}
