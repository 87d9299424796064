//! The calls that only jump through the table of their first argument.
//!
//! A thread may be cancelled inside a provider's wait, so these functions hold nothing that would
//! have to be dropped.

use std::mem::offset_of;

use crate::{abi::*, error, indexes};

pub const NOT_IMPLEMENTED: DAT_RETURN = error(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);

/// Every provider fills the slots of DAT 1.2. The stock 2.0 provider leaves later ones null.
const FIRST_OPTIONAL_SLOT: usize = size_of::<dat_abi::v1::DAT_PROVIDER>();

/// # Safety
/// `handle` is a provider's, whose table outlives `'a`.
#[inline(always)]
pub unsafe fn table_of<'a>(handle: DAT_HANDLE) -> &'a DAT_PROVIDER {
    // SAFETY: the caller's promise.
    unsafe { &**handle.cast::<*const DAT_PROVIDER>() }
}

/// For a first argument of this type: the provider's handle, or else the subtype of the error.
macro_rules! first_handle {
    (DAT_HANDLE, $handle:ident) => {
        indexes::to_provider($handle).ok_or(DAT_INVALID_HANDLE1)
    };
    (DAT_IA_HANDLE, $handle:ident) => {
        indexes::to_provider($handle).ok_or(DAT_INVALID_HANDLE_IA)
    };
    ($type:ident, $handle:ident) => {
        if indexes::is_address($handle) { Ok($handle) } else { Err(subtype!($type)) }
    };
}

macro_rules! subtype {
    (DAT_CNO_HANDLE) => {
        DAT_INVALID_HANDLE_CNO
    };
    (DAT_CR_HANDLE) => {
        DAT_INVALID_HANDLE_CR
    };
    (DAT_CSP_HANDLE) => {
        DAT_INVALID_HANDLE_CSP
    };
    (DAT_EP_HANDLE) => {
        DAT_INVALID_HANDLE_EP
    };
    (DAT_EVD_HANDLE) => {
        DAT_INVALID_HANDLE_EVD_REQUEST
    };
    (DAT_LMR_HANDLE) => {
        DAT_INVALID_HANDLE_LMR
    };
    (DAT_PSP_HANDLE) => {
        DAT_INVALID_HANDLE_PSP
    };
    (DAT_PZ_HANDLE) => {
        DAT_INVALID_HANDLE_PZ
    };
    (DAT_RMR_HANDLE) => {
        DAT_INVALID_HANDLE_RMR
    };
    (DAT_RSP_HANDLE) => {
        DAT_INVALID_HANDLE_RSP
    };
    (DAT_SRQ_HANDLE) => {
        DAT_INVALID_HANDLE_SRQ
    };
}

/// Defines one call.
macro_rules! call {
    ($name:ident $slot:ident($handle:ident: $handle_type:ident $(, $argument:ident: $type:ty)*)) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($handle: $handle_type $(, $argument: $type)*) -> DAT_RETURN {
            let handle = match first_handle!($handle_type, $handle) {
                Ok(handle) => handle,
                Err(subtype) => return error(DAT_INVALID_HANDLE, subtype),
            };
            // SAFETY: the arguments are the consumer's, and a slot that is not optional is filled.
            unsafe {
                match table_of(handle).$slot {
                    None if offset_of!(DAT_PROVIDER, $slot) >= FIRST_OPTIONAL_SLOT => NOT_IMPLEMENTED,
                    function => function.unwrap_unchecked()(handle $(, $argument)*),
                }
            }
        }
    };
}

/// The same for a call of the data path, whose slot is not optional. On x86-64 the compiler would
/// load the slot and then jump, which is one instruction more than the stock registry takes.
macro_rules! data_call {
    ($name:ident $slot:ident($handle:ident: $handle_type:ident $(, $argument:ident: $type:ty)*)) => {
        #[cfg(not(target_arch = "x86_64"))]
        call!($name $slot($handle: $handle_type $(, $argument: $type)*));

        #[cfg(target_arch = "x86_64")]
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name($handle: $handle_type $(, $argument: $type)*) -> DAT_RETURN {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "cmp rdi, {limit}",
                "jb 2f",
                "mov rax, [rdi]",
                "jmp [rax + {slot}]",
                "2: mov eax, {invalid}",
                "ret",
                ".cfi_endproc",
                limit = const indexes::LIMIT,
                slot = const offset_of!(DAT_PROVIDER, $slot),
                invalid = const error(DAT_INVALID_HANDLE, subtype!($handle_type)),
            )
        }
    };
}

macro_rules! define {
    (dat_ep_post_send $($rest:tt)*) => { data_call!(dat_ep_post_send $($rest)*); };
    (dat_ep_post_recv $($rest:tt)*) => { data_call!(dat_ep_post_recv $($rest)*); };
    (dat_ep_post_rdma_read $($rest:tt)*) => { data_call!(dat_ep_post_rdma_read $($rest)*); };
    (dat_ep_post_rdma_write $($rest:tt)*) => { data_call!(dat_ep_post_rdma_write $($rest)*); };
    (dat_srq_post_recv $($rest:tt)*) => { data_call!(dat_srq_post_recv $($rest)*); };
    (dat_evd_dequeue $($rest:tt)*) => { data_call!(dat_evd_dequeue $($rest)*); };
    ($($other:tt)*) => { call!($($other)*); };
}

macro_rules! forward {
    ($($(#[$doc:meta])* $slot:ident: $name:ident $parameters:tt;)*) => {
        $(define!($name $slot $parameters);)*
    };
}

with_calls!(forward);
