//! The provider table of DAT 1.2, and the types of its functions.

use super::*;
use crate::provider::table;

macro_rules! table_1_2 {
    ($($calls:tt)*) => {
        table!({} $($calls)*);
    };
}

with_calls!(table_1_2);

/// The type of each of libdat.so.1's functions, under its name, for a program that looks them up.
pub mod prototypes {
    use crate::{
        prototypes::{Nullable, prototypes},
        v1::*,
    };

    with_calls!(prototypes);

    pub type dat_ia_query = <DAT_IA_QUERY_FUNC as Nullable>::Function;
}
