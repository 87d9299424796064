//! The C boundary. Entry points only translate: they check their arguments, call `dat`, and turn
//! the result into a return code. A panic stops here. They are those of DAT 2.0, and [`v1`] translates
//! the calls of DAT 1.2 into them.
//!
//! All of it rests on DAT's contract with the consumer: a pointer that is not null is valid for what
//! the manual page says is done with it, for the length of the call.

/// Declares entry points for the provider table, generic over the transport `T`.
///
/// Each parameter's type says how it is checked (see [`arguments::Argument`]), and the C signature
/// follows from those types, so the compiler holds it against the header's. `#[is(Flags)]` marks the
/// parameter that `Error::Invalid(Param::Flags)` is about.
macro_rules! entries {
    (@param) => { $crate::error::Param::Unnamed };
    (@param $param:ident) => { $crate::error::Param::$param };
    ($(
        $(#[$meta:meta])*
        fn $name:ident($($(#[is($param:ident)])? $argument:ident: $type:ty),* $(,)?) $body:block
    )*) => {$(
        $(#[$meta])*
        // Clippy does not see the safety comment in a macro's repetition.
        #[allow(clippy::extra_unused_type_parameters, clippy::undocumented_unsafe_blocks)]
        pub unsafe extern "C" fn $name<T: $crate::transport::Transport>(
            $($argument: <$type as $crate::ffi::arguments::Argument>::Raw),*
        ) -> dat_abi::DAT_RETURN {
            use $crate::ffi::{arguments::Argument, code};
            $crate::ffi::traced(stringify!($name), || {
                let mut indices = 0..;
                $(
                    let index = indices.next();
                    // SAFETY: DAT's contract with the consumer.
                    let $argument = match unsafe { <$type>::from_c($argument) } {
                        Ok(argument) => argument,
                        Err(error) => return code::argument_code(error, index),
                    };
                )*
                let body = || $body;
                code::code(body(), &[$(entries!(@param $($param)?)),*])
            })
        }
    )*};
}

mod arguments;
mod code;
mod connection;
mod counters;
mod data_path;
mod datagram;
mod ep;
mod ep_attributes;
mod evd;
mod event;
mod exports;
mod extension;
mod handles;
mod ia;
mod ia_query;
mod layout;
mod libdat;
mod memory;
mod registry;
mod srq;
mod table;
mod v1;
mod va_list;
mod version;
mod wait;

use std::{
    ffi::CStr,
    panic::{AssertUnwindSafe, catch_unwind},
};

use dat_abi::{DAT_COUNT, DAT_RETURN, names};

use self::code::{Signature, code, error_code};
use crate::{
    error::{Error, Result},
    logging::API,
    sys::without_cancellation,
};

/// The guard of a call on the data path: it stops a panic, and turns the result into a return code.
#[inline(always)]
fn guarded(signature: Signature, call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    catch_panic(
        #[inline(always)]
        || code(call(), signature),
    )
}

/// Like [`guarded`], for a common case that gives `None` to leave the call to the general one.
#[inline(always)]
fn attempt(signature: Signature, call: impl FnOnce() -> Option<Result<()>>) -> Option<DAT_RETURN> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map(|result| code(result, signature)),
        Err(panic) => Some(panic_code(panic)),
    }
}

/// The guard of any other call. It also keeps the thread from being cancelled meanwhile.
fn controlled(signature: Signature, call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    without_cancellation(|| guarded(signature, call))
}

/// Like [`controlled`], and logs the return code.
fn traced(name: &str, call: impl FnOnce() -> DAT_RETURN) -> DAT_RETURN {
    let code = without_cancellation(|| catch_panic(call));
    trace(name, code);
    code
}

#[inline(always)]
fn catch_panic(call: impl FnOnce() -> DAT_RETURN) -> DAT_RETURN {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(panic_code)
}

/// The panic hook has logged the panic.
#[cold]
fn panic_code(_panic: Box<dyn std::any::Any + Send>) -> DAT_RETURN {
    error_code(Error::Internal, &[])
}

/// A limit or a count as DAT reports it.
fn count(value: impl TryInto<DAT_COUNT>) -> DAT_COUNT {
    value.try_into().unwrap_or(DAT_COUNT::MAX)
}

fn trace(name: &str, code: DAT_RETURN) {
    let text = |name: Option<&'static CStr>| name.unwrap_or(c"unknown").to_string_lossy();
    log::debug!(
        target: API,
        "dat_{name}: {} {}",
        text(names::of_type(code)),
        text(names::of_subtype(code))
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_internal_error() {
        assert_eq!(guarded(&[], || panic!("a bug")), 0x8004_0000);
    }
}
