//! Safe wrappers for the part of DAT that the test uses.
//!
//! Each object frees itself and holds the objects that it was made from, so any order of drops,
//! after an error or Ctrl-C too, frees them in an order that DAT allows.

mod adapter;
mod address;
pub mod call_log;
mod endpoint;
mod events;
mod library;
mod memory;
mod service;
mod v1;
pub mod words;

use std::{
    ffi::{CStr, c_char},
    rc::Rc,
};

pub use adapter::{Adapter, AdapterInfo};
pub use address::{Address, UcmAddress};
use dat_abi::*;
pub use endpoint::{Endpoint, Operation, Queues};
pub use events::{AddressHandle, Cno, Evd, Event};
pub use library::load;
pub use memory::{Region, Remote, Span};
pub use service::{Listener, Request};

use crate::{failure::Result, output};

type Free = unsafe extern "C" fn(DAT_HANDLE) -> DAT_RETURN;

/// A live handle.
struct Object {
    handle: DAT_HANDLE,
    free: (&'static str, Free),
    _parents: Vec<Rc<Object>>,
}

impl Object {
    /// Runs `create`, the DAT call named `call`, which stores a handle that `free` takes.
    fn create(
        call: &'static str,
        free: (&'static str, Free),
        parents: &[&Rc<Object>],
        create: impl FnOnce(&mut DAT_HANDLE) -> DAT_RETURN,
    ) -> Result<Rc<Self>> {
        let mut handle = DAT_HANDLE_NULL;
        call_log::call(call, || create(&mut handle))?;
        Ok(Rc::new(Self { handle, free, _parents: parents.iter().copied().cloned().collect() }))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let (call, free) = self.free;
        // SAFETY: the handle is live and of the kind that `free` takes, and is not used again.
        call_log::release(call, || unsafe { free(self.handle) });
    }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    output::printable(unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
/// `items` is null or points to `count` values that last as long as the slice is used.
unsafe fn slice<'a, T>(items: *const T, count: DAT_COUNT) -> &'a [T] {
    match usize::try_from(count) {
        // SAFETY: the caller's promise.
        Ok(count) if !items.is_null() => unsafe { std::slice::from_raw_parts(items, count) },
        _ => &[],
    }
}

/// The value of the attribute called `name`.
///
/// # Safety
/// `list` is null or points to `count` attributes whose strings are null or C strings.
unsafe fn attribute(list: *const DAT_NAMED_ATTR, count: DAT_COUNT, name: &str) -> Option<String> {
    // SAFETY: the caller's promise.
    unsafe { slice(list, count).iter().find(|a| string(a.name) == name).map(|a| string(a.value)) }
}

/// A time as DAT takes it. Zero and the largest value have other meanings, and are avoided.
fn microseconds(time: std::time::Duration) -> DAT_TIMEOUT {
    time.as_micros().clamp(1, u128::from(DAT_TIMEOUT_INFINITE - 1)) as DAT_TIMEOUT
}
