//! A uDAPL provider.
#![allow(unused)]

mod config;
mod error;
mod logging;
mod sys;
mod transport;
