//! Reads the `va_list` of the extension slot, which stable Rust cannot.
//!
//! On both architectures every argument of an extension is an integer or a pointer, which takes one
//! 8-byte word: first from the saved registers, then from the stack.

use std::ptr;

const WORD: usize = 8;
/// `general_offset` at the start of `dat_extension_op`'s list.
#[cfg(target_arch = "x86_64")]
const AFTER_TWO_ARGUMENTS: u32 = 2 * WORD as u32;
#[cfg(target_arch = "aarch64")]
const AFTER_TWO_ARGUMENTS: i32 = -6 * WORD as i32;

#[cfg(target_arch = "x86_64")]
#[repr(C)]
pub struct VaList {
    general_offset: u32,
    _floating_offset: u32,
    stack: *const u64,
    registers: *const u8,
}

#[cfg(target_arch = "aarch64")]
#[repr(C)]
pub struct VaList {
    stack: *const u64,
    registers_end: *const u8,
    _floating_end: *const u8,
    /// From `registers_end`; negative while registers remain.
    general_offset: i32,
    _floating_offset: i32,
}

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little")))]
compile_error!("daplrs reads va_list only on x86-64 and little-endian AArch64");

impl VaList {
    #[cfg(target_arch = "x86_64")]
    fn next_register(&mut self) -> Option<*const u64> {
        const SAVED_BYTES: u32 = 6 * WORD as u32;
        let offset = Some(self.general_offset).filter(|&offset| offset < SAVED_BYTES)?;
        self.general_offset += WORD as u32;
        Some(self.registers.wrapping_add(offset as usize).cast())
    }

    #[cfg(target_arch = "aarch64")]
    fn next_register(&mut self) -> Option<*const u64> {
        let offset = Some(self.general_offset).filter(|&offset| offset < 0)?;
        self.general_offset += WORD as i32;
        Some(self.registers_end.wrapping_offset(offset as isize).cast())
    }

    /// # Safety
    /// The list has another argument.
    #[inline(always)]
    pub unsafe fn word(&mut self) -> u64 {
        let place = self.next_register().unwrap_or_else(|| {
            let place = self.stack;
            self.stack = place.wrapping_add(1);
            place
        });
        // SAFETY: the caller's promise.
        unsafe { place.read() }
    }

    /// # Safety
    /// The list has `N` more arguments.
    #[inline(always)]
    pub unsafe fn words<const N: usize>(&mut self) -> [u64; N] {
        let mut words = [0; N];
        for word in &mut words {
            // SAFETY: the caller's promise.
            *word = unsafe { self.word() };
        }
        words
    }

    /// Like [`Self::words`] without consuming them, if the list is as `dat_extension_op` starts it. The
    /// compiler then knows where each argument is.
    ///
    /// # Safety
    /// The list has `N` more arguments.
    #[inline(always)]
    pub unsafe fn peek<const N: usize>(&self) -> Option<[u64; N]> {
        if self.general_offset != AFTER_TWO_ARGUMENTS {
            return None;
        }
        // SAFETY: the caller's promise.
        Some(unsafe { Self { general_offset: AFTER_TWO_ARGUMENTS, ..*self }.words() })
    }

    /// An `int` or an enum. The upper half of its word is undefined.
    ///
    /// # Safety
    /// The list has another argument.
    pub unsafe fn int(&mut self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.word() as u32 }
    }

    /// # Safety
    /// The list has another argument.
    pub unsafe fn pointer<V>(&mut self) -> *mut V {
        // SAFETY: the caller's promise.
        pointer(unsafe { self.word() })
    }
}

/// An argument that is a pointer.
#[inline(always)]
pub fn pointer<V>(word: u64) -> *mut V {
    ptr::with_exposed_provenance_mut(word as usize)
}
