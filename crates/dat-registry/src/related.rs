//! The call of `<dat2/dat_registry.h>` that DAT 1.2 lacks. Its comment goes into that header.

use crate::{
    Result,
    abi::*,
    adapters, check,
    forward::{NOT_IMPLEMENTED, table_of},
    indexes, invalid,
    key::Key,
    run,
};

/// Opens two entries, and asks each whether the other can stand in for it. The answer is
/// `DAT_HA_UNKNOWN` if either does not open or does not say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_registry_providers_related(
    first: DAT_NAME_PTR,
    second: DAT_NAME_PTR,
    answer: *mut DAT_HA_RELATIONSHIP,
) -> DAT_RETURN {
    // SAFETY: the consumer's promise.
    run(|| unsafe {
        let key = |name, argument| {
            Key::from_c(name, (DAT_VERSION_MAJOR, DAT_VERSION_MINOR), false)
                .ok_or(invalid(argument))
        };
        let (first_key, second_key) =
            (key(first, DAT_INVALID_ARG1)?, key(second, DAT_INVALID_ARG2)?);
        let answer = answer.as_mut().ok_or(invalid(DAT_INVALID_ARG3))?;
        *answer =
            match (is_related(&first_key, first, second), is_related(&second_key, second, first)) {
                (Ok(true), Ok(true)) => DAT_HA_TRUE,
                (Ok(false), Ok(false)) => DAT_HA_FALSE,
                (Ok(_), Ok(_)) => DAT_HA_CONFLICTING,
                _ => DAT_HA_UNKNOWN,
            };
        Ok(())
    })
}

/// # Safety
/// Both names end in NUL, and `name` is that of `key`.
unsafe fn is_related(key: &Key, name: DAT_NAME_PTR, other: DAT_NAME_PTR) -> Result<bool> {
    const ASYNC_EVD_LENGTH: DAT_COUNT = 1;
    // SAFETY: the caller's promise. The IA is ours, and is open until the end.
    unsafe {
        let mut async_evd = DAT_HANDLE_NULL;
        let index = adapters::open_by_name(key, name, ASYNC_EVD_LENGTH, &mut async_evd)?;
        let (ia, mut answer) = (indexes::to_provider(index).ok_or(NOT_IMPLEMENTED)?, DAT_FALSE);
        let status = table_of(ia)
            .ia_ha_related_func
            .map_or(NOT_IMPLEMENTED, |ask| ask(ia, other, &mut answer));
        adapters::close(index, |ia| adapters::close_ia(ia, DAT_CLOSE_ABRUPT_FLAG))?;
        check(status).map(|()| answer != DAT_FALSE)
    }
}
