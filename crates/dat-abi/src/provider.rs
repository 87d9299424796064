//! The provider table.

use crate::*;

/// Declares the table, from the slots at its end and the list of [`with_calls!`].
macro_rules! table {
    (
        { $($last:tt)* }
        $($(#[$doc:meta])* $slot:ident: $name:ident($($parameter:ident: $type:ty),*);)*
    ) => {
        /// A provider's functions. Every object that it makes begins with a pointer to this table.
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct DAT_PROVIDER {
            /// The name of the dat.conf entry.
            pub device_name: *const std::ffi::c_char,
            /// For the provider's own use.
            pub extension: DAT_PVOID,
            pub ia_open_func: DAT_IA_OPEN_FUNC,
            pub ia_query_func: DAT_IA_QUERY_FUNC,
            pub ia_close_func: DAT_IA_CLOSE_FUNC,
            $(pub $slot: Option<unsafe extern "C" fn($($type),*) -> DAT_RETURN>,)*
            $($last)*
        }
    };
}

pub(crate) use table;

macro_rules! table_2_0 {
    ($($calls:tt)*) => {
        table!({
            pub ia_ha_related_func: DAT_IA_HA_RELATED_FUNC,
            pub handle_extendedop_func: DAT_HANDLE_EXTENDEDOP_FUNC,
        } $($calls)*);
    };
}

with_calls!(table_2_0);
