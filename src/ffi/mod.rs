//! The C boundary. Entry points only translate: they check their arguments, call `dat`, and turn
//! the result into a return code. A panic stops here.
//!
//! All of it rests on DAT's contract with the consumer: a pointer that is not null is valid for what
//! the manual page says is done with it, for the length of the call.

/// Declares entry points for the provider table, generic over the transport `T`.
///
/// Each parameter's type says how it is checked (see [`arguments::Argument`]), and the C signature
/// follows from those types, so the compiler holds it against the header's.
macro_rules! entries {
    ($($(#[$meta:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$meta])*
        // Clippy does not see the safety comment in a macro's repetition.
        #[allow(clippy::extra_unused_type_parameters, clippy::undocumented_unsafe_blocks)]
        pub unsafe extern "C" fn $name<T: $crate::transport::Transport>(
            $($argument: <$type as $crate::ffi::arguments::Argument>::Raw),*
        ) -> dat_sys::DAT_RETURN {
            $crate::ffi::traced(stringify!($name), || {
                let mut position = 0;
                $(
                    position += 1;
                    // SAFETY: DAT's contract with the consumer.
                    let $argument: $type =
                        unsafe { $crate::ffi::arguments::Argument::from_c($argument, position) }?;
                )*
                $body
            })
        }
    )*};
}

mod arguments;
mod connection;
mod data_path;
mod ep;
mod evd;
mod exports;
mod extension;
mod ia;
mod memory;
mod registry;
mod srq;
mod table;
mod va_list;
mod wait;

use std::panic::{AssertUnwindSafe, catch_unwind};

use dat_sys::{DAT_RETURN, DAT_SUCCESS};

use crate::{
    error::{Error, Result},
    logging::API,
    sys::without_cancellation,
};

#[inline(always)]
fn guarded(call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    catch_unwind(AssertUnwindSafe(call)).map_or_else(contain, code)
}

/// Like `guarded`, for a call that may leave the work to another.
#[inline(always)]
fn attempt(call: impl FnOnce() -> Option<Result<()>>) -> Option<DAT_RETURN> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map(code),
        Err(panic) => Some(contain(panic)),
    }
}

#[inline(always)]
fn code(result: Result<()>) -> DAT_RETURN {
    result.map_or_else(Error::code, |()| DAT_SUCCESS)
}

/// The panic hook has logged it.
#[cold]
fn contain(_panic: Box<dyn std::any::Any + Send>) -> DAT_RETURN {
    Error::INTERNAL.code()
}

/// The guard of every call that is not on the data path.
fn controlled(call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    without_cancellation(|| guarded(call))
}

fn traced(name: &str, call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    let code = controlled(call);
    trace(name, code);
    code
}

fn trace(name: &str, code: DAT_RETURN) {
    log::debug!(target: API, "dat_{name}: {code:#010x}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_internal_error() {
        assert_eq!(guarded(|| panic!("a bug")), 0x8004_0000);
    }
}
