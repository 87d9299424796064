//! The provider tables that are registered, and how many open IAs use each.
//!
//! There are two locks. `LOADER` is held while a provider starts or ends an entry, and the provider
//! then calls back to add or remove its table. Those calls take `TABLES`, under which no other
//! library's code runs.

use std::{
    ffi::CStr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use dat_conf::{Fallback, OUR_LIBRARY};
use rustix_futex_sync::Mutex;

use crate::{
    API, NOT_FOUND, Result,
    abi::*,
    config::{Config, Entry},
    error,
    key::Key,
    library::{self, Provider},
    log::{self, INFO},
};

static LOADER: Mutex<Config> = Mutex::new(Config::EMPTY);
static TABLES: Mutex<Vec<Registration>> = Mutex::new(Vec::new());

/// Names a registration. No number is used twice.
pub type Id = usize;

struct Registration {
    id: Id,
    key: Key,
    table: Table,
    /// The open IAs, and the opens that are under way.
    users: usize,
    /// `None` for a provider that has registered without being asked. It stays after its last close.
    fini: DAT_PROVIDER_FINI_FUNC,
}

/// A provider's table, which is valid for as long as it is registered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Table(pub *const DAT_PROVIDER);

// SAFETY: nobody changes a table once it is registered.
unsafe impl Send for Table {}

pub fn start(config: Config) {
    extern "C" fn before_fork() {
        std::mem::forget(TABLES.lock());
    }
    extern "C" fn in_parent() {
        // SAFETY: `before_fork` has locked it.
        unsafe { TABLES.force_unlock() };
    }
    // A fork does not wait for `LOADER`, because its holder may be waiting for the provider's own
    // fork handler. The child's next open of that entry starts it again.
    extern "C" fn in_child() {
        in_parent();
        if LOADER.is_locked() {
            // SAFETY: its holder does not exist in the child, and has not changed the `Config`.
            unsafe { LOADER.force_unlock() };
        }
    }
    *LOADER.lock() = config;
    // SAFETY: the C library removes the handlers when this library is unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
}

/// Frees our memory, for a program that loads and unloads the registry. This also runs at exit,
/// when other threads may still hold a lock.
pub extern "C" fn stop() {
    if let Some(mut config) = LOADER.try_lock() {
        *config = Config::EMPTY;
    }
    if let Some(mut tables) = TABLES.try_lock().filter(|tables| tables.is_empty()) {
        *tables = Vec::new();
    }
}

/// Calls `visit` with the keys of dat.conf, each once and in the file's order.
pub fn with_listed<R>(visit: impl FnOnce(&mut dyn Iterator<Item = &Key>) -> R) -> R {
    let entries = &LOADER.lock().entries;
    let is_first = |(index, entry): &(usize, &Entry)| {
        entries[..*index].iter().all(|earlier| earlier.key != entry.key)
    };
    visit(&mut entries.iter().enumerate().filter(is_first).map(|(_, entry)| &entry.key))
}

pub fn add(key: Key, table: Table) -> Result<()> {
    let mut tables = TABLES.lock();
    if tables.iter().any(|known| known.key == key) {
        return Err(error(DAT_PROVIDER_ALREADY_REGISTERED, DAT_NO_SUBTYPE));
    }
    tables.try_reserve(1).map_err(|_| error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY))?;
    static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
    tables.push(Registration {
        id: NEXT_ID.fetch_add(1, Relaxed),
        key,
        table,
        users: 0,
        fini: None,
    });
    Ok(())
}

pub fn remove(key: &Key) -> Result<()> {
    let mut tables = TABLES.lock();
    let index = tables.iter().position(|known| known.key == *key).ok_or(NOT_FOUND)?;
    if tables[index].users > 0 {
        return Err(error(DAT_PROVIDER_IN_USE, DAT_NO_SUBTYPE));
    }
    tables.swap_remove(index);
    Ok(())
}

/// Gives the table for `key`, and keeps it registered until [`release`].
pub fn acquire(key: &Key) -> Result<(Id, Table)> {
    if key.is_for_other_registry() {
        log::write(INFO, format_args!("entry {key}: this registry serves {API} programs"));
        return Err(NOT_FOUND);
    }
    let config = LOADER.lock();
    if let Some(found) = add_user(key, None) {
        return Ok(found);
    }
    let mut entries = config.entries.iter().filter(|entry| entry.key == *key).peekable();
    if entries.peek().is_none() {
        explain_absence(&config, key);
    }
    let (provider, parameters) = entries.find_map(|entry| load(&config, entry)).ok_or(NOT_FOUND)?;
    start_entry(&provider, key, parameters)
}

/// The entry's own library, or else daplrs if that can stand in for it, with the parameters to give it.
fn load<'a>(config: &Config, entry: &'a Entry) -> Option<(Provider, &'a CStr)> {
    let Entry { key, library, parameters, fallback, fallback_parameters } = entry;
    library::load(library, key).zip(Some(parameters.as_c_str())).or_else(|| {
        match (fallback, &config.our_provider) {
            (Fallback::Daplrs, Some(ours)) => {
                return library::load(ours, key).zip(Some(fallback_parameters.as_c_str()));
            }
            (Fallback::Daplrs, None) => {
                log::write(
                    INFO,
                    format_args!("entry {key}: no {OUR_LIBRARY} goes with this registry"),
                );
            }
            (Fallback::Refused(why), _) => log::write(INFO, format_args!("entry {key}: {why}")),
            (Fallback::None, _) => {}
        }
        None
    })
}

fn start_entry(provider: &Provider, key: &Key, parameters: &CStr) -> Result<(Id, Table)> {
    // SAFETY: both pointers are valid for the call.
    unsafe { (provider.init)(&key.info(), parameters.as_ptr()) };
    add_user(key, provider.fini).ok_or_else(|| {
        log::write(INFO, format_args!("entry {key}: its provider refuses {parameters:?}"));
        NOT_FOUND
    })
}

fn add_user(key: &Key, fini: DAT_PROVIDER_FINI_FUNC) -> Option<(Id, Table)> {
    let mut tables = TABLES.lock();
    let known = tables.iter_mut().find(|known| known.key == *key)?;
    known.users += 1;
    known.fini = known.fini.or(fini);
    Some((known.id, known.table))
}

fn explain_absence(config: &Config, key: &Key) {
    match config.entries.iter().find(|entry| entry.key.has_name_of(key)) {
        Some(near) => log::write(INFO, format_args!("there is no entry {key}, only {}", near.key)),
        None => log::write(INFO, format_args!("there is no default entry {key}")),
    }
}

/// Undoes one [`acquire`]. After the last, the provider is told to end the entry.
pub fn release(id: Id) {
    let _loader = LOADER.lock();
    let mut tables = TABLES.lock();
    let Some(known) = tables.iter_mut().find(|known| known.id == id) else { return };
    known.users = known.users.saturating_sub(1);
    let (key, fini) = (known.key, known.fini.filter(|_| known.users == 0));
    drop(tables);
    if let Some(fini) = fini {
        // SAFETY: the provider stays loaded, and the pointer is valid for the call.
        unsafe { fini(&key.info()) };
    }
}
