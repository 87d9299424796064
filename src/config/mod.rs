//! What the administrator chose: the dat.conf entry's parameters and the `DAPL_*` variables.
#![forbid(unsafe_code)]

mod parameters;
pub mod variables;

pub use parameters::{Parameters, TransportKind};
pub use variables::Tuning;
