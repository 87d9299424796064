//! The two functions that a registry looks up, and the dat.conf entries that they register.

use std::ffi::{CStr, c_char};

use dat_abi::*;

use super::{controlled, libdat::Registry, table, v1};
use crate::{
    config::{Parameters, TransportKind},
    dat::ia::ConfEntry,
    error::{Error, Param, Result},
    handle::Table,
    logging,
    sys::{GlobalMutex, watch_forks},
    transport::{Transport, tcp::Tcp, verbs::Verbs},
};

/// Stale handles point at an entry's table for ever, so an entry is kept after its last close, and
/// used again at its next open.
struct Registration {
    entry: &'static ConfEntry,
    text: String,
    registered: bool,
}

static ENTRIES: GlobalMutex<Vec<Registration>> = GlobalMutex::new(Vec::new());

/// What tells apart the entries of one name. An open is given only the name, so each variant has an
/// open function of its own.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Variant {
    pub is_dat_1: bool,
    pub thread_safe: bool,
}

impl Variant {
    /// What most programs ask for.
    pub const DAT_2_0: Self = Self { is_dat_1: false, thread_safe: false };

    fn of(entry: &ConfEntry) -> Self {
        Self { is_dat_1: entry.is_dat_1(), thread_safe: entry.thread_safe }
    }

    /// Makes a table that lives for ever, as `name` must.
    fn table<T: Transport>(self, name: &CStr) -> Table {
        let device_name = name.as_ptr();
        if self.is_dat_1 {
            return Table::new(Box::leak(Box::new(v1::table::<T>(device_name, self.thread_safe))));
        }
        let table = DAT_PROVIDER { device_name, ..table::for_transport::<T>(self.thread_safe) };
        Table::new(Box::leak(Box::new(table)))
    }
}

/// The entry that is being opened, and its parameters.
pub fn find(name: &CStr, variant: Variant) -> Result<(&'static ConfEntry, Parameters)> {
    let entries = ENTRIES.lock();
    let Registration { entry, text, .. } = (entries.iter())
        .find(|it| it.registered && *it.entry.name == *name && Variant::of(it.entry) == variant)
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
        let version = (info.dapl_version_major, info.dapl_version_minor);
        let variant = Variant { is_dat_1: version.0 == 1, thread_safe };
        let table = match kind {
            TransportKind::Verbs => variant.table::<Verbs>(&name),
            TransportKind::Tcp => variant.table::<Tcp>(&name),
        };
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

/// The registry calls this at the first open of a dat.conf entry, with the entry's parameters.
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
        let (entry, registry) = (known.entry, Registry::of(known.entry));
        // SAFETY: the table lives for ever, and the registry copies `info`.
        let result = unsafe { registry.add_provider(entry.table.as_ptr(), info) };
        if !registry.is_found() {
            let ConfEntry { name, version: (major, minor), .. } = entry;
            log::error!(
                "entry {name:?} is u{major}.{minor}, and opens only through {:?}",
                registry.soname
            );
        }
        known.registered |= result == DAT_SUCCESS;
        Ok(())
    });
}

/// The registry calls this at the last close of an entry.
///
/// # Safety
/// `info` is valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_provider_fini(info: *const DAT_PROVIDER_INFO) {
    controlled(&[], || {
        // SAFETY: the caller's promise.
        let info = unsafe { &*info };
        for known in ENTRIES.lock().iter_mut().filter(|it| it.registered && it.has_key(info)) {
            let registry = Registry::of(known.entry);
            // SAFETY: as for adding it.
            let result = unsafe { registry.remove_provider(known.entry.table.as_ptr(), info) };
            known.registered = result != DAT_SUCCESS;
        }
        Ok(())
    });
}
