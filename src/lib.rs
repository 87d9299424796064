//! daplrs: a uDAPL (DAT 2.0) provider, loaded by the system's libdat2.
//!
//! Imports run one way: `ffi` translates C's calls for `dat`, which holds DAT's objects and rules
//! and is generic over a `transport`, which moves the bytes. docs/architecture.md has the picture.

mod config;
mod constants;
mod dat;
mod error;
mod ffi;
mod handle;
mod logging;
mod stat;
mod sync;
mod sys;
mod transport;
