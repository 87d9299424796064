//! `dat_extension_op`, after extension.c has taken its arguments.

use std::ffi::c_char;

use crate::{
    abi::*,
    adapters, check, error,
    forward::{NOT_IMPLEMENTED, table_of},
    indexes, invalid,
    key::Key,
    run,
};

/// An operation that opens the entry `name`. The provider gets the name in place of a handle, and
/// writes its own handle for the IA to `ia`, which is also the first of `arguments`.
#[unsafe(no_mangle)]
unsafe extern "C" fn daplrs_open_by_extension(
    name: *mut c_char,
    ia: *mut DAT_IA_HANDLE,
    operation: DAT_EXTENDED_OP,
    arguments: va_list,
) -> DAT_RETURN {
    // SAFETY: the consumer's promise.
    run(|| unsafe {
        let key = Key::from_c(name, (DAT_VERSION_MAJOR, DAT_VERSION_MINOR), false);
        let key = key.ok_or(invalid(DAT_INVALID_ARG1))?;
        if ia.is_null() {
            return Err(invalid(DAT_INVALID_ARG3));
        }
        let open = |table: &DAT_PROVIDER| {
            let call = table.handle_extendedop_func.ok_or(NOT_IMPLEMENTED)?;
            check(call(name.cast(), operation, arguments)).map(|()| ia.read())
        };
        adapters::open(&key, open).map(drop)
    })
}

/// Any other operation.
#[unsafe(no_mangle)]
unsafe extern "C" fn daplrs_call_extension(
    handle: DAT_HANDLE,
    operation: DAT_EXTENDED_OP,
    arguments: va_list,
) -> DAT_RETURN {
    // SAFETY: the consumer's promise.
    let call = |own| unsafe {
        table_of(own)
            .handle_extendedop_func
            .map_or(NOT_IMPLEMENTED, |call| call(own, operation, arguments))
    };
    if operation & DAT_CLOSE_EXTENSION_BASE != 0 {
        return run(|| adapters::close(handle, |ia| check(call(ia))));
    }
    indexes::to_provider(handle).map_or(error(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE1), call)
}
