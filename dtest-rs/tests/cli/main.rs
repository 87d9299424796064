//! Runs the built `dtest-rs` as a user does. One test program, so that it is linked once.
//!
//! `DAPL_TEST_FABRIC` chooses `tcp` (the default), `roce` or `iwarp`, and `DAPL_TEST_LIBRARY` the
//! provider.

mod arguments;
mod cluster;
mod conf;
mod conf_file;
mod dat_1_2;
mod doctor;
mod doctor_advice;
mod env;
mod failures;
mod node;
mod runs;
mod support;
