//! The type of each of libdat2's functions, under its name, for a program that looks them up.

use std::ffi::c_char;

use crate::*;

macro_rules! prototypes {
    ($($(#[$doc:meta])* $slot:ident: $name:ident($($parameter:ident: $type:ty),*);)*) => {
        $(pub type $name = unsafe extern "C" fn($($type),*) -> DAT_RETURN;)*
    };
}

pub(crate) use prototypes;

with_calls!(prototypes);

/// Takes the function type out of the `Option` that a slot of the provider table has.
pub trait Nullable {
    type Function;
}

impl<F> Nullable for Option<F> {
    type Function = F;
}

pub type dat_ia_openv = <DAT_IA_OPENV_FUNC as Nullable>::Function;
pub type dat_ia_query = <DAT_IA_QUERY_FUNC as Nullable>::Function;
pub type dat_ia_close = <DAT_IA_CLOSE_FUNC as Nullable>::Function;
pub type dat_strerror =
    unsafe extern "C" fn(DAT_RETURN, *mut *const c_char, *mut *const c_char) -> DAT_RETURN;
pub type dats_get_ia_handle = unsafe extern "C" fn(DAT_IA_HANDLE, *mut DAT_IA_HANDLE) -> DAT_RETURN;
