//! What the administrator chose: the dat.conf entry's parameters and the `DAPL_*` variables.
#![forbid(unsafe_code)]

pub mod variables;

pub use dat_conf::{Parameters, TransportKind};
pub use variables::Tuning;
