//! The name, version and thread safety by which an entry is found. All must be equal.

use std::{ffi::c_char, fmt};

use crate::abi::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    /// Zero from the name's end on.
    name: [u8; DAT_NAME_MAX_LENGTH],
    version: (u32, u32),
    thread_safe: bool,
}

impl Key {
    /// `None` if the name is too long.
    pub fn new(name: &[u8], version: (u32, u32), thread_safe: bool) -> Option<Self> {
        let mut key = Self { name: [0; DAT_NAME_MAX_LENGTH], version, thread_safe };
        key.name[..DAT_NAME_MAX_LENGTH - 1].get_mut(..name.len())?.copy_from_slice(name);
        Some(key)
    }

    /// # Safety
    /// `name` is null or ends in NUL.
    pub unsafe fn from_c(
        name: *const c_char,
        version: (u32, u32),
        thread_safe: bool,
    ) -> Option<Self> {
        if name.is_null() {
            return None;
        }
        // SAFETY: the caller's promise. No byte is read beyond the NUL, or beyond the longest name.
        let name = unsafe {
            std::slice::from_raw_parts(name.cast(), libc::strnlen(name, DAT_NAME_MAX_LENGTH))
        };
        Self::new(name, version, thread_safe)
    }

    pub fn from_info(info: &DAT_PROVIDER_INFO) -> Option<Self> {
        let version = (info.dapl_version_major, info.dapl_version_minor);
        // SAFETY: the array is as long as the most that is read.
        unsafe { Self::from_c(info.ia_name.as_ptr(), version, info.is_thread_safe != DAT_FALSE) }
    }

    pub fn info(&self) -> DAT_PROVIDER_INFO {
        DAT_PROVIDER_INFO {
            ia_name: self.name.map(|byte| byte as c_char),
            dapl_version_major: self.version.0,
            dapl_version_minor: self.version.1,
            is_thread_safe: self.thread_safe.into(),
        }
    }

    /// Whether it asks for DAT 1.2 through libdat2, or for a later version through libdat.so.1. The
    /// registry would then call the provider with the wrong structures.
    pub fn is_for_other_registry(&self) -> bool {
        (self.version.0 == 1) != (DAT_VERSION_MAJOR == 1)
    }

    pub fn has_name_of(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// As the first three fields of a dat.conf line.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.split(|&byte| byte == 0).next().unwrap_or_default();
        let ((major, minor), non) = (self.version, if self.thread_safe { "" } else { "non" });
        write!(f, "\"{}\" u{major}.{minor} {non}threadsafe", name.escape_ascii())
    }
}
