//! What the administrator chose: the dat.conf entry's parameters and the `DAPL_*` variables.
#![forbid(unsafe_code)]

pub mod scm_ucm;
pub mod variables;

pub use dat_conf::{Manager, Parameters, TransportKind};
pub use variables::Tuning;
