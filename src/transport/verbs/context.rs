//! Lists this host's RDMA devices, and opens one by name.

use std::{
    ffi::{CStr, c_char},
    io, mem,
    os::fd::BorrowedFd,
    slice,
};

use rdma_sys::*;

use super::{Raw, destroy, set_nonblocking, verbs_result};
use crate::{
    error::{AddressFault, Error, Result},
    logging::ADAPTER,
    sys::{EventFd, NoFork, ensure_spare, occupy_standard_descriptors},
};

/// How many descriptors libibverbs and librdmacm need to examine a device.
const DESCRIPTORS_NEEDED: usize = 6;

/// A device context that no other library uses, so all its asynchronous events are ours.
pub struct Context(Raw<ibv_context>);

impl Context {
    pub fn open(name: &str) -> io::Result<Self> {
        occupy_standard_descriptors();
        let context = with_devices(|devices| {
            // SAFETY: a device in the list is valid, and opening it takes a reference of its own.
            unsafe {
                let device = devices.iter().find(|&&device| device_name(device) == name);
                Raw::new(ibv_open_device(*device.ok_or(io::ErrorKind::NotFound)?)).map(Self)
            }
        })?;
        set_nonblocking(context.async_fd())?;
        Ok(context)
    }

    pub fn raw(&self) -> *mut ibv_context {
        self.0.get()
    }

    /// libibverbs' record of the device, which every context on that device points at.
    pub fn device(&self) -> *mut ibv_device {
        // SAFETY: the context is open.
        unsafe { (*self.raw()).device }
    }

    pub fn is_iwarp(&self) -> bool {
        // SAFETY: an open context holds a reference to its device.
        unsafe { (*self.device()).transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP }
    }

    pub fn async_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).async_fd) }
    }

    pub fn query_device(&self) -> io::Result<ibv_device_attr> {
        // SAFETY: the context is open, and zeroes are valid attributes.
        unsafe {
            let mut attr = mem::zeroed();
            verbs_result(ibv_query_device(self.raw(), &mut attr)).map(|()| attr)
        }
    }

    pub fn query_port(&self, port: u8) -> io::Result<ibv_port_attr> {
        // SAFETY: the context is open.
        unsafe { query_port(self.raw(), port) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every object that was created on the context holds its owner, so none is left.
        destroy("a device context", || unsafe { ibv_close_device(self.raw()) });
    }
}

/// The names of this host's devices, for an open of `place`. There is at least one.
pub fn devices_to_open(place: &str) -> Result<Vec<String>> {
    // libibverbs and librdmacm skip a device if they lack the descriptors or the memory to examine
    // it. Check for both first, or a shortage would be reported as a missing device.
    ensure_spare()?;
    drop((0..DESCRIPTORS_NEEDED).map(|_| EventFd::new()).collect::<Result<Vec<_>>>()?);
    let devices = device_names();
    if devices.is_empty() {
        log::debug!(
            target: ADAPTER,
            "cannot open \"{place}\": this host has no RDMA device; transport=tcp needs none"
        );
        return Err(Error::InvalidAddress(AddressFault::Unsupported));
    }
    Ok(devices)
}

/// In libibverbs' order.
pub fn device_names() -> Vec<String> {
    // SAFETY: a device in the list is valid.
    with_devices(|devices| devices.iter().map(|&device| unsafe { device_name(device) }).collect())
}

fn with_devices<R>(visit: impl FnOnce(&[*mut ibv_device]) -> R) -> R {
    // libibverbs holds a process-wide lock while it makes the list.
    let (_no_fork, mut count) = (NoFork::enter(), 0);
    // SAFETY: the list holds `count` devices until it is freed.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            return visit(&[]);
        }
        let result = visit(slice::from_raw_parts(list, count.try_into().unwrap_or(0)));
        ibv_free_device_list(list);
        result
    }
}

/// # Safety
/// `context` is open.
pub unsafe fn query_port(context: *mut ibv_context, port: u8) -> io::Result<ibv_port_attr> {
    // SAFETY: the caller's promise. Zeroes are valid attributes, which matters because the exported
    // `ibv_query_port` fills only the fields that old versions of the structure have.
    unsafe {
        let mut attr: ibv_port_attr = mem::zeroed();
        verbs_result(ibv_query_port(context, port, (&raw mut attr).cast())).map(|()| attr)
    }
}

/// # Safety
/// `device` is in a device list that has not been freed, or is open.
pub unsafe fn device_name(device: *mut ibv_device) -> String {
    // SAFETY: the caller's promise, and the name ends in NUL.
    unsafe { c_string(ibv_get_device_name(device)) }
}

/// # Safety
/// `text` ends in NUL.
pub unsafe fn c_string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
