//! The parts of the verbs model that the provider and the `iwarp` library share: work requests,
//! completions, and the keys of registered memory.

mod key_table;
mod work;

pub use key_table::*;
pub use work::*;
