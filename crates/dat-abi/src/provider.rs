//! The provider table.

use std::ffi::c_char;

use crate::*;

macro_rules! table {
    ($($(#[$doc:meta])* $slot:ident: $name:ident($($parameter:ident: $type:ty),*);)*) => {
        /// A provider's functions. Every object that it makes begins with a pointer to this table.
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct DAT_PROVIDER {
            /// The name of the dat.conf entry.
            pub device_name: *const c_char,
            /// For the provider's own use.
            pub extension: DAT_PVOID,
            pub ia_open_func: DAT_IA_OPEN_FUNC,
            pub ia_query_func: DAT_IA_QUERY_FUNC,
            pub ia_close_func: DAT_IA_CLOSE_FUNC,
            $(pub $slot: Option<unsafe extern "C" fn($($type),*) -> DAT_RETURN>,)*
            pub ia_ha_related_func: DAT_IA_HA_RELATED_FUNC,
            pub handle_extendedop_func: DAT_HANDLE_EXTENDEDOP_FUNC,
        }
    };
}

with_calls!(table);
